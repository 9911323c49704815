//! Clients whose result queues are gone, unread or full.

use std::collections::BTreeSet;

use crate::support::{Metrics, PlainClient, System, Task, eventually, text};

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
