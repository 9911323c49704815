//! The clients and workers of a chaos run, each in a process of its own.

mod finder;
pub(super) mod python;
mod withdrawals;

use std::{collections::BTreeMap, convert::Infallible, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tds_amqp::{Backoff, Connection};
use tds_client::{Client, Request};
use tds_wire::{
    Message, Name, Properties, header,
    record::TaskResult,
    topology::{self, Queue},
};
use tds_worker::{Failure, Worker};
use tokio::time::sleep;

use self::{finder::Finder, withdrawals::Withdrawer};
use super::{
    ledger::{LedgerFile, now},
    rounds::released,
    ticks,
    workload::{BULK, Kind, LIMITED, Submitter, TaskId, WITHDRAWN},
};

const SLOTS: u16 = 8;
/// By [`Submitter`].
pub(super) const CLIENT_NAMES: [&str; 4] = ["sdk", "plain", "withdrawer", "python"];
const PLAIN_RESULTS: &str = "tds.results.plain";
/// A round's tasks go out in this many parts, a pause apart, so that a fault finds them under way.
const PARTS: u64 = 10;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Role {
    SdkClient,
    PlainClient,
    Withdrawer,
    SdkWorker,
    PlainWorker,
    PythonClient,
    PythonThreads,
    PythonProcesses,
}

/// Returns only with an error.
pub(super) async fn run(
    role: Role,
    urls: &str,
    directory: &Path,
    python: Option<&Path>,
) -> Result<Infallible> {
    let python = python.context("this role needs --python");
    let page = Arc::new(LedgerFile::create(directory)?);
    match role {
        Role::SdkClient => sdk_client(urls, directory, &page).await,
        Role::PlainClient => plain_client(urls, directory, &page).await,
        Role::Withdrawer => withdrawer(urls, directory, &page).await,
        Role::SdkWorker => sdk_worker(urls, directory, page).await,
        Role::PlainWorker => persist(async || plain_worker(urls, &page).await).await,
        Role::PythonClient => python::client(python?, directory, &page).await,
        Role::PythonThreads => python::worker(python?, directory, "threads"),
        Role::PythonProcesses => python::worker(python?, directory, "processes"),
    }
}

/// Tries until it works: a lost broker is what the run is about.
async fn persist<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(done) => return Ok(done),
            Err(error) => tracing::warn!(%error, "trying again"),
        }
        backoff.pause().await;
    }
}

/// Submits each round as it is released. `submit` returns once its tasks are confirmed.
async fn submit_rounds(
    client: Submitter,
    directory: &Path,
    page: &LedgerFile,
    mut submit: impl AsyncFnMut(&[TaskId]) -> Result<()>,
) -> Result<Infallible> {
    let mut done = (0, 0);
    loop {
        let next = released(directory)?;
        for part in (0..PARTS).filter(|_| next != done) {
            let of_kind = |kind: Kind| {
                let (first, end) = (kind.count(done.0, done.1), kind.count(next.0, next.1));
                let boundary = |part| first + (end - first) * part / PARTS;
                (boundary(part)..boundary(part + 1)).map(move |number| TaskId(kind, number))
            };
            let (once, tasks): (Vec<TaskId>, Vec<TaskId>) =
                Kind::of_client(client).flat_map(of_kind).partition(|it| it.0.is_at_most_once());
            persist(async || submit(&tasks).await).await?;
            page.confirmed(&tasks)?;
            // A submit that fails may have been accepted, so a second could run these twice.
            if submit(&once).await.is_ok() {
                page.confirmed(&once)?;
            }
            sleep(PAUSE).await;
        }
        if std::mem::replace(&mut done, next) != next {
            page.round_done(client, next.0)?;
        }
        sleep(PAUSE / 10).await;
    }
}

async fn sdk_client(urls: &str, directory: &Path, page: &LedgerFile) -> Result<Infallible> {
    let client = connect_sdk(urls, Submitter::Sdk).await?;
    let finder = Finder::new(&client, page);
    let submit =
        async |tasks: &[TaskId]| submit_all(&client, tasks).await.map(|()| finder.add(tasks));
    tokio::select! {
        ended = finder.run() => ended,
        ended = submit_rounds(Submitter::Sdk, directory, page, submit) => ended,
        ended = receive(&client, Submitter::Sdk, page) => ended,
    }
}

async fn withdrawer(urls: &str, directory: &Path, page: &LedgerFile) -> Result<Infallible> {
    let client = &connect_sdk(urls, Submitter::Withdrawer).await?;
    let finder = &Finder::new(client, page);
    let withdrawer = Withdrawer { urls, client, finder, page };
    tokio::select! {
        ended = finder.run() => ended,
        ended = withdrawer.play(directory) => ended,
        ended = receive(client, Submitter::Withdrawer, page) => ended,
    }
}

async fn connect_sdk(urls: &str, client: Submitter) -> Result<Client> {
    let name = CLIENT_NAMES[client as usize];
    let builder = || Client::builder(urls, name).pack_stream(true).timeout(Duration::from_mins(10));
    persist(async || Ok(builder().connect().await?)).await
}

