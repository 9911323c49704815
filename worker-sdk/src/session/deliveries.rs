//! Taking packs from a pool's worker queue, and acknowledging them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use tds_amqp as amqp;
use tds_amqp::{Backoff, Channel, Consumer};
use tds_wire::{Delivery, header, pack, record::Assignment, topology};
use tokio::time::{Instant, sleep_until};

use super::{Session, acks::ConsumerAcks};
use crate::lock;

/// A new pool takes a moment to get its queues. A longer wait is worth a line in the log.
const QUIET_WAIT: Duration = Duration::from_secs(5);
/// A consumer that lives through the upgrade to RabbitMQ 4.3 gets a timeout of 30 minutes, whatever
/// its queue says. Nothing tells when that happens, so on 4.3 a consumer is replaced this often.
const RENEW_EVERY: Duration = Duration::from_secs(300);
/// A pack that is on its way to a cancelled consumer goes back, so a renewal waits for a lull.
const LULL: Duration = Duration::from_secs(2);
/// For this long after its pack, an outcome is taken to reach the dispatchers that sent that.
const SAME_DISPATCHERS_FOR: Duration = Duration::from_secs(2);

/// A pack that has not been acknowledged. If the worker dies, the broker reports its tasks.
pub(crate) struct Delivered {
    acks: Arc<ConsumerAcks>,
    tag: u64,
    unsettled: AtomicUsize,
    handed_back: AtomicBool,
    may_compress_until: Option<Instant>,
}

impl Delivered {
    /// Whether outcomes that are sent `now` may be compressed.
    pub(crate) fn allows_compression(&self, now: Instant) -> bool {
        self.may_compress_until.is_some_and(|until| now < until)
    }

    /// Notes that the broker has the last word on one task, and acknowledges the pack after the
    /// last. Says whether this was the last.
    pub(crate) fn settle_one(&self, handed_back: bool, session: &Session) -> bool {
        self.handed_back.fetch_or(handed_back, Ordering::Relaxed);
        if self.unsettled.fetch_sub(1, Ordering::AcqRel) > 1 {
            return false;
        }
        let table = session.table();
        if self.handed_back.load(Ordering::Relaxed) && table.free_slots() == 0 {
            session.held_acks.hold(self.acks.clone(), self.tag);
        } else {
            self.acks.ack(self.tag);
        }
        true
    }
}

/// A consumer of one pool's queue. It is replaced by another when its prefetch has to change.
struct Subscription<'a> {
    session: &'a Session,
    pool: usize,
    queue: &'a str,
    consumer: Consumer,
    acks: Arc<ConsumerAcks>,
    began: Instant,
}

/// Consumes until the drain. Gives the channel on which acknowledgements are still to come.
pub(crate) async fn run(session: &Session, pool: usize) -> amqp::Result<Option<Channel>> {
    let queue = topology::packs(&session.setup.pools[pool].pool, &session.setup.group).name;
    loop {
        let attaching = session.draining.run_until_cancelled(attach(session, pool, &queue));
        let Some(mut subscription) = attaching.await.transpose()? else { return Ok(None) };
        let cancelled = subscription.take_packs().await?;
        subscription.acks.resume();
        let channel = subscription.acks.channel.clone();
        if cancelled {
            return Ok(Some(channel));
        }
        if !channel.is_open() {
            return Err(amqp::Error::Lost("the channel closed".into()));
        }
        tracing::warn!(queue, "the worker queue was deleted; waiting for it to return");
    }
}

async fn attach<'a>(
    session: &'a Session,
    pool: usize,
    queue: &'a str,
) -> amqp::Result<Subscription<'a>> {
    let mut backoff = Backoff::default();
    let mut warn_at = Some(Instant::now() + QUIET_WAIT);
    loop {
        let channel = session.consuming.channel().await?;
        match Subscription::start(session, pool, queue, channel).await {
            Ok(subscription) => {
                tracing::info!(queue, slots = session.setup.slots, "taking tasks");
                return Ok(subscription);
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

impl<'a> Subscription<'a> {
    async fn start(
        session: &'a Session,
        pool: usize,
        queue: &'a str,
        channel: Channel,
    ) -> amqp::Result<Self> {
        let prefetch = lock(&session.prefetches[pool]).get();
        let consumer = channel.consume(queue, prefetch).await?.watched();
        let acks = ConsumerAcks::new(channel, prefetch);
        Ok(Self { session, pool, queue, consumer, acks, began: Instant::now() })
    }

    /// Runs until the consumer ends. Says whether the drain has ended it.
    async fn take_packs(&mut self) -> amqp::Result<bool> {
        let (session, mut cancelled) = (self.session, false);
        let renews = session.consuming.is_at_least(4, 3);
        loop {
            let lull = Instant::now() + LULL;
            tokio::select! {
                () = sleep_until(lull.max(self.began + RENEW_EVERY)), if renews && !cancelled => {
                    self.replace().await?;
                }
                // The prefetch changes when packs come again.
                () = sleep_until(lull), if self.acks.is_paused() => self.acks.resume(),
                delivery = self.consumer.next() => {
                    let Some(delivery) = delivery else { return Ok(cancelled) };
                    self.accept(delivery?);
                    let is_outdated = lock(&session.prefetches[self.pool]).get() != self.acks.prefetch;
                    if !is_outdated || cancelled {
                        self.acks.resume();
                    } else if self.acks.pause_until_full() {
                        self.replace().await?;
                    }
                }
                () = session.draining.cancelled(), if !cancelled => {
                    self.consumer.cancel().await?;
                    cancelled = true;
                }
            }
        }
    }

    async fn replace(&mut self) -> amqp::Result<()> {
        let channel = self.acks.channel.clone();
        let successor = Self::start(self.session, self.pool, self.queue, channel).await?;
        let mut old = std::mem::replace(self, successor);
        old.consumer.cancel().await?;
        while let Some(delivery) = old.consumer.next().await {
            old.accept(delivery?);
        }
        old.acks.resume();
        Ok(())
    }

    fn accept(&self, Delivery { tag, redelivered, message }: Delivery) {
        let tasks: Vec<Assignment> = match pack::unpack_shared(&message.body) {
            Ok(tasks) => tasks,
            Err(error) => {
                // With no ticket to answer to, only the broker can take it back to the dispatcher.
                tracing::error!(%error, "refused a message in the worker queue");
                return self.acks.channel.reject(tag, false);
            }
        };
        self.acks.delivered();
        let (now, may_compress) =
            (Instant::now(), message.properties.headers.contains(header::COMPRESS));
        let pack = Delivered {
            may_compress_until: may_compress.then(|| now + SAME_DISPATCHERS_FOR),
            acks: self.acks.clone(),
            tag,
            unsettled: tasks.len().into(),
            handed_back: false.into(),
        };
        let session = self.session;
        let mut table = session.table();
        table.accept(self.pool, pack, tasks, redelivered, now);
        let has_reports = table.has_reports();
        drop(table);
        session.tasks_arrived.notify_one();
        session.clock_needed.notify_one();
        if has_reports {
            session.reports_due.notify_one();
        }
    }
}
