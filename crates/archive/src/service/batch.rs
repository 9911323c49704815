//! The messages that are written and acknowledged together.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use tds_amqp::{self as amqp, Channel, Connection, HeldBytes};
use tds_wire::{
    Delivery, DomainName, Message,
    pack::{self, Packs},
    record::Finished,
    topology::{self, ARCHIVE_UNREADABLE},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{feed_settings::FeedSettings, health::FeedHealth};
use crate::{
    record::RecordWriter,
    store::{Chunk, Chunks},
};

const PREFETCH: u16 = 2000;
/// This is half the prefetch, so that the next batch arrives while this one is written.
const MAX_MESSAGES: usize = PREFETCH as usize / 2;
/// This counts the packs. As lines of JSON, the smallest records take about seven times as much.
const MAX_BYTES: usize = 2 << 20;
/// How long a record waits for others to share its object.
const LINGER: Duration = Duration::from_secs(2);
/// After this long without a message, a queue needs no connection.
const IDLE: Duration = Duration::from_mins(1);

/// Reads a queue over a connection of its own, whose read limit bounds the bytes in memory. So a store
/// that is slow holds back no other queue.
pub(super) struct BatchReader {
    connection: Connection,
    channel: Channel,
    deliveries: mpsc::UnboundedReceiver<amqp::Result<(Delivery, HeldBytes)>>,
    reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) bodies: Vec<Bytes>,
    bytes: usize,
    last_tag: u64,
    held_bytes: Vec<HeldBytes>,
}

impl BatchReader {
    pub(super) async fn open(
        connection: Connection,
        queue: &str,
        health: Arc<FeedHealth>,
    ) -> amqp::Result<Self> {
        let channel = connection.channel().await?;
        let mut consumer = channel.consume(queue, PREFETCH).await?;
        let (sender, deliveries) = mpsc::unbounded_channel();
        let read_limit = connection.read_limit().clone();
        let reader = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(next) = consumer.next().await {
                health.change_held(|held| held + 1);
                let _ = sender.send(next.map(|delivery| {
                    let held = read_limit.hold(delivery.message.body.len());
                    (delivery, held)
                }));
            }
        }));
        Ok(Self { connection, channel, deliveries, reader })
    }

    /// `None` once the queue is idle, or after `stop`.
    pub(super) async fn next(&mut self, stop: &CancellationToken) -> amqp::Result<Option<Batch>> {
        let mut batch = Batch::default();
        let mut end = Instant::now() + IDLE;
        while batch.bytes < MAX_BYTES && batch.bodies.len() < MAX_MESSAGES {
            let next = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                next = self.deliveries.recv() => next,
                () = sleep_until(end) => break,
            };
            let (delivery, held) = next.unwrap_or(Err(amqp::Error::Cancelled))?;
            end = end.min(Instant::now() + LINGER);
            batch.bytes += delivery.message.body.len();
            batch.bodies.push(delivery.message.body);
            batch.last_tag = delivery.tag;
            batch.held_bytes.push(held);
        }
        Ok((!batch.bodies.is_empty()).then_some(batch))
    }

    pub(super) fn acknowledge(&self, batch: Batch) {
        self.channel.ack_through(batch.last_tag);
    }

    /// What was not acknowledged goes back to the queue.
    pub(super) async fn close(self) {
        // Lets the connection be read again, so that the broker's answers get through.
        drop((self.reader, self.deliveries));
        self.channel.close_after_acks().await;
        self.connection.close().await;
    }
}

/// A batch's records, by where they go.
pub(super) struct SortedBatch {
    pub(super) chunks: Vec<Chunk>,
    /// These go to other queues instead of the store.
    pub(super) messages: Vec<Message>,
    pub(super) records: usize,
}

impl SortedBatch {
    pub(super) fn new(settings: &FeedSettings, bodies: &[Bytes]) -> Self {
        let to_queue = |queue: &str, body| Message::to_queue(queue, pack::properties(), body);
        let (mut chunks, mut messages, mut records) = (Chunks::default(), Vec::new(), 0);
        let mut moving: BTreeMap<&DomainName, Packs> = BTreeMap::new();
        let mut writer = RecordWriter::new(settings.kind);
        for body in bodies {
            let mut lacks_domain = false;
            let read = pack::read_each(body, |finished: &Finished| {
                records += 1;
                let domain = finished.task.domain.as_str();
                match settings.moved_out.get(domain) {
                    Some(domain) => moving.entry(domain).or_default().push(finished),
                    None => lacks_domain |= chunks.push(domain, writer.line(finished)).is_none(),
                }
            });
            // Its records before the damage are written all the same.
            if read.is_err() || lacks_domain {
                tracing::error!("a message in {} moves to {ARCHIVE_UNREADABLE}", settings.queue());
                messages.push(to_queue(ARCHIVE_UNREADABLE, body.clone()));
            }
        }
        for (domain, packs) in moving {
            let queue = topology::archive(settings.kind.as_str(), Some(domain));
            messages.extend(packs.finish().into_iter().map(|body| to_queue(&queue, body)));
        }
        Self { chunks: chunks.finish(settings.kind), messages, records }
    }
}
