//! What is stored outlasts dispatchers, races and the stream itself.

use futures::{StreamExt, future::join_all};
use lapin::{
    options::{BasicConsumeOptions, BasicQosOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};
use serde_json::json;
use tds_client::{DomainChange, Operator};

use super::{PLANS, domain, listed};
use crate::support::{Message, Signal, System, Task, eventually};

#[tokio::test]
async fn racing_changes_are_all_kept_and_a_new_dispatcher_obeys_them_from_its_first_task() {
    let system = System::new().await;
    let mut dispatchers = system.serve_many(2, PLANS).await;
    let set = async |pool: usize| {
        let operator = Operator::connect(system.url()).await.unwrap();
        for weight in 1..=10 {
            let change = DomainChange::new("acme").pool(format!("p{pool}")).set("weight", weight);
            operator.change_domain(change).await.unwrap();
        }
    };
    join_all((0..6).map(set)).await;
    domain(&system, "set acme clients=nobody").await.success();
    for dispatcher in &mut dispatchers {
        dispatcher.kill().await;
    }

    let client = system.client("web").await;
    client.submit(Task::new("acme.work.default", "")).await;
    let _dispatcher = system.serve(PLANS).await;
    client.amqp.await_depth("tds.dead.work", 1).await;
    let stored = listed(&system).await;
    assert_eq!(stored.iter().filter(|line| line["weight"] == 10).count(), 6, "{stored:?}");
}

#[tokio::test]
async fn a_dispatcher_that_hangs_does_not_hold_up_a_change() {
    let system = System::new().await;
    let mut dispatchers = system.serve_many(2, PLANS).await;
    dispatchers[0].signal(Signal::SIGSTOP);
    domain(&system, "set acme plan=pro").await.success();
    dispatchers[0].signal(Signal::SIGCONT);
    dispatchers[1].kill().await;
    let expected = [json!({"domain": "acme", "plan": "pro"})];
    eventually("the other to answer", async || {
        let list = domain(&system, "list --json").await;
        list.status.success() && list.json_lines() == expected
    })
    .await;
}

#[tokio::test]
async fn a_deleted_stream_is_written_again() {
    let system = System::new().await;
    let mut dispatcher = system.serve(PLANS).await;
    domain(&system, "set acme plan=pro").await.success();
    let amqp = system.amqp().await;
    amqp.channel.queue_delete("tds.settings".into(), QueueDeleteOptions::default()).await.unwrap();
    dispatcher.wait_for_log("writing them again").await;
    domain(&system, "set other weight=2").await.success();

    dispatcher.kill().await;
    dispatcher.restart().await;
    assert_eq!(listed(&system).await.len(), 2);
}

/// Gives the stream small segments, so that this limit soon drops some.
async fn limit_stream(system: &System, bytes: u64) {
    let policy = json!({
        "pattern": r"^tds\.settings$", "apply-to": "queues",
        "definition": {"stream-max-segment-size-bytes": 200_000, "max-length-bytes": bytes},
    });
    system
        .vhost
        .management()
        .put(&["policies", system.vhost.name(), "limit"], policy)
        .await
        .unwrap();
}

/// RabbitMQ may drop a connection that begins to read a stream just as it is shortened.
async fn first_offset(system: &System) -> Option<u64> {
    let (amqp, mut arguments) = (system.amqp().await, FieldTable::default());
    arguments.insert("x-stream-offset".into(), AMQPValue::LongLongInt(0));
    amqp.channel.basic_qos(1, BasicQosOptions::default()).await.unwrap();
    let options = BasicConsumeOptions::default();
    let consumer = amqp.channel.basic_consume("tds.settings".into(), "".into(), options, arguments);
    let first = consumer.await.ok()?.next().await?.ok()?;
    Some(Message::from(&first).header("x-stream-offset").unwrap().parse().unwrap())
}

/// Adds about a tenth of a megabyte to the stream for each round, and little to what is stored.
async fn churn(system: &System, rounds: usize) {
    let operator = Operator::connect(system.url()).await.unwrap();
    let change = |n| DomainChange::new("busy").set("clients", vec![format!("{n:0>100}"); 100]);
    for _ in 0..rounds {
        operator.change_domains((0..10).map(change)).await.unwrap();
    }
}

#[tokio::test]
async fn a_stream_that_drops_its_oldest_entries_loses_no_setting() {
    const HARMLESS: u64 = 1_000_000_000;
    let system = System::new().await;
    limit_stream(&system, HARMLESS).await;
    let mut dispatcher = system.serve(PLANS).await;
    domain(&system, "set acme plan=pro").await.success();

    // After two megabytes a snapshot is due, and then the start is not needed.
    churn(&system, 21).await;
    dispatcher.wait_for_log("wrote a snapshot").await;
    dispatcher.kill().await;
    limit_stream(&system, 1_200_000).await;
    eventually("the start to go", async || first_offset(&system).await > Some(5)).await;
    limit_stream(&system, HARMLESS).await;
    dispatcher.restart().await;
    assert_eq!(listed(&system).await.len(), 2);

    // A dispatcher notices if a policy takes the snapshot too.
    churn(&system, 14).await;
    limit_stream(&system, 700_000).await;
    eventually("another snapshot", async || {
        // The dispatcher can lose its connection as `first_offset` can, and does not answer meanwhile.
        let domains = domain(&system, "list --json").await.stdout.lines().count();
        domains == 2 && dispatcher.log().contains("wrote a snapshot")
    })
    .await;
    let log = dispatcher.log();
    assert!(log.contains("a policy has shortened") || log.contains("had lost stored settings"));
    dispatcher.kill().await;
    limit_stream(&system, HARMLESS).await;
    dispatcher.restart().await;
    assert_eq!(listed(&system).await.len(), 2);
}
