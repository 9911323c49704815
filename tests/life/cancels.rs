//! Cancelling, wherever the task is.

use super::*;

#[tokio::test]
async fn a_cancel_reaches_memory_lanes_and_delays_across_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(LITTLE_MEMORY)).await;
    let mut client = system.client("web").await;
    let backlog = client.submit_many(numbered("acme", 100)).await;
    client.submit_many([delayed("acme", "later", 5000), task("other", "acme-00050")]).await;
    for id in ["acme-00000", "acme-00050", "later"] {
        client.cancel("acme", "jobs", id).await;
    }
    // A cancel covers only what came before it.
    client.submit(Task::new("acme.jobs.default", "again").id("acme-00050")).await;
    assert_eq!(ending(&client.result_of("acme-00000").await), ("cancelled", 0));
    dispatcher.terminate().await.success();
    dispatcher.restart().await;

    let _worker = system.worker("jobs", 4).await.echo();
    let results = client.results(backlog.len() + 2).await;
    let mut cancelled: Vec<_> = results.iter().filter(|it| it.status != "completed").collect();
    cancelled.sort_by_key(|result| &result.id);
    let cancelled: Vec<_> = cancelled.iter().map(|it| (&*it.domain, &*it.id, ending(it))).collect();
    assert_eq!(cancelled, ["acme-00050", "later"].map(|id| ("acme", id, ("cancelled", 0))));
    assert!(results.iter().any(|result| result.text() == "again"));
    assert!(dead_letters(&system, "jobs", 0).await.is_empty());
}

#[tokio::test]
async fn a_cancel_ends_a_running_task_and_one_that_awaits_its_retry() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("max_running = 1\nretry.delay = \"3s\"")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    client.submit_many([task("acme", "running"), task("acme", "retried")]).await;
    let running = worker.next().await;
    system.run(&["cancel", "jobs", "running", "--domain", "acme"]).await.success();
    assert_eq!(client.result_of("running").await.status, "cancelled");

    let retried = worker.next().await;
    running.complete("too late").await;
    retried.retry("not yet").await;
    client.cancel("acme", "jobs", "retried").await;
    let result = client.result().await;
    assert_eq!((&*result.id, &*result.status), ("retried", "cancelled"));
    assert!(worker.next_within(A_WHILE).await.is_none());
}

#[tokio::test]
async fn a_cancel_covers_a_task_that_it_overtook_and_not_one_that_was_sent_again() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let mut client = system.client("web").await;
    client.submit(task("acme", "first").header("tds-deadline", 1)).await;
    client.result().await;
    eventually("the intake to open", async || {
        status(&system).await["prefetch_count"].as_u64() > Some(0)
    })
    .await;
    dispatcher.terminate().await.success();

    let with_priority = |task: Task, priority| task.properties(|it| it.with_priority(priority));
    client.submit_many(numbered("acme", 90).map(|task| with_priority(task, 0))).await;
    client
        .submit(with_priority(
            Task::new("acme.jobs.cancel", "").id("acme-00089").without_result(),
            9,
        ))
        .await;
    dispatcher.restart().await;
    assert_eq!(client.result_of("acme-00089").await.status, "cancelled");

    let _worker = system.worker("jobs", 4).await.echo();
    client.results(89).await;
    client.submit(with_priority(task("acme", "acme-00089"), 0)).await;
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn cancels_of_forwarded_tasks_leave_the_others_in_order() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("throttle_ahead = '30s'")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let steady = client.submit_many(numbered("steady", 300)).await;
    let fickle = system.client("fickle").await;
    let mut started = Vec::new();
    while started.len() < steady.len() {
        let attempt = worker.next().await;
        attempt.complete("").await;
        started.extend((attempt.domain == "steady").then_some(attempt.id));
        match started.len() % 20 {
            1 => drop(fickle.submit(task("fickle", "again and again")).await),
            5 => fickle.cancel("fickle", "jobs", "again and again").await,
            _ => {}
        }
    }
    assert_eq!(started, steady);
    assert!(client.results(300).await.iter().all(|result| ending(result) == ("completed", 1)));
}
