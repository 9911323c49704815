//! How much waits in the worker queue, or inside a worker, out of the scheduler's reach.

use std::{collections::BTreeSet, sync::Arc};

use crate::support::{Outcome, Starts, System, Task, arrived, eventually, naps};

const KEY: &str = "noisy.work.default";
const QUEUE: &str = "tds.work.work.shared";

#[tokio::test]
async fn a_fixed_time_keeps_that_much_work_queued_and_a_reload_to_auto_takes_it_back() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nthrottle_ahead = '3s'").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    client.submit_many(naps(KEY, 800, 100)).await;
    let _worker = starts.plain(system.worker("work", 2).await);
    let depth = async || client.amqp.depth(QUEUE).await.unwrap();

    // The worker runs at most 20 tasks a second.
    eventually("a filled worker queue", async || depth().await >= 30).await;
    assert!(depth().await <= 400);

    dispatcher.rewrite_config("[pools.work]\nthrottle_ahead = 'auto'");
    dispatcher.wait_for_log("reloaded").await;
    starts.reach(starts.count() + 10).await;
    eventually("a short worker queue", async || depth().await <= 8).await;
    starts.reach(starts.count() + 10).await;
    let started = starts.ids();
    assert_eq!(BTreeSet::from_iter(&started).len(), started.len());
}

#[tokio::test]
async fn a_worker_with_unlimited_prefetch_does_not_get_the_whole_backlog() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]").await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    client.submit_many(naps(KEY, 1500, 20).into_iter().map(Task::without_result)).await;
    let (one_thread, record) = (Arc::new(tokio::sync::Mutex::new(())), starts.clone());
    let _worker = system.worker("work", 0).await.run(move |attempt| {
        let (one_thread, record) = (one_thread.clone(), record.clone());
        async move {
            let _turn = one_thread.lock().await;
            record.nap(&attempt.id, &attempt.domain, &attempt.body).await;
            Outcome::completed("")
        }
    });
    starts.reach(100).await;

    for round in 1..=3 {
        let quiet = client.submit(Task::new(&format!("quiet{round}.work.default"), "0")).await;
        arrived(&dispatcher, 1500 + round).await;
        let before = starts.count();
        client.result().await;
        let passed_by = starts.place_of(&quiet).saturating_sub(before);
        assert!(passed_by <= 300, "{passed_by} tasks went first");
    }
}
