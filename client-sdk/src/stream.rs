//! The durable stream of a client's results.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
};
use tds_amqp as amqp;
use tds_amqp::{Backoff, Channel, Connection, Consumer};
use tds_wire::{Delivery, record::TaskResult};

use crate::{Error, Finished, Result, result_queues, shared::Shared};

const PREFETCH: u16 = 1000;

/// The results in the queue `tds.results.<client>`, each at least once.
///
/// A result stays in the broker until it is acknowledged. One that is not comes again once this
/// reader is closed or loses its connection. No more arrive while 1,000 messages are unacknowledged.
///
/// ```no_run
/// # async fn example(client: tds_client::Client) -> tds_client::Result<()> {
/// let mut results = client.results().await?;
/// loop {
///     let result = results.next().await?;
///     println!("{} is {}", result.id(), result.status());
///     result.ack();
/// }
/// # }
/// ```
pub struct Results {
    shared: Arc<Shared>,
    link: Option<Link>,
    unpacked: VecDeque<Received>,
    backoff: Backoff,
}

struct Link {
    connection: Connection,
    channel: Channel,
    consumer: Consumer,
    /// Shared only so that [`Results`] is `Sync`.
    given_up: future::Shared<BoxFuture<'static, amqp::Error>>,
}

impl Link {
    async fn open(shared: &Shared) -> amqp::Result<Self> {
        let queue = &shared.queues.stream;
        let connection = shared.connect("results").await?;
        let subscribe = async {
            result_queues::ensure(&connection, queue).await?;
            let channel = connection.channel().await?;
            let consumer = channel.consume(&queue.name, PREFETCH).await?.watched();
            amqp::Result::Ok((channel, consumer))
        };
        let (channel, consumer) = subscribe.await.inspect_err(|_| connection.prefer_next_node())?;
        Ok(Self { given_up: shared.given_up(&connection).shared(), connection, channel, consumer })
    }

    /// Safe to cancel.
    async fn next(&mut self) -> amqp::Result<Delivery> {
        tokio::select! {
            biased;
            delivery = self.consumer.next() => delivery.unwrap_or(Err(amqp::Error::Cancelled)),
            error = &mut self.given_up => Err(error),
        }
    }
}

impl Results {
    pub(crate) async fn open(shared: Arc<Shared>) -> Result<Self> {
        let link = Some(Link::open(&shared).await?);
        Ok(Self { shared, link, unpacked: VecDeque::new(), backoff: Backoff::default() })
    }

    /// Waits for the next result, through any outage. Dropping the call loses nothing.
    ///
    /// It fails if the user may no longer read the queue, or for a message that cannot be read,
    /// which it discards. It may be called again after either.
    pub async fn next(&mut self) -> Result<Received> {
        loop {
            if let Some(received) = self.unpacked.pop_front() {
                return Ok(received);
            }
            let Some(link) = &mut self.link else {
                self.reconnect().await?;
                continue;
            };
            match link.next().await {
                Ok(delivery) => {
                    self.backoff.reset();
                    self.unpacked = unpack(&link.channel, &delivery)?;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot read results; reconnecting");
                    self.link = None;
                }
            }
        }
    }

    /// Closes it once the broker has the acknowledgements. If it is merely dropped, the latest
    /// results may come again.
    pub async fn close(self) {
        if let Some(link) = self.link {
            link.channel.close_after_acks().await;
            link.connection.close().await;
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.backoff.pause().await;
        match Link::open(&self.shared).await {
            Ok(link) => self.link = Some(link),
            Err(refusal @ amqp::Error::AccessRefused(_)) => return Err(refusal.into()),
            Err(error) => tracing::debug!(%error, "cannot read results yet"),
        }
        Ok(())
    }
}

fn unpack(channel: &Channel, delivery: &Delivery) -> Result<VecDeque<Received>> {
    let results = TaskResult::read(&delivery.message).map_err(|cause| {
        channel.reject(delivery.tag, false);
        Error::Invalid(format!("discarded a message in the result queue: {cause}"))
    })?;
    let unacked = AtomicUsize::new(results.len());
    let message = Arc::new(Unacked { channel: channel.clone(), tag: delivery.tag, unacked });
    let receive = |result| Received { finished: Finished(result), message: message.clone() };
    Ok(results.into_iter().map(receive).collect())
}

/// A message, which is acknowledged with the last of its results.
#[derive(Debug)]
struct Unacked {
    channel: Channel,
    tag: u64,
    unacked: AtomicUsize,
}

/// A result from the stream. It has the methods of [`Finished`].
#[derive(Debug)]
#[must_use = "a result that is not acknowledged comes again"]
pub struct Received {
    finished: Finished,
    message: Arc<Unacked>,
}

impl Received {
    /// Removes it from the broker. Call this after acting on it. Results may be acknowledged in any
    /// order; those that came in one pack leave, or come again, together.
    pub fn ack(self) -> Finished {
        if self.message.unacked.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.message.channel.ack(self.message.tag);
        }
        self.finished
    }
}

impl Deref for Received {
    type Target = Finished;

    fn deref(&self) -> &Finished {
        &self.finished
    }
}
