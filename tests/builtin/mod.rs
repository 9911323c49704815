//! `tds worker builtin` with `http` pools. The task's own rules are tested in its crate.

mod endpoint;
mod webhooks;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::endpoint::Endpoint;
use crate::support::{Dispatcher, Process, System, Task, eventually};

/// The worker reads the dispatcher's file.
pub(crate) fn builtin_worker(system: &System, dispatcher: &Dispatcher, more: &[&str]) -> Process {
    let mut worker = system.command(&["worker", "builtin", "--config"]);
    Process::spawn(worker.arg(dispatcher.config_path()).args(more))
}

fn http_pool(pool: &str, endpoint: &Endpoint, more: &str) -> String {
    format!("pools.{pool}.builtin = {{ kind = 'http', allow = ['{}'] {more} }}\n", endpoint.address)
}

fn call(pool: &str, endpoint: &Endpoint, path: &str) -> Task {
    let uri = endpoint.uri(path);
    let request = json!({"uri": uri, "method": "GET", "connectionTimeOut": 0, "readTimeOut": 0});
    Task::new(&format!("acme.{pool}.default"), json!({"http_request": request}).to_string())
}

#[tokio::test]
async fn a_task_gets_the_response_and_ignores_a_proxy_in_the_environment() {
    let (system, endpoint, proxy) =
        tokio::join!(System::new(), Endpoint::start(), Endpoint::start());
    let dispatcher = system.serve(&http_pool("hooks", &endpoint, "")).await;
    let mut worker = system.command(&["worker", "builtin", "--config"]);
    for variable in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"] {
        worker.env(variable, format!("http://{}", proxy.address));
    }
    worker.arg(dispatcher.config_path()).env_remove("no_proxy").env_remove("NO_PROXY");
    let _worker = Process::spawn(&mut worker);

    let mut client = system.client("web").await;
    client.submit(call("hooks", &endpoint, "/ok")).await;
    let output: Value = serde_json::from_str(client.result().await.text()).unwrap();
    assert_eq!(output["response"]["body"], json!({"ok": true}));
    assert_eq!((endpoint.calls(), proxy.calls()), (1, 0));
}

#[tokio::test]
async fn retry_after_lengthens_the_pools_delay_and_a_404_is_not_retried() {
    let (system, endpoint) = tokio::join!(System::new(), Endpoint::start());
    let config = http_pool("hooks", &endpoint, "") + "pools.hooks.retry.delay = '1ms'";
    let dispatcher = system.serve(&config).await;
    let _worker = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;

    let began = Instant::now();
    client.submit(call("hooks", &endpoint, "/busy-at-first")).await;
    let result = client.result().await;
    assert_eq!((result.status.as_str(), result.attempt), ("completed", 2));
    assert!(began.elapsed() >= Duration::from_secs(1));

    client.submit(call("hooks", &endpoint, "/missing")).await;
    let result = client.result().await;
    assert_eq!((result.status.as_str(), result.attempt), ("failed", 1));
    assert_eq!(result.error.unwrap(), "HTTP 404 Not Found");
}

#[tokio::test]
async fn a_stuck_pool_holds_up_the_pools_of_its_own_isolation_group_only() {
    let (system, endpoint) = tokio::join!(System::new(), Endpoint::start());
    let config = [
        "isolation_groups.slow.slots = 2\ndefaults.groups = ['vault']\n".to_owned(),
        http_pool("stuck", &endpoint, ", isolation_group = 'slow'"),
        http_pool("beside", &endpoint, ", isolation_group = 'slow'"),
        http_pool("apart", &endpoint, ""),
    ];
    let dispatcher = system.serve(&config.concat()).await;
    let _worker = builtin_worker(&system, &dispatcher, &["--group", "vault"]);
    let mut client = system.client("web").await;
    client.submit_many((0..6).map(|_| call("stuck", &endpoint, "/held"))).await;
    eventually("both slots to be taken", async || endpoint.calls() == 2).await;

    client.submit(call("beside", &endpoint, "/ok")).await;
    client.submit_many((0..5).map(|_| call("apart", &endpoint, "/ok"))).await;
    assert!(client.results(5).await.iter().all(|result| result.pool == "apart"));
    assert_eq!(endpoint.calls(), 2 + 5);

    endpoint.release();
    assert!(client.results(7).await.iter().all(|result| result.status == "completed"));
}

