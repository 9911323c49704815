//! The clients and workers of a chaos run, each in a process of its own.

use std::{collections::BTreeMap, convert::Infallible, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tds_client::{Client, Request};
use tds_wire::{
    Message, Name, Properties,
    amqp::{Backoff, Connection},
    header,
    record::TaskResult,
    topology::{self, Queue},
};
use tds_worker::{Failure, Worker};
use tokio::time::sleep;

use super::{
    cast::released,
    ledger::{Page, now},
    workload::{BULK, Kind, LIMITED, TaskId},
};

const SLOTS: u16 = 8;
const PLAIN_RESULTS: &str = "tds.results.plain";
/// A round's tasks go out in this many parts, a pause apart, so that a fault finds them under way.
const PARTS: u64 = 10;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Role {
    SdkClient,
    PlainClient,
    SdkWorker,
    PlainWorker,
}

/// Returns only with an error.
pub(super) async fn play(role: Role, urls: &str, directory: &Path) -> Result<Infallible> {
    let page = Arc::new(Page::create(directory)?);
    match role {
        Role::SdkClient => sdk_client(urls, directory, &page).await,
        Role::PlainClient => plain_client(urls, directory, &page).await,
        Role::SdkWorker => sdk_worker(urls, page).await,
        Role::PlainWorker => persist(async || plain_worker(urls, &page).await).await,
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
    plain: bool,
    directory: &Path,
    page: &Page,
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
            let tasks: Vec<TaskId> = Kind::of_client(plain).flat_map(of_kind).collect();
            persist(async || submit(&tasks).await).await?;
            page.confirmed(&tasks)?;
            sleep(PAUSE).await;
        }
        if std::mem::replace(&mut done, next) != next {
            page.round_done(plain, next.0)?;
        }
        sleep(PAUSE / 10).await;
    }
}

async fn sdk_client(urls: &str, directory: &Path, page: &Page) -> Result<Infallible> {
    let builder =
        || Client::builder(urls, "sdk").pack_stream(true).timeout(Duration::from_mins(10));
    let client = persist(async || Ok(builder().connect().await?)).await?;
    let submit = async |tasks: &[TaskId]| {
        let mut by_domain: BTreeMap<String, Vec<Request<Bytes>>> = BTreeMap::new();
        for task in tasks {
            let request = Request::raw(task.0.pool(), task.to_string()).id(task.to_string());
            by_domain.entry(task.domain()).or_default().push(request.delay(task.0.delay()));
        }
        let each = by_domain.into_iter().map(async |(domain, requests)| {
            client.domain(&domain)?.submit_all_for_stream(requests).await
        });
        Ok(futures::future::try_join_all(each).await.map(drop)?)
    };
    let receive = async {
        let mut results = persist(async || Ok(client.results().await?)).await?;
        loop {
            let result = results.next().await?;
            page.result(false, &result.id(), result.status_word(), result.body())?;
            result.ack();
        }
    };
    tokio::select! { ended = submit_rounds(false, directory, page, submit) => ended, ended = receive => ended }
}

async fn plain_client(urls: &str, directory: &Path, page: &Page) -> Result<Infallible> {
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
            let properties = Properties { correlation_id, reply_to, ..Properties::persistent() };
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
                page.result(true, &result.id, &result.status, &result.output)?;
            }
            channel.ack(delivery.tag);
        }
        bail!("the result queue is gone")
    });
    tokio::select! { ended = submit_rounds(true, directory, page, submit) => ended, ended = receive => ended }
}

/// The output, or `None` to ask for a retry.
async fn work(page: &Page, input: &[u8], attempt: u32) -> Result<Option<String>> {
    let task: TaskId = str::from_utf8(input)?.parse()?;
    if task.0 == Kind::Flaky && attempt == 1 {
        return Ok(None);
    }
    let started = page.started(task)?;
    if !task.0.run_time().is_zero() {
        sleep(task.0.run_time()).await;
    }
    Ok(Some(format!("{task} {started} {}", now())))
}

async fn sdk_worker(urls: &str, page: Arc<Page>) -> Result<Infallible> {
    persist(async || {
        let mut worker = Worker::new(urls).slots(SLOTS.into());
        for pool in [BULK, LIMITED] {
            let page = page.clone();
            worker =
                worker.handle_raw(pool, move |input, cx| {
                    let page = page.clone();
                    async move {
                        work(&page, &input, cx.attempt()).await?.ok_or(Failure::retry("flaky"))
                    }
                });
        }
        worker.run_until(std::future::pending::<()>()).await?;
        bail!("the worker has ended")
    })
    .await
}

async fn plain_worker(urls: &str, page: &Page) -> Result<Infallible> {
    let channel = Connection::open(&urls.parse()?, "chaos worker").await?.channel().await?;
    let publisher = Connection::open(&urls.parse()?, "chaos worker").await?.publisher().await?;
    let deliveries =
        channel.consume(&topology::work(BULK, &Name::shared_group()).name, SLOTS).await?;
    let serve = async |delivery: tds_wire::Delivery| {
        let Properties { headers, correlation_id, reply_to, .. } = delivery.message.properties;
        let attempt = headers.integer(header::ATTEMPT).unwrap_or(0).try_into()?;
        let output = work(page, &delivery.message.body, attempt).await?;
        let mut properties = Properties { correlation_id, ..Properties::persistent() };
        properties
            .headers
            .set_text(header::OUTCOME, if output.is_some() { "completed" } else { "retry" });
        let reply =
            Message::to_queue(reply_to.unwrap_or_default(), properties, output.unwrap_or_default());
        publisher.store_all(vec![reply]).await?;
        channel.ack(delivery.tag);
        anyhow::Ok(())
    };
    deliveries.map(|delivery| Ok(delivery?)).try_for_each_concurrent(None, serve).await?;
    bail!("the worker queue is gone")
}
