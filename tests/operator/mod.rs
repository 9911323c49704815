//! The operator's view: metrics, dashboards, the doctor, the API and the web page.

mod api;
mod dashboards;
mod doctor;
mod metrics;
mod page;
mod status;
mod usage;

use std::time::Duration;

use serde_json::Value;
use tokio::task::JoinSet;

use crate::support::*;

fn tasks(key: &str, count: usize) -> impl Iterator<Item = Task> {
    (0..count).map(move |_| Task::new(key, ""))
}

fn plain_worker_taking(time: Duration, worker: PlainWorker) -> RunningWorker {
    worker.run(move |_| async move {
        tokio::time::sleep(time).await;
        Outcome::completed("")
    })
}

/// It runs until the value is dropped.
fn sdk_worker_taking(time: Duration, system: &System, pool: &str, slots: usize) -> JoinSet<()> {
    let worker = tds_worker::Worker::new(system.url()).slots(slots);
    let worker = worker.handle_raw(pool, move |input, _| async move {
        tokio::time::sleep(time).await;
        Ok(input)
    });
    JoinSet::from_iter([async { worker.run_until(std::future::pending::<()>()).await.unwrap() }])
}

/// The element of a JSON list whose `key` is `name`, or null.
fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[key] == name);
    found.unwrap_or(&Value::Null)
}

/// Two dispatchers that each own some of the pools `a`, `b`, `c` and `d`.
async fn two_dispatchers(system: &System) -> [Dispatcher; 2] {
    let dispatchers = system.serve_many(2, "[pools.a]\n[pools.b]\n[pools.c]\n[pools.d]").await;
    for dispatcher in &dispatchers {
        eventually("the pools to be spread evenly", async || {
            Metrics::of([dispatcher]).await.values("tds_input_tasks").len() == 2
        })
        .await;
    }
    dispatchers.try_into().ok().unwrap()
}
