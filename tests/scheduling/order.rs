//! A domain's tasks of one priority start in the order in which they were sent.

use crate::support::{Metrics, Starts, System, Task, arrived, eventually, naps};

const KEY: &str = "acme.work.default";

#[tokio::test]
async fn order_holds_while_the_first_tasks_create_the_pool() {
    let system = System::new().await;
    let dispatcher = system.serve("").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let mut ids = vec![client.submit(Task::new(KEY, "0")).await];
    let working = async { starts.plain(system.worker("work", 8).await) };
    let sending = async {
        // Until some have come by the pool's own intake, and not by the router.
        while !is_bound(&system).await {
            ids.extend(client.submit_many(naps(KEY, 2, 0)).await);
        }
        ids.extend(client.submit_many(naps(KEY, 50, 0)).await);
    };
    let (_worker, ()) = tokio::join!(working, sending);

    starts.reach(ids.len()).await;
    assert_eq!(starts.ids(), ids);
    arrived(&dispatcher, ids.len().try_into().unwrap()).await;
}

async fn is_bound(system: &System) -> bool {
    let path = ["bindings", system.vhost.name(), "e", "tds.pools", "q", "tds.intake.work"];
    let bindings: Result<Vec<serde_json::Value>, _> = system.vhost.management().get(&path).await;
    bindings.is_ok_and(|bindings| !bindings.is_empty())
}

#[tokio::test]
async fn order_holds_through_a_lane_while_more_tasks_arrive() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_in_memory = 40").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let mut ids = client.submit_many(naps(KEY, 300, 0)).await;
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 300), ("tds_lanes", 1)]).await;
    // Gauges lag behind counters.
    eventually("at most 40 of the tasks in memory", async || {
        let metrics = Metrics::of([&dispatcher]).await;
        metrics.sum("tds_domain_waiting_tasks") >= Some(299.0)
            && metrics.sum("tds_memory_tasks") <= Some(40.0)
    })
    .await;

    let _worker = starts.plain(system.worker("work", 8).await);
    starts.reach(50).await;
    ids.extend(client.submit_many(naps(KEY, 200, 0)).await);
    starts.reach(500).await;
    assert_eq!(starts.ids(), ids);
    Metrics::reach(&[&dispatcher], &[("tds_input_tasks", 0), ("tds_lanes", 0)]).await;
}

#[tokio::test]
async fn order_holds_with_more_backlogs_than_lanes_and_a_restart() {
    const DOMAINS: usize = 24;
    const TASKS: usize = 25 * DOMAINS;
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]\nmax_in_memory = 100").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let task = |number| Task::new(&format!("d{}.work.default", number % DOMAINS), "0");
    let ids = client.submit_many((0..TASKS).map(task)).await;
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 600), ("tds_lanes", 16)]).await;

    let _worker = starts.plain(system.worker("work", 8).await);
    starts.reach(100).await;
    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    starts.reach(TASKS).await;
    for domain in 0..DOMAINS {
        let started = starts.of(&format!("d{domain}")).into_iter().map(|start| start.id);
        let sent: Vec<_> = ids.iter().skip(domain).step_by(DOMAINS).cloned().collect();
        assert_eq!(started.collect::<Vec<_>>(), sent, "domain {domain}");
    }
}

#[tokio::test]
async fn large_bodies_spill_by_their_size_and_keep_their_order() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_in_memory = 100").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let task = |number: usize| {
        let padding = " ".repeat([300_000, 10, 1_000_000][number % 3]);
        Task::new(KEY, format!("0{padding}"))
    };
    let ids = client.submit_many((0..24).map(task)).await;
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 24), ("tds_lanes", 1)]).await;

    let _worker = starts.plain(system.worker("work", 2).await);
    starts.reach(24).await;
    assert_eq!(starts.ids(), ids);
}

#[tokio::test]
async fn order_holds_with_a_prefetch_count_of_one_and_a_quiet_domain_is_still_seen() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nprefetch_count = 1").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let ids = client.submit_many(naps(KEY, 40, 0)).await;
    let quiet = client.submit(Task::new("quiet.work.default", "0")).await;
    arrived(&dispatcher, 41).await;
    let status = system.run(&["status", "work", "--json"]).await.json();
    assert_eq!(status["pools"][0]["prefetch_count"], 1, "{status}");

    let _worker = starts.plain(system.worker("work", 1).await);
    starts.reach(41).await;
    assert!(starts.place_of(&quiet) <= 2);
    assert_eq!(starts.of("acme").into_iter().map(|start| start.id).collect::<Vec<_>>(), ids);
}

#[tokio::test]
async fn more_domains_than_fit_in_memory_give_a_warning_and_all_run_in_order() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_in_memory = 5").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    let task = |number| Task::new(&format!("d{}.work.default", number % 20), "0");
    let ids = client.submit_many((0..40).map(task)).await;
    arrived(&dispatcher, 40).await;
    assert!(dispatcher.wait_for_log("max_in_memory").await.contains("WARN"));

    let _worker = starts.plain(system.worker("work", 4).await);
    starts.reach(40).await;
    for (first, second) in ids.iter().zip(&ids[20..]) {
        assert!(starts.place_of(first) < starts.place_of(second));
    }
}

#[tokio::test]
async fn a_task_that_outwaits_its_forward_keeps_its_place_and_its_attempt() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]").await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("work", 1).await;
    let ids = client.submit_many(naps(KEY, 2, 0)).await;
    let slow = worker.next().await;
    // The second task's forward expires, and tds sends another.
    let path = ["queues", system.vhost.name(), "tds.work.work.shared"];
    eventually("a third forward", async || {
        let queue: serde_json::Value = system.vhost.management().get(&path).await.unwrap();
        queue["message_stats"]["publish"].as_u64() >= Some(3)
    })
    .await;
    slow.complete("").await;

    let _worker = worker.echo();
    let results = client.results(2).await.into_iter().map(|result| (result.id, result.attempt));
    assert!(results.eq(ids.into_iter().map(|id| (id, 1))));
    Metrics::reach(&[&dispatcher], &[("tds_dispatched_total", 2)]).await;
}
