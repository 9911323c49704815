//! A function for each decoder of tds, which panics if the decoder does, or if it breaks a promise.
//!
//! `cargo fuzz` calls them with what it invents, and the tests with seeded mutations of good input.

mod dispatcher;
mod http;
mod owner;
mod settings;
#[cfg(test)]
mod tests;

use std::path::Path;

use amq_protocol::frame::parse_frame;
use tds_amqp::{frame_filter::FrameFilter, registry};
use tds_archive::{Query, Time, Visibility};
use tds_config::{Config, conductor::Import};
use tds_pool::{
    Fetch, Input, Source,
    index::{Chunk, Summary},
};
use tds_wire::{
    BrokerUrls, Delivery, DomainName, Headers, Message, Name, Properties, Route, TaskOptions,
    Value,
    control::{Greeting, Presence, Reply, Request, Signal},
    header, json_line, lookup, mixed,
    pack::{self, compressed},
    record::{Assignment, Finished, TaskResult, Uid},
    topology,
    trace::{TRACEPARENT, TraceParent},
};

use self::owner::{Bench, START};
pub use self::{dispatcher::*, http::*, settings::*};

fn delivery(key: &str, properties: Properties, body: &[u8]) -> Delivery {
    Delivery {
        tag: 1,
        redelivered: false,
        message: Message::new(topology::TASKS, key, properties, body.to_vec()),
    }
}

/// A content header comes out readable, whatever its properties. So does a delivery's routing key.
pub fn frames(bytes: &[u8]) {
    let key = &bytes[..bytes.len().min(255)];
    let deliver = [&[0, 60, 0, 60, 1, b'c'][..], &[0; 10], &[key.len() as u8], key].concat();
    let content = [&[0, 60][..], &[0; 10], bytes, &[0; 2]].concat();
    for (kind, payload) in [(1, deliver), (2, content)] {
        let frame =
            [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), &payload, &[0xCE]].concat();
        let mut out = Vec::new();
        FrameFilter::default().feed(&frame, &mut out).unwrap();
        assert!(parse_frame(&out[..]).is_ok_and(|(rest, _)| rest.is_empty()));
    }
    // A peer that is no broker may cause an error, and no more.
    let _ = FrameFilter::default().feed(bytes, &mut Vec::new());
}

/// A plain task with these properties is dispatched or rejected.
pub fn properties(bytes: &[u8]) {
    if let Ok(properties) = Properties::decode(bytes) {
        Bench::new().handle(Input::Delivered(
            Source::Intake,
            delivery("acme.pool.default", properties, b"input"),
        ));
    }
}

pub fn route(bytes: &[u8]) {
    let key = String::from_utf8_lossy(&bytes[..bytes.len().min(80)]);
    assert!(key.parse::<Route>().ok().is_none_or(|route| route.to_string() == key));
    Bench::new()
        .handle(Input::Delivered(Source::Intake, delivery(&key, Properties::default(), b"")));
}

/// What is shown of a URL does not depend on its password.
pub fn broker_url(bytes: &[u8]) {
    let shown = |password| {
        let text = format!("amqp://user:{password}{}", String::from_utf8_lossy(bytes));
        text.parse::<BrokerUrls>().map_or_else(|error| error.to_string(), |urls| urls.to_string())
    };
    assert_eq!(shown("hunter2"), shown("sesame7"));
}

/// What workers, clients, the archive and `tds dead` read.
pub fn records(bytes: &[u8]) {
    let _ = pack::unpack::<Assignment>(bytes);
    let _ = TaskResult::read(&delivery("", pack::properties(), bytes).message);
    let mut letter = Message::default();
    letter.properties.headers.set(header::RECORD, Value::ByteArray(bytes.into()));
    if let Ok(letter) = Finished::from_dead_letter(&letter) {
        letter.task.as_submitted("pool");
    }
}

pub fn submission(bytes: &[u8]) {
    let properties = Properties { reply_to: Some("tds.results.web".into()), ..pack::properties() };
    Bench::new()
        .handle(Input::Delivered(Source::Intake, delivery("acme.pool.high", properties, bytes)));
}

pub fn mixed_pack(bytes: &[u8]) {
    let key = mixed::Shard::All.routing_key("pool", 1);
    let mut delivery = delivery(&key, pack::properties(), bytes);
    delivery.message.exchange = topology::MIXED.into();
    Bench::new().handle(Input::Delivered(Source::Intake, delivery));
}

