//! Which of a pool's groups of workers runs a task.

use crate::support::{Dispatcher, Metrics, Starts, System, Task, arrived, naps};

const OWN_WORKERS: &str = "[pools.work.domains.acme]\ngroups = ['own', 'shared']";
const ACME: &str = "acme.work.default";
const OTHER: &str = "other.work.default";

async fn await_workers(dispatcher: &Dispatcher, own: u32, shared: u32) {
    let expected = [("tds_workers group=own", own), ("tds_workers group=shared", shared)];
    Metrics::reach(&[dispatcher], &expected).await;
}

#[tokio::test]
async fn a_task_goes_to_the_first_group_with_a_worker_else_to_the_last() {
    let system = System::new().await;
    let dispatcher = system.serve(OWN_WORKERS).await;
    let mut client = system.client("web").await;
    let early = client.submit(Task::new(ACME, "0")).await;
    Metrics::reach(&[&dispatcher], &[("tds_worker_tasks group=shared", 1)]).await;
    let (own, shared) = (Starts::default(), Starts::default());
    let _shared = shared.plain(system.worker("work", 2).await);
    client.result().await;
    assert_eq!(shared.ids(), [early]);

    let _own = own.sdk(&system, "work", "own", 2);
    await_workers(&dispatcher, 1, 1).await;
    client.submit_many([naps(ACME, 10, 0), naps(OTHER, 7, 0)].concat()).await;
    client.results(17).await;
    assert_eq!((own.count(), own.of("acme").len(), shared.of("other").len()), (10, 10, 7));
}

#[tokio::test]
async fn a_pools_own_group_is_the_only_one_that_runs_it() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\ngroups = ['gpu']").await;
    let mut client = system.client("web").await;
    let stranger = Starts::default();
    let _stranger = stranger.sdk(&system, "work", "shared", 2);
    client.submit_many(naps(ACME, 5, 0)).await;
    arrived(&dispatcher, 5).await;

    let _gpu = system.spawn(&["worker", "exec", "work", "--group=gpu", "--", "echo", "-n", "gpu"]);
    assert!(client.results(5).await.iter().all(|result| result.text() == "gpu"));
    assert_eq!(stranger.count(), 0);
}

#[tokio::test]
async fn a_stuck_group_delays_no_other_and_its_tasks_move_on_when_its_worker_dies() {
    let system = System::new().await;
    let dispatcher = system.serve(OWN_WORKERS).await;
    let (mut client, shared) = (system.client("web").await, Starts::default());
    let mut stuck = system.worker_in_group("work", "own", 1).await;
    let _shared = shared.plain(system.worker("work", 2).await);
    await_workers(&dispatcher, 1, 1).await;
    client.submit_many(naps(ACME, 30, 0)).await;
    let held = stuck.next().await;

    client.submit_many(naps(OTHER, 30, 0)).await;
    assert!(client.results(30).await.iter().all(|result| result.domain == "other"));

    stuck.die().await;
    for result in client.results(30).await {
        assert_eq!(result.status, "completed");
        assert!(result.id != held.id || result.attempt >= 2, "{result:?}");
    }
    assert_eq!(shared.of("acme").len(), 30);
}

#[tokio::test]
async fn a_group_without_workers_holds_only_its_own_tasks_until_a_reload_moves_them() {
    let system = System::new().await;
    let config =
        |groups| format!("[pools.work]\nmax_in_memory = 40\ndomains.acme.groups = {groups}");
    let dispatcher = system.serve(&config("['own']")).await;
    let (mut client, shared) = (system.client("web").await, Starts::default());
    let _shared = shared.plain(system.worker("work", 4).await);
    let ids = client.submit_many(naps(ACME, 100, 0)).await;
    client.submit_many(naps(OTHER, 100, 0)).await;
    assert!(client.results(100).await.iter().all(|result| result.domain == "other"));

    dispatcher.rewrite_config(&config("['new']"));
    let new = Starts::default();
    let _new = new.plain(system.worker_in_group("work", "new", 4).await);
    client.results(100).await;
    assert_eq!(new.ids(), ids);
}
