//! Reading a whole quorum queue, and putting back what was not taken.
//!
//! RabbitMQ has no way to browse. But if a reader holds every message and then closes its channel,
//! they all return in their order.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{FutureExt, StreamExt};
use tds_amqp::{self as amqp, Acks, Channel, Connection, Consumer, DEADLINE};
use tds_wire::{Delivery, QueueState, header, topology::Queue};
use tokio::time::{Instant, sleep, timeout};

const FIRST_WINDOW: u16 = 8;
const WINDOW_GROWTH: u64 = 8;
/// About this much is on its way at once.
const WINDOW_BYTES: u64 = 32 << 20;
const BYTES_PER_DELIVERY: usize = 1024;
const POLL: Duration = Duration::from_millis(20);
/// How long to wait for a message that was counted, and may have expired since.
const OVERDUE: Duration = Duration::from_millis(500);

pub struct QueueScan {
    queue: String,
    /// It holds the lock.
    lock_channel: Channel,
    acks: Acks,
    has_acked: bool,
    /// A prefetch cannot be changed, so each window has a consumer of its own.
    consumer: Consumer,
    room: u16,
    read: u64,
    bytes: u64,
    expected: u64,
    /// Keeps a queue that is being filled from being read for ever.
    limit: Option<u64>,
    late_arrivals: u64,
}

impl QueueScan {
    /// Waits for other readers to finish. `None` if there is no such queue.
    pub async fn start(connection: &Connection, queue: &str) -> anyhow::Result<Option<Self>> {
        if connection.channel().await?.probe(queue).await?.is_none() {
            return Ok(None);
        }
        let lock_channel = take_lock(connection, queue).await?;
        let channel = connection.channel().await?;
        let give_up = Instant::now() + DEADLINE;
        let expected = loop {
            let state = probe(&channel, queue).await?;
            if state.consumers == 0 {
                break state.ready.into();
            }
            ensure!(
                Instant::now() < give_up,
                "another program is consuming {queue}: stop it first"
            );
            sleep(POLL).await;
        };
        Ok(Some(Self {
            queue: queue.to_owned(),
            lock_channel,
            consumer: channel.consume(queue, FIRST_WINDOW).await?,
            acks: Acks::new(channel),
            has_acked: false,
            room: FIRST_WINDOW,
            read: 0,
            bytes: 0,
            expected,
            limit: None,
            late_arrivals: 0,
        }))
    }

    /// Read to the end before acknowledging anything.
    pub async fn next(&mut self) -> anyhow::Result<Option<Delivery>> {
        if self.room == 0 && !self.open_window().await? {
            return Ok(None);
        }
        let patience = if self.read < self.expected { OVERDUE } else { POLL };
        let (give_up, mut was_empty) = (Instant::now() + 3 * DEADLINE, false);
        loop {
            if let Ok(delivery) = timeout(patience, self.consumer.next()).await {
                let delivery = delivery.unwrap_or(Err(amqp::Error::Cancelled))?;
                let record = delivery.message.properties.headers.bytes(header::RECORD);
                let size = delivery.message.body.len() + record.map_or(0, <[u8]>::len);
                self.bytes += (size + BYTES_PER_DELIVERY) as u64;
                (self.read, self.room) = (self.read + 1, self.room - 1);
                return Ok(Some(delivery));
            }
            // Deliveries can follow the answer that the queue is empty, so that is not yet the end.
            if was_empty {
                return Ok(None);
            }
            ensure!(Instant::now() < give_up, "the broker does not deliver from {}", self.queue);
            was_empty = self.ready().await? == 0;
        }
    }

    /// Returns false if there is no more to read.
    async fn open_window(&mut self) -> anyhow::Result<bool> {
        let limit = match self.limit {
            Some(limit) => limit,
            None => self.read + self.ready().await?,
        };
        self.limit = Some(limit);
        let affordable = (WINDOW_BYTES * self.read / self.bytes).max(1);
        let window = affordable.min(WINDOW_GROWTH * self.read).min(limit - self.read);
        self.room = window.try_into().unwrap_or(u16::MAX);
        if self.room > 0 {
            self.consumer.cancel().await?;
            self.consumer = self.acks.channel().consume(&self.queue, self.room).await?;
        }
        Ok(self.room > 0)
    }

    /// A queue that is slow to answer is reported as empty, but also as having no consumer.
    async fn ready(&self) -> anyhow::Result<u64> {
        let answer = async {
            loop {
                let state = probe(self.acks.channel(), &self.queue).await?;
                if state.consumers > 0 {
                    return Ok(state.ready.into());
                }
                sleep(POLL).await;
            }
        };
        timeout(DEADLINE, answer)
            .await
            .with_context(|| format!("{} does not answer", self.queue))?
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// How many messages the consumer has taken since the end was read. The broker no longer
    /// counts them as ready. They go back with the rest.
    pub fn late_arrivals(&mut self) -> u64 {
        while let Some(Some(Ok(_))) = self.consumer.next().now_or_never() {
            self.late_arrivals += 1;
        }
        self.late_arrivals
    }

    /// Removes these messages from the queue.
    pub async fn take(&mut self, mut tags: Vec<u64>) -> amqp::Result<()> {
        // An acknowledgement would draw in one more message.
        if !tags.is_empty() && !std::mem::replace(&mut self.has_acked, true) {
            self.consumer.cancel().await?;
        }
        self.acks.send(&mut tags);
        Ok(())
    }

    /// Puts back all that was not taken.
    pub async fn finish(self) -> anyhow::Result<()> {
        let channel = self.acks.channel();
        if self.has_acked {
            // These two calls go through the queue's log, behind however many acknowledgements.
            channel.consume(&self.queue, 1).await?.cancel().await?;
            channel.close_after_acks().await;
        } else {
            channel.close().await;
        }
        Ok(self.lock_channel.delete(&Queue::lock(&self.queue).name).await?)
    }
}

async fn probe(channel: &Channel, queue: &str) -> anyhow::Result<QueueState> {
    channel.probe(queue).await?.with_context(|| format!("the queue {queue} was deleted"))
}

/// Two readers would each get a part of the messages. The lock goes with its connection.
async fn take_lock(connection: &Connection, queue: &str) -> amqp::Result<Channel> {
    let mut tell_at = Some(Instant::now() + Duration::from_secs(3));
    loop {
        let channel = connection.channel().await?;
        match channel.declare(&Queue::lock(queue)).await {
            Err(amqp::Error::Locked(_) | amqp::Error::NotFound(_)) => sleep(10 * POLL).await,
            declared => return declared.map(|_| channel),
        }
        if tell_at.take_if(|moment| Instant::now() > *moment).is_some() {
            tracing::info!("waiting for another command that is reading {queue}");
        }
    }
}
