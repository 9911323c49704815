//! Declaring, consuming and acknowledging.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt};
use lapin::{ExchangeKind, options::*, types::FieldTable};
use tokio::task::JoinSet;

use super::{
    Connection, Error, Result,
    connection::{CLOSE_DEADLINE, NORMAL_CLOSE},
    in_time, start,
};
use crate::{
    Delivery, Headers, Message, Properties,
    properties::short_string,
    topology::{Exchange, Queue},
};

/// Longer than a dispatcher's patience, because a worker that moves gives up its running tasks.
const CUT_OFF_AFTER: Duration = Duration::from_secs(20);

/// Clones share the channel. Any error that the broker reports closes it.
#[derive(Clone, Debug)]
pub struct Channel {
    pub(super) inner: lapin::Channel,
    pub(super) connection: Connection,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueState {
    pub name: String,
    /// Messages that no consumer holds.
    pub ready: u32,
    pub consumers: u32,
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

    pub async fn declare(&self, queue: &Queue) -> Result<QueueState> {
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

    pub async fn consume_with(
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
        let queue = short_string("queue name", queue)?;
        let call = self.inner.basic_consume(queue, "".into(), options, arguments.into_amqp()?);
        let inner = in_time("starting a consumer", call).await?;
        Ok(Consumer { inner, channel: self.clone(), cut_off: JoinSet::new() })
    }

    /// Takes one message, which still needs its acknowledgement.
    pub async fn get(&self, queue: &str) -> Result<Option<Delivery>> {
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

fn convert(delivery: lapin::message::Delivery) -> Delivery {
    let message = Message {
        exchange: delivery.exchange.into(),
        routing_key: delivery.routing_key.into(),
        properties: Properties::from_amqp(&delivery.properties),
        body: delivery.data.into(),
    };
    Delivery { tag: delivery.delivery_tag, redelivered: delivery.redelivered, message }
}

/// Ends when either side cancels it, and yields an error when its channel is lost.
#[derive(Debug)]
pub struct Consumer {
    inner: lapin::Consumer,
    channel: Channel,
    /// Holds the watch, if there is one, and ends it when dropped.
    cut_off: JoinSet<Error>,
}

impl Consumer {
    /// Makes it also yield an error when its node is [cut off](Connection::cut_off).
    pub fn watched(mut self) -> Self {
        let (connection, queue) = (self.channel.connection.clone(), self.inner.queue());
        self.cut_off.spawn(async move { connection.cut_off(queue.as_str(), CUT_OFF_AFTER).await });
        self
    }

    /// Asks for no more. Read on to the end of the stream: deliveries may be on their way.
    pub fn cancel(&self) -> impl Future<Output = Result<()>> + use<> {
        let (channel, tag) = (self.channel.inner.clone(), self.inner.tag());
        async move {
            let call = channel.basic_cancel(tag, BasicCancelOptions::default());
            in_time("cancelling a consumer", call).await
        }
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.inner.poll_next_unpin(cx);
        if next.is_pending()
            && let Poll::Ready(Some(Ok(error))) = self.cut_off.poll_join_next(cx)
        {
            return Poll::Ready(Some(Err(error)));
        }
        next.map(|next| next.map(|delivery| delivery.map(convert).map_err(Error::from)))
    }
}
