//! Stopping or killing a process in the middle of a backlog.

use std::collections::BTreeSet;

use crate::support::{PlainClient, Starts, System, Task, naps};

const KEY: &str = "acme.work.default";
const SPILLING: &str = "[pools.work]\nmax_in_memory = 60";

async fn assert_all_complete(client: &mut PlainClient, ids: Vec<String>) {
    let mut awaited = BTreeSet::from_iter(ids);
    while !awaited.is_empty() {
        let result = client.result().await;
        assert_eq!(result.status, "completed", "{result:?}");
        awaited.remove(&result.id);
    }
}

#[tokio::test]
async fn sigterm_of_the_dispatcher_repeats_nothing_and_keeps_the_order() {
    let system = System::new().await;
    let mut dispatcher = system.serve(SPILLING).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _worker = starts.plain(system.worker("work", 8).await);
    let mut ids = Vec::new();
    for _ in 0..3 {
        let submitting = client.submit_many(naps(KEY, 150, 10));
        let stopping = async {
            starts.reach(starts.count() + 20).await;
            dispatcher.terminate().await.success();
        };
        ids.extend(tokio::join!(submitting, stopping).0);
        ids.extend(client.submit_many(naps(KEY, 10, 10)).await);
        dispatcher.restart().await;
    }

    let results = client.results(ids.len()).await;
    assert_eq!(starts.ids(), ids);
    assert!(results.iter().all(|result| result.attempt == 1));
    assert_eq!(results.iter().map(|it| &it.id).collect::<BTreeSet<_>>(), ids.iter().collect());
    let last = client.submit(Task::new(KEY, "0")).await;
    assert_eq!(client.result().await.id, last);
}

#[tokio::test]
async fn a_task_that_ends_while_no_dispatcher_runs_gets_its_result_afterwards() {
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let id = client.submit(Task::new(KEY, "")).await;
    let attempt = system.worker("work", 1).await.next().await;
    dispatcher.terminate().await.success();
    attempt.complete("done").await;
    let of_a_new_pool = client.submit(Task::new("acme.new.default", "")).await;

    dispatcher.restart().await;
    let result = client.result().await;
    assert_eq!((&result.id, result.text(), &result.uid), (&id, "done", &attempt.uid));
    assert_eq!(system.worker("new", 1).await.next().await.id, of_a_new_pool);
}

#[tokio::test]
async fn sigkill_of_the_dispatcher_under_load_loses_nothing() {
    let system = System::new().await;
    let mut dispatcher = system.serve(SPILLING).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _plain = starts.plain(system.worker("work", 4).await);
    let _sdk = starts.sdk(&system, "work", "shared", 4);
    let mut ids = Vec::new();
    for _ in 0..2 {
        let task = |number| Task::new(&format!("d{}.work.default", number % 3), "10");
        let killing = async {
            starts.reach(starts.count() + 30).await;
            dispatcher.kill().await;
        };
        ids.extend(tokio::join!(client.submit_many((0..250).map(task)), killing).0);
        dispatcher.restart().await;
    }
    assert_all_complete(&mut client, ids).await;
}

#[tokio::test]
async fn sigkill_of_a_worker_under_load_loses_nothing() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work.retry]\ncount = 0").await;
    let mut client = system.client("web").await;
    let ids = client.submit_many(naps(KEY, 60, 0)).await;
    let mut doomed = system.spawn(&["worker", "exec", "work", "--slots=4", "--", "sleep", "0.1"]);
    let first = client.result().await;
    doomed.kill().await;

    let _worker = system.worker("work", 4).await.echo();
    assert_all_complete(&mut client, ids.into_iter().filter(|id| *id != first.id).collect()).await;
}
