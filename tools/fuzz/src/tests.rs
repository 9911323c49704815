//! Each decoder on seeded mutations of input that it accepts.

use std::{any::type_name, fs, panic::RefUnwindSafe};

use amq_protocol::types::FieldTable;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_config::stored::{Log, Rules};
use tds_pool::Segment;
use tds_wire::{
    pack::Pack,
    record::{Cancel, Inbound, InboundKind, Outcome, OutcomeKind, ParkedResult, Submission, Task},
    stored::Change,
};

use super::*;

/// The ends of ranges, as Protocol Buffers, AMQP and text spell them.
const EXTREMES: [&[u8]; 7] = [
    &[0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01],
    &[0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01],
    &[0xFF, 0xFF, 0xFF, 0xFF, 0x0F],
    &[0x7F, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF],
    &[0],
    b"18446744073709551615",
    b"-1",
];

fn mutate(good: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = good.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..=bytes.len());
        let end = |length: usize| (at + length).min(bytes.len());
        let extreme = EXTREMES[random.random_range(0..EXTREMES.len())];
        let (range, new) = match random.random_range(0..8) {
            0 => (at..bytes.len(), Vec::new()),
            1 => (at..end(random.random_range(1..8)), Vec::new()),
            2 => (at..at, bytes[at..end(random.random_range(1..40))].to_vec()),
            3 | 4 => (at..end(extreme.len()), extreme.to_vec()),
            _ => (at..end(1), vec![random.random()]),
        };
        bytes.splice(range, new);
    }
    bytes
}

/// With `CORPUS=FOLDER` it also leaves the samples there, for libFuzzer to start from.
fn survives<F: Fn(&[u8]) + RefUnwindSafe>(decoder: F, samples: &[impl AsRef<[u8]>]) {
    if let Some(corpus) = std::env::var_os("CORPUS") {
        let folder = Path::new(&corpus).join(type_name::<F>().rsplit("::").next().unwrap());
        fs::create_dir_all(&folder).unwrap();
        for (number, sample) in samples.iter().enumerate() {
            fs::write(folder.join(format!("sample-{number}")), sample).unwrap();
        }
    }
    let rounds = std::env::var("ROUNDS").map_or(400, |rounds| rounds.parse().unwrap());
    for sample in samples {
        decoder(sample.as_ref());
        for seed in 0..rounds {
            let bytes = mutate(sample.as_ref(), &mut StdRng::seed_from_u64(seed));
            let outcome = std::panic::catch_unwind(|| decoder(&bytes));
            assert!(outcome.is_ok(), "seed {seed} gave b\"{}\"", bytes.escape_ascii());
        }
    }
}

fn some_properties() -> Vec<u8> {
    let text = |text: &str| Some(text.to_owned());
    let mut properties = Properties {
        content_type: text("text/plain"),
        correlation_id: text("task-1"),
        reply_to: text("tds.results.web"),
        expiration: text("60000"),
        ..Properties::persistent()
    };
    let nested = Value::FieldArray(vec![Value::Double(1.5), Value::Void].into());
    properties
        .headers
        .set_integer(header::DELAY_MS, 5)
        .set_text(header::DEADLINE, "1800000900000")
        .set("list", nested);
    properties.encode().unwrap().into()
}

/// Its numbers take ten bytes, so that an extreme one fits in their place.
fn some_task() -> Task {
    let mut task = Task {
        domain: "acme".into(),
        given_id: "task-1".into(),
        body: "input".into(),
        ..Task::default()
    };
    (task.properties, task.reply_to) = (some_properties().into(), "tds.results.web".into());
    (task.deadline_us, task.order, task.arrived_us) = (Some(u64::MAX), u64::MAX, u64::MAX);
    (task.attempts, task.retries, task.interruptions) = (u32::MAX, u32::MAX, u32::MAX);
    task
}

#[test]
fn no_frame_stops_a_connection() {
    survives(frames, &[some_properties()]);
}

#[test]
fn nothing_from_a_client_stops_an_owner() {
    survives(properties, &[some_properties()]);
    survives(route, &["acme.pool.default", "acme.pool.cancel"]);
    let task = Submission {
        id: "task-1".into(),
        properties: some_properties().into(),
        ..Submission::default()
    };
    survives(submission, &[Pack::single(&task)]);
}

#[test]
fn nothing_from_a_worker_stops_an_owner() {
    let (delay_ms, run_us, content_type) = (Some(u64::MAX), Some(u64::MAX), "text/plain".into());
    let retry = Outcome {
        delay_ms,
        run_us,
        content_type,
        error: "boom".into(),
        ..Outcome::new(1, OutcomeKind::Defer)
    };
    let mut reply = Properties { content_type: Some("text/plain".into()), ..Properties::default() };
    reply.headers.set_text(header::ERROR, "boom").set_integer(header::RUN_US, i64::MAX);
    survives(outcome, &[Pack::single(&retry), reply.encode().unwrap()]);
}

