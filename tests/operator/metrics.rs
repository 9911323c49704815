//! Metrics count tasks, once each.

use super::*;

#[tokio::test]
async fn gauges_and_counters_follow_tasks_through_a_plain_worker() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render]\nretry = { count = 1, delay = '1ms' }").await;
    let mut client = system.client("web").await;
    client.submit_many(tasks("acme.render.default", 10)).await;
    client.submit(Task::new("acme.render.default", "").header("tds-delay-ms", 3_600_000)).await;
    let stranded = [
        ("tds_delayed_tasks pool=render", 1),
        ("tds_wanted_slots pool=render group=shared", 10),
        ("tds_workers pool=render", 0),
        ("tds_bottleneck cause=no-workers", 1),
        ("tds_bottleneck", 1),
    ];
    Metrics::reach(&[&dispatcher], &stranded).await;

    let mut worker = system.worker("render", 1).await;
    let first = worker.next().await;
    Metrics::reach(&[&dispatcher], &[("tds_running_tasks", 1), ("tds_workers", 1)]).await;
    // How many slots are wanted now follows the time that the first task has taken so far.
    eventually("the other nine to be counted, and to want slots", async || {
        let metrics = Metrics::of([&dispatcher]).await;
        let sum = |name| metrics.sum(name).unwrap();
        sum("tds_runnable_tasks") + sum("tds_worker_tasks") == 9.0
            && (2.0..=10.0).contains(&sum("tds_wanted_slots"))
    })
    .await;
    first.fail("broken").await;
    worker.next().await.retry("again").await;
    let _worker = worker.echo();
    let done = [
        ("tds_input_tasks", 0),
        ("tds_worker_tasks", 0),
        ("tds_wanted_slots", 0),
        ("tds_dispatched_total pool=render domain=acme", 11),
        ("tds_attempts_total group=shared outcome=completed", 9),
        ("tds_attempts_total outcome=retry", 1),
        ("tds_retries_total", 1),
        ("tds_finished_total domain=acme status=completed", 9),
        ("tds_finished_total domain=acme status=failed", 1),
        ("tds_dead_lettered_total", 1),
        ("tds_dead_letters", 1),
        ("tds_task_wait_seconds_count domain=acme", 11),
        ("tds_task_run_seconds_count domain=acme", 11),
        ("tds_result_tasks client=web", 10),
        ("tds_results_consumed_total client=web", 0),
    ];
    Metrics::reach(&[&dispatcher], &done).await;

    client.results(10).await;
    let taken = [("tds_result_tasks client=web", 0), ("tds_results_consumed_total client=web", 10)];
    Metrics::reach(&[&dispatcher], &taken).await;
}

#[tokio::test]
async fn packs_count_as_the_tasks_in_them() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render]").await;
    let client = tds_client::Client::connect(system.url(), "sdk").await.unwrap();
    let requests = (0..500).map(|_| tds_client::Request::raw("render", ""));
    let handles = client.domain("acme").unwrap().submit_all(requests).await.unwrap();
    Metrics::reach(&[&dispatcher], &[("tds_wanted_slots", 500)]).await;

    let _worker = sdk_worker_taking(Duration::ZERO, &system, "render", 8);
    for handle in handles {
        within_deadline("a result", handle.result()).await.unwrap();
    }
    let done = [
        ("tds_dispatched_total", 500),
        ("tds_attempts_total outcome=completed", 500),
        ("tds_finished_total status=completed", 500),
        ("tds_results_consumed_total client=sdk", 500),
        ("tds_workers", 1),
        ("tds_worker_slots", 8),
    ];
    Metrics::reach(&[&dispatcher], &done).await;
}

#[tokio::test]
async fn sums_are_right_over_two_dispatchers_and_after_one_stops() {
    let system = System::new().await;
    let [mut first, second] = two_dispatchers(&system).await;
    let client = system.client("web").await;
    let mut workers = Vec::new();
    for pool in ["a", "b", "c", "d"] {
        workers.push(system.worker(pool, 2).await.echo());
        client.submit_many(tasks(&format!("acme.{pool}.default"), 5)).await;
    }
    let done =
        [("tds_finished_total", 20), ("tds_workers", 4), ("tds_result_tasks client=web", 20)];
    Metrics::reach(&[&first, &second], &done).await;
    for _ in 0..8 {
        client.amqp.get(&client.result_queue).await.unwrap();
    }
    let taken = [("tds_result_tasks", 12), ("tds_results_consumed_total", 8)];
    Metrics::reach(&[&first, &second], &taken).await;

    first.terminate().await;
    Metrics::reach(&[&second], &[("tds_workers", 4), ("tds_result_tasks client=web", 12)]).await;
}

#[tokio::test]
async fn a_backlog_is_still_counted_after_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.render]\nmax_in_memory = 100").await;
    system.client("web").await.submit_many(tasks("acme.render.default", 300)).await;
    let backlog = [("tds_wanted_slots", 300), ("tds_lanes", 1)];
    Metrics::reach(&[&dispatcher], &backlog).await;

    dispatcher.terminate().await;
    dispatcher.restart().await;
    Metrics::reach(&[&dispatcher], &backlog).await;
    eventually("the domain's backlog to show", async || {
        let metrics = Metrics::of([&dispatcher]).await;
        metrics.sum("tds_domain_waiting_tasks domain=acme") > Some(250.0)
            && metrics.sum("tds_oldest_waiting_seconds") > Some(0.0)
    })
    .await;
}

#[tokio::test]
async fn a_preferred_group_without_workers_shows_its_demand() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render.domains.acme]\ngroups = ['gpu', 'shared']").await;
    let _busy = system.worker("render", 1).await;
    system.client("web").await.submit_many(tasks("acme.render.default", 50)).await;
    eventually("demand for the group gpu", async || {
        Metrics::of([&dispatcher]).await.sum("tds_wanted_slots group=gpu") > Some(25.0)
    })
    .await;
}

#[tokio::test]
async fn many_domains_share_one_series_and_lose_no_count() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render]").await;
    let _worker = sdk_worker_taking(Duration::ZERO, &system, "render", 8);
    let one_each = (0..300).map(|domain| Task::new(&format!("d{domain}.render.default"), ""));
    system.client("web").await.submit_many(one_each).await;
    let counts = [("tds_dispatched_total", 300), ("tds_dispatched_total domain=(other)", 250)];
    Metrics::reach(&[&dispatcher], &counts).await;
}
