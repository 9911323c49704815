//! What operators write, apart from the configuration file itself.

use std::{collections::BTreeSet, sync::LazyLock};

use serde_json::Value;
use tds_config::{
    Config, SigningSecret, Stored, describe, parse_assignment, parse_duration, read_description,
    stored::{Entry, Log, Rules},
};
use tds_wire::{
    BrokerUrls, Name, json_line, secret,
    stored::{Change, DomainChange, ScheduleDefinition, ScheduleFilter},
};

use crate::owner::START;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Config::parse("plans.pro.weight = 4\npools.celery.passthrough_queue = 'celery'").unwrap()
});

/// No complaint about a secret's file quotes it.
pub fn secret_file(bytes: &[u8]) {
    let Ok(text) = secret::text_of(bytes) else { return };
    assert_eq!(secret::text_of(text.as_bytes()), Ok(text));
    let complaints = [
        BrokerUrls::parse_lines(text).err().map(|error| error.to_string()),
        SigningSecret::parse_lines(text).err().map(|error| error.to_string()),
        secret::headers_of(text).err().map(str::to_owned),
    ];
    assert!(complaints.iter().flatten().all(|complaint| !complaint.contains("hunter2")));
}

/// `KEY=VALUE`, as `tds domain set` takes it, and a duration in an option.
pub fn assignment(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    parse_duration(&text);
    if let Some((key, value)) = parse_assignment(&text) {
        store(Change::Domain(DomainChange::new("acme").set(key, value)));
    }
}

/// A line for `tds domain set` or `tds schedule set`.
pub fn stored_change(bytes: &[u8]) {
    let line = json_line::value(bytes).ok().and_then(|it| serde_json::from_str::<Value>(it).ok());
    let Some(line) = line else { return };
    if let Ok(change) = serde_json::from_value(line.clone()) {
        store(Change::Domain(change));
    }
    if let Ok(schedule) = serde_json::from_value(line) {
        store(Change::SetSchedule(schedule));
    }
}

/// The lines are a cron expression and a time zone.
pub fn cron(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (expression, zone) = text.split_once('\n').unwrap_or((&text, "UTC"));
    let schedule = ScheduleDefinition::new("beat", "pool", "acme");
    store(Change::SetSchedule(schedule.cron(expression).timezone(zone)));
}

/// An empty line parts one message of the stream `tds.settings` from the next.
pub fn stored_entries(bytes: &[u8]) {
    let (text, mut log) = (String::from_utf8_lossy(bytes), Log::default());
    for (body, offset) in text.split("\n\n").zip(0..) {
        log.pass(offset, body.len());
        let _ = Entry::parse(body.as_bytes()).and_then(|entry| log.read(entry));
    }
    log.salvage();
    log.snapshot(1).for_each(|page| assert!(Entry::parse(&page.to_body()).is_ok()));
    put_to_use(log.stored());
}

/// The settings that an owner describes to a command.
pub fn description(bytes: &[u8]) {
    if let Ok(description) = serde_json::from_slice(bytes) {
        describe(&read_description(&description), None);
    }
}

/// What a dispatcher accepts, every dispatcher can read from the stream and follow.
fn store(change: Change) {
    let (rules, mut log) =
        (Rules { config: &CONFIG, pools: &BTreeSet::new(), now: START }, Log::default());
    let Ok(prepared) = log.stored().prepare(&[change], &rules) else { return };
    let body = log.change(1, "operator", &prepared).to_body();
    log.pass(0, body.len());
    log.read(Entry::parse(&body).unwrap()).unwrap();
    let listed = log.stored().list_schedules(&ScheduleFilter::default(), None, &CONFIG, START);
    assert!(listed.items.iter().all(|schedule| schedule.problem.is_none()), "{:?}", listed.items);
    put_to_use(log.stored());
}

fn put_to_use(stored: &Stored) {
    stored.list_schedules(&ScheduleFilter::default(), None, &CONFIG, START);
    for change in stored.list_domains(None).items {
        let _ = stored.report(&change.domain, change.pool.as_deref(), &CONFIG);
    }
    let settings = CONFIG.pool_in_force(&Name::new("pool").unwrap(), stored);
    describe(&settings, Some("acme"));
    for schedule in settings.schedules.iter() {
        assert!(schedule.latest_by(START).is_none_or(|tick| tick <= START));
        if let Some(tick) = schedule.next_after(START) {
            assert!(tick > START);
            schedule.submission(tick).properties.encode().unwrap();
        }
    }
}
