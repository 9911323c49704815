//! Costs, keys, holds and at-most-once, as clients, workers and operators see them.

mod at_most_once;
mod bad_input;
mod costs;
mod holds;
mod keys;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde_json::Value;
use tds_client::Request;
use tds_worker::{Context, Failure, Hold, Worker};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(500);
const HOUR_MS: i64 = 3_600_000;

/// A task of the pool `work`, which takes no time for the workers of a [`Starts`].
fn task(domain: &str) -> Task {
    Task::new(&format!("{domain}.work.default"), "0")
}

fn keyed(domain: &str, key: &str) -> Task {
    task(domain).header("tds-key", text(key))
}

fn costing(domain: &str, units: u32) -> Task {
    task(domain).header("tds-cost", units)
}

fn many(count: usize, make: impl Fn() -> Task) -> Vec<Task> {
    (0..count).map(|_| make()).collect()
}

/// An SDK worker of the pool `work`, which runs until the value is dropped.
fn sdk_worker<F>(
    system: &System,
    slots: usize,
    handler: impl Fn(Context) -> F + Send + Sync + 'static,
) -> AbortOnDropHandle<()>
where
    F: Future<Output = Result<&'static str, Failure>> + Send + 'static,
{
    let worker =
        Worker::new(system.url()).slots(slots).handle_raw("work", move |_, cx| handler(cx));
    let run = async { worker.run_until(std::future::pending::<()>()).await.unwrap() };
    AbortOnDropHandle::new(tokio::spawn(run))
}

async fn sdk_domain(system: &System, domain: &str) -> tds_client::Domain {
    tds_client::Client::connect(system.url(), "sdk").await.unwrap().domain(domain).unwrap()
}

/// The pool's status, once the domain has that many tasks waiting for that reason.
async fn await_reason(
    system: &System,
    (pool, domain): (&str, &str),
    reason: &str,
    tasks: u64,
) -> Value {
    eventually_some(&format!("{tasks} tasks of {domain} to wait for {reason}"), async || {
        let printed = system.run(&["status", pool, "--json"]).await.stdout;
        let pool = serde_json::from_str::<Value>(&printed).ok()?["pools"][0].take();
        let listed = pool["domains"].as_array()?.iter().find(|it| it["domain"] == domain)?;
        let backlog = &listed["backlog"];
        println!("{backlog}");
        (backlog["waits_for"] == reason && backlog["waiting"] == tasks).then(|| pool.clone())
    })
    .await
}

/// Waits until the doctor names that bottleneck, and says all of `parts`.
async fn await_verdict(system: &System, pool: &str, bottleneck: &str, parts: &[&str]) {
    eventually(&format!("the doctor to say {bottleneck} and {parts:?}"), async || {
        let printed = system.run(&["doctor", pool, "--json"]).await.stdout;
        let finding = &serde_json::from_str::<Value>(&printed).unwrap_or_default()["pools"][0];
        println!("{finding}");
        finding["bottleneck"] == bottleneck
            && parts.iter().all(|part| finding.to_string().contains(part))
    })
    .await;
}

/// Runs a task of another domain, and fails if the worker gets any but such a task meanwhile.
async fn only_a_bystander_runs(client: &mut PlainClient, worker: &mut PlainWorker) {
    let id = client.submit(task("bystander")).await;
    let mut has_run = false;
    // A crash may repeat an earlier one.
    while let Some(attempt) = worker.next_within(if has_run { A_WHILE } else { DEADLINE }).await {
        assert_eq!(attempt.domain, "bystander", "{} has started", attempt.id);
        attempt.complete("").await;
        has_run |= attempt.id == id;
    }
    client.result_of(&id).await;
}

/// The last status of each of these tasks. A crash may repeat a result.
async fn statuses(client: &mut PlainClient, ids: &[String]) -> BTreeMap<String, String> {
    let mut statuses = BTreeMap::new();
    while statuses.len() < ids.len() {
        let result = client.result().await;
        statuses.extend(ids.contains(&result.id).then_some((result.id, result.status)));
    }
    statuses
}

async fn restart(dispatcher: &mut Dispatcher, signal: Signal) {
    dispatcher.signal(signal);
    dispatcher.wait().await;
    dispatcher.restart().await;
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
