//! Keeping the stream of a pool's [index](tds_pool::index) for its owner.
//!
//! It runs as a task of its own, on a connection that carries nothing else. So whatever befalls the
//! stream, the pool only hears that records were lost, or that a search has failed.

mod keeper;
mod searching;
mod stream;

use std::{sync::Arc, time::Duration};

use tds_amqp::{self as amqp, Connection};
use tds_pool::index::{Report, Request};
use tds_wire::{BrokerUrls, Name, topology};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use self::{keeper::Keeper, stream::Stream};

/// After a second failure in a row, the stream is left alone for this long.
const TROUBLE_PAUSE: Duration = Duration::from_secs(2);
/// How long an owner that leaves waits for its last records to be stored.
const LAST_RECORDS: Duration = Duration::from_secs(1);

type Reports = mpsc::UnboundedSender<Report>;

/// The connection that all of a dispatcher's pools use for their indexes. It is opened at need.
#[derive(Clone)]
pub(super) struct IndexConnection {
    urls: BrokerUrls,
    open: Arc<Mutex<Option<Connection>>>,
}

impl IndexConnection {
    pub(super) fn new(urls: BrokerUrls) -> Self {
        Self { urls, open: Arc::default() }
    }

    pub(super) async fn close(&self) {
        if let Some(connection) = self.open.try_lock().ok().and_then(|mut open| open.take()) {
            connection.close().await;
        }
    }

    async fn get(&self) -> amqp::Result<Connection> {
        let mut open = self.open.lock().await;
        let connection = match open.take().filter(Connection::is_open) {
            Some(connection) => connection,
            None => Connection::open(&self.urls, "tds serve: look-up").await?,
        };
        Ok(open.insert(connection).clone())
    }
}

/// One owner's way to its stream. The owner bounds what it has asked for.
pub(super) struct Index {
    requests: mpsc::UnboundedSender<Request>,
    pub(super) reports: mpsc::UnboundedReceiver<Report>,
    task: AbortOnDropHandle<()>,
}

impl Index {
    pub(super) fn start(pool: &Name, connection: &IndexConnection) -> Self {
        let ((requests, requested), (report, reports)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let task = super::spawn(run(pool.clone(), connection.clone(), requested, report));
        Self { requests, reports, task }
    }

    pub(super) fn request(&self, request: Request) {
        // Only a panic ends the task, and the pool can do without it.
        let _ = self.requests.send(request);
    }

    pub(super) async fn close(self) {
        drop(self.requests);
        let _ = timeout(LAST_RECORDS, self.task).await;
    }
}

async fn run(
    pool: Name,
    connection: IndexConnection,
    mut requests: mpsc::UnboundedReceiver<Request>,
    reports: Reports,
) {
    let mut last_failure: Option<(Instant, String)> = None;
    while let Some(request) = requests.recv().await {
        let mut first = Some(request);
        let keeping = async {
            let stream = Stream::open(connection.get().await?, topology::index(&pool)).await?;
            Keeper::load(stream, &reports).await?.keep(first.take(), &mut requests).await
        };
        let Err(error) = keeping.await else { continue };
        let (now, cause) = (Instant::now(), format!("the pool's index cannot be used: {error}"));
        let last = last_failure.replace((now, cause.clone()));
        let last = last.filter(|(at, _)| now < *at + amqp::DEADLINE * 3);
        if last.as_ref().is_none_or(|(_, text)| *text != cause) {
            tracing::warn!(%pool, %error, "look-up is interrupted; tasks are not affected");
        }
        first.into_iter().for_each(|request| fail(request, &cause, &reports));
        while last.is_some()
            && let Ok(Some(request)) = timeout_at(now + TROUBLE_PAUSE, requests.recv()).await
        {
            fail(request, &cause, &reports);
        }
    }
}

fn fail(request: Request, cause: &str, reports: &Reports) {
    let _ = reports.send(match request {
        Request::Append(chunk) => Report::Lost(chunk.size()),
        Request::Search(search) => Report::Searched(search, Some(cause.into())),
    });
}
