//! `cost_limit` and `tds-cost`.

use super::*;

/// When each task started, if they ran one at a time and each used `units`. A stall only makes
/// starts later, so it cannot fail this.
#[track_caller]
fn assert_within_limit(starts: &[Start], since: Instant, units: f64, per_second: f64, burst: f64) {
    for (before, start) in starts.iter().enumerate() {
        let (used, elapsed) = (before as f64 * units, start.at - since);
        let allowed = burst + per_second * elapsed.as_secs_f64();
        assert!(used <= allowed, "a task started after {used} units in {elapsed:?}");
    }
}

#[tokio::test]
async fn a_pools_limit_counts_what_a_plain_worker_reports_for_any_outcome() {
    let system = System::new().await;
    let config = "[pools.work]\ncost_limit = '200/s'\nmax_running = 1\nretry.delay = '1ms'";
    let _dispatcher = system.serve(config).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let record = starts.clone();
    let _worker = system.worker("work", 4).await.run(move |attempt| {
        let record = record.clone();
        async move {
            record.nap(&attempt.id, &attempt.domain, &attempt.body).await;
            let word = ["retry", "defer", "failed"][attempt.number as usize % 3];
            Outcome::named(word).header("tds-cost", text("40.0")).header("tds-delay-ms", 1)
        }
    });
    client.submit(task("first")).await;
    client.result().await;

    let (since, before) = (Instant::now(), starts.count());
    client.submit_many(["a", "b", "c", "a", "b", "c"].map(|domain| costing(domain, 0))).await;
    client.results(6).await;
    // While one domain pays off its overrun, another's task can start, and overrun too.
    assert_within_limit(&starts.all()[before..], since, 40.0, 200.0, 20.0 + 40.0);
}

#[tokio::test]
async fn a_domains_limit_counts_what_an_sdk_worker_reports_and_gives_back_what_was_not_used() {
    let system = System::new().await;
    let config = "
        [pools.work.domains]
        over = { cost_limit = '200/s', max_running = 1 }
        under = { cost_limit = '100/day', cost_burst = 100 }";
    let _dispatcher = system.serve(config).await;
    let starts = Starts::default();
    let record = starts.clone();
    let _worker = sdk_worker(&system, 4, move |cx| {
        let record = record.clone();
        async move {
            record.nap(cx.id(), cx.domain(), b"0").await;
            cx.report_cost(if cx.domain() == "over" { 40.0 } else { 0.5 })?;
            Ok("")
        }
    });
    let run = async |domain: &str, declared: f64| {
        let requests = (0..12).map(|_| Request::raw("work", "").cost(declared));
        for handle in sdk_domain(&system, domain).await.submit_all(requests).await.unwrap() {
            within_deadline("a result", handle.result()).await.unwrap();
        }
    };
    run("under", 90.0).await;
    let since = Instant::now();
    run("over", 1.0).await;
    assert_within_limit(&starts.of("over"), since, 40.0, 200.0, 20.0);
}

#[tokio::test]
async fn a_domains_debt_holds_only_itself_wants_no_slots_and_outlasts_sigkill_and_sigterm() {
    let system = System::new().await;
    let config = "[pools.work.domains.acme]\ncost_limit = '1000/day'";
    let mut dispatcher = system.serve(config).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 4).await);
    client.submit(costing("acme", 1)).await;
    worker.next().await.finish(Outcome::completed("").header("tds-cost", 500)).await;
    client.result().await;
    client.submit_many(many(40, || costing("acme", 1))).await;
    only_a_bystander_runs(&mut client, &mut worker).await;

    await_verdict(&system, "work", "limit", &["cost_limit of the domain acme", "500.0 units"])
        .await;
    let signals = [
        ("tds_waiting_tasks reason=cost-limit", 40),
        ("tds_runnable_tasks", 0),
        ("tds_wanted_slots", 0),
        ("tds_units_total domain=acme", 500),
    ];
    Metrics::reach(&[&dispatcher], &signals).await;
    let status = system.run(&["status"]).await;
    ["its cost_limit", "COST LIMIT"].iter().for_each(|part| assert_says(status.success(), part));
    system.await_journal("work").await;

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        restart(&mut dispatcher, signal).await;
        only_a_bystander_runs(&mut client, &mut worker).await;
    }
}