#[test]
fn damage_to_what_is_stored_stops_no_owner() {
    let finished = Finished { task: some_task(), ..Finished::default() };
    survives(records, &[Pack::single(&finished)]);
    let kinds = [
        InboundKind::Task(some_task()),
        InboundKind::Delayed(Task { due_us: u64::MAX, ..some_task() }),
        InboundKind::Rejected(finished),
        InboundKind::Cancel(Cancel { domain: "acme".into(), id: "task-1".into() }),
        InboundKind::ParkedResult(ParkedResult {
            results: vec![TaskResult::default()],
            since_us: u64::MAX,
            ..Default::default()
        }),
    ];
    survives(inbox, &kinds.map(|kind| Pack::single(&Inbound::from(kind))));
    survives(
        lane,
        &[Pack::single(&Segment { place: i64::MAX, tasks: vec![some_task()], mark: None })],
    );
}

#[test]
fn a_damaged_journal_is_read_or_refused() {
    let mut bench = Bench::with(
        Config::parse("defaults = { max_in_memory = 4, rate_limit = '1/h', burst = 2 }")
            .unwrap()
            .pool(&Name::shared_group()),
    );
    for key in [
        "a.pool.low",
        "a.pool.low",
        "a.pool.low",
        "a.pool.low",
        "a.pool.low",
        "a.pool.low",
        "b.pool.high",
    ] {
        bench.handle(Input::Delivered(
            Source::Intake,
            delivery(key, Properties::default(), b"input"),
        ));
    }
    survives(journal, &[bench.snapshot()]);
}

#[test]
fn no_control_message_stops_an_owner() {
    let presence = r#"{"worker":"w","host":"h","pool":"pool","group":"shared","slots":4294967295}"#;
    survives(
        control,
        &[
            presence,
            r#"{"dispatcher":"d","pools":65535,"leaving":false}"#,
            r#"{"command":"purge","pool":"pool","domain":"acme"}"#,
            r#"{"version":1,"entry":{"created":"a"}}"#,
        ],
    );
}

#[test]
fn no_kafka_record_stops_a_source() {
    survives(
        kafka_record,
        &["acme\ninput\ntds-id\n7\ntds-priority\nhigh\ntds-delay-ms\n5\ntrace\n1"],
    );
}

