//! `tds-hold`.

use super::*;

fn holding(outcome: Outcome, what: &str, millis: i64) -> Outcome {
    outcome.header("tds-hold", text(what)).header("tds-delay-ms", millis)
}

#[tokio::test]
async fn a_hold_stops_its_key_domain_or_pool_across_restarts_until_it_is_resumed() {
    // Each pool is named after its hold. Of these three, so many are held there.
    let followers = [("acme", "a"), ("acme", "b"), ("other", "a")];
    let pools = [("key", 1, "key-hold"), ("domain", 2, "hold"), ("pool", 3, "pool-hold")];
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.key]\n[pools.domain]\n[pools.pool]").await;
    let mut client = system.client("web").await;
    let task = |pool, (domain, key)| {
        Task::new(&format!("{domain}.{pool}.default"), "0").header("tds-key", text(key))
    };
    let (starts, mut workers, mut held) = (Starts::default(), Vec::new(), Vec::new());
    for (pool, count, _) in pools {
        let mut worker = system.worker(pool, 4).await;
        client.submit(task(pool, followers[0])).await;
        worker.next().await.finish(holding(Outcome::completed(""), pool, HOUR_MS)).await;
        assert_eq!(client.result().await.status, "completed");
        workers.push(starts.plain(worker));
        let ids = client.submit_many(followers.map(|follower| task(pool, follower))).await;
        client.results(3 - count).await;
        held.extend_from_slice(&ids[..count]);
    }
    let all_wait = async || {
        for (pool, count, reason) in pools {
            await_reason(&system, (pool, "acme"), reason, count.min(2) as u64).await;
        }
        let none_started = async || starts.ids().iter().all(|id| !held.contains(id));
        holds_for(A_WHILE, "no held task has started", none_started).await;
    };
    all_wait().await;
    for (pool, scope) in [("key", " --domain acme`"), ("domain", " --domain acme`"), ("pool", "`")]
    {
        await_verdict(&system, pool, "held", &["on hold", &format!("`tds resume {pool}{scope}")])
            .await;
    }
    let signals = [
        ("tds_holds_total", 3),
        ("tds_holds_total pool=key hold=key", 1),
        ("tds_domain_held_keys", 1),
        ("tds_runnable_tasks", 0),
        ("tds_wanted_slots", 0),
    ];
    Metrics::reach(&[&dispatcher], &signals).await;
    let metrics = Metrics::of([&dispatcher]).await;
    for left in ["tds_pool_hold_seconds pool=pool", "tds_domain_hold_seconds pool=domain"] {
        assert!((3000.0..=3600.0).contains(&metrics.sum(left).unwrap()), "{left}");
    }

    // The graceful stop comes first, or the crash could double tasks that had only just come.
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        restart(&mut dispatcher, signal).await;
        all_wait().await;
    }
    system.run(&["resume", "key", "--domain", "acme"]).await.success();
    system.run(&["resume", "domain", "--domain", "acme"]).await.success();
    system.run(&["resume", "pool"]).await.success();
    statuses(&mut client, &held).await;
}

#[tokio::test]
async fn an_sdk_handlers_hold_uses_no_retry_and_ends_by_itself_and_gently() {
    const HOLD: Duration = Duration::from_secs(2);
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nretry.count = 0").await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let record = starts.clone();
    let _worker = sdk_worker(&system, 100, move |cx| {
        let record = record.clone();
        async move {
            if (cx.id(), cx.attempt()) == ("first", 1) {
                return Err(Failure::hold(Hold::Domain, HOLD));
            }
            record.nap(cx.id(), cx.domain(), b"0").await;
            Ok("")
        }
    });
    let since = Instant::now();
    client.submit(task("acme").id("first")).await;
    Metrics::reach(&[&dispatcher], &[("tds_holds_total", 1)]).await;
    client.submit_many(many(80, || task("acme"))).await;

    assert!(client.results(81).await.iter().all(|result| result.status == "completed"));
    let after = Vec::from_iter(starts.all().iter().map(|start| start.at - since));
    assert!(after[0] >= HOLD && after[40] >= HOLD + A_WHILE, "{after:?}");
}

#[tokio::test]
async fn a_heartbeat_can_hold_and_what_was_forwarded_already_is_taken_back() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 1).await);
    client.submit_many(many(5, || keyed("acme", "host"))).await;
    let running = worker.next().await;
    eventually("a task in the worker queue", async || {
        Metrics::of([&dispatcher]).await.sum("tds_worker_tasks") > Some(0.0)
    })
    .await;
    running.reply(holding(Outcome::named("heartbeat"), "key", HOUR_MS)).await;
    await_reason(&system, ("work", "acme"), "key-hold", 4).await;

    // A shorter hold does not end a longer one.
    running.finish(holding(Outcome::completed(""), "key", 1)).await;
    only_a_bystander_runs(&mut client, &mut worker).await;
}
