//! A changed file acts on the backlog that is already there.

use std::{fs, os::unix::fs::symlink};

use serde_json::Value;

use super::A_WHILE;
use crate::support::{Metrics, System, Task, eventually, naps};

const KEY: &str = "acme.work.default";

async fn in_force(system: &System, arguments: &[&str]) -> Value {
    system.run(&[&["config", "show", "work", "--json"], arguments].concat()).await.json()
}

#[tokio::test]
async fn a_limit_can_be_raised_lowered_and_lifted_under_a_backlog() {
    let system = System::new().await;
    let config = |limit| format!("[pools.work.domains.acme]\n{limit}");
    let dispatcher = system.serve(&config("max_running = 1")).await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("work", 10).await;
    client.submit_many(naps(KEY, 20, 0)).await;
    let first = worker.next().await;

    dispatcher.rewrite_config(&config("max_running = 3"));
    let running = [first, worker.next().await, worker.next().await];
    assert!(dispatcher.wait_for_log("reloaded").await.contains("max_running"));

    dispatcher.rewrite_config(&config("rate_limit = '1/day'"));
    let last = worker.next().await;
    for attempt in running.iter().chain([&last]) {
        attempt.complete("").await;
    }
    assert!(worker.next_within(A_WHILE).await.is_none());

    dispatcher.rewrite_config(&config(""));
    let _worker = worker.echo();
    assert!(client.results(20).await.iter().all(|result| result.attempt == 1));
}

#[tokio::test]
async fn a_refused_file_leaves_the_last_good_one_in_force_until_it_is_mended() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_running = 2").await;
    let client = system.client("web").await;
    dispatcher.wait_for_log("took the pool").await;

    dispatcher.rewrite_config("[pools.work]\nmax_running = 5\nprefetch_cuont = 9");
    assert!(dispatcher.wait_for_log("refused").await.contains("prefetch_cuont"));
    Metrics::reach(&[&dispatcher], &[("tds_config_reload_refused", 1)]).await;
    assert_eq!(in_force(&system, &[]).await["max_running"], 2);

    dispatcher.rewrite_config("[pools.work]\nmax_running = 5\nprefetch_count = 9\n[pools.added]");
    Metrics::reach(&[&dispatcher], &[("tds_config_reload_refused", 0)]).await;
    eventually("the new prefetch", async || {
        let status = system.run(&["status", "work", "--json"]).await.json();
        status["pools"][0]["prefetch_count"] == 9
    })
    .await;
    assert_eq!(in_force(&system, &[]).await["max_running"], 5);
    let mut worker = system.worker("added", 1).await;
    let id = client.submit(Task::new("acme.added.default", "")).await;
    assert_eq!(worker.next().await.id, id);
}

#[tokio::test]
async fn a_file_that_is_replaced_through_a_symbolic_link_is_reloaded() {
    let system = System::new().await;
    let path = |name: &str| system.directory().join(name);
    // The layout of a mounted ConfigMap.
    let publish = |weight: u32| {
        let version = format!("..v{weight}");
        fs::create_dir(path(&version)).unwrap();
        system.write(
            &format!("{version}/tds.toml"),
            format!("pools.work.domains.acme.weight = {weight}"),
        );
        symlink(&version, path("..next")).unwrap();
        fs::rename(path("..next"), path("..data")).unwrap();
    };
    publish(2);
    symlink("..data/tds.toml", path("tds.toml")).unwrap();
    let dispatcher = system.serve_with("", &["--config", "tds.toml"]).await;
    dispatcher.wait_for_log("took the pool").await;

    for weight in [3, 4] {
        publish(weight);
        fs::remove_dir_all(path(&format!("..v{}", weight - 1))).unwrap();
        eventually("the new weight", async || {
            in_force(&system, &["--domain=acme"]).await["weight"].as_f64() == Some(weight.into())
        })
        .await;
    }
    assert_eq!(in_force(&system, &["--domain=other"]).await["weight"].as_f64(), Some(1.0));
    assert!(system.run(&["config", "show", "absent"]).await.failure(1).contains("absent"));
}