/// The bytes are a compressed pack, and then a plain one that has to survive compression.
pub fn compressed_pack(bytes: &[u8]) {
    let mut message = Message::to_queue("", pack::properties(), bytes.to_vec());
    compressed::expand(&mut message);
    let _ = pack::unpack::<Assignment>(&message.body);

    let plain = pack::Pack::single(&bytes.repeat(1 + 20_000 / (1 + bytes.len())));
    let mut message = Message::to_queue("", pack::properties(), plain.clone());
    compressed::compress(&mut message);
    compressed::expand(&mut message);
    assert_eq!(message.body, plain);
}

/// Each line is `NAME=VALUE`, as the flags of a command or the headers of a plain task give it.
pub fn task_options(bytes: &[u8]) {
    let mut headers = Headers::default();
    for (name, value) in String::from_utf8_lossy(bytes).lines().filter_map(|it| it.split_once('='))
    {
        headers.set_text(tds_wire::truncate(name, 100), value);
    }
    TaskOptions::read_valid(&headers, START);
    if let Ok(options) = TaskOptions::read(&headers, START) {
        let again = |options: TaskOptions| {
            let mut written = Headers::default();
            options.write(&mut written);
            TaskOptions::read(&written, START).expect("what was written can be read")
        };
        // Times are written in whole milliseconds.
        let rounded = again(options.clone());
        let without_times = |options: &TaskOptions| TaskOptions {
            delay: options.delay.map(|_| Default::default()),
            not_before: options.not_before.map(|_| std::time::UNIX_EPOCH),
            deadline: options.deadline.map(|_| std::time::UNIX_EPOCH),
            unique_for: options.unique_for.map(|_| Default::default()),
            debounce: options.debounce.map(|_| Default::default()),
            ..options.clone()
        };
        assert_eq!(without_times(&rounded), without_times(&options));
        assert_eq!(again(rounded.clone()), rounded);
    }
}

/// A domain in a routing key, a uid and a `traceparent` each read back as they are written.
pub fn identifiers(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for domain in [DomainName::new(&text), DomainName::from_key_word(&text)].into_iter().flatten() {
        assert_eq!(DomainName::from_key_word(&domain.key_word()).ok().as_ref(), Some(&domain));
    }
    assert!(Uid::parse(&text).is_none_or(|uid| Uid::parse(&uid.to_string()) == Some(uid)));
    let parent = |text: &str| {
        TraceParent::of(Headers::default().set_text(TRACEPARENT, text)).map(|it| it.to_string())
    };
    assert!(parent(&text).is_none_or(|written| parent(&written).as_ref() == Some(&written)));
}

/// The bytes are a client's question about a task, and then the answer that a client reads.
pub fn lookup(bytes: &[u8]) {
    let properties = Properties { reply_to: Some("tds.results.web".into()), ..Default::default() };
    let task = Properties { correlation_id: Some("task-1".into()), ..Properties::default() };
    let mut bench = Bench::new();
    bench.handle(Input::Delivered(Source::Intake, delivery("acme.pool.default", task, b"")));
    let question = Delivery { tag: 2, ..delivery("acme.pool.start", properties, bytes) };
    bench.handle(Input::Delivered(Source::Intake, question));
    if let Ok(answer) = serde_json::from_slice::<lookup::Answer>(bytes) {
        serde_json::to_vec(&answer).unwrap();
    }
}

/// A message of a pool's index.
pub fn index(bytes: &[u8]) {
    if let Some(summary) = Summary::from_body(bytes) {
        Summary::new(summary.blocks(7), 8, &[]);
    }
    if let Some(chunk) = Chunk::from_body(&bytes.to_vec().into()) {
        Summary::new([], 0, std::slice::from_ref(&chunk));
        Bench::trusting().handle(Input::Index(tds_pool::index::Report::Expiring(chunk)));
    }
}

pub fn inbox(bytes: &[u8]) {
    Bench::trusting()
        .handle(Input::Delivered(Source::Inbox, delivery("", pack::properties(), bytes)));
}

