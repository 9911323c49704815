//! The life of a task, and the commands that act on it, seen by plain clients and workers.

mod broker_timeout;
mod cancels;
mod checkpoints;
mod crashes;
mod dead_letters;
mod delays;
mod interruptions;
mod leaving;
mod pauses;
mod retries;
mod timeouts;
mod unique;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::{System, Task, TaskResult, eventually};

/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(500);
const HOUR_MS: i64 = 3_600_000;
/// With this, a backlog of a hundred tasks is mostly in lanes.
const LITTLE_MEMORY: &str = "max_in_memory = 20";

/// A configuration with the pool `jobs`.
fn jobs(settings: &str) -> String {
    format!("[pools.jobs]\n{settings}\n")
}

/// A task of the pool `jobs` whose input is its id.
fn task(domain: &str, id: &str) -> Task {
    Task::new(&format!("{domain}.jobs.default"), id).id(id)
}

fn delayed(domain: &str, id: &str, millis: i64) -> Task {
    task(domain, id).header("tds-delay-ms", millis)
}

/// Tasks whose ids sort in the order of the tasks.
fn numbered(domain: &str, count: usize) -> impl Iterator<Item = Task> {
    (0..count).map(move |number| task(domain, &format!("{domain}-{number:05}")))
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

/// The status and the number of attempts.
fn ending(result: &TaskResult) -> (&str, u32) {
    (&result.status, result.attempt)
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The pool `jobs` in `tds status --json`, or null while it has no owner.
async fn status(system: &System) -> Value {
    let printed = system.run(&["status", "jobs", "--json"]).await.stdout;
    serde_json::from_str::<Value>(&printed).unwrap_or_default()["pools"][0].take()
}

async fn await_counts(system: &System, counts: &[(&str, u64)]) {
    eventually(&format!("the status to have {counts:?}"), async || {
        let status = status(system).await;
        counts.iter().all(|&(name, count)| status[name] == count)
    })
    .await;
}

/// Waits until the pool has this many, and returns them.
async fn dead_letters(system: &System, pool: &str, count: usize) -> Vec<Value> {
    crate::support::eventually_some(&format!("{count} dead letters"), async || {
        let listed = system.run(&["dead", "list", pool, "--json"]).await;
        listed.status.success().then(|| listed.json_lines()).filter(|all| all.len() == count)
    })
    .await
}

fn ids(letters: &[Value]) -> Vec<&str> {
    letters.iter().map(|letter| letter["id"].as_str().unwrap()).collect()
}
