//! `max_running`.

use std::collections::BTreeSet;

use super::A_WHILE;
use crate::support::{Metrics, Starts, System, Task, eventually, most_at_once, naps};

const KEY: &str = "acme.work.default";
const ONE_AT_A_TIME: &str = "[pools.work.each_domain]\nmax_running = 1";

#[tokio::test]
async fn a_pools_limit_and_a_domains_hold_together_and_a_freed_slot_is_refilled() {
    let system = System::new().await;
    let _dispatcher =
        system.serve("[pools.work]\nmax_running = 3\neach_domain.max_running = 2").await;
    let client = system.client("web").await;
    let mut worker = system.worker("work", 10).await;
    client.submit_many(naps(KEY, 5, 0)).await;
    let of_acme = [worker.next().await, worker.next().await];
    assert!(worker.next_within(A_WHILE).await.is_none());

    client.submit_many(naps("other.work.default", 5, 0)).await;
    assert_eq!(worker.next().await.domain, "other");
    assert!(worker.next_within(A_WHILE).await.is_none());

    of_acme[0].complete("").await;
    worker.next().await;
    assert!(worker.next_within(A_WHILE).await.is_none());
}

#[tokio::test]
async fn with_one_a_domains_tasks_run_singly_and_in_order_on_any_worker_and_across_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _plain = starts.plain(system.worker("work", 4).await);
    let _sdk = starts.sdk(&system, "work", "shared", 4);
    let mut sent = Vec::new();
    for domain in ["a", "b", "c"] {
        sent.push((
            domain,
            client.submit_many(naps(&format!("{domain}.work.default"), 25, 20)).await,
        ));
    }
    starts.reach(20).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;

    client.results(75).await;
    for (domain, ids) in sent {
        let started = starts.of(domain);
        assert_eq!(most_at_once(&started), 1);
        assert_eq!(started.into_iter().map(|start| start.id).collect::<Vec<_>>(), ids);
    }
}

#[tokio::test]
async fn the_slot_of_a_killed_worker_is_not_leaked() {
    let system = System::new().await;
    let dispatcher = system.serve(ONE_AT_A_TIME).await;
    let mut client = system.client("web").await;
    let ids = client.submit_many(naps(KEY, 5, 0)).await;
    let script = "touch started; while kill -0 $PPID; do sleep 0.1; done";
    let mut doomed = system.spawn(&["worker", "exec", "work", "--", "sh", "-c", script]);
    eventually("the first task to start", async || system.directory().join("started").exists())
        .await;
    doomed.kill().await;

    let _worker = system.worker("work", 4).await.echo();
    let results = client.results(5).await;
    assert_eq!(results.iter().map(|result| result.id.clone()).collect::<Vec<_>>(), ids);
    assert!(results.iter().all(|result| result.status == "completed"));
    Metrics::reach(&[&dispatcher], &[("tds_running_tasks", 0)]).await;
}

#[tokio::test]
async fn a_slot_is_neither_forgotten_nor_leaked_when_the_dispatcher_is_killed() {
    let system = System::new().await;
    let mut dispatcher = system.serve(ONE_AT_A_TIME).await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("work", 4).await;
    let ids = client.submit_many(naps(KEY, 5, 0)).await;
    let first = worker.next().await;
    // A later result shows that the journal has had its turn.
    client.submit(Task::new("witness.work.default", "")).await;
    worker.next().await.complete("").await;
    client.result().await;
    dispatcher.kill().await;
    dispatcher.restart().await;

    let marker = client.submit(Task::new("marker.work.default", "")).await;
    loop {
        let attempt = worker.next().await;
        assert_ne!(attempt.domain, "acme");
        attempt.complete("").await;
        if attempt.id == marker {
            break;
        }
    }
    // The crash may repeat the witness.
    while let Some(attempt) = worker.next_within(A_WHILE).await {
        assert_eq!(attempt.domain, "witness");
        attempt.complete("").await;
    }

    first.complete("").await;
    let _worker = worker.echo();
    let mut awaited = BTreeSet::from_iter(ids);
    while !awaited.is_empty() {
        awaited.remove(&client.result().await.id);
    }
    Metrics::reach(&[&dispatcher], &[("tds_running_tasks", 0), ("tds_input_tasks", 0)]).await;
}

#[tokio::test]
async fn no_domain_waits_behind_the_backlog_of_one_that_is_at_its_limit() {
    let system = System::new().await;
    let config = "
        [pools.work]
        max_in_memory = 100
        domains.capped.max_running = 1
        domains.paced.rate_limit = '1/h'";
    let _dispatcher = system.serve(config).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _worker = starts.plain(system.worker("work", 25).await);
    for key in ["capped.work.high", "paced.work.high"] {
        client.submit_many(naps(key, 1000, 3_600_000)).await;
    }

    client.submit_many(naps("quiet.work.low", 150, 0)).await;
    assert!(client.results(150).await.iter().all(|result| result.domain == "quiet"));
    assert_eq!((starts.of("capped").len(), starts.of("paced").len()), (1, 1));
}
