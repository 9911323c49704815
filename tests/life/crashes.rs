//! What a killed dispatcher must not undo, and what a set clock must not disturb.

use std::time::Instant;

use tds_wire::{
    pack::Pack,
    record::{Submission, Uid},
};

use super::*;
use crate::support::{Dispatcher, Metrics, Starts, naps, tools::fake_clock};

/// Completes every task up to one that is submitted last, and returns the ids of those that ran.
async fn run_the_rest(system: &System) -> Vec<String> {
    let mut client = system.client("last").await;
    client.submit(task("acme", "last")).await;
    let (mut worker, mut ran) = (system.worker("jobs", 1).await, Vec::new());
    while ran.last().is_none_or(|id| id != "last") {
        let attempt = worker.next().await;
        attempt.complete("").await;
        ran.push(attempt.id);
    }
    client.result().await;
    eventually("an empty pool", async || {
        while let Some(attempt) = worker.next_within(Duration::from_millis(10)).await {
            attempt.complete("").await;
            ran.push(attempt.id);
        }
        let status = status(system).await;
        ["waiting", "in_flight"].iter().all(|&count| status[count] == 0)
    })
    .await;
    ran
}

#[tokio::test]
async fn a_task_that_was_cancelled_in_its_pack_does_not_run_after_a_crash() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let mut client = system.client("web").await;
    client.submit(task("acme", "first").header("tds-deadline", 1)).await;
    client.result().await;

    let mut pack = Pack::default();
    for number in 0..10 {
        pack.push(&Submission { uid: Uid::random(), id: number.to_string(), ..Default::default() });
    }
    client.submit(Task::new("acme.jobs.default", pack.finish()).header("tds-pack", 1)).await;
    client.cancel("acme", "jobs", "5").await;
    assert_eq!(client.result_of("5").await.status, "cancelled");
    dispatcher.kill().await;
    dispatcher.restart().await;

    let ran = run_the_rest(&system).await;
    let has_run = |number: usize| ran.contains(&number.to_string());
    assert!((0..10).all(|number| has_run(number) == (number != 5)), "{ran:?}");
}

#[tokio::test]
async fn purged_tasks_do_not_run_after_a_crash_and_all_get_their_results() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs(LITTLE_MEMORY)).await;
    let mut client = system.client("web").await;
    let mut unanswered = client.submit_many(numbered("acme", 400)).await;
    await_counts(&system, &[("waiting", 399)]).await;
    system.run(&["purge", "jobs", "--domain", "acme", "--yes"]).await.success();
    dispatcher.kill().await;
    dispatcher.restart().await;

    assert_eq!(run_the_rest(&system).await, ["last"]);
    while !unanswered.is_empty() {
        let result = client.result().await;
        assert_eq!(result.status, "cancelled");
        unanswered.retain(|id| *id != result.id);
    }
}

#[tokio::test]
async fn setting_the_clock_disturbs_no_timeout_limit_or_delay_even_across_a_restart() {
    for step in [3600, -3600] {
        let system = System::new().await;
        let clock = system.write("clock", "+0\n");
        let mut serve = system.command(&["serve"]);
        fake_clock(&mut serve).env("FAKETIME_TIMESTAMP_FILE", &clock).env("FAKETIME_NO_CACHE", "1");
        let settings = "timeout = '10m'\nretry.count = 0\neach_domain.rate_limit = '10/s'";
        let mut dispatcher = Dispatcher::spawn(serve, &jobs(settings));
        dispatcher.ready().await;
        let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
        client.submit(task("long", "running")).await;
        let running = worker.next().await;
        let submitted = Instant::now();
        client.submit(Task::new("late.jobs.default", "0").header("tds-delay-ms", 4000)).await;
        client.submit_many(naps("limited.jobs.default", 20, 0)).await;
        // The delayed task was read before those, and may be due by now.
        Metrics::reach(&[&dispatcher], &[("tds_arrived_total domain=limited", 20)]).await;

        std::fs::rename(system.write("next", format!("{step:+}\n")), clock).unwrap();
        dispatcher.wait_for_log("the system clock was set").await;
        dispatcher.terminate().await.success();
        dispatcher.restart().await;
        let starts = Starts::default();
        let _worker = starts.plain(system.worker("jobs", 4).await);
        // An absolute time is compared with the clock as it is now.
        let deadline = now_ms() + step * 1000 + 600_000;
        client.submit(Task::new("timed.jobs.default", "0").header("tds-deadline", deadline)).await;
        starts.reach(22).await;
        running.complete("").await;
        assert!(client.results(23).await.iter().all(|result| result.status == "completed"));
        assert!(starts.of("late")[0].at >= submitted + Duration::from_secs(4));
    }
}
