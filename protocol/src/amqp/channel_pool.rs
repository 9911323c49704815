//! Channels for single calls.

use deadpool::managed::{self, Metrics, PoolError, RecycleError, RecycleResult};

use super::{Channel, Connection, Error, QueueState, Result};
use crate::topology::{Exchange, Queue};

/// Lends channels for single calls, and replaces those that an error closed.
#[derive(Clone)]
pub struct ChannelPool(managed::Pool<Opener>);

struct Opener(Connection);

struct Lent {
    channel: Channel,
    /// The error of a call that was given up would reach the next caller, who would take it for
    /// news of its own queue.
    awaits_answer: bool,
}

impl managed::Manager for Opener {
    type Type = Lent;
    type Error = Error;

    async fn create(&self) -> Result<Lent> {
        Ok(Lent { channel: self.0.channel().await?, awaits_answer: false })
    }

    async fn recycle(&self, lent: &mut Lent, _: &Metrics) -> RecycleResult<Error> {
        let is_fit = lent.channel.is_open() && !lent.awaits_answer;
        if is_fit { Ok(()) } else { Err(RecycleError::message("closed or busy")) }
    }
}

impl ChannelPool {
    pub fn new(connection: &Connection, size: usize) -> Self {
        let builder = managed::Pool::builder(Opener(connection.clone())).max_size(size);
        Self(builder.build().expect("only a pool with timeouts can fail to build"))
    }

    pub async fn probe(&self, queue: &str) -> Result<Option<QueueState>> {
        self.call(|channel| async move { channel.probe(queue).await }).await
    }

    pub async fn declare(&self, queue: &Queue) -> Result<QueueState> {
        self.call(|channel| async move { channel.declare(queue).await }).await
    }

    pub async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.call(|channel| async move { channel.declare_exchange(exchange).await }).await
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
        let mut lent = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::Lost(other.to_string()),
        })?;
        lent.awaits_answer = true;
        let answer = call(lent.channel.clone()).await;
        lent.awaits_answer = matches!(answer, Err(Error::Timeout(_)));
        answer
    }
}
