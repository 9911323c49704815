//! AMQP straight on lapin. It shares no code with tds, so the tests hold tds to its protocol.

use std::time::{Duration, Instant};

use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    message::Delivery,
    options::{
        BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, BasicQosOptions,
        ConfirmSelectOptions, QueueDeclareOptions,
    },
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{eventually, eventually_some};

/// RabbitMQ reports no messages for a quorum queue that has not told its count within this time.
const COUNT_TIMEOUT: Duration = Duration::from_millis(250);

/// A connection with one channel, in confirm mode.
pub(crate) struct Amqp {
    pub(crate) connection: Connection,
    pub(crate) channel: Channel,
}

/// A message as it was delivered.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub(crate) routing_key: String,
    pub(crate) properties: BasicProperties,
    pub(crate) body: Vec<u8>,
}

/// Text as a header's value. Integers convert by themselves.
pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

impl Amqp {
    pub(crate) async fn connect(url: &str) -> lapin::Result<Self> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { connection, channel })
    }

    /// Declares a durable queue, classic unless `arguments` say otherwise.
    pub(crate) async fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(queue.into(), options, table(arguments)).await.unwrap();
    }

    /// The messages that are ready in `queue` just now, or `None` if it does not exist.
    pub(crate) async fn depth(&self, queue: &str) -> Option<u32> {
        eventually_some(&format!("{queue} to tell its depth"), async || {
            // A missing queue closes the channel that asked.
            let channel = self.connection.create_channel().await.unwrap();
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            let asked = Instant::now();
            let declared =
                channel.queue_declare(queue.into(), passive, FieldTable::default()).await;
            let depth = declared.ok().map(|queue| queue.message_count());
            (depth != Some(0) || asked.elapsed() < COUNT_TIMEOUT).then_some(depth)
        })
        .await
    }

    /// Waits until exactly that many are ready. Those that a closed channel held return only later.
    pub(crate) async fn await_depth(&self, queue: &str, messages: u32) {
        let what = format!("{messages} messages in {queue}");
        eventually(&what, async || self.depth(queue).await == Some(messages)).await;
    }

    /// Takes a message from `queue`, if it has one.
    pub(crate) async fn get(&self, queue: &str) -> Option<Message> {
        let got = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await;
        got.unwrap().map(|message| Message::from(&message.delivery))
    }

    /// Publishes and waits for the broker's confirmation.
    pub(crate) async fn publish(
        &self,
        exchange: &str,
        key: &str,
        properties: BasicProperties,
        body: &[u8],
    ) -> lapin::Result<()> {
        publish(&self.channel, exchange, key, properties, body).await
    }

    /// Consumes with manual acks.
    pub(super) async fn consume(&self, queue: &str, prefetch: u16) -> lapin::Result<Consumer> {
        self.channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        self.channel.basic_consume(queue.into(), "".into(), options, arguments).await
    }
}

pub(super) async fn publish(
    channel: &Channel,
    exchange: &str,
    key: &str,
    properties: BasicProperties,
    body: &[u8],
) -> lapin::Result<()> {
    let options = BasicPublishOptions::default();
    let sent =
        channel.basic_publish(exchange.into(), key.into(), options, body, properties).await?;
    if sent.await?.is_ack() { Ok(()) } else { Err(std::io::Error::other("nacked").into()) }
}

pub(super) async fn next_delivery(consumer: &mut Consumer) -> Delivery {
    consumer.next().await.expect("the consumer was cancelled").unwrap()
}

pub(super) fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert((*name).into(), value.clone());
    }
    table
}

pub(super) fn short_text(property: &Option<ShortString>) -> String {
    property.as_ref().map(ShortString::to_string).unwrap_or_default()
}

impl Message {
    /// The body as text.
    pub(crate) fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    /// A header that is text or an integer, as text.
    pub(crate) fn header(&self, name: &str) -> Option<String> {
        Some(match self.properties.headers().as_ref()?.inner().get(name)? {
            AMQPValue::LongString(value) => value.to_string(),
            AMQPValue::ShortShortInt(value) => value.to_string(),
            AMQPValue::ShortShortUInt(value) => value.to_string(),
            AMQPValue::ShortInt(value) => value.to_string(),
            AMQPValue::ShortUInt(value) => value.to_string(),
            AMQPValue::LongInt(value) => value.to_string(),
            AMQPValue::LongUInt(value) => value.to_string(),
            AMQPValue::LongLongInt(value) => value.to_string(),
            other => format!("{other:?}"),
        })
    }

    /// `tds-attempt`, or 0 without it.
    pub(super) fn attempt_number(&self) -> u32 {
        self.header("tds-attempt").map_or(0, |number| number.parse().unwrap())
    }
}

impl From<&Delivery> for Message {
    fn from(delivery: &Delivery) -> Self {
        Self {
            routing_key: delivery.routing_key.to_string(),
            properties: delivery.properties.clone(),
            body: delivery.data.clone(),
        }
    }
}
