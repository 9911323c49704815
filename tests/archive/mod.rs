//! The archive: what is recorded, how it is found, and that nothing is lost on the way.

mod credentials;
mod domains;
mod endings;
mod faults;
mod queries;
mod records;
mod settings;

use std::{path::PathBuf, time::Duration};

use serde_json::Value;
use tds_wire::{pack::Packs, record::Finished};

use crate::support::{Dispatcher, Metrics, Output, System, eventually, eventually_some};

/// The pool of every test here.
const POOL: &str = "[pools.echo]\nretry = { delay = '10ms' }\n";

fn directory(system: &System, store: &str) -> PathBuf {
    system.directory().join(store)
}

fn uri(system: &System, store: &str) -> String {
    format!("file://{}", directory(system, store).display())
}

/// `more` may go on with keys of `[archive]`.
fn config(state: &str, uri: &str, more: &str) -> String {
    format!("{POOL}[archive]\nstate = '{state}'\nuri = '{uri}'\n{more}")
}

/// Replaces the file, and waits until the dispatcher has taken it up.
async fn reload(dispatcher: &Dispatcher, config: &str) {
    const RELOADED: &str = "reloaded the configuration";
    let before = dispatcher.log().matches(RELOADED).count();
    dispatcher.rewrite_config(config);
    dispatcher.wait_for_log_times(RELOADED, before + 1).await;
}

/// Runs `tds archive` with the dispatcher's file.
async fn archive(system: &System, dispatcher: &Dispatcher, arguments: &[&str]) -> Output {
    let file = dispatcher.config_path().to_str().unwrap();
    system.run(&[&["archive", "--config", file], arguments].concat()).await
}

async fn list(system: &System, dispatcher: &Dispatcher, domain: &str) -> Vec<Value> {
    let arguments = ["list", "--domain", domain, "--json", "--limit", "100000"];
    archive(system, dispatcher, &arguments).await.json_lines()
}

/// Waits until at least `count` tasks are listed, and returns their ids, sorted.
async fn listed_ids(
    system: &System,
    dispatcher: &Dispatcher,
    domain: &str,
    count: usize,
) -> Vec<String> {
    let enough = async || Some(list(system, dispatcher, domain).await).filter(|l| l.len() >= count);
    let tasks = eventually_some(&format!("{count} archived tasks of {domain}"), enough).await;
    let mut ids: Vec<_> = tasks.iter().map(|task| task["id"].as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

/// Waits until `show` finds `count` tasks.
async fn shown(
    system: &System,
    dispatcher: &Dispatcher,
    [domain, id]: [&str; 2],
    count: usize,
) -> Vec<Value> {
    eventually_some(&format!("the history of {id}"), async || {
        let output = archive(system, dispatcher, &["show", id, "--domain", domain, "--json"]).await;
        (output.stdout.lines().count() >= count).then(|| output.json_lines())
    })
    .await
}

async fn metric_reaches(dispatcher: &Dispatcher, name: &str, sum: u32) {
    Metrics::reach(&[dispatcher], &[(name, sum)]).await;
}

/// Hands the archive records that no real run could make, such as those of other days.
async fn feed(system: &System, queue: &str, records: &[Finished]) {
    let amqp = system.amqp().await;
    eventually("the archive's queue", async || amqp.depth(queue).await.is_some()).await;
    let mut packs = Packs::default();
    records.iter().for_each(|record| packs.push(record));
    for body in packs.finish() {
        amqp.publish("", queue, lapin::BasicProperties::default(), &body).await.unwrap();
    }
}

/// The objects of one kind and domain in the file store `store`.
fn objects(system: &System, kind: &str, domain: &str) -> Vec<PathBuf> {
    let entries = |path| std::fs::read_dir(path).into_iter().flatten().map(|e| e.unwrap().path());
    let days = entries(directory(system, "store").join(kind).join(domain));
    days.flat_map(entries).filter(|file| file.extension().is_some_and(|e| e == "zst")).collect()
}
