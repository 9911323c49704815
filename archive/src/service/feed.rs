//! Drains one queue into one store. A message is acknowledged last, once all its records are safe.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, future, stream};
use tds_config::ArchiveState;
use tds_wire::{
    Message, Name,
    amqp::{self, Backoff, Connection},
    topology::{QUEUE_SETTLES, Queue},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    batch::{Batch, Sorted, Source},
    health::Meter,
    merger::Merger,
    plan::Plan,
    session::Session,
};
use crate::{
    Error, Result, compute,
    store::{self, Chunk, Store},
};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const PROBE_DISABLED_EVERY: Duration = Duration::from_secs(5);
const PARALLEL_WRITES: usize = 16;
/// A store that has finished no write for this long counts as failing.
const SLOW: Duration = Duration::from_secs(10);
/// After this the records go back to the queue, where another dispatcher may have better luck.
const RETRY_FOR: Duration = Duration::from_secs(20);
/// A failure is over if no record has waited for this long: another dispatcher wrote them.
const FORGET_FAILURE: Duration = Duration::from_mins(1);
const STOP_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Feed {
    session: Arc<Session>,
    plan: Arc<Plan>,
    meter: Arc<Meter>,
    stop: CancellationToken,
    records_wait: Notify,
}

/// A feed's store, opened.
struct Destination<'a> {
    uri: &'a str,
    store: Arc<dyn Store>,
    merger: Merger,
}

impl Feed {
    pub(super) fn new(
        session: Arc<Session>,
        plan: Plan,
        meter: Arc<Meter>,
        stop: CancellationToken,
    ) -> Self {
        Self { session, plan: Arc::new(plan), meter, stop, records_wait: Notify::new() }
    }

    pub(super) async fn run(self) {
        tokio::select! {
            () = self.write_until_stopped() => {}
            never = self.watch_depth() => match never {},
            () = async { self.stop.cancelled().await; sleep(STOP_WITHIN).await } => {}
        }
    }

    async fn watch_depth(&self) -> Infallible {
        let queue = Queue::quorum(self.plan.queue());
        let is_disabled = self.plan.state == ArchiveState::Disabled;
        loop {
            // Declaring also brings back a queue that was deleted by hand.
            match self.session.channels.declare(&queue).await {
                Ok(state) => {
                    self.meter.set_ready(state.ready);
                    if self.plan.destination().is_none() {
                        self.meter.recovered();
                    } else if state.ready > 0 {
                        self.records_wait.notify_waiters();
                    }
                }
                Err(error) => self.meter.failed(error),
            }
            sleep(if is_disabled { PROBE_DISABLED_EVERY } else { PROBE_EVERY }).await;
        }
    }

    async fn write_until_stopped(&self) {
        let Some(uri) = self.plan.destination() else { return self.stop.cancelled().await };
        let store = loop {
            match store::open(uri, &self.plan.options) {
                Ok(store) => break store,
                Err(error) => self.meter.failed(error),
            }
            if timeout(SLOW, self.stop.cancelled()).await.is_ok() {
                return;
            }
        };
        let destination = Destination { uri, store, merger: Merger::default() };
        let merging = async {
            match destination.store.bucket() {
                Some(bucket) => destination.merger.run(bucket, &self.plan, &self.session).await,
                None => future::pending().await,
            }
        };
        tokio::select! {
            () = self.drain_whenever_needed(&destination) => {}
            never = merging => match never {},
        }
    }

    async fn drain_whenever_needed(&self, destination: &Destination<'_>) {
        let records_wait = || timeout(FORGET_FAILURE, self.records_wait.notified());
        while let Some(woken) = self.stop.run_until_cancelled(records_wait()).await {
            if woken.is_err() {
                self.meter.recovered();
            } else if let Err(error) = self.drain(destination).await {
                self.meter.failed(error);
            }
        }
    }

    async fn drain(&self, destination: &Destination<'_>) -> Result<()> {
        let queue = self.plan.queue();
        let connection = Connection::open(&self.session.urls, &queue).await?;
        let mut source = Source::open(connection, &queue, self.meter.clone()).await?;
        self.meter.set_ready(0);
        let outcome = async {
            while let Some(batch) = source.next(&self.stop).await? {
                self.secure(&batch, destination).await?;
                self.meter.change_held(|held| held.saturating_sub(batch.bodies.len() as u64));
                self.meter.recovered();
                source.acknowledge(batch);
            }
            Ok(())
        };
        let outcome = outcome.await;
        source.close().await;
        self.meter.change_held(|_| 0);
        outcome
    }

