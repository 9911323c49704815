//! Messages that are malformed, oversized or in the wrong place.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use lapin::types::AMQPValue;
use tds_wire::{
    pack::{self, Pack},
    record::{Finished, Submission},
};
use tds_worker::Worker;
use tokio_util::task::AbortOnDropHandle;

use super::{
    load::Load,
    raw::{FRAME_MAX, Properties, Property::*, RawPublisher, array, nested, text},
};
use crate::support::{Amqp, Dispatcher, Metrics, Outcome, System, Task, eventually};

/// RabbitMQ's default `max_message_size`.
const LARGEST_BODY: usize = 16 << 20;

fn plain() -> Properties {
    Properties::default()
}

fn packed() -> Properties {
    plain().header(b"tds-pack", b"b\x01")
}

/// Properties that RabbitMQ takes from a publisher, each with a name.
fn odd_properties() -> Vec<(&'static str, Properties)> {
    let padded = |size| plain().header(b"pad", &text(&vec![b'x'; size]));
    vec![
        ("id not UTF-8", plain().text(CorrelationId, b"\xFF\xFE")),
        ("type not UTF-8", plain().text(Type, b"\xC3")),
        ("reply_to not UTF-8", plain().text(ReplyTo, b"tds.results.\xFF")),
        ("header name not UTF-8", plain().header(b"\xFF", b"V")),
        ("inner name not UTF-8", plain().header(b"a", &nested(b"\xFF", 2))),
        ("header text not UTF-8", plain().header(b"a", &text(b"\xFF\0"))),
        ("NUL in the id", plain().text(CorrelationId, b"a\0b")),
        ("NUL in message_id", plain().text(MessageId, b"\0")),
        ("NUL in the content type", plain().text(ContentType, b"a\0")),
        ("NUL in a header name", plain().header(b"a\0", b"V")),
        ("NUL in an inner name", plain().header(b"a", &nested(b"\0", 2))),
        ("longest id", plain().text(CorrelationId, &[b'i'; 255])),
        ("nested 60 deep", plain().header(b"a", &nested(b"a", 60))),
        ("nested 64 deep", plain().header(b"a", &nested(b"a", 64))),
        ("nested 5,000 deep", plain().header(b"a", &nested(b"a", 5000))),
        ("largest headers allowed", padded((64 << 10) - 20)),
        ("headers too large", padded(100 << 10)),
        ("headers that fill a frame", padded(FRAME_MAX - 40)),
        ("end of time", plain().with(Timestamp, &[0xFF; 8]).with(Priority, &[255])),
        ("forged death", plain().header(b"x-death", &text(b"?")).text(Expiration, b"0")),
        ("forged deaths", plain().header(b"x-death", &array(b"V")).text(Expiration, b"0")),
        ("forged count", plain().header(b"x-delivery-count", &text(b"many"))),
    ]
}

/// Properties that RabbitMQ would refuse, or act on, but does not see inside a pack.
fn smuggled_properties() -> Vec<(&'static str, Properties)> {
    vec![
        ("another user", plain().text(UserId, b"somebody")),
        ("negative expiration", plain().text(Expiration, b"-1")),
        ("signed expiration", plain().text(Expiration, b"+600000")),
        ("copy", plain().header(b"BCC", &array(&text(b"tds.journal.plain")))),
        ("copy of the wrong type", plain().header(b"CC", &text(b"x"))),
        ("direct reply-to", plain().text(ReplyTo, b"amq.rabbitmq.reply-to")),
        ("unknown type of value", plain().header(b"a", b"?")),
        ("unsigned value", plain().header(b"a", b"L\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF")),
        ("not a number", plain().header(b"a", &[b"d", &f64::NAN.to_be_bytes()[..]].concat())),
        ("cut short", plain().with(Headers, &[0, 0, 1, 0])),
        ("a pack in a pack", packed()),
    ]
}

/// Sends each odd task by itself and in a pack. Returns their bodies, which differ.
async fn submit_odd_tasks(raw: &mut RawPublisher, pool: &str, round: &str) -> Vec<Vec<u8>> {
    let body = |how: &str, name: &str| format!("{pool}, {round}, {how}: {name}").into_bytes();
    let (key, mut bodies) = (format!("acme.{pool}.default").into_bytes(), Vec::new());
    for (name, properties) in odd_properties() {
        raw.publish("tds.tasks", &key, &properties, bodies.push_mut(body("alone", name))).await;
    }
    let mut pack = Pack::default();
    for (name, properties) in odd_properties().into_iter().chain(smuggled_properties()) {
        let (uid, body) = (rand::random::<u128>().into(), bodies.push_mut(body("packed", name)));
        let (properties, body) = (properties.encode().into(), body.clone().into());
        pack.push(&Submission { uid, properties, body, ..Submission::default() });
    }
    let pack = pack.finish();
    raw.publish("tds.tasks", &key, &packed(), &pack).await;
    raw.publish("tds.tasks", &key, &packed(), bodies.push_mut(pack[..20].to_vec())).await;
    for (name, key) in [("not UTF-8", &b"\xFF.\xFF.default"[..]), ("NUL", b"a\0.plain.default")] {
        raw.publish("tds.tasks", key, &plain(), bodies.push_mut(body("key", name))).await;
    }
    bodies
}

/// The inputs of the tasks that have run, been passed through or become dead letters.
#[derive(Clone, Default)]
struct Ended(Arc<Mutex<BTreeSet<Vec<u8>>>>);

impl Ended {
    fn note(&self, input: &[u8]) {
        self.0.lock().unwrap().insert(input.to_vec());
    }

