//! How soon an operator gets an answer about a pool with many domains, and about one with few.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{Args, seconds};
use crate::{
    load::{Client, Job, Log, Way, WorkerSize},
    report::Row,
    trial::{BenchBroker, Dispatcher, NO_INPUT, Trial, wait_for},
};

const NAMES: [&str; 5] = ["status", "metrics", "page", "status-usage", "metrics-usage"];
const FEW: usize = 100;
const TRIES: usize = 3;
const SUBMITS_AT_ONCE: usize = 4000;
const SLOTS: u16 = 256;
/// A pool counts the usage of this many domains singly.
const MOST_COUNTED: usize = 200_000;

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let with = async |domains| {
        let name = format!("the status of {domains} domains");
        broker.trial(&name, async |trial| ask(trial, domains).await).await
    };
    let (few, many) = (with(args.size.min(FEW)).await?, with(args.size).await?);
    let row = |((name, many), few): ((&str, f64), f64)| {
        Row::new(name, "ms", many * 1000.0).against("100 domains", few * 1000.0)
    };
    Ok(NAMES.into_iter().zip(many).zip(few).map(row).collect())
}

/// The seconds for each of [`NAMES`]. Every domain has a task that waits, and for the usage has run it.
async fn ask(trial: &Trial, domains: usize) -> Result<[f64; NAMES.len()]> {
    let pool = trial.name("pool");
    let dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
    let client = Client::connect(trial, Way::Sdk, &pool).await?;
    let http = tds_dev_broker::http_client().tls_certs_only([]).build()?;
    let get = async |path: &str| {
        let answer = http.get(format!("http://{}{path}", dispatcher.address())).send().await?;
        anyhow::Ok(answer.error_for_status()?.text().await?)
    };
    let fetch = async |path| slowest(async || seconds(get(path)).await).await;
    let command = async |arguments: &[&str], least_lines| {
        slowest(async || {
            let (command, seconds) = trial.time_command(arguments, NO_INPUT).await?;
            ensure!(command.lines_printed()? >= least_lines, "{arguments:?} left out domains");
            Ok(seconds)
        })
        .await
    };

    let submit = async |number| client.submit(&format!("domain-{number}"), Job::NO_OP, 1).await;
    let pending: Vec<_> =
        stream::iter(0..domains).map(submit).buffered(SUBMITS_AT_ONCE).try_collect().await?;
    wait_for("the dispatcher to count every task", async || {
        let metrics = get("/metrics").await?;
        let waiting = metrics.lines().filter(|line| line.starts_with("tds_input_tasks"));
        let waiting = waiting.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok());
        Ok(waiting.sum::<usize>() + 1 >= domains)
    })
    .await?;
    let status = command(&["status"], 1).await?;
    let (metrics, page) = (fetch("/metrics").await?, fetch("/api/pools").await?);

    WorkerSize::of(SLOTS).start_sdk(trial, &[&pool], &Log::default());
    try_join_all(pending.into_iter().map(|task| task.results())).await?;
    let status_usage = command(&["status", "--usage"], domains.min(MOST_COUNTED)).await?;
    Ok([status, metrics, page, status_usage, fetch("/metrics/usage").await?])
}

/// An answer may be cached, so the slowest is the one that counts.
async fn slowest(seconds: impl AsyncFn() -> Result<f64>) -> Result<f64> {
    let mut slowest = 0.0_f64;
    for _ in 0..TRIES {
        slowest = slowest.max(seconds().await?);
    }
    Ok(slowest)
}
