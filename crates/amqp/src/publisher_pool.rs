//! Publishing channels that have one user at a time.

use deadpool::managed::{self, Metrics, QueueMode, RecycleError, RecycleResult};
use tokio::runtime::Handle;

use crate::{Connection, Error, Publisher, Result, Window};

const MOST_CHANNELS: usize = 512;

/// Opens channels as they are needed, up to a quarter of what the connection may have.
#[derive(Clone)]
pub struct PublisherPool(managed::Pool<ChannelSource>);

/// A channel of the pool. If it is dropped with unconfirmed messages, it is closed.
pub struct LentChannel<T> {
    pub window: Window<T>,
    channel: Option<managed::Object<ChannelSource>>,
}

struct ChannelSource(Connection);

impl managed::Manager for ChannelSource {
    type Type = Publisher;
    type Error = Error;

    async fn create(&self) -> Result<Publisher> {
        self.0.publisher_after_alarm().await
    }

    async fn recycle(&self, publisher: &mut Publisher, _: &Metrics) -> RecycleResult<Error> {
        if publisher.is_open() { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}

impl PublisherPool {
    pub fn new(connection: &Connection) -> Self {
        let size = (usize::from(connection.channel_max()) / 4).clamp(2, MOST_CHANNELS);
        // A channel's first message to a quorum queue takes longer, so few channels should do the work.
        let builder =
            managed::Pool::builder(ChannelSource(connection.clone())).queue_mode(QueueMode::Lifo);
        Self(builder.max_size(size).build().expect("only a pool with timeouts can fail to build"))
    }

    /// Waits for a free channel.
    pub async fn lend<T>(&self) -> Result<LentChannel<T>> {
        let channel = self.0.get().await?;
        Ok(LentChannel { window: Window::new(Publisher::clone(&channel)), channel: Some(channel) })
    }

    /// Whether half of its channels are in use.
    pub fn is_short(&self) -> bool {
        let status = self.0.status();
        2 * status.size.saturating_sub(status.available) >= status.max_size
    }

    pub fn connection(&self) -> &Connection {
        &self.0.manager().0
    }
}

impl<T> Drop for LentChannel<T> {
    fn drop(&mut self) {
        if !self.window.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            // It counts as in use for as long as it takes up one of the connection's numbers.
            let (closed, channel) = (self.window.abandon(), self.channel.take());
            runtime.spawn(async move {
                closed.await;
                drop(channel);
            });
        }
    }
}