#[tokio::test]
async fn a_worker_runs_only_the_pools_of_its_group() {
    let (system, endpoint) = tokio::join!(System::new(), Endpoint::start());
    let pools = http_pool("open", &endpoint, "") + &http_pool("closed", &endpoint, "");
    let dispatcher = system.serve(&(pools + "pools.closed.groups = ['vault']")).await;
    let _shared = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;

    client.submit_many([call("closed", &endpoint, "/ok"), call("open", &endpoint, "/ok")]).await;
    assert_eq!(client.result().await.pool, "open");
    assert!(client.result_within(Duration::from_millis(500)).await.is_none());

    let _vault = builtin_worker(&system, &dispatcher, &["--group", "vault"]);
    assert_eq!(client.result().await.pool, "closed");
}

#[tokio::test]
async fn a_changed_file_adds_pools_and_narrows_lists_while_a_running_task_finishes() {
    let (system, old, new) = tokio::join!(System::new(), Endpoint::start(), Endpoint::start());
    let dispatcher = system.serve(&http_pool("hooks", &old, "")).await;
    let mut worker = builtin_worker(&system, &dispatcher, &["--drain-timeout", "1h"]);
    let mut client = system.client("web").await;
    let running = client.submit(call("hooks", &old, "/held")).await;
    eventually("the task to start", async || old.calls() == 1).await;

    dispatcher.rewrite_config("pools.hooks.builtin.kind = 'http'");
    worker.wait_for_log("builtin.allow: is missing").await;
    dispatcher.rewrite_config(&(http_pool("hooks", &new, "") + &http_pool("added", &new, "")));
    worker.wait_for_log("reloaded the configuration").await;

    client.submit(call("hooks", &old, "/ok")).await;
    assert!(client.result().await.error.unwrap().contains("not in the pool's allow list"));
    client.submit(call("added", &new, "/ok")).await;
    assert_eq!(client.result().await.status, "completed");
    old.release();
    let result = client.result_of(&running).await;
    assert_eq!((result.status.as_str(), result.attempt), ("completed", 1));
    worker.terminate().await.success();
}

#[tokio::test]
async fn a_worker_that_has_nothing_to_run_or_cannot_log_in_says_so() {
    let system = System::new().await;
    let no_file = system.run(&["worker", "builtin"]).await;
    assert!(no_file.failure(2).contains("--config FILE"));

    let worker = ["worker", "builtin", "--config", "tds.toml"];
    system.write("tds.toml", "[pools.render]");
    assert!(system.run(&worker).await.failure(1).contains("no pool in tds.toml has a builtin"));

    system.write("tds.toml", "pools.p.builtin = { kind = 'http', allow = ['example.test'] }");
    let wrong = format!("{}-missing", system.url());
    let refused = system.run(&[&worker[..], &["--broker", &wrong]].concat()).await;
    assert!(refused.failure(1).contains("virtual host"), "{refused:?}");
}

#[tokio::test]
async fn the_isolation_benchmark_reports_both_neighbours() {
    let system = System::new().await;
    let small = "bench isolation --slots 2 --slow 100ms --tasks 3 --runs 1 --json";
    let report = system.run(&small.split(' ').collect::<Vec<_>>()).await.json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["name"]).collect::<Vec<_>>(), ["isolated", "sharing"]);
    assert!(rows.iter().all(|row| row["tds"].as_f64() >= Some(20.0)), "{report}");
}
