//! Clients whose result queues are gone, unread or full.

use std::collections::BTreeSet;

use crate::support::{Metrics, PlainClient, System, Task, eventually, eventually_some, text};

#[tokio::test]
async fn a_result_queue_that_is_gone_unread_or_full_holds_up_no_other_client() {
    const TASKS: u32 = 10;
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]").await;
    let _worker = system.worker("work", 4).await.echo();
    let gone = PlainClient::with_queue(system.url(), "tds.results.gone").await;
    let mut unread = system.client("unread").await;
    let mut full = PlainClient::with_queue(system.url(), "tds.results.full").await;
    let limit = [("x-max-length", 4.into()), ("x-overflow", text("reject-publish"))];
    full.amqp.declare(&full.result_queue, &limit).await;

    let tasks = || (0..TASKS).map(|_| Task::new("acme.work.default", ""));
    gone.submit_many(tasks()).await;
    unread.submit_many(tasks()).await;
    let mut owed = BTreeSet::from_iter(full.submit_many(tasks()).await);
    let mut other = system.client("other").await;
    other.submit(Task::new("acme.work.default", "")).await;
    assert_eq!(other.result().await.status, "completed");
    let figures = [("tds_finished_total", 3 * TASKS + 1), ("tds_results_dropped_total", TASKS)];
    Metrics::reach(&[&dispatcher], &figures).await;
    eventually("a full queue", async || full.amqp.depth(&full.result_queue).await == Some(4)).await;

    unread.results(TASKS as usize).await;
    while !owed.is_empty() {
        owed.remove(&full.result().await.id);
    }
}

#[tokio::test]
async fn a_drain_keeps_the_results_that_a_full_queue_refuses_and_moves_each_task_once() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.jobs]").await;
    dispatcher.takes("jobs").await;
    dispatcher.terminate().await.success();
    let full = PlainClient::with_queue(system.url(), "tds.results.full").await;
    let limit = [("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))];
    full.amqp.declare(&full.result_queue, &limit).await;
    let tasks = |count| (0..count).map(|_| Task::new("acme.jobs.default", ""));
    let overdue = tasks(6).map(|task| task.header("tds-deadline", 1));
    let mut owed = BTreeSet::from_iter(full.submit_many(overdue).await);
    full.submit_many(tasks(10)).await;
    let mut take_two = async || {
        for _ in 0..2 {
            let result =
                eventually_some("a result", async || full.amqp.get(&full.result_queue).await);
            assert!(
                owed.remove(result.await.properties.correlation_id().as_ref().unwrap().as_str())
            );
        }
    };

    for kept in ["kept 4 results", "kept 2 results"] {
        let drained = system.run(&["pool", "drain", "jobs", "--to", "out"]).await;
        assert!(drained.success().contains(kept), "{drained:?}");
        assert_eq!(full.amqp.depth("out").await, Some(10));
        take_two().await;
    }
    dispatcher.restart().await;
    take_two().await;
    assert_eq!(full.amqp.depth("tds.dead.jobs").await, Some(6));
}

#[tokio::test]
async fn unread_results_are_still_counted_after_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]").await;
    let _worker = system.worker("work", 4).await.echo();
    let client = system.client("web").await;
    client.submit_many((0..3).map(|_| Task::new("acme.work.default", ""))).await;
    eventually("the results, and their queue to be listed", async || {
        client.amqp.depth(&client.result_queue).await == Some(3)
            && client.amqp.depth("tds.clients").await == Some(1)
    })
    .await;

    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    Metrics::reach(&[&dispatcher], &[("tds_result_tasks client=web", 3)]).await;
}
