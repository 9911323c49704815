//! What `tds cancel` says of the task.

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::support::{Dispatcher, Metrics, eventually};

async fn cancel(system: &System, id: &str) -> Value {
    let said = system.run(&["cancel", "jobs", id, "--domain", "acme", "--json"]).await.json();
    json!([said["state"], said["can_matter"]])
}

async fn await_count(system: &System, count: &str, tasks: u64) {
    let status = async || system.run(&["status", "jobs", "--json"]).await.json();
    eventually(count, async || status().await["pools"][0][count] == tasks).await;
}

/// The owner learns of a start only when it next looks at the worker queue.
async fn await_the_start(dispatcher: &Dispatcher) {
    Metrics::reach(&[dispatcher], &[("tds_running_tasks", 1)]).await;
}

#[tokio::test]
async fn a_cancel_says_whether_it_can_still_matter() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs.each_domain]\nmax_running = 1").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let acme = acme(&system).await;
    let handles = acme.submit_all([job("").id("first"), job("").id("second")]).await.unwrap();
    let step = steps.next().await;
    await_count(&system, "waiting", 1).await;
    await_the_start(&dispatcher).await;

    assert_eq!(cancel(&system, "second").await, json!(["waiting", true]));
    assert_eq!(cancel(&system, "first").await, json!(["running", true]));
    step.stopped().await;
    for handle in handles {
        assert_eq!(finished(handle).await.status_word(), "cancelled");
    }
    assert_eq!(cancel(&system, "first").await, json!(["none", false]));
    let said = system.run(&["cancel", "jobs", "never", "--domain", "nobody"]).await;
    assert!(said.success().starts_with("Nothing to cancel"), "{said:?}");

    acme.send(job("").id("later").delay(Duration::from_secs(3600))).await.unwrap();
    await_count(&system, "delayed", 1).await;
    assert_eq!(cancel(&system, "later").await, json!(["unknown", null]));
}

#[tokio::test]
async fn a_cancel_says_that_a_plain_worker_runs_on() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs]").await;
    let mut worker = system.worker("jobs", 1).await;
    acme(&system).await.send(job("").id("first")).await.unwrap();
    worker.next().await;
    await_the_start(&dispatcher).await;
    let said = system.run(&["cancel", "jobs", "first", "--domain", "acme"]).await;
    assert!(said.success().contains("cannot be told to stop"), "{said:?}");
}
