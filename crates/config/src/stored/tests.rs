use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tds_wire::stored::{Change, DomainChange, Refusal, ScheduleDefinition, ScheduleFilter};

use super::*;
use crate::{Config, Difference};

const FILE: &str = r#"
    [defaults.each_domain]
    plan = "free"
    max_backlog = 7
    [plans.free]
    rate_limit = "5/s"
    [plans.pro]
    weight = 4
    groups = ["fast"]
    [plans.closed]
    clients = []
    [pools.render.plans.pro]
    max_running = 8
    [domains.named]
    weight = 2
    [pools.celery]
    passthrough_queue = "celery"
    [schedules.digest]
    every = "1h"
    pool = "mail"
    domain = "acme"
"#;

fn config() -> Config {
    Config::parse(FILE).unwrap()
}

fn prepare(stored: &Stored, changes: &[Change]) -> Result<Prepared, Refusal> {
    stored.prepare(changes, &Rules { config: &config(), pools: &BTreeSet::new(), now: 5 })
}

fn with(stored: &Stored, changes: impl IntoIterator<Item = Change>) -> Stored {
    let mut after = stored.clone();
    let prepared = prepare(stored, &Vec::from_iter(changes)).unwrap();
    prepared.records.iter().for_each(|record| after.put(record));
    after
}

fn change(line: serde_json::Value) -> Change {
    Change::Domain(serde_json::from_value(line).unwrap())
}

