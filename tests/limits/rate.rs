//! `rate_limit`, `burst` and `shadow`.

use std::time::Instant;

use super::A_WHILE;
use crate::support::{
    Metrics, Outcome, Start, Starts, System, Task, arrived, eventually, holds_for, naps,
};

const KEY: &str = "acme.work.default";

/// `since` is before the first could start. A stall only makes starts later, so it cannot fail this.
#[track_caller]
fn assert_no_faster(starts: &[Start], since: Instant, per_second: f64, burst: f64) {
    for (count, start) in (1..).zip(starts) {
        let elapsed = start.at - since;
        let allowed = burst + per_second * elapsed.as_secs_f64();
        assert!(f64::from(count) <= allowed, "{count} starts within {elapsed:?}");
    }
}

#[tokio::test]
async fn a_pools_rate_is_not_multiplied_by_dispatchers_or_workers() {
    let system = System::new().await;
    let config = "[pools.work]\nrate_limit = '20/s'";
    let _dispatchers = system.serve_many(3, config).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _workers = (
        starts.plain(system.worker("work", 4).await),
        starts.plain(system.worker("work", 4).await),
        [(); 2].map(|()| starts.sdk(&system, "work", "shared", 4)),
    );
    client.submit(Task::new(KEY, "0")).await;
    client.result().await;

    let since = Instant::now();
    client.submit_many([naps(KEY, 30, 0), naps("other.work.default", 30, 0)].concat()).await;
    starts.reach(20).await;
    let _fourth = system.serve(config).await;
    client.results(60).await;
    assert_no_faster(&starts.all()[1..], since, 20.0, 2.0);
}

#[tokio::test]
async fn each_domain_has_its_own_rate_and_a_named_domain_overrides_it() {
    let system = System::new().await;
    let config = "
        [pools.work.each_domain]
        rate_limit = '1/day'
        burst = 3
        [domains.paced]
        rate_limit = '20/s'
        [pools.work.domains.free]
        rate_limit = 'none'";
    let dispatcher = system.serve(config).await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let domains = ["a", "b", "paced", "free"];
    client.submit_many(domains.map(|it| naps(&format!("{it}.work.default"), 30, 0)).concat()).await;
    arrived(&dispatcher, 120).await;

    let since = Instant::now();
    let _worker = starts.plain(system.worker("work", 8).await);
    starts.reach(66).await;
    Metrics::reach(&[&dispatcher], &[("tds_input_tasks", 54), ("tds_runnable_tasks", 0)]).await;
    assert_eq!(domains.map(|domain| starts.of(domain).len()), [3, 3, 30, 30]);
    assert_no_faster(&starts.of("paced"), since, 20.0, 3.0);
    let metrics = Metrics::of([&dispatcher]).await;
    let decisions = ["allowed", "throttled"]
        .map(|kind| metrics.sum(&format!("tds_limiter_{kind}_total domain=paced")).unwrap_or(0.0));
    assert_eq!(decisions[0] + decisions[1], 30.0);
}

#[tokio::test]
async fn nothing_is_saved_up_while_the_workers_are_away() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nrate_limit = '20/s'").await;
    let (client, before, after) =
        (system.client("web").await, Starts::default(), Starts::default());
    client.submit_many(naps(KEY, 200, 0)).await;
    let worker = before.plain(system.worker("work", 25).await);
    before.reach(10).await;
    drop(worker);
    Metrics::reach(&[&dispatcher], &[("tds_workers", 0), ("tds_worker_tasks", 0)]).await;
    let waited =
        async || Metrics::of([&dispatcher]).await.sum("tds_oldest_waiting_seconds").unwrap();
    let so_far = waited().await;
    eventually("the backlog to wait for 30 tasks' time", async || waited().await > so_far + 1.5)
        .await;

    let since = Instant::now();
    let _worker = after.plain(system.worker("work", 25).await);
    after.reach(30).await;
    assert_no_faster(&after.all(), since, 20.0, 2.0);
}

#[tokio::test]
async fn one_a_day_holds_across_sigkill_and_sigterm() {
    let system = System::new().await;
    let config = "
        [pools.whole]
        rate_limit = '1/day'
        [pools.work.domains.acme]
        rate_limit = '1/day'";
    let mut dispatcher = system.serve(config).await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let _of_whole = starts.plain(system.worker("whole", 4).await);
    let _of_work = starts.plain(system.worker("work", 4).await);
    client.submit_many([naps("any.whole.default", 3, 0), naps(KEY, 3, 0)].concat()).await;
    starts.reach(2).await;
    dispatcher.kill().await;

    for _ in 0..2 {
        dispatcher.restart().await;
        let free = client.submit(Task::new("free.work.default", "0")).await;
        eventually("dispatch to resume", async || starts.ids().contains(&free)).await;
        dispatcher.wait_for_log_times("took the pool", 2).await;
        let started = async || (starts.of("any").len(), starts.of("acme").len());
        holds_for(A_WHILE, "one task of each has started", async || started().await == (1, 1))
            .await;
        dispatcher.terminate().await.success();
    }
}

#[tokio::test]
async fn weights_hold_while_the_pools_limits_bind() {
    let system = System::new().await;
    // The rate is so low that it sets the pace however slowly the broker answers.
    let config = "[pools.work]\nrate_limit = '8/s'\nmax_running = 1\ndomains.a.weight = 4";
    let dispatcher = system.serve(config).await;
    let mut client = system.client("web").await;
    client
        .submit_many([naps("b.work.default", 50, 0), naps("a.work.default", 50, 0)].concat())
        .await;
    arrived(&dispatcher, 100).await;

    let _worker = system
        .worker("work", 2)
        .await
        .run(async |_| Outcome::completed("").header("tds-run-us", 100));
    let results = client.results(50).await;
    let of_a = results[10..].iter().filter(|result| result.domain == "a").count();
    assert!((30..=34).contains(&of_a), "{of_a} of 40");
}

#[tokio::test]
async fn a_shadow_limit_counts_and_logs_and_throttles_nothing() {
    let system = System::new().await;
    let config = "[pools.work.domains.acme]\nrate_limit = '1/day'\nburst = 2\nshadow = true";
    let dispatcher = system.serve(config).await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 4).await.echo();
    client.submit_many(naps(KEY, 12, 0)).await;
    client.results(12).await;

    let expected = [
        ("tds_limiter_allowed_total domain=acme", 2),
        ("tds_limiter_throttled_total domain=acme", 10),
    ];
    Metrics::reach(&[&dispatcher], &expected).await;
    assert!(dispatcher.wait_for_log("shadow rate limit").await.contains("acme"));
}
