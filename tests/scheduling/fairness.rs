//! How domains, and the priorities of one domain, share the workers.

use std::{ops::RangeInclusive, time::Duration};

use crate::support::{Outcome, Start, Starts, System, Task, arrived, eventually, naps};

#[tokio::test]
async fn a_quiet_domain_passes_a_flood_of_any_priority() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_in_memory = 100").await;
    let client = system.client("web").await;
    client.submit_many(naps("noisy.work.high", 500, 0)).await;
    let mut worker = system.worker("work", 1).await;
    let mut running = worker.next().await;

    for round in 1..=3 {
        let quiet = client.submit(Task::new(&format!("quiet{round}.work.low"), "")).await;
        arrived(&dispatcher, 500 + round).await;
        let mut passed_by = 0;
        while running.id != quiet {
            running.complete("").await;
            running = worker.next().await;
            passed_by += 1;
        }
        assert!(passed_by <= 100, "{passed_by} tasks went first");
    }
}

/// The part of these tasks' run time that is the domain `a`'s.
fn share_of_a(starts: &[Start]) -> f64 {
    let time = |start: &Start| (start.ended.unwrap() - start.at).as_secs_f64();
    let of_a: f64 = starts.iter().filter(|start| start.domain == "a").map(time).sum();
    of_a / starts.iter().map(time).sum::<f64>()
}

/// A stall of the machine distorts the stretch that it falls in, so any one stretch may show it.
async fn assert_share_of_a(starts: &Starts, stretch: usize, expected: RangeInclusive<f64>) {
    let mut shares = Vec::new();
    for end in (1..=5).map(|number| number * stretch) {
        starts.reach(end).await;
        eventually("a stretch to end", async || {
            starts.all()[..end].iter().all(|start| start.ended.is_some())
        })
        .await;
        let share = share_of_a(&starts.all()[end - stretch..end]);
        if expected.contains(&share) {
            return;
        }
        shares.push(share);
    }
    panic!("the shares were {shares:?}");
}

#[tokio::test]
async fn short_and_long_tasks_get_equal_time_from_a_worker_that_reports_none() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    client
        .submit_many([naps("a.work.default", 700, 60), naps("b.work.default", 300, 600)].concat())
        .await;
    arrived(&dispatcher, 1000).await;

    let _worker = starts.plain(system.worker("work", 8).await);
    // Taking turns would give 0.09. A slow broker holds a slot beyond the run time, which tds
    // charges and this does not measure.
    assert_share_of_a(&starts, 130, 0.2..=0.65).await;
}

#[tokio::test]
async fn weights_divide_the_time_of_a_worker_that_reports_none() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work.domains.a]\nweight = 3").await;
    let (client, starts) = (system.client("web").await, Starts::default());
    client
        .submit_many([naps("b.work.default", 300, 50), naps("a.work.default", 500, 50)].concat())
        .await;
    arrived(&dispatcher, 800).await;

    let _worker = starts.plain(system.worker("work", 4).await);
    assert_share_of_a(&starts, 100, 0.68..=0.82).await;
}

#[tokio::test]
async fn a_reported_run_time_is_what_a_domain_is_charged() {
    let system = System::new().await;
    // One at a time, so that each charge is final before the next choice.
    let dispatcher = system.serve("[pools.work]\nmax_running = 1").await;
    let mut client = system.client("web").await;
    client
        .submit_many([naps("a.work.default", 60, 0), naps("b.work.default", 60, 0)].concat())
        .await;
    arrived(&dispatcher, 120).await;

    let _worker = system.worker("work", 1).await.run(async |attempt| {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let reported = if attempt.domain == "a" { 2_000 } else { 8_000 };
        Outcome::completed("").header("tds-run-us", reported)
    });
    let results = client.results(60).await;
    let of_a = results[10..].iter().filter(|result| result.domain == "a").count();
    assert!((37..=43).contains(&of_a), "{of_a} of 50");
}

#[tokio::test]
async fn priorities_order_a_domains_tasks_by_their_weights() {
    let system = System::new().await;
    let config = "
        [pools.work]
        max_running = 1
        domains.even.priority_weights = { high = 1, default = 1, low = 1 }";
    let dispatcher = system.serve(config).await;
    let mut client = system.client("web").await;
    for domain in ["usual", "even"] {
        for priority in ["low", "default", "high"] {
            let task = Task::new(&format!("{domain}.work.{priority}"), "").id(priority);
            client.submit_many(vec![task; 15]).await;
        }
    }
    arrived(&dispatcher, 90).await;

    // With one cost for every task, the order depends little on the machine's speed.
    let _worker = system.worker("work", 1).await.run(async |_| {
        tokio::time::sleep(Duration::from_millis(10)).await;
        Outcome::completed("").header("tds-run-us", 10_000)
    });
    let results = client.results(90).await;
    let among_first = |count, domain, priority| {
        let first = results.iter().filter(|result| result.domain == domain).take(count);
        first.filter(|result| result.id == priority).count()
    };
    assert!(among_first(15, "usual", "high") >= 13);
    assert!(among_first(30, "usual", "low") <= 6);
    for priority in ["low", "default", "high"] {
        assert!((6..=10).contains(&among_first(24, "even", priority)), "{priority}");
    }
}