fn schedule(name: &str, pool: &str, domain: &str) -> Change {
    Change::SetSchedule(ScheduleDefinition::new(name, pool, domain).cron("0 7 * * *"))
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

#[test]
fn a_whole_number_may_be_written_with_a_point_and_a_fraction_is_never_rounded() {
    let set = |value: f64| change(json!({"domain": "acme", "max_running": value}));
    let stored = with(&Stored::default(), [set(1600.0)]);
    assert_eq!(stored.list_domains(None).items[0].settings["max_running"], json!(1600));
    assert!(prepare(&stored, &[set(1600.5)]).is_err());
}

#[test]
fn each_key_comes_from_the_strongest_table_that_has_it() {
    let stored = with(
        &Stored::default(),
        [
            change(json!({"domain": "named", "plan": "pro", "burst": 3, "rate_limit": "1/s"})),
            change(json!({"domain": "named", "pool": "render", "rate_limit": "9/s"})),
        ],
    );
    let report = stored.report("named", Some("render"), &config()).unwrap();
    for (key, value, source) in [
        ("rate_limit", json!("9/s"), "stored for the pool"),
        ("burst", json!(3), "stored"),
        ("plan", json!("pro"), "stored"),
        ("weight", json!(2), "file"),
        ("max_running", json!(8), "plan pro"),
        ("max_backlog", json!(7), "each_domain"),
        ("clients", json!("any"), "default"),
    ] {
        assert_eq!((&report.settings[key], &*report.sources[key]), (&value, source), "{key}");
    }
    let elsewhere = stored.report("named", None, &config()).unwrap().settings;
    assert_eq!(
        (&elsewhere["rate_limit"], &elsewhere["max_running"]),
        (&json!("1/s"), &json!("none"))
    );
}

#[test]
fn a_plan_that_the_file_has_lost_gives_way_to_the_usual_one() {
    let stored = with(&Stored::default(), [change(json!({"domain": "a", "plan": "pro"}))]);
    let smaller =
        Config::parse("defaults.each_domain.plan = 'free'\nplans.free.weight = 3").unwrap();
    assert_eq!(Vec::from_iter(smaller.missing_plans(&stored)), [(&name("pro"), 1)]);
    let domain = smaller.pool_in_force(&name("p"), &stored).domain("a");
    assert_eq!((domain.plan.as_deref(), domain.weight), (Some("free"), 3.0));
}

#[test]
fn the_clients_of_a_domain_follow_what_is_stored() {
    let lines =
        [json!({"domain": "a", "plan": "closed"}), json!({"domain": "b", "clients": ["b"]})];
    let stored = with(&Stored::default(), lines.map(change));
    let allowed = |config: Config| {
        let pool = config.pool_in_force(&name("p"), &stored);
        ["a", "b", "c"].map(|domain| pool.clients_of(domain).allow(domain, "tds.results.web"))
    };
    assert_eq!(allowed(config()), [false, false, true]);
    assert_eq!(allowed(Config::default()), [true, false, true]);
}

#[test]
fn a_bad_change_is_refused_with_what_is_allowed() {
    let many: Vec<String> = (0..3000).map(|number| format!("client-{number}")).collect();
    for (line, reason) in [
        (
            json!({"domain": "a", "wieght": 2}),
            "(did you mean weight?): a domain takes plan, weight",
        ),
        (json!({"domain": "a", "wieght": null}), "did you mean weight?"),
        (json!({"domain": "a", "priority_weights": {"hi": null}}), "priority_weights.high"),
        (json!({"domain": "a", "priority_weights": {"top": 1}}), "takes high, default, low"),
        (json!({"domain": "a", "weight": "2"}), "must be a number from 0.001"),
        (json!({"domain": "a", "max_running": u64::MAX}), "a whole number from 1"),
        (
            json!({"domain": "a", "plan": "prro"}),
            "closed, free, pro or \"none\", not \"prro\"; did",
        ),
        (json!({"domain": "a", "archive": {"state": "enabled"}}), "unknown key"),
        (json!({"domain": "a", "pool": "celery", "max_running": 1}), "passthrough_queue"),
        (json!({"domain": "a", "pool": "*", "weight": 1}), "not a valid name"),
        (json!({"domain": "", "weight": 1}), "1 to 128 bytes"),
        (json!({"domain": "a", "clients": many}), "16 KiB"),
        (json!({"domain": "a"}), "names no key"),
    ] {
        let good = change(json!({"domain": "good", "weight": 2}));
        let refusal = prepare(&Stored::default(), &[good, change(line)]).unwrap_err();
        assert!(refusal.index == 1 && refusal.reason.contains(reason), "{refusal:?}");
    }
}

#[test]
fn groups_are_capped_and_a_new_one_concerns_the_whole_pool() {
    let grouped = |n: usize| change(json!({"domain": n.to_string(), "groups": [format!("g{n}")]}));
    let refusal = prepare(&Stored::default(), &Vec::from_iter((0..300).map(grouped))).unwrap_err();
    assert_eq!(refusal.index, 256);

    let (config, before) = (config(), with(&Stored::default(), [grouped(0)]));
    let difference = |pool: &str, change| {
        let [old, new] =
            [&before, &with(&before, [change])].map(|it| config.pool_in_force(&name(pool), it));
        new.difference_from(&old)
    };
    let only = |domain: &str| Difference::Domains(vec![domain.parse().unwrap()]);
    assert_eq!(difference("render", grouped(1)), Difference::Pool);
    assert_eq!(difference("celery", grouped(1)), only("1"));
    assert_eq!(difference("render", change(json!({"domain": "a", "groups": ["g0"]}))), only("a"));
    assert_eq!(difference("render", change(json!({"domain": "a", "plan": "pro"}))), only("a"));
}

#[test]
fn removing_every_key_leaves_nothing() {
    let acme = || DomainChange::new("acme");
    let set = [
        acme().set("priority_weights.high", 9).set("weight", 2),
        acme().pool("p").set("weight", 3),
    ];
    let stored = with(&Stored::default(), set.clone().map(Change::Domain));
    assert_eq!(stored.list_domains(None).items, set);
    assert_eq!(prepare(&stored, &set.map(Change::Domain)).unwrap().changed(), 0);

    let unset = [acme().unset("priority_weights.high").unset("weight"), acme().pool("p").clear()];
    assert!(with(&stored, unset.map(Change::Domain)).is_empty());
    let cleared = with(&stored, [Change::Domain(acme().clear())]);
    assert!(cleared.is_empty());
    let words = cleared.alterations_since(&stored).into_iter().map(|it| (it.pool, it.changes));
    let everywhere = "priority_weights.high: 9 -> unset; weight: 2 -> unset";
    assert!(words.eq([(None, everywhere.into()), (Some("p".into()), "weight: 3 -> unset".into())]));
}

#[test]
fn a_stored_schedule_replaces_the_files_until_it_is_deleted() {
    let (config, all) = (config(), ScheduleFilter::default());
    let pools = |stored: &Stored| {
        ["mail", "other"].map(|pool| config.pool_in_force(&name(pool), stored).schedules.len())
    };
    let stored = with(
        &Stored::default(),
        [schedule("digest", "other", "acme"), schedule("digest", "other", "b")],
    );
    assert_eq!((pools(&Stored::default()), pools(&stored)), ([1, 0], [0, 2]));
    let listed = stored.list_schedules(&all, None, &config, 0).items;
    assert_eq!((listed.len(), listed[0].next.as_deref()), (2, Some("1970-01-01T07:00:00Z")));

    let delete = |domain: Option<&str>| {
        let (name, domain) = (Some("digest".into()), domain.map(Into::into));
        Change::DeleteSchedule(ScheduleFilter { name, domain, pool: None })
    };
    let refusal = |stored, domain| prepare(stored, &[delete(domain)]).unwrap_err();
    assert!(refusal(&stored, None).reason.contains("name the domain"));
    assert!(refusal(&stored, Some("ab")).is_missing);
    let after = with(&stored, [delete(Some("acme"))]);
    assert_eq!(pools(&after), [1, 1]);
    assert!(refusal(&after, Some("acme")).reason.contains("configuration file"));
}

#[test]
fn one_domains_schedules_leave_room_for_the_others() {
    let large = |domain: &str, number: usize| {
        let definition = ScheduleDefinition::new(&number.to_string(), "p", domain);
        Change::SetSchedule(definition.cron("* * * * *").body("x".repeat(65_000)))
    };
    let changes = Vec::from_iter((0..500).map(|number| large("greedy", number)));
    let Refusal { index, reason, .. } = prepare(&Stored::default(), &changes).unwrap_err();
    assert!(index > 480 && reason.contains("half full"), "{index} {reason}");
    let others = [&changes[..index], &[large("modest", 0), large("modest", 1)]].concat();
    assert!(prepare(&Stored::default(), &others).is_ok());
}

/// A reader of `stream`, which has begun at `first`.
struct Reader {
    log: Log,
    next: usize,
}

impl Reader {
    fn new(first: usize) -> Self {
        Self { log: Log::default(), next: first }
    }

    fn read(mut self, stream: &[Vec<u8>]) -> Self {
        self.advance(stream, usize::MAX);
        self
    }

    fn advance(&mut self, stream: &[Vec<u8>], most: usize) {
        for body in stream[self.next..].iter().take(most) {
            self.log.pass(self.next as i64, body.len());
            self.log.read(Entry::parse(body).unwrap()).unwrap();
            self.next += 1;
        }
    }

    fn change(&self, id: u64, domain: u64) -> Vec<u8> {
        // It is large enough that a snapshot has several pages.
        let clients = vec![format!("{id:0>100}"); 100];
        let change = change(json!({"domain": domain.to_string(), "clients": clients}));
        let rules = Rules { config: &Config::default(), pools: &BTreeSet::new(), now: 0 };
        self.log.change(id, "ops", &self.log.stored().prepare(&[change], &rules).unwrap()).to_body()
    }

    fn content(&self) -> (u64, Vec<Record>) {
        (self.log.stored().revision, self.log.stored().records().collect())
    }
}

#[test]
fn every_reader_that_is_whole_agrees_however_the_writers_lag_and_race() {
    for seed in 0..4 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut stream = vec![Log::default().marker(0).to_body()];
        let mut writers = [0, 1, 2].map(|_| Reader::new(0).read(&stream));
        let mut snapshots = Vec::new();
        for id in 1..200 {
            let writer = &mut writers[random.random_range(0..3)];
            writer.advance(&stream, random.random_range(0..20));
            match random.random_range(0..20) {
                0 => snapshots.push(writer.log.snapshot(id)),
                1..6 if !snapshots.is_empty() => {
                    let which = random.random_range(0..snapshots.len());
                    match snapshots[which].next() {
                        Some(page) => stream.push(page.to_body()),
                        None => _ = snapshots.remove(which),
                    }
                }
                _ => stream.push(writer.change(id, random.random_range(0..40))),
            }
        }
        let truth = Reader::new(0).read(&stream);
        let base = truth.log.base().unwrap() as usize;
        assert!(base > 0 && (50..150).contains(&truth.content().0), "seed {seed}");
        for first in [1, base - 1, base, base + 1, stream.len() - 1] {
            let late = Reader::new(first).read(&stream);
            assert_eq!(late.log.is_whole(), first <= base, "seed {seed}, from {first}");
            assert!(!late.log.is_whole() || late.content() == truth.content(), "seed {seed}");
        }
    }
}

