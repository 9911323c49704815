//! The broker's consumer timeout.

use tds_dev_broker::{Options, PrivateBroker};

use super::*;
use crate::support::PlainWorker;

#[tokio::test]
async fn no_delay_backlog_or_long_task_trips_the_consumer_timeout() {
    let config = "consumer_timeout = 2000".to_owned();
    let mut broker = PrivateBroker::start(Options { config, ..Options::default() }).await.unwrap();
    // How often the timeout is checked has no key in the broker's file.
    broker
        .ctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 250)."])
        .await
        .unwrap();
    let system = System::on(&broker).await;
    let dispatcher = system.serve(&format!("[pools.unattended]\n{}", jobs(""))).await;
    let (client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    let backlog =
        client.submit_many((0..5).map(|_| Task::new("acme.unattended.default", ""))).await;
    client.submit(task("acme", "long")).await;
    let long = worker.next().await;

    // Meanwhile an ordinary queue's consumer shows that the timeout is in force.
    client.amqp.declare("ordinary", &[("x-queue-type", crate::support::text("quorum"))]).await;
    client.amqp.publish("", "ordinary", Default::default(), b"").await.unwrap();
    let mut ordinary = PlainWorker::connect(system.url(), "ordinary", 1).await;
    let _held = ordinary.next().await;
    client.submit(delayed("acme", "later", 4000)).await;
    eventually("the timeout to strike", async || client.amqp.depth("ordinary").await == Some(1))
        .await;

    worker.next().await.complete("").await;
    long.complete("").await;
    let _latecomer = system.worker("unattended", 1).await.echo();
    let mut results = Vec::new();
    eventually("every result", async || {
        results.extend(client.amqp.get(&client.result_queue).await.map(TaskResult::from));
        results.len() == backlog.len() + 2
    })
    .await;
    assert!(results.iter().all(|result| ending(result) == ("completed", 1)), "{results:?}");
    assert!(worker.next_within(A_WHILE).await.is_none());
    assert_eq!(dispatcher.log().matches("took the pool").count(), 2, "{}", dispatcher.log());
}
