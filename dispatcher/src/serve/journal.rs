//! Standing by for a pool's journal, and reading it.

use std::time::Duration;

use futures::StreamExt;
use tds_pool::{Candidate, journal::Recovery};
use tds_wire::{
    Delivery, Message, Name,
    amqp::{self, Channel, Consumer, Publisher},
    topology,
};
use tokio::time::{sleep, timeout};

use super::{clock::Clock, link::Link};

/// The owner of a journal that was deleted has this long to be the first at a new one.
const OWNERS_HEAD_START: Duration = Duration::from_secs(10);

/// What a candidate hands on to the owner that it becomes.
pub(super) struct Journal {
    pub(super) channel: Channel,
    consumer: Consumer,
    /// The candidate's, until an owner has it among its own deliveries.
    pub(super) litter: Vec<u64>,
}

impl Journal {
    pub(super) async fn subscribe(link: &Link, pool: &Name) -> amqp::Result<Self> {
        let queue = topology::journal(pool);
        link.declarations.declare(&queue).await?;
        let channel = link.consuming.channel().await?;
        let consumer =
            channel.consume(&queue.name, Candidate::PREFETCH).await?.closing_its_channel();
        Ok(Self { channel, consumer, litter: Vec::new() })
    }

    /// `None` if the journal was deleted. Safe to cancel.
    pub(super) async fn next(&mut self) -> amqp::Result<Option<Delivery>> {
        self.consumer.next().await.transpose()
    }

    /// Passes the pool on.
    pub(super) async fn close(&self) {
        if self.litter.is_empty() {
            return self.channel.close().await;
        }
        self.litter.iter().for_each(|&tag| self.channel.ack(tag));
        self.channel.close_after_acks().await;
    }
}

/// Waits to become the journal's consumer, however long that takes, and reads it to its end.
///
/// `salvage` is the state of this dispatcher's last owner. If the journal turns out to be a new
/// one, that is written to it, and the answer is `None`: subscribe again.
pub(super) async fn replay(
    pool: &Name,
    link: &Link,
    publisher: &Publisher,
    journal: &mut Journal,
    salvage: &mut Vec<Message>,
    clock: Clock,
) -> anyhow::Result<Option<Recovery>> {
    let store = |messages| link.patiently(publisher.store_all(messages));
    let (mut candidate, knock) = Candidate::new(pool.clone(), rand::random());
    store(vec![knock]).await?;
    let mut unreadable = None;
    while !candidate.is_at_end() {
        let next = journal.next();
        let delivery = if candidate.is_active() {
            link.patiently(next).await?
        } else if salvage.is_empty() {
            next.await?
        } else if let Ok(delivery) = timeout(OWNERS_HEAD_START, next).await {
            delivery?
        } else {
            // Another dispatcher has the pool.
            *salvage = Vec::new();
            continue;
        };
        let Some(delivery) = delivery else {
            sleep(if salvage.is_empty() { OWNERS_HEAD_START } else { Duration::ZERO }).await;
            return Err(amqp::Error::Cancelled.into());
        };
        match candidate.read(clock.now(), &delivery) {
            Ok(claim) => store(claim.into_iter().collect()).await?,
            Err(error) => unreadable = Some(error),
        }
    }
    journal.litter = candidate.litter();
    if let Some(error) = unreadable {
        anyhow::bail!("cannot read the journal: {error}");
    }
    let is_new = !candidate.has_snapshot() && !salvage.is_empty();
    if is_new {
        tracing::warn!(%pool, "the journal was deleted: writing it anew from memory");
        store(salvage.clone()).await?;
    }
    *salvage = Vec::new();
    Ok((!is_new).then(|| candidate.recover()))
}
