//! Standing by for a pool's journal, and reading it.

use std::time::Duration;

use futures::StreamExt;
use tds_amqp::{self as amqp, Channel, Consumer, Publisher};
use tds_pool::{Candidate, journal::Recovery};
use tds_wire::{Delivery, Message, Name, topology};
use tokio::time::{sleep, timeout};

use crate::serve::{Process, clock::Clock, connections::BrokerConnections};

/// The owner of a journal that was deleted has this long to be the first at a new one.
const OWNERS_HEAD_START: Duration = Duration::from_secs(10);

/// What a candidate hands on to the owner that it becomes.
pub(super) struct Journal {
    pub(super) channel: Channel,
    consumer: Consumer,
    /// Deliveries that are of no more use. They are acknowledged if no owner takes them over.
    pub(super) stale_tags: Vec<u64>,
}

impl Journal {
    pub(super) async fn subscribe(broker: &BrokerConnections, pool: &Name) -> amqp::Result<Self> {
        let queue = topology::journal(pool);
        broker.declarations.declare(&queue).await?;
        let channel = broker.consuming.channel().await?;
        let consumer =
            channel.consume(&queue.name, Candidate::PREFETCH).await?.closing_its_channel();
        Ok(Self { channel, consumer, stale_tags: Vec::new() })
    }

    /// `None` if the journal was deleted. Safe to cancel.
    pub(super) async fn next(&mut self) -> amqp::Result<Option<Delivery>> {
        self.consumer.next().await.transpose()
    }

    /// Passes the pool on.
    pub(super) async fn close(&self) {
        if self.stale_tags.is_empty() {
            return self.channel.close().await;
        }
        self.stale_tags.iter().for_each(|&tag| self.channel.ack(tag));
        self.channel.close_after_acks().await;
    }
}

/// Waits to become the journal's consumer, however long that takes, and reads it to its end.
///
/// `last_state` is the state of this dispatcher's last owner. If the journal turns out to be a new
/// one, that is written to it, and the answer is `None`: subscribe again.
pub(super) async fn replay(
    pool: &Name,
    (process, broker): (&Process, &BrokerConnections),
    publisher: &Publisher,
    journal: &mut Journal,
    last_state: &mut Vec<Message>,
    clock: Clock,
) -> anyhow::Result<Option<Recovery>> {
    let store = |messages| broker.with_deadline(publisher.store_all(messages));
    let (mut candidate, marker) = Candidate::new(pool.clone(), rand::random());
    store(vec![marker]).await?;
    let (mut unreadable, subscribed) = (None, clock.now());
    while !candidate.is_at_end() {
        let next = journal.next();
        let delivery = if candidate.is_active() {
            broker.with_deadline(next).await?
        } else if last_state.is_empty() {
            next.await?
        } else if let Ok(delivery) = timeout(OWNERS_HEAD_START, next).await {
            delivery?
        } else {
            // Another dispatcher has the pool.
            *last_state = Vec::new();
            continue;
        };
        let Some(delivery) = delivery else {
            sleep(if last_state.is_empty() { OWNERS_HEAD_START } else { Duration::ZERO }).await;
            return Err(amqp::Error::Cancelled.into());
        };
        match candidate.read(clock.now(), &delivery) {
            Ok(None) => {}
            Ok(Some(claim)) => {
                // Entries that a policy dropped when the last owner left must come before the claim.
                if !(process.policies.are_known_harmless() && process.rescue.is_known_empty()) {
                    process.rescue.put_back_now().await;
                }
                store(vec![claim]).await?;
            }
            Err(error) => unreadable = Some(error),
        }
    }
    journal.stale_tags = candidate.disposable_tags();
    if let Some(error) = unreadable {
        anyhow::bail!("cannot read the journal: {error}");
    }
    let is_new = !candidate.has_snapshot() && !last_state.is_empty();
    if is_new {
        tracing::warn!(%pool, "the journal was deleted: writing it anew from memory");
        store(last_state.clone()).await?;
    }
    *last_state = Vec::new();
    let mut recovery = candidate.recover();
    recovery.stood_by = recovery.received.saturating_sub(subscribed);
    Ok((!is_new).then_some(recovery))
}