/// The bytes are a pack of outcomes, and then a plain reply's properties, for a task that is running.
pub fn outcome(bytes: &[u8]) {
    for packed in [true, false] {
        let mut bench = Bench::new();
        let message = bench.answer_to_a_task(packed, bytes);
        bench.handle(Input::Delivered(
            Source::Outcomes,
            Delivery { tag: 2, redelivered: false, message },
        ));
    }
}

pub fn lane(bytes: &[u8]) {
    Bench::trusting()
        .handle(Input::Fetched(Fetch::Lane(0), Some(delivery("", pack::properties(), bytes))));
}

pub fn journal(bytes: &[u8]) {
    Bench::recover_from(bytes);
}

pub fn control(bytes: &[u8]) {
    registry::Entry::parse(bytes);
    let _ = serde_json::from_slice::<Greeting>(bytes);
    let _ = (serde_json::from_slice::<Signal>(bytes), serde_json::from_slice::<Reply>(bytes));
    if let Ok(presence) = serde_json::from_slice::<Presence>(bytes) {
        Bench::new().handle(Input::Presence(presence));
    }
    if let Ok(request) = serde_json::from_slice::<Request>(bytes) {
        Bench::new().handle(Input::Command(1, request.command, request.domain));
    }
}

/// Whatever the file allows, a pool can run with.
pub fn configuration(bytes: &[u8]) {
    if let Ok(config) = Config::parse(&String::from_utf8_lossy(bytes)) {
        config.changes(&Config::default());
        let mut bench = Bench::with(config.pool(&Name::new("pool").unwrap()));
        bench.handle(Input::Delivered(
            Source::Intake,
            delivery("acme.pool.low", Properties::default(), b""),
        ));
    }
}

pub fn conductor(bytes: &[u8]) {
    let mut import = Import::default();
    if import.add_text(Path::new("tasks.json"), &String::from_utf8_lossy(bytes)).is_ok() {
        Config::parse(&import.to_toml()).unwrap();
    }
}

/// What `tds submit` takes from a line is a part of it, and stays the same when read again.
pub fn json_line(bytes: &[u8]) {
    if let Ok(value) = json_line::value(bytes) {
        assert!(str::from_utf8(bytes).unwrap().contains(value));
        assert_eq!(json_line::value(value.as_bytes()).unwrap(), value);
    }
}

pub fn archive_query(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (text.parse::<Query>(), text.parse::<Time>());
}

pub fn archive_object(bytes: &[u8]) {
    let _ = (tds_archive::read_object(bytes), serde_json::from_slice::<Visibility>(bytes));
}

pub fn archive_object_name(bytes: &[u8]) {
    tds_archive::day_of_object(&String::from_utf8_lossy(bytes));
}

/// Each line is a message.
pub fn archive_ledger(bytes: &[u8]) {
    tds_archive::read_ledger(bytes.split(|&byte| byte == b'\n'));
}

/// The lines are a key, a value, and the headers' names and values in turn. Whatever they hold, the
/// source has a message that can be sent, and that the owner can read.
pub fn kafka_record(bytes: &[u8]) {
    let lines: Vec<&[u8]> = bytes.split(|&byte| byte == b'\n').collect();
    let [key, value, rest @ ..] = &lines[..] else { return };
    let headers = rest.chunks_exact(2).filter_map(|it| Some((str::from_utf8(it[0]).ok()?, it[1])));
    let config = "kafka_sources = [{ pool = 'pool', servers = ['kafka:9092'], topic = 'in', \
                  domain_from = 'key', results_topic = 'out' }]";
    let source = &Config::parse(config).unwrap().kafka_sources[0];
    let message = tds_builtin::submission_of(source, key, &headers.collect::<Vec<_>>(), value);
    message.properties.encode().unwrap();
    let queue = if message.exchange == topology::SOURCES { Source::Intake } else { Source::Inbox };
    Bench::new().handle(Input::Delivered(queue, Delivery { tag: 1, redelivered: false, message }));
}

pub fn builtin_input(bytes: &[u8]) {
    let config = "pools.a.builtin = { kind = 'http', allow = ['example.com'] }
                  pools.b.builtin = { kind = 'kafka', allow = ['kafka:9092'], topics = ['events'] }";
    let config = Config::parse(config).unwrap();
    config.pool(&Name::new("a").unwrap()).default_key(bytes);
    for builtin in config.builtins.values() {
        let _ = tds_builtin::check_input(&builtin.kind, bytes);
    }
}
