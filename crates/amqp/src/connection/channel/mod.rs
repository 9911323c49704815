//! Declaring, consuming and acknowledging.

mod consumer;

use std::time::Duration;

use lapin::{ExchangeKind, options::*, types::FieldTable};
use tds_wire::{
    Delivery, Headers, QueueState, short_string,
    topology::{Exchange, Queue},
};

pub use self::consumer::Consumer;
use self::consumer::convert;
use super::{CLOSE_DEADLINE, Connection, NORMAL_CLOSE};
use crate::{Error, Result, in_time, start};

/// Clones share the channel. Any error that the broker reports closes it.
#[derive(Clone, Debug)]
pub struct Channel {
    pub(super) inner: lapin::Channel,
    pub(super) connection: Connection,
}

impl Channel {
    pub async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        let call = self.inner.exchange_declare(
            short_string("exchange name", &exchange.name)?,
            if exchange.topic { ExchangeKind::Topic } else { ExchangeKind::Fanout },
            ExchangeDeclareOptions { durable: true, ..Default::default() },
            exchange.arguments.clone().into_amqp()?,
        );
        in_time("declaring an exchange", call).await
    }

    /// If the answer is no, the broker has closed the channel.
    pub async fn has_exchange(&self, exchange: &str) -> Result<bool> {
        let call = self.inner.exchange_declare(
            short_string("exchange name", exchange)?,
            ExchangeKind::Fanout,
            ExchangeDeclareOptions { passive: true, ..Default::default() },
            FieldTable::default(),
        );
        match in_time("looking for an exchange", call).await {
            Err(Error::NotFound(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub async fn declare(&self, queue: &Queue) -> Result<QueueState> {
        self.connection.check_declarable(queue).await?;
        self.declare_unchecked(queue).await
    }

    pub(super) async fn declare_unchecked(&self, queue: &Queue) -> Result<QueueState> {
        let (durable, exclusive) = (queue.durable, !queue.durable);
        let options = QueueDeclareOptions { durable, exclusive, ..Default::default() };
        self.queue_declare(&queue.name, options, queue.arguments.clone().into_amqp()?).await
    }

    /// Looks at a queue. If it is missing, the answer is `None` and the channel is closed.
    ///
    /// A quorum queue that has no leader, or is slow, also reports no messages and no consumers.
    pub async fn probe(&self, queue: &str) -> Result<Option<QueueState>> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        match self.queue_declare(queue, options, FieldTable::default()).await {
            Err(Error::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn queue_declare(
        &self,
        name: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<QueueState> {
        let call = self.inner.queue_declare(short_string("queue name", name)?, options, arguments);
        let queue = in_time("declaring a queue", call).await?;
        let (ready, consumers) = (queue.message_count(), queue.consumer_count());
        Ok(QueueState { name: queue.name().to_string(), ready, consumers })
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        let call = self.inner.queue_bind(
            short_string("queue name", queue)?,
            short_string("exchange name", exchange)?,
            short_string("binding key", key)?,
            QueueBindOptions::default(),
            FieldTable::default(),
        );
        in_time("binding a queue", call).await
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        let call = self.inner.queue_unbind(
            short_string("queue name", queue)?,
            short_string("exchange name", exchange)?,
            short_string("binding key", key)?,
            FieldTable::default(),
        );
        in_time("unbinding a queue", call).await
    }

    /// Deletes the queue with all that it holds. A publish that races this is confirmed and lost.
    pub async fn delete(&self, queue: &str) -> Result<()> {
        let name = short_string("queue name", queue)?;
        let call = self.inner.queue_delete(name, QueueDeleteOptions::default());
        in_time("deleting a queue", call).await.map(drop)
    }

    /// Deletes the exchange with its bindings, if there is one.
    pub async fn delete_exchange(&self, exchange: &str) -> Result<()> {
        let name = short_string("exchange name", exchange)?;
        let call = self.inner.exchange_delete(name, ExchangeDeleteOptions::default());
        in_time("deleting an exchange", call).await
    }

    /// Consumes with manual acknowledgements.
    pub async fn consume(&self, queue: &str, prefetch: u16) -> Result<Consumer> {
        self.consume_with(queue, prefetch, Headers::default()).await
    }

    /// Reads a stream from that offset on, or from its start if that is later.
    pub async fn consume_stream(
        &self,
        stream: &str,
        prefetch: u16,
        offset: i64,
    ) -> Result<Consumer> {
        let mut arguments = Headers::default();
        arguments.set_integer("x-stream-offset", offset);
        self.consume_with(stream, prefetch, arguments).await
    }

    /// Reads what is added to a stream from now on.
    pub async fn follow_stream(&self, stream: &str, prefetch: u16) -> Result<Consumer> {
        let mut arguments = Headers::default();
        arguments.set_text("x-stream-offset", "next");
        self.consume_with(stream, prefetch, arguments).await
    }

    async fn consume_with(
        &self,
        queue: &str,
        prefetch: u16,
        arguments: Headers,
    ) -> Result<Consumer> {
        let qos = self.inner.basic_qos(prefetch, BasicQosOptions::default());
        in_time("setting a prefetch", qos).await?;
        self.basic_consume(queue, BasicConsumeOptions::default(), arguments).await
    }

    /// Consumes with no acknowledgements, for messages that may be lost.
    pub async fn listen(&self, queue: &str) -> Result<Consumer> {
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        self.basic_consume(queue, options, Headers::default()).await
    }

    async fn basic_consume(
        &self,
        queue: &str,
        options: BasicConsumeOptions,
        arguments: Headers,
    ) -> Result<Consumer> {
        self.connection.check_available(queue).await?;
        let queue = short_string("queue name", queue)?;
        let call = self.inner.basic_consume(queue, "".into(), options, arguments.into_amqp()?);
        let inner = in_time("starting a consumer", call).await?;
        Ok(Consumer::new(inner, self.clone()))
    }

    /// Takes one message, which still needs its acknowledgement.
    pub async fn get(&self, queue: &str) -> Result<Option<Delivery>> {
        self.connection.check_available(queue).await?;
        self.get_unchecked(queue).await
    }

    pub(super) async fn get_unchecked(&self, queue: &str) -> Result<Option<Delivery>> {
        let queue = short_string("queue name", queue)?;
        let call = self.inner.basic_get(queue, BasicGetOptions::default());
        Ok(in_time("reading a message", call).await?.map(|got| convert(got.delivery)))
    }

    /// Sends the acknowledgement. The broker never answers one; if it is lost, so is the channel.
    pub fn ack(&self, tag: u64) {
        drop(start(self.inner.basic_ack(tag, BasicAckOptions::default())));
    }

    /// Acknowledges `tag` and every earlier delivery of this channel.
    pub fn ack_through(&self, tag: u64) {
        drop(start(self.inner.basic_ack(tag, BasicAckOptions { multiple: true })));
    }

    pub fn reject(&self, tag: u64, requeue: bool) {
        drop(start(self.inner.basic_reject(tag, BasicRejectOptions { requeue })));
    }

    pub fn is_open(&self) -> bool {
        self.inner.status().connected()
    }

    /// Closes it once the broker has passed its acknowledgements on. A channel under load holds
    /// some back for a quorum queue, loses them if it closes first, and has no way to say so.
    pub async fn close_after_acks(&self) {
        let round_trip = self.inner.basic_qos(1, BasicQosOptions::default());
        if in_time("closing a channel", round_trip).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
        self.close().await;
    }

    /// Deliveries that were not acknowledged go back to their queues.
    pub async fn close(&self) {
        let _ =
            tokio::time::timeout(CLOSE_DEADLINE, self.inner.close(NORMAL_CLOSE, "".into())).await;
    }
}
