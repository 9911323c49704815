//! Outcomes and the retry policy.

use std::time::Instant;

use lapin::options::QueueDeleteOptions;
use serde_json::json;

use super::*;
use crate::support::{Outcome, text};

#[tokio::test]
async fn every_outcome_of_a_plain_worker_means_what_it_says() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs(r#"retry = { count = 3, delay = "1ms" }"#)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);

    client.submit(task("acme", "stubborn").header("traceparent", text("00-ab"))).await;
    // More defers than there are retries, and then each way to use one up.
    for number in 1..=8 {
        let attempt = worker.next().await;
        assert_eq!((attempt.number, attempt.text()), (number, "stubborn"));
        assert_eq!(attempt.header("traceparent").unwrap(), "00-ab");
        match number {
            1..=4 => attempt.defer().await,
            5 => attempt.reject(false).await,
            6 => attempt.finish(Outcome::named("snooze")).await,
            _ => attempt.retry(&format!("reason {number}")).await,
        }
    }
    let result = client.result().await;
    assert_eq!((ending(&result), result.error.as_deref()), (("failed", 8), Some("reason 8")));

    for outcome in [Outcome::failed("no"), Outcome::default().header("tds-error", text("no"))] {
        client.submit(task("acme", "hopeless")).await;
        worker.next().await.finish(outcome).await;
        let result = client.result().await;
        assert_eq!((ending(&result), result.error.as_deref()), (("failed", 1), Some("no")));
    }
}

#[tokio::test]
async fn retries_wait_as_long_as_the_policy_or_the_worker_says() {
    let system = System::new().await;
    let policy = |pool, rest| format!("[pools.{pool}]\nretry = {{ count = 3, {rest} }}\n");
    let config = policy("fixed", r#"backoff = "fixed", delay = "200ms", jitter = "50ms""#)
        + &policy("linear", r#"backoff = "linear", delay = "200ms""#)
        + &policy("exponential", r#"delay = "200ms""#)
        + &policy("capped", r#"delay = "100ms", max_delay = "100ms""#)
        + &policy("told", r#"delay = "1h""#);
    let _dispatcher = system.serve(&config).await;
    let observe = async |pool: &str, least_waits_ms: [u32; 3]| {
        let (mut client, mut worker) = (system.client(pool).await, system.worker(pool, 1).await);
        client.submit(Task::new(&format!("acme.{pool}.default"), "")).await;
        let mut attempt = worker.next().await;
        for least in least_waits_ms {
            let (outcome, failed) = (Outcome::retry("not yet"), Instant::now());
            attempt
                .finish(if pool == "told" {
                    outcome.header("tds-delay-ms", least)
                } else {
                    outcome
                })
                .await;
            attempt = worker.next().await;
            assert!(failed.elapsed().as_millis() >= least.into(), "{pool}: {:?}", failed.elapsed());
        }
        attempt.complete("").await;
        assert_eq!(ending(&client.result().await), ("completed", 4));
    };
    tokio::join!(
        observe("fixed", [200, 200, 200]),
        observe("linear", [200, 400, 600]),
        observe("exponential", [200, 400, 800]),
        observe("capped", [100, 100, 100]),
        observe("told", [0, 700, 20]),
    );
}

#[tokio::test]
async fn a_retry_goes_behind_its_domains_backlog() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs("max_running = 1\nretry.delay = \"0s\"")).await;
    let (client, mut worker) = (system.client("web").await, system.worker("jobs", 4).await);
    client.submit_many(["first", "second", "third"].map(|id| task("acme", id))).await;
    let first = worker.next().await;
    await_counts(&system, &[("waiting", 2)]).await;
    first.retry("not yet").await;
    for expected in [("second", 1), ("third", 1), ("first", 2)] {
        let attempt = worker.next().await;
        assert_eq!((attempt.text(), attempt.number), expected);
        attempt.complete("").await;
    }
}

#[tokio::test]
async fn exponential_backoff_stays_at_its_cap_for_1100_attempts() {
    let system = System::new().await;
    let policy = r#"retry = { count = 1099, delay = "1ms", max_delay = "2ms" }"#;
    let _dispatcher = system.serve(&jobs(policy)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client.submit(task("acme", "doomed")).await;
    for number in 1..=1100 {
        let attempt = worker.next().await;
        assert_eq!(attempt.number, number);
        attempt.retry("again").await;
    }
    assert_eq!(ending(&client.result().await), ("failed", 1100));
    let history = dead_letters(&system, "jobs", 1).await[0]["history"].take();
    assert_eq!((&history[0]["number"], &history[99]["number"]), (&json!(1), &json!(1100)));
}

#[tokio::test]
async fn a_retry_that_the_broker_does_not_take_is_not_lost() {
    let system = System::new().await;
    let dispatcher = system.serve(&jobs(r#"retry = { backoff = "fixed", delay = "400ms" }"#)).await;
    let (mut client, worker) = (system.client("web").await, system.worker("jobs", 10).await);
    let _worker = worker.run(async |attempt| match attempt.number {
        1 => Outcome::retry("once"),
        _ => Outcome::completed(""),
    });
    let all_complete = async |client: &mut crate::support::PlainClient, ids: Vec<String>| {
        for id in ids {
            assert_eq!(ending(&client.result_of(&id).await), ("completed", 2));
        }
    };

    let (management, tier) = (system.vhost.management(), "tds.delay.250");
    let path = ["policies", system.vhost.name(), "full"];
    let definition = json!({"max-length-bytes": 1, "overflow": "reject-publish"});
    // Once tds has seen the policy, it refuses new tasks. These are accepted before.
    system.run(&["pause", "jobs"]).await.success();
    let ids = client.submit_many(numbered("acme", 100)).await;
    management.put(&path, json!({"pattern": tier, "definition": definition})).await.unwrap();
    eventually("the policy to be in force", async || !dispatcher.is_ready().await).await;
    system.run(&["resume", "jobs"]).await.success();
    dispatcher.wait_for_log("the pool has stopped").await;
    management.delete(&path).await.unwrap();
    all_complete(&mut client, ids).await;
    eventually("the policy to be gone", async || dispatcher.is_ready().await).await;

    await_counts(&system, &[("delayed", 0), ("waiting", 0), ("in_flight", 0)]).await;
    client.amqp.channel.queue_delete(tier.into(), QueueDeleteOptions::default()).await.unwrap();
    let ids = client.submit_many(numbered("deleted", 10)).await;
    all_complete(&mut client, ids).await;
}