async fn submit_all(client: &Client, tasks: &[TaskId]) -> Result<()> {
    let mut by_domain: BTreeMap<String, Vec<Request<Bytes>>> = BTreeMap::new();
    for task in tasks {
        let request = Request::raw(task.0.pool(), task.to_string()).id(task.to_string());
        by_domain.entry(task.domain()).or_default().push(request.options(task.options()));
    }
    let each = by_domain.into_iter().map(async |(domain, requests)| {
        client.domain(&domain)?.submit_all_for_stream(requests).await
    });
    Ok(futures::future::try_join_all(each).await.map(drop)?)
}

async fn receive(client: &Client, submitter: Submitter, page: &LedgerFile) -> Result<Infallible> {
    let mut results = persist(async || Ok(client.results().await?)).await?;
    loop {
        let result = results.next().await?;
        page.result(submitter, &result.id(), result.status_word(), result.body())?;
        result.ack();
    }
}

async fn plain_client(urls: &str, directory: &Path, page: &LedgerFile) -> Result<Infallible> {
    let connect = async || {
        let connection = Connection::open(&urls.parse()?, "chaos client").await?;
        connection.channel().await?.declare(&Queue::quorum(PLAIN_RESULTS)).await?;
        anyhow::Ok(connection)
    };
    let mut kept = None;
    let submit = async |tasks: &[TaskId]| {
        let publisher = match kept.take() {
            Some(publisher) => publisher,
            None => connect().await?.publisher().await?,
        };
        let messages = tasks.iter().map(|task| {
            let (correlation_id, reply_to) = (Some(task.to_string()), Some(PLAIN_RESULTS.into()));
            let mut properties =
                Properties { correlation_id, reply_to, ..Properties::persistent() };
            task.options().write(&mut properties.headers);
            Message::new(
                topology::TASKS,
                format!("{}.{BULK}.default", task.domain()),
                properties,
                task.to_string(),
            )
        });
        publisher.store_all(messages.collect()).await?;
        kept = Some(publisher);
        Ok(())
    };
    let receive = persist(async || {
        let channel = connect().await?.channel().await?;
        let mut deliveries = channel.consume(PLAIN_RESULTS, 500).await?;
        while let Some(delivery) = deliveries.try_next().await? {
            for result in TaskResult::read(&delivery.message)? {
                page.result(Submitter::Plain, &result.id, &result.status, &result.output)?;
            }
            channel.ack(delivery.tag);
        }
        bail!("the result queue is gone")
    });
    tokio::select! { ended = submit_rounds(Submitter::Plain, directory, page, submit) => ended, ended = receive => ended }
}

/// The output, or `None` to ask for a retry.
async fn work(page: &LedgerFile, task: TaskId, attempt: u32) -> Result<Option<String>> {
    if task.is_flaky() && attempt == 1 {
        return Ok(None);
    }
    let started = page.started(task)?;
    if !task.0.run_time().is_zero() {
        sleep(task.0.run_time()).await;
    }
    Ok(Some(format!("{task} {started} {}", now())))
}

async fn sdk_worker(urls: &str, directory: &Path, page: Arc<LedgerFile>) -> Result<Infallible> {
    persist(async || {
        let mut worker = ticks::handle(Worker::new(urls).slots(SLOTS.into()), directory);
        for pool in [BULK, LIMITED, WITHDRAWN] {
            let page = page.clone();
            worker = worker.handle_raw(pool, move |input, cx| {
                let page = page.clone();
                async move {
                    let task: TaskId = str::from_utf8(&input)?.parse()?;
                    task.reported_cost().map(|units| cx.report_cost(units)).transpose()?;
                    work(&page, task, cx.attempt()).await?.ok_or(Failure::retry("flaky"))
                }
            });
        }
        worker.run_until(std::future::pending::<()>()).await?;
        bail!("the worker has ended")
    })
    .await
}

async fn plain_worker(urls: &str, page: &LedgerFile) -> Result<Infallible> {
    let channel = Connection::open(&urls.parse()?, "chaos worker").await?.channel().await?;
    let publisher = Connection::open(&urls.parse()?, "chaos worker").await?.publisher().await?;
    let deliveries =
        channel.consume(&topology::work(BULK, &Name::shared_group()).name, SLOTS).await?;
    let serve = async |delivery: tds_wire::Delivery| {
        let Properties { headers, correlation_id, reply_to, .. } = delivery.message.properties;
        let attempt = headers.integer(header::ATTEMPT).unwrap_or(0).try_into()?;
        let task: TaskId = str::from_utf8(&delivery.message.body)?.parse()?;
        let output = work(page, task, attempt).await?;
        let mut properties = Properties { correlation_id, ..Properties::persistent() };
        properties
            .headers
            .set_text(header::OUTCOME, if output.is_some() { "completed" } else { "retry" });
        if let Some(units) = task.reported_cost() {
            properties.headers.set_text(header::COST, units.to_string());
        }
        let reply =
            Message::to_queue(reply_to.unwrap_or_default(), properties, output.unwrap_or_default());
        publisher.store_all(vec![reply]).await?;
        channel.ack(delivery.tag);
        anyhow::Ok(())
    };
    deliveries.map(|delivery| Ok(delivery?)).try_for_each_concurrent(None, serve).await?;
    bail!("the worker queue is gone")
}
