//! `tds pause`, `tds resume` and `tds purge`.

use super::*;

/// A long throttle-ahead keeps the worker queue filled.
const FULL_WORKER_QUEUE: &str = "throttle_ahead = \"30s\"";

#[tokio::test]
async fn a_paused_domain_stays_paused_across_a_crash_and_holds_up_no_other() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(LITTLE_MEMORY)).await;
    let mut client = system.client("web").await;
    dispatcher.takes("jobs").await;
    let said = system.run(&["pause", "jobs", "--domain", "acme"]).await;
    assert_eq!(
        said.success(),
        "paused the domain acme in the pool jobs, with 0 tasks waiting or delayed\n"
    );
    dispatcher.kill().await;
    dispatcher.restart().await;

    let backlog = client.submit_many(numbered("acme", 100)).await;
    client.submit_many([delayed("acme", "later", 300), task("other", "free")]).await;
    let _worker = system.worker("jobs", 1).await.echo();
    assert_eq!(client.result().await.id, "free");
    await_counts(&system, &[("waiting", 101), ("runnable", 0)]).await;
    let whole_pool = system.run(&["resume", "jobs"]).await;
    assert_says(&whole_pool.stderr, "still holds 1 domain");
    assert!(client.result_within(A_WHILE).await.is_none());

    let resumed = system.run(&["resume", "jobs", "--domain", "acme"]).await;
    assert_says(resumed.success(), "101 tasks");
    let ran: Vec<String> = client.results(101).await.into_iter().map(|result| result.id).collect();
    assert_eq!(ran[..100], backlog);
}

#[tokio::test]
async fn a_pause_empties_the_worker_queue_and_lets_running_tasks_finish() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(FULL_WORKER_QUEUE)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let backlog = client.submit_many(numbered("acme", 10)).await;
    let running = worker.next().await;
    let queued = async || client.amqp.depth("tds.work.jobs.shared").await.unwrap();
    eventually("a task in the worker queue", async || queued().await > 0).await;

    system.run(&["pause", "jobs"]).await.success();
    await_counts(&system, &[("waiting", 9), ("in_flight", 1)]).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    running.complete("").await;
    assert_eq!(ending(&client.result().await), ("completed", 1));
    assert!(worker.next_within(A_WHILE).await.is_none());

    system.run(&["resume", "jobs"]).await.success();
    for id in &backlog[1..] {
        let attempt = worker.next().await;
        assert_eq!((&attempt.id, attempt.number), (id, 1));
        attempt.complete("").await;
    }
}

#[tokio::test]
async fn a_purge_reaches_lanes_delays_and_the_worker_queue_across_a_crash() {
    let system = System::new().await;
    let mut dispatcher =
        system.serve(&jobs(&format!("{LITTLE_MEMORY}\n{FULL_WORKER_QUEUE}"))).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let mut purged = client.submit_many(numbered("acme", 100)).await.split_off(1);
    let running = worker.next().await;
    client.submit(task("other", "kept")).await;
    purged.push(client.submit(delayed("acme", "later", 15_000)).await);
    await_counts(&system, &[("delayed", 1)]).await;

    assert_says(system.run(&["purge", "jobs"]).await.failure(2), "--yes");
    system.run(&["purge", "jobs", "--domain", "acme", "--yes"]).await.success();
    assert_eq!(ending(&client.result_of(&purged[0]).await), ("cancelled", 0));
    dispatcher.kill().await;
    dispatcher.restart().await;
    client.submit(task("acme", "afterwards")).await;
    for id in &purged[1..] {
        assert_eq!(ending(&client.result_of(id).await), ("cancelled", 0), "{id}");
    }
    running.complete("").await;
    let _worker = worker.echo();
    for id in [&running.id, "kept", "afterwards"] {
        assert_eq!(client.result_of(id).await.status, "completed", "{id}");
    }
    let letters = system.run(&["dead", "list", "jobs", "--json"]).await.json_lines();
    let mut kept = ids(&letters);
    kept.sort_unstable();
    kept.dedup();
    assert_eq!(kept, purged);
}

#[tokio::test]
async fn a_replay_straight_after_a_large_purge_brings_back_every_task() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("")).await;
    system.client("web").await.submit_many(numbered("acme", 10_000)).await;
    await_counts(&system, &[("waiting", 9_999), ("in_flight", 1)]).await;

    system.run(&["purge", "jobs", "--yes"]).await.success();
    let replay = system.run(&["dead", "replay", "jobs"]).await;
    assert_eq!(replay.success(), "replayed 10000 dead letters\n");
}

#[tokio::test]
async fn a_command_says_when_there_is_no_dispatcher_or_no_such_pool() {
    let system = System::new().await;
    let for_the_owner: [&[&str]; 3] =
        [&["pause", "nope"], &["resume", "nope"], &["purge", "nope", "--yes"]];
    let for_the_broker: [&[&str]; 5] = [
        &["dead", "list", "nope"],
        &["dead", "replay", "nope"],
        &["dead", "drop", "nope", "--yes"],
        &["pool", "drain", "nope", "--to", "out"],
        &["pool", "delete", "nope"],
    ];
    let expect = async |commands: &[&[&str]], line| {
        let outputs = futures::future::join_all(commands.iter().map(|it| system.run(it))).await;
        outputs.iter().for_each(|output| assert_says(output.failure(1), line));
    };
    expect(&for_the_owner, "no dispatcher answers").await;
    expect(&for_the_broker, "the pool nope does not exist").await;
    let _dispatcher = system.serve("").await;
    expect(&[&for_the_owner[..], &for_the_broker].concat(), "the pool nope does not exist").await;
    assert_eq!(system.amqp().await.depth("out").await, None);
}
