use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tds_config::ArchiveKind;

use super::*;
use crate::record::{RecordWriter, tests::finished};

fn time(text: &str) -> Time {
    text.parse().unwrap()
}

fn query(text: &str) -> Query {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn matches(text: &str) -> bool {
    let mut writer = RecordWriter::new(ArchiveKind::Visibility);
    let line = writer.line(&finished(1, "50%_é's", time("2026-12-01 08:00")));
    query(text).matches(&Visibility::parse(line.json).unwrap())
}

#[test]
fn a_query_reads_as_people_type_it() {
    for text in [
        "",
        "STATUS = \"completed\" aNd Close_Time > '2026-12-01'",
        "\"status\" = 'completed' and `pool` <> 'other'",
        "status = 'completed'\r\n  AND run_time = '1s' AND wait_time = '0.25s'",
        "'500ms' < run_time AND 1 = attempts AND attempts > -1",
        "close_time = TIMESTAMP '2026-12-01 10:00+02:00'",
        "run_time > wait_time AND type IS NULL AND start_time IS NOT NULL",
        "id = '50%_é''s' AND id LIKE '50!%!__''%' ESCAPE '!' AND id NOT LIKE '50.%'",
        "key = 'doc' AND units = 2.5 AND units > attempts AND worker_time = '900ms'",
        "priority IN ('high', 'default') AND attempts NOT BETWEEN 2 AND 3",
        "status = 'failed' AND pool = 'other' OR NOT attempts = 2",
    ] {
        assert!(matches(text), "{text}");
        assert!(text.is_empty() || !matches(&format!("NOT ({text})")), "{text}");
    }
}

#[test]
fn a_missing_value_matches_neither_a_condition_nor_its_opposite() {
    for text in ["type = 'a'", "type != 'a'", "NOT type = 'a'", "type NOT IN ('a')"] {
        assert!(!matches(text), "{text}");
    }
}

#[test]
fn an_error_names_the_place_and_lists_the_fields() {
    for (text, expected) in [
        ("pool = 'a' AND stauts = 'failed'", "column 16: there is no field \"stauts\""),
        ("status = failed", "column 10: expected text in quotes"),
        ("status = 'failed", "column 10: Unterminated"),
        ("status =", "column 9: Expected: an expression"),
        ("status = 'a'\nORDER BY id", "line 2, column 1: expected AND, OR or the end"),
        ("status = 'a'; DROP TABLE x", "column 13: expected AND"),
        ("id IN 'a')", "column 7"),
        ("run_time > 5", "column 12: expected a duration"),
        ("run_time > '5M'", "column 12: expected a duration"),
        ("run_time > '18446744073709551615s 1000ms'", "column 12: expected a duration"),
        ("run_time > close_time", "column 12: expected a duration"),
        ("close_time > 2026-12-01", "column 14: expected a time"),
        ("close_time > 'soon'", "column 14: \"soon\" is not a time"),
        ("attempts + 1 = 2", "column 1: expected a field"),
        ("lower(id) = 'a'", "column 1: expected a field"),
        ("attempts LIKE '1%'", "column 1: LIKE needs"),
        ("id = 'a' OR pool IS TRUE", "at `pool IS TRUE`: expected a comparison"),
        ("status", "column 1: expected a comparison"),
    ] {
        let error = text.parse::<Query>().unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("wait_time, run_time"), "{error}");
    }
}

#[test]
fn a_huge_or_deep_query_is_refused() {
    for text in [
        "(".repeat(100) + "id = 'a'" + &")".repeat(100),
        "NOT ".repeat(100) + "id = 'a'",
        "1+".repeat(490) + "1 = id",
        "CASE WHEN ".to_owned() + &"1+".repeat(490) + "1 THEN 1 END",
        "id = 'a' OR ".repeat(1000) + "id = 'a'",
        format!("id = '{}'", "a".repeat(100_000)),
    ] {
        assert!(text.parse::<Query>().is_err(), "{}", &text[..20]);
    }
    assert!(matches(&format!("attempts IN ({}1)", "7, ".repeat(5000))));
}

#[test]
fn no_jumble_of_words_panics() {
    let words: Vec<_> =
        "id run_time attempts = < ( ) , ' \" '5s' 1 - NOT AND OR IN BETWEEN LIKE ESCAPE IS NULL é"
            .split(' ')
            .collect();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let length = random.random_range(1..9);
        let text: Vec<_> = (0..length).map(|_| *words.choose(&mut random).unwrap()).collect();
        if let Err(error) = text.join(" ").parse::<Query>() {
            assert!(error.to_string().contains("at "), "{text:?}: {error}");
        }
    }
}

#[test]
fn only_the_hours_that_a_query_allows_may_match() {
    let hours = |text: &str| -> Vec<i64> {
        let query = query(&text.replace('T', "'2026-12-01 "));
        let start = |hour| time("2026-12-01").plus(hour * crate::time::HOUR_US);
        (0..5).filter(|hour| query.may_match(start(*hour), start(hour + 1).plus(-1))).collect()
    };
    assert_eq!(hours("close_time >= T01:00' and close_time < T02:00' and pool = 'a'"), [1]);
    assert_eq!(hours("close_time between T01:00' and T02:00'"), [1, 2]);
    assert_eq!(hours("not (close_time >= T01:00' and close_time < T04:00')"), [0, 4]);
    assert_eq!(hours("close_time in (T00:30', T03:00')"), [0, 3]);
    assert_eq!(hours("close_time < T01:00' or pool = 'a'"), [0, 1, 2, 3, 4]);
}