#[tokio::test]
async fn a_task_above_the_burst_runs_and_a_crash_at_its_start_forgives_nothing() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]\ncost_limit = '1000/day'").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 4).await);
    let too_dear = client.submit(costing("acme", 2001)).await;
    let rejection = client.result_of(&too_dear).await;
    assert_eq!(rejection.status, "rejected");
    ["cost_limit", "2000"].iter().for_each(|it| assert_says(rejection.error.as_ref().unwrap(), it));

    let dear = client.submit(costing("acme", 2000)).await;
    let running = worker.next().await;
    assert_eq!(running.id, dear);
    restart(&mut dispatcher, Signal::SIGKILL).await;
    client.submit_many(many(3, || costing("other", 2000))).await;
    await_reason(&system, ("work", "other"), "pool-cost-limit", 3).await;
    await_verdict(&system, "work", "limit", &["cost_limit of the pool"]).await;
    assert!(worker.next_within(A_WHILE).await.is_none());
}

/// The starts of these backlogs in a pool whose cost limit binds, once `count` have come.
async fn contend(settings: &str, backlogs: &[Vec<Task>], count: usize) -> Vec<Start> {
    let system = System::new().await;
    let dispatcher = system.serve(&format!("[pools.work]\n{settings}")).await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let ids = client.submit_many(backlogs.concat()).await;
    arrived(&dispatcher, ids.len() as u32).await;
    let _worker = starts.plain(system.worker("work", 8).await);
    starts.reach(count).await;
    starts.all()[..count].to_vec()
}

#[tokio::test]
async fn weights_divide_the_units_of_a_pool() {
    let backlogs = [many(60, || costing("b", 20)), many(100, || costing("a", 10))];
    let starts = contend("cost_limit = '200/s'\ndomains.a.weight = 3", &backlogs, 63).await;
    // Three quarters of the units are six tasks in seven.
    let of_a = starts[7..].iter().filter(|start| start.domain == "a").count();
    assert!((45..=51).contains(&of_a), "{of_a} of 56");
}

#[tokio::test]
async fn cheap_tasks_do_not_starve_a_dear_one_and_its_own_domain_pays_it_off() {
    let backlogs = [many(200, || costing("cheap", 20)), many(10, || costing("dear", 400))];
    let starts = contend("cost_limit = '400/s'", &backlogs, 45).await;
    // An equal share is 20 cheap tasks for each dear one.
    let places = (0..starts.len()).filter(|&place| starts[place].domain == "dear");
    let places = Vec::from_iter(places);
    assert!(places.len() >= 2 && places[1] - places[0] > 12, "dear tasks were at {places:?}");
}

#[tokio::test]
async fn a_shadow_limit_counts_and_throttles_nothing() {
    let system = System::new().await;
    let config = "
        [pools.work]
        cost_limit = '100/day'
        shadow = true
        domains.acme = { cost_limit = '100/day', cost_burst = 25, shadow = true }";
    let dispatcher = system.serve(config).await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 4).await.echo();
    client
        .submit_many([many(11, || costing("acme", 10)), vec![costing("acme", 5000)]].concat())
        .await;
    assert!(client.results(12).await.iter().all(|result| result.status == "completed"));

    let notes = ["shadow cost_limit of the pool", "cost_limit of the domain acme", "of 12 tasks"];
    await_verdict(&system, "work", "clients", &notes).await;
    let shadowed = Metrics::of([&dispatcher]).await.sum("tds_limiter_shadowed_total domain=acme");
    assert!(shadowed >= Some(9.0), "{shadowed:?}");
}