#[test]
fn what_the_stream_has_lost_comes_back_from_memory_or_is_salvaged() {
    let mut stream = vec![Log::default().marker(0).to_body()];
    let mut writer = Reader::new(0).read(&stream);
    let mut known = Stored::default();
    for id in 1..=6 {
        stream.push(writer.change(id, id));
        writer = writer.read(&stream);
        if id == 4 {
            known = writer.log.stored().clone();
        }
    }
    assert_eq!((writer.log.made(6), writer.log.made(7)), (Some(1), None));

    let [mut recalling, mut salvaging] = [0, 1].map(|_| Reader::new(4).read(&stream));
    assert!(recalling.log.recall(&known) && recalling.content() == writer.content());
    assert!(!salvaging.log.recall(&Stored::default()) && !salvaging.log.is_whole());
    salvaging.log.salvage();
    assert_eq!((salvaging.log.stored().domain_count(), salvaging.content().0), (3, 6));

    // A snapshot that lacks what a running dispatcher knows does not stand.
    stream.push(Log::default().marker(1).to_body());
    stream.extend(Reader::new(7).read(&stream).log.snapshot(9).map(|page| page.to_body()));
    assert!(writer.read(&stream).log.is_snapshot_due());
}

#[test]
fn an_entry_of_a_later_format_is_told_from_a_damaged_one() {
    assert_eq!(Entry::parse(br#"{"version": 2}"#), Err(UnreadableEntry::Later(2)));
    assert!(matches!(Entry::parse(b"\xff"), Err(UnreadableEntry::Damaged(_))));
}
