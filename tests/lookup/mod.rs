//! Finding tasks by id, with `tds task` and the client SDK.

mod access;
mod commands;
mod faults;

use serde_json::Value;
use tds_client::{Client, Domain, Request, TaskInfo};

use crate::support::{Output, System, eventually_some};

/// Its backlogs soon go to lanes.
const SMALL_MEMORY: &str = "[pools.jobs]\nmax_in_memory = 50\n";

async fn domain(system: &System, name: &str) -> Domain {
    Client::connect(system.url(), "web").await.unwrap().domain(name).unwrap()
}

fn job(id: impl ToString) -> Request<tds_client::Bytes> {
    Request::raw("jobs", id.to_string()).id(id.to_string())
}

async fn show(domain: &Domain, id: &str) -> Option<TaskInfo> {
    domain.task("jobs", id).unwrap().show().await.unwrap()
}

/// Waits until the task is in this state.
async fn when(domain: &Domain, id: &str, state: &str) -> TaskInfo {
    let what = format!("the task {id} to be {state}");
    eventually_some(&what, async || show(domain, id).await.filter(|it| it.state == state)).await
}

async fn run(system: &System, line: &str) -> Output {
    system.run(&Vec::from_iter(line.split(' '))).await
}

/// What `tds task show --json` prints for a task of acme.
async fn shown(system: &System, id: &str) -> Value {
    run(system, &format!("task show jobs {id} --domain acme --json")).await.json()
}
