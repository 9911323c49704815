//! Timeouts, heartbeats and deadlines.

use std::time::Instant;

use nix::{sys::signal::kill, unistd::Pid};

use super::*;
use crate::support::{Metrics, Outcome};

#[tokio::test]
async fn a_hung_worker_holds_neither_task_nor_slot_and_its_late_outcome_is_dropped() {
    let system = System::new().await;
    let settings = "timeout = \"2s\"\nmax_running = 1\nretry = { count = 9, delay = \"0s\" }";
    let dispatcher = system.serve(&jobs(settings)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);

    let submitted = Instant::now();
    client.submit(task("acme", "slow")).await;
    let (first, second) = (worker.next().await, worker.next().await);
    assert!(submitted.elapsed() >= Duration::from_secs(2));
    second.complete("second").await;
    let result = client.result().await;
    assert_eq!((ending(&result), result.text()), (("completed", 2), "second"));

    first.complete("first").await;
    Metrics::reach(&[&dispatcher], &[("tds_unknown_outcomes_total", 1)]).await;
    assert!(client.result_within(A_WHILE).await.is_none());
}

#[tokio::test]
async fn the_timeout_counts_from_the_start_and_can_be_final() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("timeout = \"1s\"\nretry.on_timeout = false")).await;
    let mut client = system.client("web").await;
    client.submit(task("acme", "slow")).await;
    await_counts(&system, &[("unread", 0), ("domain_count", 1)]).await;
    assert!(client.result_within(Duration::from_secs(3)).await.is_none());

    let came = Instant::now();
    let mut worker = system.worker("jobs", 1).await;
    let _hung = worker.next().await;
    let result = client.result().await;
    assert!(came.elapsed() >= Duration::from_secs(1));
    assert_eq!(ending(&result), ("timed-out", 1));
    assert_eq!(dead_letters(&system, "jobs", 1).await[0]["status"], "timed-out");
}

#[tokio::test]
async fn heartbeats_keep_an_attempt_alive_and_silence_ends_it() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("heartbeat_timeout = \"3s\"\nretry.count = 0")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    client.submit_many([task("acme", "alive"), task("acme", "silent")]).await;
    let alive = worker.next().await;
    let silent = loop {
        alive.heartbeat().await;
        if let Some(result) = client.result_within(Duration::from_millis(100)).await {
            break result;
        }
    };
    assert_eq!((&*silent.id, ending(&silent)), ("silent", ("timed-out", 1)));
    assert_says(silent.error.as_ref().unwrap(), "heartbeat_timeout");
    alive.complete("").await;
    assert_eq!(ending(&client.result().await), ("completed", 1));
}

#[tokio::test]
async fn a_timeout_ends_the_whole_process_group_of_a_program() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("timeout = \"2s\"\nretry.count = 0")).await;
    let script = "sleep 600 & echo $! > child; wait";
    let _worker = system.spawn(&["worker", "exec", "jobs", "--", "sh", "-c", script]);
    let mut client = system.client("web").await;
    client.submit(task("acme", "slow")).await;
    assert_eq!(ending(&client.result().await), ("timed-out", 1));
    let child = std::fs::read_to_string(system.directory().join("child")).unwrap();
    let child = Pid::from_raw(child.trim().parse().unwrap());
    // A container may have no process that collects orphans.
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|it| it.contains(") Z"))
    };
    eventually("the child to end", async || kill(child, None).is_err() || is_zombie()).await;
}

#[tokio::test]
async fn a_task_that_cannot_start_by_its_deadline_expires() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("retry.delay = \"1h\"")).await;
    let mut client = system.client("web").await;
    let expiring = |id| task("acme", id).properties(|it| it.with_expiration("300".into()));
    let ids = client
        .submit_many([
            task("acme", "past").header("tds-deadline", 1),
            task("acme", "no worker").header("tds-deadline", now_ms() + 500),
            delayed("acme", "delayed", HOUR_MS).header("tds-deadline", now_ms() + 500),
            expiring("expiration"),
        ])
        .await;
    for id in ids {
        assert_eq!(ending(&client.result_of(&id).await), ("expired", 0), "{id}");
    }

    dispatcher.terminate().await.success();
    client.submit(expiring("no dispatcher")).await;
    eventually("the broker to expire it", async || {
        client.amqp.depth("tds.expired").await == Some(1)
    })
    .await;
    dispatcher.restart().await;
    assert_eq!(ending(&client.result().await), ("expired", 0));

    // The deadline limits starts: it ends a wait for a retry, and never a running attempt.
    let mut worker = system.worker("jobs", 2).await;
    let deadline = now_ms() + 5000;
    client
        .submit_many(
            ["long", "retried"].map(|id| task("acme", id).header("tds-deadline", deadline)),
        )
        .await;
    let long = worker.next().await;
    worker.next().await.retry("not yet").await;
    assert_eq!(ending(&client.result_of("retried").await), ("expired", 1));
    long.complete("").await;
    assert_eq!(ending(&client.result_of("long").await), ("completed", 1));
    dead_letters(&system, "jobs", 6).await;
}

#[tokio::test]
async fn the_clocks_of_clients_and_workers_do_not_count() {
    let system = System::new().await;
    let dispatcher = system.serve(&jobs("timeout = \"100s\"")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    let began = Instant::now();
    for skew_secs in [120, -120] {
        let skewed = (now_ms() / 1000 + skew_secs).cast_unsigned();
        let stamp = |task: Task| task.properties(|it| it.with_timestamp(skewed));
        let submitted = Instant::now();
        client.submit_many([task("acme", "now"), delayed("acme", "later", 700)].map(stamp)).await;
        for (id, least_ms) in [("now", 0), ("later", 700)] {
            let attempt = worker.next().await;
            assert!(attempt.id == id && submitted.elapsed().as_millis() >= least_ms);
            // As from a worker whose clock was set while the task ran.
            attempt
                .finish(Outcome::completed("").header("tds-run-us", skew_secs * 1_000_000))
                .await;
            assert_eq!(ending(&client.result().await), ("completed", 1));
        }
    }
    Metrics::reach(&[&dispatcher], &[("tds_task_run_seconds_count", 4)]).await;
    let run_secs = Metrics::of([&dispatcher]).await.sum("tds_task_run_seconds_sum").unwrap();
    assert!((0.0..began.elapsed().as_secs_f64()).contains(&run_secs), "{run_secs}");
}
