//! Telling the dispatchers that this worker lives, and hearing their signals.

use std::convert::Infallible;

use futures::StreamExt;
use tds_amqp as amqp;
use tds_amqp::{Backoff, ChannelPool, Consumer, Publisher};
use tds_wire::{
    Confirm,
    control::{PRESENCE_EVERY, Presence, Signal},
    topology::{self, Queue},
};
use tokio::time::sleep;

use super::Session;

/// The worker's own queue for signals.
pub(crate) struct SignalQueue {
    name: String,
    /// Binding to a missing exchange closes a channel, so it is not done on the consumer's.
    channels: ChannelPool,
}

impl SignalQueue {
    /// Waits until a dispatcher has declared the exchange.
    pub(crate) async fn open(session: &Session) -> amqp::Result<(Self, Consumer)> {
        let channel = session.consuming.channel().await?;
        let name = channel.declare(&Queue::exclusive()).await?.name;
        let signals = channel.listen(&name).await?;
        let queue = Self { name, channels: ChannelPool::new(&session.consuming, 1) };
        if !queue.bind(session).await? {
            tracing::info!("waiting for a dispatcher: start one with `tds serve`");
            let mut backoff = Backoff::default();
            while !queue.bind(session).await? {
                backoff.pause().await;
            }
        }
        Ok((queue, signals))
    }

    /// Bindings go with an exchange that is deleted, and nobody is told. A renewal also needs a
    /// majority of the cluster, so one that gets no answer shows that the node is cut off.
    pub(crate) async fn keep_bound(&self, session: &Session) -> amqp::Result<Infallible> {
        loop {
            sleep(PRESENCE_EVERY * 3).await;
            match self.bind(session).await {
                Ok(_) => {}
                Err(error @ amqp::Error::Timeout(_)) => return Err(error),
                Err(error) if !session.consuming.is_open() => return Err(error),
                Err(error) => tracing::debug!(%error, "cannot renew the binding for signals"),
            }
        }
    }

    /// Says whether the exchange exists.
    async fn bind(&self, session: &Session) -> amqp::Result<bool> {
        for handlers in &session.setup.pools {
            match self.channels.bind(&self.name, topology::SIGNALS, &handlers.pool).await {
                Err(amqp::Error::NotFound(_)) => return Ok(false),
                other => other?,
            }
        }
        Ok(true)
    }
}

pub(crate) async fn obey(session: &Session, mut signals: Consumer) -> amqp::Result<Infallible> {
    while let Some(delivery) = signals.next().await {
        match serde_json::from_slice(&delivery?.message.body) {
            Ok(Signal::RollCall) => session.presence_due.notify_one(),
            Ok(Signal::Stop(tickets)) => {
                session.table().stop(&tickets);
                session.reports_due.notify_one();
            }
            Err(error) => tracing::debug!(%error, "ignored an unknown signal"),
        }
    }
    Err(amqp::Error::Cancelled)
}

/// Announces the worker's slots, then that it drains, and at last that it is gone.
pub(crate) async fn keep_announcing(session: &Session) -> amqp::Result<Infallible> {
    let mut publisher = session.publishing.publisher().await?;
    loop {
        let is_stopping = session.draining.is_cancelled();
        let is_done = session.attempts_ended.is_cancelled();
        let slots = if is_stopping { 0 } else { session.setup.slots };
        match announce(session, &publisher, slots, is_stopping && !is_done).await {
            Err(amqp::Error::NotFound(_)) => publisher = session.publishing.publisher().await?,
            other => other?,
        }
        if is_done {
            session.farewell_sent.cancel();
        }
        tokio::select! {
            () = sleep(PRESENCE_EVERY) => {}
            () = session.presence_due.notified() => {}
            () = session.draining.cancelled(), if !is_stopping => {}
            () = session.attempts_ended.cancelled(), if !is_done => {}
        }
    }
}

async fn announce(
    session: &Session,
    publisher: &Publisher,
    slots: usize,
    draining: bool,
) -> amqp::Result<()> {
    let setup = &session.setup;
    let confirms = setup.pools.iter().map(|handlers| {
        let presence = Presence {
            worker: setup.id.clone(),
            host: setup.host.clone(),
            pool: handlers.pool.clone(),
            group: setup.group.clone(),
            slots: slots.try_into().unwrap_or(u32::MAX),
            draining,
            plain: false,
            consumers: None,
            reads_compressed: true,
        };
        publisher.publish(presence.to_message())
    });
    // With no dispatcher running it is returned, and the next one calls the roll.
    futures::future::try_join_all(confirms).await.map(drop::<Vec<Confirm>>)
}
