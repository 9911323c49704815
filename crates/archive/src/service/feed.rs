//! Drains one queue into one store. A message is acknowledged last, once all its records are safe.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, future, stream};
use tds_amqp::{self as amqp, Backoff, Connection};
use tds_config::ArchiveState;
use tds_wire::{
    DomainName, Message,
    topology::{QUEUE_SETTLES, Queue},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    batch::{Batch, BatchReader, SortedBatch},
    broker::SharedBroker,
    feed_settings::FeedSettings,
    health::FeedHealth,
    merger::Merger,
};
use crate::{
    DomainArchive, Error, Result, compute,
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
    broker: Arc<SharedBroker>,
    settings: Arc<FeedSettings>,
    health: Arc<FeedHealth>,
    stop: CancellationToken,
    records_wait: Notify,
}

/// A feed's store, opened.
struct Destination<'a> {
    uri: &'a str,
    store: Store,
    merger: Merger,
}

impl Feed {
    pub(super) fn new(
        broker: Arc<SharedBroker>,
        settings: FeedSettings,
        health: Arc<FeedHealth>,
        stop: CancellationToken,
    ) -> Self {
        Self { broker, settings: Arc::new(settings), health, stop, records_wait: Notify::new() }
    }

    pub(super) async fn run(self) {
        tokio::select! {
            () = self.write_until_stopped() => {}
            never = self.watch_depth() => match never {},
            () = async { self.stop.cancelled().await; sleep(STOP_WITHIN).await } => {}
        }
    }

    async fn watch_depth(&self) -> Infallible {
        let queue = Queue::quorum(self.settings.queue());
        let is_disabled = self.settings.state == ArchiveState::Disabled;
        loop {
            // Declaring also brings back a queue that was deleted by hand.
            match self.broker.channels.declare(&queue).await {
                Ok(state) => {
                    self.health.set_ready(state.ready);
                    if self.settings.destination().is_none() {
                        self.health.recovered();
                    } else if state.ready > 0 {
                        self.records_wait.notify_waiters();
                    }
                }
                Err(error) => self.health.failed(error),
            }
            sleep(if is_disabled { PROBE_DISABLED_EVERY } else { PROBE_EVERY }).await;
        }
    }

    async fn write_until_stopped(&self) {
        let Some(uri) = self.settings.destination() else { return self.stop.cancelled().await };
        let store = loop {
            match store::open(uri, &self.settings.options) {
                Ok(store) => break store,
                Err(error) => self.health.failed(error),
            }
            if timeout(SLOW, self.stop.cancelled()).await.is_ok() {
                return;
            }
        };
        let destination = Destination { uri, store, merger: Merger::default() };
        let merging = async {
            match destination.store.bucket() {
                Some(bucket) => destination.merger.run(bucket, &self.settings, &self.broker).await,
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
                self.health.recovered();
            } else if let Err(error) = self.drain(destination).await {
                self.health.failed(error);
            }
        }
    }

    async fn drain(&self, destination: &Destination<'_>) -> Result<()> {
        let queue = self.settings.queue();
        let connection = Connection::open(&self.broker.urls, &queue).await?;
        let mut reader = BatchReader::open(connection, &queue, self.health.clone()).await?;
        self.health.set_ready(0);
        let outcome = async {
            while let Some(batch) = reader.next(&self.stop).await? {
                self.store_batch(&batch, destination).await?;
                self.health.change_held(|held| held.saturating_sub(batch.bodies.len() as u64));
                self.health.recovered();
                reader.acknowledge(batch);
            }
            Ok(())
        };
        let outcome = outcome.await;
        reader.close().await;
        self.health.change_held(|_| 0);
        outcome
    }

    /// Returns once every record of the batch is in the store, or in another queue.
    async fn store_batch(&self, batch: &Batch, destination: &Destination<'_>) -> Result<()> {
        let (settings, bodies) = (self.settings.clone(), batch.bodies.clone());
        let sorted = compute::spawn(move || SortedBatch::new(&settings, &bodies)).await;
        let sorted = sorted.map_err(|error| destination.failure(error))?;
        self.health.note_pack_size(sorted.records, batch.bodies.len());
        let mut domains: Vec<DomainName> = sorted.chunks.iter().map(|c| c.domain.clone()).collect();
        domains.dedup();

        self.confirm_uri(destination.uri, &domains).await?;
        self.write(sorted.chunks, destination).await?;
        // Only a write that worked fixes a URI, so that a mistyped one can be corrected.
        self.broker.fix_uri(self.settings.kind, destination.uri, &domains).await?;
        // Another dispatcher may have been first, with another URI.
        self.confirm_uri(destination.uri, &domains).await?;
        Ok(self.forward(sorted.messages).await?)
    }

    async fn confirm_uri(&self, uri: &str, domains: &[DomainName]) -> Result<()> {
        let mut ledger = self.broker.ledger.lock().await;
        ledger.catch_up()?;
        domains.iter().try_for_each(|domain| ledger.state.allow(self.settings.kind, domain, uri))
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
                    Ok(Some(Ok(records))) => self.health.wrote(records),
                    Ok(Some(Err((chunk, error)))) => {
                        self.health.failed(&error);
                        failure = Some(error);
                        chunks.push(chunk);
                    }
                    Err(_) => self.health.failed(destination.failure("it does not answer")),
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
            self.broker.channels.declare(&Queue::quorum(queue)).await?;
        }
        sleep(QUEUE_SETTLES).await;
        let confirms = messages.into_iter().map(|message| self.broker.publisher.store(message));
        future::join_all(confirms.collect::<Vec<_>>()).await.into_iter().collect()
    }
}

impl Destination<'_> {
    /// Gives the number of records once the store has them durably, or else the chunk back.
    async fn write(&self, chunk: Chunk) -> Result<usize, (Chunk, Error)> {
        let written = match &self.store {
            Store::Bucket(bucket) => {
                DomainArchive::new(bucket, chunk.kind, &chunk.domain).add(chunk.lines.clone()).await
            }
            #[cfg(feature = "kafka")]
            Store::Topic(topic) => topic.write(&chunk).await,
        };
        match written {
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
