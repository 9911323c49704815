//! Seeded random queries get the answers that DuckDB gives on the same files.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tds_archive::Time;
use tds_wire::{
    Priority, Properties,
    record::{Attempt, Status},
};

use super::*;
use crate::support::{Process, tools};

const RECORDS: usize = 400;
const QUERIES: usize = 80;
const TEXTS: [&str; 8] = ["a", "A", "ab", "a_b", "a%", "it's", "é", "a.b"];
const PATTERNS: [&str; 8] = ["a%", "%b", "_", "a_b", "%'%", "%.%", "%", "A"];
/// Times are on this grid, so that comparisons meet equal values, and hours and days their edges.
const STEP_US: u64 = 30 * 60 * 1_000_000;
const START_US: u64 = 900_000 * STEP_US;

struct Random(StdRng);

/// A part of a query, as tds and as DuckDB spell it.
type Spelled = [String; 2];

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn time_us(&mut self) -> u64 {
        START_US + self.0.random_range(0..100) * STEP_US - self.pick(&[0, 0, 1])
    }

    fn duration_ms(&mut self) -> u64 {
        self.pick(&[0, 1, 100, 1100, 5000, 90_000])
    }

    /// Some share a uid, as those of a repeated task do.
    fn record(&mut self) -> Finished {
        let mut record = Finished { closed_us: self.time_us(), ..Finished::default() };
        (record.pool, record.status) =
            (self.pick(&TEXTS).into(), self.pick(&Status::ALL).to_string());
        let kind = self.0.random_bool(0.7).then(|| self.pick(&TEXTS).into());
        let task = &mut record.task;
        task.uid = (self.0.random_range(1..=RECORDS as u128 * 2) * (u128::MAX / 1000)).into();
        (task.domain, task.given_id) = ("acme".into(), self.pick(&TEXTS).into());
        task.set_priority(self.pick(&Priority::ALL));
        task.properties = Properties { kind, ..Properties::default() }.encode().unwrap();
        (task.arrived_us, task.attempts) = (self.time_us(), self.0.random_range(0..4));
        for number in 1..=task.attempts {
            let started_us = task.arrived_us + self.duration_ms() * 1000;
            let ended_us = started_us + self.duration_ms() * 1000;
            task.history.push(Attempt { number, started_us, ended_us, ..Attempt::default() });
        }
        record
    }

    fn text(&mut self, choices: &[&str]) -> Spelled {
        let text = self.pick(choices);
        let single = format!("'{}'", text.replace('\'', "''"));
        [if self.0.random() { format!("\"{text}\"") } else { single.clone() }, single]
    }

    fn value(&mut self, field: &str) -> Spelled {
        match field {
            "status" => self.text(&Status::ALL.map(Status::as_str)),
            "priority" => self.text(&Priority::ALL.map(Priority::as_str)),
            "id" | "pool" | "type" => self.text(&TEXTS),
            "attempts" => same(self.0.random_range(0..4).to_string()),
            "wait_time" | "run_time" => {
                let millis = self.duration_ms();
                [format!("'{millis}ms'"), format!("{millis}::DOUBLE / 1000")]
            }
            _ => {
                let time = Time::from_micros(self.time_us().cast_signed()).to_string();
                let length = self.pick(&["2026-12-01".len(), "2026-12-01T08:00:00".len(), 27]);
                same(format!("'{}'", &time[..length]))
            }
        }
    }

    fn test(&mut self) -> Spelled {
        let text_fields = ["id", "pool", "type", "priority", "status"];
        let others = ["attempts", "wait_time", "run_time", "submit_time", "start_time"];
        let field = self.pick(&[&text_fields[..], &others, &["close_time"; 4]].concat());
        let (not, a, b) = (self.pick(&["", "NOT"]), self.value(field), self.value(field));
        let operator = self.pick(&["=", "!=", "<>", "<", "<=", ">", ">="]);
        let (pattern, form) = (self.text(&PATTERNS), self.0.random_range(0..8));
        [0, 1].map(|side| match form {
            0 => format!("{field} {not} IN ({}, {})", a[side], b[side]),
            1 => format!("{} {not} between {} and {}", field.to_uppercase(), a[side], b[side]),
            2 => format!("{field} IS {not} NULL"),
            3 => format!("{} {operator} {field}", a[side]),
            4 | 5 if text_fields.contains(&field) => {
                format!("{field} {not} LIKE {}", pattern[side])
            }
            _ => format!("{field} {operator} {}", a[side]),
        })
    }

    fn condition(&mut self, depth: u32) -> Spelled {
        if depth == 0 {
            return self.test();
        }
        let next_depth = self.0.random_range(0..depth);
        let (a, b) = (self.condition(depth - 1), self.condition(next_depth));
        let joint = self.pick(&["AND", "OR"]);
        let (open, close) = self.pick(&[("", ""), ("(", ")"), ("NOT (", ")"), ("NOT ", "")]);
        [0, 1].map(|side| format!("{open}{} {joint} {}{close}", a[side], b[side]))
    }
}

fn same(text: String) -> Spelled {
    [text.clone(), text]
}

#[tokio::test]
async fn random_queries_get_the_answers_that_duckdb_gives() {
    let system = System::new().await;
    let only_visibility = "history.state = 'disabled'";
    let mut dispatcher =
        system.serve(&config("enabled", &uri(&system, "store"), only_visibility)).await;
    let mut random = Random(StdRng::seed_from_u64(7));
    let records: Vec<_> = (0..RECORDS).map(|_| random.record()).collect();
    feed(&system, "tds.archive.visibility", &records).await;
    metric_reaches(&dispatcher, "tds_archive_written_total", RECORDS as u32).await;
    // DuckDB does not expect files to be merged under it.
    dispatcher.terminate().await.success();

    let queries: Vec<_> = (0..QUERIES).map(|n| random.condition(n as u32 % 4)).collect();
    let conditions: String = queries.iter().map(|[_, sql]| format!("{sql}\n")).collect();
    let mut duckdb = tools::python();
    duckdb
        .arg(tools::repository("tests/archive/duckdb_answers.py"))
        .arg(directory(&system, "store/visibility/acme/*/*.jsonl.zst"))
        .envs([("PYTHONUTF8", "1"), ("TZ", "UTC")]);
    let answers = Process::spawn_with_stdin(&mut duckdb, conditions.as_bytes()).wait().await;
    let answers = answers.json_lines();
    assert_eq!(answers.len(), QUERIES);
    assert!(answers.iter().filter(|uids| uids.get(0).is_some()).count() > QUERIES / 2);

    for ([query, _], expected) in queries.iter().zip(&answers) {
        let limit = random.pick(&[5, RECORDS, RECORDS]);
        let list =
            ["list", "--domain", "acme", "--json", "-q", query, "--limit", &limit.to_string()];
        let found = archive(&system, &dispatcher, &list).await.json_lines();
        let expected: Vec<_> = expected.as_array().unwrap().iter().take(limit).collect();
        assert_eq!(found.iter().map(|task| &task["uid"]).collect::<Vec<_>>(), expected, "{query}");
    }
}
