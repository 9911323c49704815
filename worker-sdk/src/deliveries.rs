//! Taking packs from a pool's worker queue, and acknowledging them.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use tds_wire::{
    Delivery,
    amqp::{self, Backoff, Channel, Consumer},
    pack,
    record::Assignment,
    topology,
};
use tokio::time::Instant;

use crate::session::Session;

/// A new pool takes a moment to get its queues. A longer wait is worth a line in the log.
const QUIET_WAIT: Duration = Duration::from_secs(5);

/// A pack that has not been acknowledged. If the worker dies, the broker reports its tasks.
pub(crate) struct Delivered {
    channel: Channel,
    tag: u64,
    unsettled: AtomicUsize,
    handed_back: AtomicBool,
}

impl Delivered {
    /// Notes that the broker has the last word on one task, and acknowledges the pack after the last.
    pub(crate) fn settle_one(&self, handed_back: bool, session: &Session) {
        self.handed_back.fetch_or(handed_back, Ordering::Relaxed);
        if self.unsettled.fetch_sub(1, Ordering::AcqRel) > 1 {
            return;
        }
        let board = session.board();
        if self.handed_back.load(Ordering::Relaxed) && board.free_slots() == 0 {
            session.held_acks.lock().push((self.channel.clone(), self.tag));
        } else {
            self.channel.ack(self.tag);
        }
    }
}

/// The acknowledgements of packs that a busy worker handed back. Each would bring another pack to
/// hand back, so they wait for a free slot.
#[derive(Default)]
pub(crate) struct HeldAcks(Mutex<Vec<(Channel, u64)>>);

impl HeldAcks {
    pub(crate) fn release(&self) {
        self.lock().drain(..).for_each(|(channel, tag)| channel.ack(tag));
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Channel, u64)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Consumes until the drain. Gives the channel on which acknowledgements are still to come.
pub(crate) async fn run(session: &Session, pool: usize) -> amqp::Result<Option<Channel>> {
    let queue = topology::packs(&session.setup.pools[pool].pool, &session.setup.group).name;
    loop {
        let attaching = session.draining.run_until_cancelled(attach(session, &queue));
        let Some((channel, mut consumer)) = attaching.await.transpose()? else { return Ok(None) };
        let mut cancelled = false;
        loop {
            tokio::select! {
                delivery = consumer.next() => match delivery {
                    Some(delivery) => accept(session, pool, &channel, &delivery?),
                    None => break,
                },
                () = session.draining.cancelled(), if !cancelled => {
                    consumer.cancel().await?;
                    cancelled = true;
                }
            }
        }
        if cancelled {
            return Ok(Some(channel));
        }
        if !channel.is_open() {
            return Err(amqp::Error::Lost("the channel closed".into()));
        }
        tracing::warn!(queue, "the worker queue was deleted; waiting for it to return");
    }
}

async fn attach(session: &Session, queue: &str) -> amqp::Result<(Channel, Consumer)> {
    // A finished pack counts against the prefetch until its outcomes are confirmed. The extra
    // quarter keeps its slot busy meanwhile.
    let slots = session.setup.slots;
    let prefetch = u16::try_from(slots + slots.div_ceil(4)).unwrap_or(u16::MAX);
    let mut backoff = Backoff::default();
    let mut warn_at = Some(Instant::now() + QUIET_WAIT);
    loop {
        let channel = session.consuming.channel().await?;
        match channel.consume(queue, prefetch).await {
            Ok(consumer) => {
                tracing::info!(queue, slots, "taking tasks");
                return Ok((channel, consumer.watched()));
            }
            Err(amqp::Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            tracing::warn!(
                queue,
                "waiting for the worker queue: check that `tds serve` runs, and that its \
                 configuration allows this pool and group"
            );
        }
        backoff.pause().await;
    }
}

fn accept(session: &Session, pool: usize, channel: &Channel, delivery: &Delivery) {
    let tasks: Vec<Assignment> = match pack::unpack(&delivery.message.body) {
        Ok(tasks) => tasks,
        Err(error) => {
            // With no ticket to answer to, only the broker can take it back to the dispatcher.
            tracing::error!(%error, "refused a message in the worker queue");
            return channel.reject(delivery.tag, false);
        }
    };
    let pack = Delivered {
        channel: channel.clone(),
        tag: delivery.tag,
        unsettled: tasks.len().into(),
        handed_back: false.into(),
    };
    let mut board = session.board();
    board.accept(pool, pack, tasks, Instant::now());
    let has_reports = board.has_reports();
    drop(board);
    session.tasks_arrived.notify_one();
    session.clock_needed.notify_one();
    if has_reports {
        session.reports_due.notify_one();
    }
}
