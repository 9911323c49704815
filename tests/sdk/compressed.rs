//! Large packs, which cross the broker compressed.

use futures::StreamExt;
use lapin::options::QueueDeclareOptions;
use serde_json::json;
use tds_client::{Client, Request, Status};
use tds_wire::{
    Message, Properties,
    pack::{self, Pack, compressed},
    record::{Assignment, Submission, TaskResult, Uid},
};
use tds_worker::Worker;

use super::{
    Running, finished,
    mixed::{INTAKE, serve_until_mixing},
    output,
};
use crate::support::{System, Task, eventually, eventually_some, within_deadline};

/// It shrinks to less than half.
fn digits(bytes: usize) -> String {
    let mut text: String = (0..bytes as u64).map(|it| (it * it * it).to_string()).collect();
    text.truncate(bytes);
    text
}

#[tokio::test]
async fn a_compressed_input_arrives_whole_and_counts_at_its_true_size() {
    let system = System::new().await;
    let mut dispatcher = serve_until_mixing(&system, "[pools.jobs]\nmax_task_size = '64KiB'").await;
    dispatcher.terminate().await.success();
    let (amqp, client) = (system.amqp().await, Client::connect(system.url(), "web").await.unwrap());
    let acme = client.domain("acme").unwrap();
    let request = |bytes| Request::raw("jobs", digits(bytes));
    eventually("a compressed pack", async || {
        acme.send(request(100_000)).await.unwrap();
        amqp.get(INTAKE).await.is_some_and(|sent| sent.body.len() < 50_000)
    })
    .await;
    let fits = acme.submit(request(60_000)).await.unwrap();
    let too_large = acme.submit(request(100_000)).await.unwrap();

    dispatcher.restart().await;
    let echo = async |input, _| Ok(input);
    let _worker = Running::start(Worker::new(system.url()).handle_raw("jobs", echo));
    assert!(output(fits).await == digits(60_000));
    let end = finished(too_large).await;
    assert_eq!(end.status(), Status::Rejected);
    assert!(end.error().contains("100000 bytes"), "{}", end.error());

    let mut plain = system.client("plain").await;
    plain
        .submit(Task::new("acme.jobs.default", b"\x02damaged".to_vec()).header("tds-pack", 2))
        .await;
    assert_eq!(plain.result().await.status, "rejected");
}

#[tokio::test]
async fn large_results_are_compressed_only_for_a_queue_whose_name_asks_for_it() {
    let system = System::new().await;
    let _dispatcher = serve_until_mixing(&system, "[pools.jobs]").await;
    let _worker = Running::start(
        Worker::new(system.url()).handle_raw("jobs", async |_, _| Ok(digits(100_000))),
    );
    let handle = super::acme(&system).await.submit(Request::raw("jobs", "")).await.unwrap();
    assert!(output(handle).await == digits(100_000));

    let amqp = system.amqp().await;
    for (queue, is_compressed) in [("tds.results.web.zstd-1", true), ("tds.results.web.1", false)] {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        amqp.channel.queue_declare(queue.into(), durable, Default::default()).await.unwrap();
        let task = Submission { uid: Uid::random(), packed_result: true, ..Default::default() };
        let properties = Properties { reply_to: Some(queue.into()), ..pack::properties() };
        let (properties, body) = (properties.into_amqp().unwrap(), Pack::single(&task));
        amqp.publish("tds.tasks", "acme.jobs.default", properties, &body).await.unwrap();
        let sent = eventually_some("the result", async || amqp.get(queue).await).await;
        assert_eq!(sent.body.len() < 50_000, is_compressed);
        let mut message = Message::to_queue("", pack::properties(), sent.body.clone());
        compressed::expand(&mut message);
        assert!(TaskResult::read(&message).unwrap()[0].output == digits(100_000));
    }
}

#[tokio::test]
async fn a_worker_compresses_the_outcomes_of_a_pack_that_allows_it() {
    let system = System::new().await;
    serve_until_mixing(&system, "[pools.jobs]").await.terminate().await.success();
    let _worker = Running::start(
        Worker::new(system.url()).handle_raw("jobs", async |_, _| Ok(digits(100_000))),
    );
    let amqp = system.amqp().await;
    let outcome_bytes = async |properties: Properties| {
        let task = Assignment {
            ticket: 1,
            domain: "acme".into(),
            attempt: 1,
            heartbeat_ms: 3_600_000,
            ..Default::default()
        };
        let (properties, body) = (properties.into_amqp().unwrap(), Pack::single(&task));
        amqp.publish("", "tds.packs.jobs.shared", properties, &body).await.unwrap();
        let is_output = |body: &[u8]| body.len() > 1000;
        let next = async || amqp.get("tds.outcomes.jobs").await.filter(|it| is_output(&it.body));
        eventually_some("the outcome", next).await.body.len()
    };
    assert!(outcome_bytes(pack::properties()).await > 100_000);
    let mut allowing = pack::properties();
    allowing.headers.set_integer("tds-compress", 1);
    eventually("a compressed outcome", async || outcome_bytes(allowing.clone()).await < 50_000)
        .await;
}

#[tokio::test]
async fn a_worker_of_the_first_release_gets_plain_packs_and_its_rejection_costs_no_attempt() {
    let system = System::new().await;
    let _dispatcher = serve_until_mixing(&system, "[pools.jobs]").await;
    let (amqp, acme) = (system.amqp().await, super::acme(&system).await);
    let queue = "tds.packs.jobs.shared".into();
    let consumer =
        amqp.channel.basic_consume(queue, "".into(), Default::default(), Default::default());
    let mut consumer = consumer.await.unwrap();
    let announce = async |worker: &str, reads_compressed: bool| {
        let presence = json!({
            "worker": worker, "host": "", "pool": "jobs", "group": "shared", "slots": 1000,
            "reads_compressed": reads_compressed,
        });
        let body = presence.to_string();
        amqp.publish("tds.presence", "", Default::default(), body.as_bytes()).await.unwrap();
    };
    // Each pack is rejected if it is compressed, as that release would do.
    let mut next_pack = async || {
        let delivery = within_deadline("a pack", consumer.next()).await.unwrap().unwrap();
        let mut message = Message::to_queue("", pack::properties(), delivery.data.clone());
        compressed::expand(&mut message);
        let was_compressed = message.body.len() > delivery.data.len();
        if was_compressed {
            delivery.acker.reject(Default::default()).await.unwrap();
        }
        (was_compressed, pack::unpack::<Assignment>(&message.body).unwrap().remove(0))
    };
    let rejected = eventually_some("a compressed pack", async || {
        announce("new", true).await;
        acme.send(Request::raw("jobs", digits(100_000)).at_most_once()).await.unwrap();
        let (was_compressed, task) = next_pack().await;
        was_compressed.then_some(task)
    })
    .await;
    announce("old", false).await;
    eventually("that task in a plain pack", async || {
        let (was_compressed, task) = next_pack().await;
        assert_eq!((task.uid, task.attempt), (rejected.uid, 1));
        !was_compressed
    })
    .await;
}
