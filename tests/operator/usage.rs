//! Each domain's worker seconds and units.

use super::*;

const DOMAINS: usize = 2300;

/// Its attempts, worker seconds and units.
fn figures(usage: &Value) -> [f64; 3] {
    ["attempts", "worker_secs", "units"].map(|name| usage[name].as_f64().unwrap_or(0.0))
}

async fn pool(system: &System, options: &[&str]) -> Value {
    system.run(&[&["status", "render", "--json"], options].concat()).await.json()["pools"][0].take()
}

#[tokio::test]
async fn every_attempt_counts_with_what_was_reported_or_else_declared_until_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.render]\nretry.delay = '1ms'").await;
    let mut client = system.client("web").await;
    // A report cannot be longer than the time since the forward.
    let _worker = system.worker("render", 1).await.run(async |attempt| {
        tokio::time::sleep(Duration::from_millis(130)).await;
        let outcome = match (attempt.text(), attempt.number) {
            ("retry", 1) => Outcome::retry("again").header("tds-cost", 0.5),
            ("more", _) => Outcome::completed("").header("tds-cost", 300),
            _ => Outcome::completed(""),
        };
        outcome.header("tds-run-us", 125_000)
    });
    let task = |body| Task::new("acme.render.default", body).header("tds-cost", 20);
    client.submit_many([task("retry"), task("more"), Task::new("b.render.default", "")]).await;
    client.results(3).await;

    let before = eventually_some("all the usage", async || {
        let pool = pool(&system, &[]).await;
        (pool["usage"]["attempts"] == 4).then_some(pool)
    })
    .await;
    assert_eq!(figures(&before["usage"]), [4.0, 0.5, 321.5]);
    for (domain, expected) in [("acme", [3.0, 0.375, 320.5]), ("b", [1.0, 0.125, 1.0])] {
        assert_eq!(figures(named(&before["usage"]["domains"], "domain", domain)), expected);
        let metrics = Metrics::of([&dispatcher]).await;
        let sum = |name| metrics.sum(&format!("{name} domain={domain}")).unwrap();
        assert_eq!([sum("tds_worker_seconds_total"), sum("tds_units_total")], expected[1..]);
    }
    let table = system.run(&["status", "--usage"]).await;
    let row = table.success().lines().find(|line| line.contains("acme")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace())[2..5], ["3", "0.375", "320.5"]);

    dispatcher.terminate().await.success();
    dispatcher.restart().await;
    let after = pool(&system, &[]).await;
    assert_eq!(figures(&after["usage"]), [0.0; 3]);
    assert_ne!(after["usage"]["since_unix_ms"], before["usage"]["since_unix_ms"]);
}

#[tokio::test]
async fn each_of_thousands_of_domains_has_its_own_usage() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.render]").await;
    let _worker = sdk_worker_taking(Duration::ZERO, &system, "render", 16);
    let client = tds_client::Client::connect(system.url(), "sdk").await.unwrap();
    let run = async |number: usize| {
        let request = tds_client::Request::raw("render", "").cost(number as f64);
        let handle = client.domain(&format!("d{number}")).unwrap().submit(request).await.unwrap();
        handle.result().await.unwrap();
    };
    within_deadline("the results", futures::future::join_all((1..DOMAINS).map(run))).await;
    within_deadline("the last result", run(DOMAINS)).await;
    Metrics::reach(&[&dispatcher], &[("tds_attempts_total", DOMAINS as u32)]).await;

    let all = pool(&system, &["--usage"]).await;
    let listed = all["usage"]["domains"].as_array().unwrap();
    assert_eq!(listed.len(), DOMAINS);
    assert!(listed.iter().all(|usage| usage["domain"] == format!("d{}", figures(usage)[2])));
    let last = format!("d{DOMAINS}");
    let one = pool(&system, &["--domain", &last]).await;
    assert_eq!(one["usage"]["domains"].as_array().unwrap()[..], listed[DOMAINS - 1..]);
    let series = format!("tds_usage_units_total{{pool=\"render\",domain=\"{last}\"}} {DOMAINS}\n");
    assert!(dispatcher.get("/metrics/usage").await.body.contains(&series));
}
