//! The messages that are written and acknowledged together.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use tds_config::ArchiveTarget;
use tds_wire::{
    Delivery, Message, Name,
    amqp::{self, Channel, Connection, GatePass},
    pack::{self, Packs},
    record::Finished,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{health::Meter, plan::Plan};
use crate::{record::Line, store::Chunk};

/// Takes the messages that this version cannot read, so that they neither vanish nor hold others up.
pub(super) const UNREADABLE_QUEUE: &str = "tds.archive.unreadable";

const PREFETCH: u16 = 2000;
/// Half the prefetch, so that the next batch arrives while this one is written.
const MAX_MESSAGES: usize = PREFETCH as usize / 2;
/// Of packs. As lines of JSON, the smallest records take about ten times as much.
const MAX_BYTES: usize = 2 << 20;
/// How long a record waits for others to share its object.
const LINGER: Duration = Duration::from_secs(2);
/// After this long without a message, a queue needs no connection.
const IDLE: Duration = Duration::from_mins(1);

/// Reads a queue over a connection of its own, whose gate bounds the bytes in memory. So a store
/// that is slow holds back no other queue.
pub(super) struct Source {
    connection: Connection,
    channel: Channel,
    deliveries: mpsc::UnboundedReceiver<amqp::Result<(Delivery, GatePass)>>,
    reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) bodies: Vec<Bytes>,
    bytes: usize,
    last_tag: u64,
    passes: Vec<GatePass>,
}

impl Source {
    pub(super) async fn open(
        connection: Connection,
        queue: &str,
        meter: Arc<Meter>,
    ) -> amqp::Result<Self> {
        let channel = connection.channel().await?;
        let mut consumer = channel.consume(queue, PREFETCH).await?;
        let (sender, deliveries) = mpsc::unbounded_channel();
        let gate = connection.gate().clone();
        let reader = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(next) = consumer.next().await {
                meter.change_held(|held| held + 1);
                let _ = sender.send(next.map(|delivery| {
                    let pass = gate.hold(delivery.message.body.len());
                    (delivery, pass)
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
            let (delivery, pass) = next.unwrap_or(Err(amqp::Error::Cancelled))?;
            end = end.min(Instant::now() + LINGER);
            batch.bytes += delivery.message.body.len();
            batch.bodies.push(delivery.message.body);
            batch.last_tag = delivery.tag;
            batch.passes.push(pass);
        }
        Ok((!batch.bodies.is_empty()).then_some(batch))
    }

    pub(super) fn acknowledge(&self, batch: Batch) {
        self.channel.ack_through(batch.last_tag);
    }

    /// What was not acknowledged goes back to the queue.
    pub(super) async fn close(self) {
        // Opens the gate, so that the broker's answers get through.
        drop((self.reader, self.deliveries));
        self.channel.close_after_acks().await;
        self.connection.close().await;
    }
}

/// A batch's records, by where they go.
pub(super) struct Sorted {
    pub(super) chunks: Vec<Chunk>,
    /// For other queues.
    pub(super) messages: Vec<Message>,
    pub(super) records: usize,
}

impl Sorted {
    pub(super) fn new(plan: &Plan, bodies: &[Bytes]) -> Self {
        let to_queue = |queue: &str, body| Message::to_queue(queue, pack::properties(), body);
        let (mut lines, mut messages, mut records) = (Vec::new(), Vec::new(), 0);
        let mut moving: BTreeMap<Name, Packs> = BTreeMap::new();
        for body in bodies {
            let Some(tasks) = unpack(body) else {
                tracing::error!("a message in {} moves to {UNREADABLE_QUEUE}", plan.queue());
                messages.push(to_queue(UNREADABLE_QUEUE, body.clone()));
                continue;
            };
            records += tasks.len();
            for (domain, finished) in tasks {
                if plan.moved_out.contains(&domain) {
                    moving.entry(domain).or_default().push(&finished);
                } else {
                    lines.push((domain, Line::of(plan.kind, &finished)));
                }
            }
        }
        for (domain, packs) in moving {
            let queue = ArchiveTarget::queue_of(plan.kind, Some(&domain));
            messages.extend(packs.finish().into_iter().map(|body| to_queue(&queue, body)));
        }
        Self { chunks: Chunk::split(plan.kind, lines), messages, records }
    }
}

fn unpack(body: &[u8]) -> Option<Vec<(Name, Finished)>> {
    let tasks = pack::unpack::<Finished>(body).ok()?.into_iter();
    tasks.map(|finished| Some((Name::new(&finished.task.domain).ok()?, finished))).collect()
}
