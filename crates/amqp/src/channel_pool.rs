//! Channels for single calls.

use std::collections::HashSet;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use parking_lot::Mutex;
use tds_wire::{
    QueueState,
    topology::{Exchange, Queue},
};

use crate::{Channel, Connection, Error, Result};

/// Lends channels for single calls, and replaces those that an error closed.
#[derive(Clone)]
pub struct ChannelPool(managed::Pool<ChannelSource>);

/// Past this many, a queue of the first release costs a refused declare each time.
const MAX_REMEMBERED: usize = 20_000;

struct ChannelSource {
    connection: Connection,
    /// Queues that were found to lack their safeguards. The broker logs each refused declare.
    plain_queues: Mutex<HashSet<String>>,
}

struct PooledChannel {
    channel: Channel,
    /// The error of a call that was given up would reach the next caller, who would take it for
    /// news of its own queue.
    awaits_answer: bool,
}

impl managed::Manager for ChannelSource {
    type Type = PooledChannel;
    type Error = Error;

    async fn create(&self) -> Result<PooledChannel> {
        Ok(PooledChannel { channel: self.connection.channel().await?, awaits_answer: false })
    }

    async fn recycle(&self, lent: &mut PooledChannel, _: &Metrics) -> RecycleResult<Error> {
        let is_fit = lent.channel.is_open() && !lent.awaits_answer;
        if is_fit { Ok(()) } else { Err(RecycleError::message("closed or busy")) }
    }
}

impl ChannelPool {
    pub fn new(connection: &Connection, size: usize) -> Self {
        let source =
            ChannelSource { connection: connection.clone(), plain_queues: Mutex::default() };
        let builder = managed::Pool::builder(source).max_size(size);
        Self(builder.build().expect("only a pool with timeouts can fail to build"))
    }

    pub async fn probe(&self, queue: &str) -> Result<Option<QueueState>> {
        self.call(|channel| async move { channel.probe(queue).await }).await
    }

    /// Also accepts a queue that exists [without its safeguards](Queue::without_safeguards).
    pub async fn declare(&self, queue: &Queue) -> Result<QueueState> {
        let Some(plain) = queue.without_safeguards() else { return self.declare_as(queue).await };
        let plain_queues = &self.0.manager().plain_queues;
        let was_plain = plain_queues.lock().contains(&queue.name);
        // One that has been deleted since then comes back with its safeguards.
        if was_plain && self.probe(&queue.name).await?.is_some() {
            match self.declare_as(&plain).await {
                Err(Error::Precondition(_)) => {}
                declared => return declared,
            }
        }
        plain_queues.lock().remove(&queue.name);
        match self.declare_as(queue).await {
            Err(Error::Precondition(_)) => {}
            declared => return declared,
        }
        let state = self.declare_as(&plain).await?;
        let mut plain_queues = plain_queues.lock();
        if plain_queues.len() < MAX_REMEMBERED {
            plain_queues.insert(plain.name);
        }
        Ok(state)
    }

    async fn declare_as(&self, queue: &Queue) -> Result<QueueState> {
        self.call(|channel| async move { channel.declare(queue).await }).await
    }

    /// Deletes the queue with all that it holds.
    pub async fn delete(&self, queue: &str) -> Result<()> {
        self.call(|channel| async move { channel.delete(queue).await }).await
    }

    pub async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.call(|channel| async move { channel.declare_exchange(exchange).await }).await
    }

    pub async fn has_exchange(&self, exchange: &str) -> Result<bool> {
        self.call(|channel| async move { channel.has_exchange(exchange).await }).await
    }

    pub async fn delete_exchange(&self, exchange: &str) -> Result<()> {
        self.call(|channel| async move { channel.delete_exchange(exchange).await }).await
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        self.call(|channel| async move { channel.bind(queue, exchange, key).await }).await
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        self.call(|channel| async move { channel.unbind(queue, exchange, key).await }).await
    }

    async fn call<T, F>(&self, call: impl FnOnce(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut lent = self.0.get().await?;
        lent.awaits_answer = true;
        let answer = call(lent.channel.clone()).await;
        lent.awaits_answer = matches!(answer, Err(Error::Timeout(_)));
        answer
    }
}