#[test]
fn damage_to_the_archives_ledger_is_passed_over() {
    let entries = [
        r#"{"configured":[{"kind":"history","domain":null,"uri":"s3://a","read":true,"has_queue":true}]}"#,
        r#"{"used":{"kind":"history","uri":"s3://a","domains":["acme"]}}"#,
        r#"{"relocated":{"domain":"acme","from":"s3://a/","to":"s3://b"}}"#,
    ];
    let bodies = entries.map(|entry| format!(r#"{{"version":1,"number":7,"entry":{entry}}}"#));
    assert_eq!(tds_archive::read_ledger(bodies.iter().map(String::as_bytes)), bodies.len());
    survives(archive_ledger, &[bodies.join("\n")]);
}

#[test]
fn no_text_from_a_user_causes_a_panic_or_shows_a_password() {
    survives(broker_url, &["@host:5672/%2f?heartbeat=3,amqps://b:c@other/v?cacertfile=ca.pem"]);
    let file = "[defaults]\nspill_at = 9000\nthrottle_ahead = '3s'\nrate_limit = '100/60s'\nretry.delay = '1s'\n[domains.acme]\nweight = 3.5\nmax_running = 1000";
    survives(
        configuration,
        &[file, include_str!("../../../crates/config/tests/file/every_key.toml")],
    );
    survives(
        conductor,
        &[
            r#"[{"name":"a","retryCount":3,"retryLogic":"LINEAR_BACKOFF","timeoutSeconds":1200,"rateLimitPerFrequency":50}]"#,
        ],
    );
    survives(
        json_line,
        &["\u{feff} {\"a\": [1.5e3, \"\\ud83d é\", null]}\r\n".into(), "[".repeat(50_000)],
    );
    let query = "status IN ('failed') AND NOT (close_time BETWEEN '2026-12-01' AND '2026-12-02T10:00+01:00' OR run_time > '5s' OR id LIKE 'a%')";
    survives(archive_query, &[query]);
    survives(
        archive_object,
        &[
            &b"\x28\xb5\x2f\xfd\x20\x03\x19\x00\x00{}\n"[..],
            br#"{"version":1,"id":"a","close_time":"2026-12-01T00:00:00Z"}"#,
        ],
    );
    let http = r#"{"http_request":{"uri":"http://example.com/a","method":"POST","headers":{"A":1},"readTimeOut":3000,"body":{}}}"#;
    let kafka = r#"{"kafka_request":{"bootStrapServers":"kafka:9092","topic":"events","key":7,"value":{},"requestTimeoutMs":100}}"#;
    survives(builtin_input, &[http, kafka]);
}

#[test]
fn no_pack_question_or_header_of_a_client_causes_a_panic() {
    let pack = Pack::single(&Submission { id: "task-1".into(), ..Submission::default() });
    let part = mixed::Part { routing_key: "acme.pool.default".into(), pack };
    survives(mixed_pack, &[Pack::single(&part)]);
    let mut large = Message::to_queue("", pack::properties(), Pack::single(&vec![7_u8; 20_000]));
    compressed::compress(&mut large);
    assert!(large.body.len() < 20_000);
    survives(compressed_pack, &[large.body]);
    let questions = [r#"{"ask":"start","id":"task-1"}"#, r#"{"ask":"list"}"#, r#"{"task":null}"#];
    survives(lookup, &questions);
    let options = TaskOptions::HEADERS.iter().map(|name| format!("{name}=5\ntds-key=k"));
    survives(task_options, &Vec::from_iter(options));
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    survives(identifiers, &["shop%2Eexample", "Zoë", &parent[3..35], parent]);
}

#[test]
fn nothing_that_an_operator_stores_stops_a_dispatcher() {
    let signing = "whsec_b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xk\n";
    survives(secret_file, &["amqp://a:hunter2@b/c\r\namqp://d", "\u{feff}x-key=hunter2", signing]);
    survives(assignment, &["groups=[a, b]", "priority_weights.high=9", "rate_limit=5/s", "1h 30m"]);
    let domain = r#"{"domain":"acme","pool":"pool","plan":"pro","rate_limit":"5/s","weight":null}"#;
    let schedule = r#"{"name":"a","domain":"acme","pool":"pool","every":"90s","body":{},"headers":{"tds-cost":5}}"#;
    survives(stored_change, &[domain, schedule]);
    survives(cron, &["*/5 1-3 L,15 JAN-MAR MON#2\nEurope/Lisbon", "@daily"]);

    let (config, pools) = (Config::parse("[plans.pro]").unwrap(), Default::default());
    let changes = [
        Change::Domain(serde_json::from_str(domain).unwrap()),
        Change::SetSchedule(serde_json::from_str(schedule).unwrap()),
    ];
    let (mut log, rules) = (Log::default(), Rules { config: &config, pools: &pools, now: START });
    let change = log.change(1, "operator", &log.stored().prepare(&changes, &rules).unwrap());
    log.pass(0, 0);
    log.read(change.clone()).unwrap();
    let entries = [change, log.snapshot(2).next().unwrap(), log.marker(3)];
    survives(stored_entries, &[entries.map(|entry| entry.to_body()).join(&b"\n\n"[..])]);
    let described = tds_config::describe(&config.pool(&Name::shared_group()), None);
    survives(description, &[described.to_string()]);
}

#[test]
fn nothing_over_http_or_from_a_program_causes_a_panic() {
    let request = "authorization:Basic YTpi\ntds-priority:high\ntds-delay-ms:5\ntds-header-a:b";
    survives(http_request, &[request]);
    let deflated =
        b"200content-encoding:deflate\nx-a-:b\n\n\x78\x9c\xab\xae\x05\x00\x01\x75\x00\xf9";
    let busy = b"503retry-after:Fri, 31 Dec 2027 23:59:59 GMT\n\nbusy";
    survives(http_response, &[&deflated[..], busy, b"429retry-after:5", b"307location:/a?b"]);
    survives(exec_report, &["cost=12.5\nhold=key 1m 30s\nprogress=half\ncheckpoint=7"]);
}

#[test]
fn damage_to_a_stream_or_to_an_objects_name_causes_no_panic() {
    let mut dropped = Properties::default();
    let mut death = FieldTable::default();
    for (name, text) in [("queue", "tds.intake.pool"), ("reason", "maxlen"), ("exchange", "a")] {
        death.insert(name.into(), Value::LongString(text.into()));
    }
    dropped.headers.set("x-death", Value::FieldArray(vec![Value::FieldTable(death)].into()));
    let mark = br#"{"version":1,"id":7,"put_back_before":5}"#;
    survives(rescue_record, &[&dropped.encode().unwrap()[..], mark]);
    // A key, and the record of a task that is over.
    let chunk = b"\x01\x1e\x0a\x08\x01\x02\x03\x04\x05\x06\x07\x08\x12\x10\x0f\x0a\x00\x19\x01\x02\x03\x04\x05\x06\x07\x08\x32\x02\x1a\x00\x18\x01";
    let parsed = Chunk::from_body(&chunk.to_vec().into()).unwrap();
    survives(index, &[&chunk[..], &Summary::new([], 0, &[parsed]).to_body()]);
    let name = "history/acme/2026-12-01/101500-101559-12-3400-w0123.jsonl.zst";
    assert!(tds_archive::day_of_object(name).is_some());
    survives(archive_object_name, &[name]);
}