    /// Returns once every record of the batch is in the store, or in another queue.
    async fn secure(&self, batch: &Batch, destination: &Destination<'_>) -> Result<()> {
        let (plan, bodies) = (self.plan.clone(), batch.bodies.clone());
        let sorted = compute::spawn(move || Sorted::new(&plan, &bodies)).await;
        let sorted = sorted.map_err(|error| destination.failure(error))?;
        self.meter.saw(sorted.records, batch.bodies.len());
        let mut domains: Vec<Name> = sorted.chunks.iter().map(|c| c.domain.clone()).collect();
        domains.dedup();

        self.confirm_uri(destination.uri, &domains).await?;
        self.write(sorted.chunks, destination).await?;
        // Only a write that worked fixes a URI, so that a mistyped one can be corrected.
        self.fix_uri(destination.uri, &domains).await?;
        // Another dispatcher may have been first, with another URI.
        self.confirm_uri(destination.uri, &domains).await?;
        Ok(self.forward(sorted.messages).await?)
    }

    async fn confirm_uri(&self, uri: &str, domains: &[Name]) -> Result<()> {
        let mut ledger = self.session.ledger.lock().await;
        ledger.catch_up()?;
        domains.iter().try_for_each(|domain| ledger.book.allow(self.plan.kind, domain, uri))
    }

    async fn fix_uri(&self, uri: &str, domains: &[Name]) -> amqp::Result<()> {
        let mut ledger = self.session.ledger.lock().await;
        match ledger.book.first_use(self.plan.kind, uri, domains) {
            Some(entry) => ledger.append_or_assume(entry).await,
            None => Ok(()),
        }
    }

    /// Writes again only the chunks that failed.
    async fn write(&self, mut chunks: Vec<Chunk>, destination: &Destination<'_>) -> Result<()> {
        let (give_up, mut backoff) = (Instant::now() + RETRY_FOR, Backoff::default());
        loop {
            let writes: Vec<_> = chunks.into_iter().map(|chunk| destination.write(chunk)).collect();
            let mut writes = stream::iter(writes).buffer_unordered(PARALLEL_WRITES);
            let mut failure = None;
            chunks = Vec::new();
            loop {
                match timeout(SLOW, writes.next()).await {
                    Ok(None) => break,
                    Ok(Some(Ok(records))) => self.meter.wrote(records),
                    Ok(Some(Err((chunk, error)))) => {
                        self.meter.failed(&error);
                        failure = Some(error);
                        chunks.push(chunk);
                    }
                    Err(_) => self.meter.failed(destination.failure("it does not answer")),
                }
            }
            match failure {
                None => return Ok(()),
                Some(error) if Instant::now() >= give_up || self.stop.is_cancelled() => {
                    return Err(error);
                }
                Some(_) => backoff.pause().await,
            }
        }
    }

    async fn forward(&self, messages: Vec<Message>) -> amqp::Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let queues: BTreeSet<_> = messages.iter().map(|m| m.routing_key.clone()).collect();
        for queue in queues {
            self.session.channels.declare(&Queue::quorum(queue)).await?;
        }
        sleep(QUEUE_SETTLES).await;
        let confirms = messages.into_iter().map(|message| self.session.publisher.store(message));
        future::join_all(confirms.collect::<Vec<_>>()).await.into_iter().collect()
    }
}

impl Destination<'_> {
    /// Gives the number of records, or the chunk back.
    async fn write(&self, chunk: Chunk) -> Result<usize, (Chunk, Error)> {
        match self.store.write(&chunk).await {
            Ok(()) => {
                self.merger.note(&chunk);
                Ok(chunk.lines.len())
            }
            Err(error) => Err((chunk, error)),
        }
    }

    fn failure(&self, cause: impl ToString) -> Error {
        Error::Store { uri: self.uri.to_owned(), cause: cause.to_string() }
    }
}
