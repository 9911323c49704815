//! Refusing new tasks. With no binding the broker would confirm and drop them, so they are led to
//! a queue that answers each with a nack.
//!
//! The refusal outlasts the dispatchers, as the policy does. Each dispatcher that wants it consumes
//! from that queue, and one that does not want it ends it only if nobody consumes.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tds_amqp::{self as amqp, Channel, Consumer};
use tds_wire::{Priority, mixed, topology};
use tokio::time::Instant;

use crate::serve::{connections::BrokerConnections, shared_topology};

/// How often to look for a refusal that another dispatcher has left behind.
const LOOK_EVERY: Duration = Duration::from_secs(300);
/// A message that races the deletion of its queue is confirmed and lost.
const UNBOUND_FOR: Duration = Duration::from_secs(60);

pub(super) struct Refusal {
    broker: BrokerConnections,
    consumer: Option<(Channel, Consumer)>,
    next_look: Instant,
    unbound_since: Option<Instant>,
}

impl Refusal {
    pub(super) fn new(broker: &BrokerConnections) -> Self {
        Self {
            broker: broker.clone(),
            consumer: None,
            next_look: Instant::now(),
            unbound_since: None,
        }
    }

    /// Call it again and again: someone may delete the queue or the exchange.
    pub(super) async fn uphold(&mut self) -> amqp::Result<()> {
        (self.next_look, self.unbound_since) = (Instant::now(), None);
        let queue = topology::refusal();
        self.broker.declarations.declare(&queue).await?;
        // The queue delivers nothing, so any news is the end of the consumer.
        if self
            .consumer
            .as_mut()
            .is_none_or(|(_, consumer)| consumer.next().now_or_never().is_some())
        {
            let channel = self.broker.consuming.channel().await?;
            let consumer = channel.listen(&queue.name).await?;
            self.consumer = Some((channel, consumer));
        }
        shared_topology::declare_tasks_exchange(&self.broker).await?;
        self.broker.declarations.declare_exchange(&topology::mixed()).await?;
        for (exchange, key) in bindings() {
            self.broker.declarations.bind(&queue.name, exchange, &key).await?;
        }
        Ok(())
    }

    /// Call it again and again. Returns whether another dispatcher still refuses.
    pub(super) async fn withdraw(&mut self) -> amqp::Result<bool> {
        if let Some((channel, _)) = self.consumer.take() {
            channel.close().await;
        }
        if Instant::now() < self.next_look {
            return Ok(false);
        }
        let (queue, declarations) = (topology::refusal().name, &self.broker.declarations);
        match declarations.probe(&queue).await? {
            None => self.next_look = Instant::now() + LOOK_EVERY,
            Some(state) if state.consumers > 0 => {
                self.unbound_since = None;
                return Ok(true);
            }
            Some(_) if self.unbound_since.is_some_and(|since| since.elapsed() > UNBOUND_FOR) => {
                declarations.delete(&queue).await?;
            }
            Some(_) => {
                for (exchange, key) in bindings() {
                    declarations.unbind(&queue, exchange, &key).await?;
                }
                self.unbound_since.get_or_insert_with(Instant::now);
            }
        }
        Ok(false)
    }
}

/// Cancels still pass.
fn bindings() -> impl Iterator<Item = (&'static str, String)> {
    let tasks = Priority::ALL.map(|priority| (topology::TASKS, format!("*.*.{priority}")));
    tasks.into_iter().chain([(topology::MIXED, mixed::ANY_KEY.to_owned())])
}