    async fn comes_to_hold(&self, mut bodies: Vec<Vec<u8>>, amqp: &Amqp) {
        eventually("every odd task to run or be a dead letter", async || {
            while let Some(message) = amqp.get("theirs").await {
                self.note(&message.body);
            }
            for pool in ["plain", "sdk", "through", "_unrouted"] {
                let queue = format!("tds.dead.{pool}");
                for _ in 0..amqp.depth(&queue).await.unwrap_or(0) {
                    let letter = amqp.get(&queue).await.unwrap();
                    let headers = letter.properties.headers().as_ref().unwrap().inner();
                    let AMQPValue::ByteArray(record) = &headers["tds-record"] else { panic!() };
                    assert_ne!(pack::unpack::<Finished>(record.as_slice()).unwrap()[0].error, "");
                    self.note(&letter.body);
                }
            }
            let (ended, before) = (self.0.lock().unwrap(), bodies.len());
            bodies.retain(|body| !ended.contains(body));
            if bodies.len() < before && bodies.len() < 10 {
                bodies
                    .iter()
                    .for_each(|it| println!("left: {}", it[..it.len().min(80)].escape_ascii()));
            }
            bodies.is_empty()
        })
        .await;
    }
}

fn assert_undisturbed(dispatcher: &Dispatcher) {
    let log = dispatcher.log();
    for sign in ["reconnecting", "has stopped", "interrupted", "panicked"] {
        assert!(!log.contains(sign), "{sign}");
    }
}

#[tokio::test]
async fn every_odd_task_runs_or_is_a_dead_letter_and_disturbs_nothing() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.through]\npassthrough_queue = \"theirs\"").await;
    let (amqp, mut raw) = (system.amqp().await, RawPublisher::connect(system.url()).await);
    amqp.declare("theirs", &[]).await;
    let (ended, mut client) = (Ended::default(), system.client("web").await);

    // A pool's first tasks come by way of the router.
    let mut bodies = submit_odd_tasks(&mut raw, "plain", "router").await;
    raw.publish("tds.tasks", b"acme.sdk.default", &plain(), bodies.push_mut(vec![1; LARGEST_BODY]))
        .await;
    let noted = ended.clone();
    let _plain = system.worker("plain", 8).await.run(move |attempt| {
        noted.note(&attempt.body);
        async { Outcome::completed("") }
    });
    let noted = ended.clone();
    let sdk = Worker::new(system.url()).handle_raw("sdk", move |input, _| {
        noted.note(&input);
        async { Ok(Vec::new()) }
    });
    let _sdk = AbortOnDropHandle::new(tokio::spawn(sdk.run_until(std::future::pending::<()>())));
    ended.comes_to_hold(std::mem::take(&mut bodies), &amqp).await;

    for pool in ["plain", "sdk", "through"] {
        bodies.extend(submit_odd_tasks(&mut raw, pool, "intake").await);
    }
    for body in [vec![2; LARGEST_BODY], Vec::new()] {
        raw.publish("tds.tasks", b"acme.plain.default", &plain(), bodies.push_mut(body)).await;
    }
    let forged = plain().text(CorrelationId, b"0123456789abcdef");
    raw.publish("", b"tds.outcomes.plain", &forged, b"forged").await;
    client
        .submit_many(["acme.plain.default", "acme.sdk.default"].map(|key| Task::new(key, "good")))
        .await;

    assert!(client.results(2).await.iter().all(|result| result.status == "completed"));
    ended.comes_to_hold(bodies, &amqp).await;
    Metrics::reach(&[&dispatcher], &[("tds_unknown_outcomes_total pool=plain", 1)]).await;
    assert_undisturbed(&dispatcher);
}

#[tokio::test]
async fn a_letter_whose_properties_could_not_be_read_is_not_replayed_without_them() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (amqp, mut raw) = (system.amqp().await, RawPublisher::connect(system.url()).await);
    raw.publish("tds.tasks", b"acme.plain.default", &plain().text(Type, b"\xC3"), b"input").await;
    eventually("its dead letter", async || amqp.depth("tds.dead.plain").await == Some(1)).await;

    let replay = system.run(&["dead", "replay", "plain"]).await;
    assert!(replay.failure(1).contains("left 1 dead letter"), "{replay:?}");
}

#[tokio::test]
async fn garbage_in_every_queue_and_exchange_of_tds_disturbs_nothing() {
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    let mut load = Load::start(system.url(), "work").await;
    let mut raw = RawPublisher::connect(system.url()).await;
    let garbage = [
        (plain(), b"".to_vec()),
        (plain().text(CorrelationId, b"\xFF"), b"[".repeat(10_000)),
        (packed(), b"\x01\x7F\xFF".to_vec()),
        (packed(), b"\x09 of a later version".to_vec()),
    ];
    let queues = system.vhost.queues().await.unwrap().into_iter().map(|queue| queue.name);
    let queues: Vec<_> = queues.filter(|name| !name.starts_with("tds.results.")).collect();
    assert!(queues.len() > 20, "{queues:?}");
    for (properties, body) in &garbage {
        for queue in &queues {
            raw.publish("", queue.as_bytes(), properties, body).await;
        }
        for exchange in ["commands", "presence", "peers", "signals", "unrouted", "due"] {
            raw.publish(&format!("tds.{exchange}"), b"work", properties, body).await;
        }
    }
    load.flows().await;
    system.run(&["status", "work"]).await.success();
    dispatcher.terminate().await.success();
    assert_undisturbed(&dispatcher);

    // Now it is read as part of a replay.
    for (properties, body) in &garbage {
        raw.publish("", b"tds.journal.work", properties, body).await;
    }
    dispatcher.restart().await;
    assert_eq!(load.finish().await, [0; 0]);
    assert_undisturbed(&dispatcher);
}
