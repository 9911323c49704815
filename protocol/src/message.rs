//! AMQP messages, on their way out and in.

use bytes::Bytes;

use crate::Properties;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// Empty for the default exchange, where the routing key is a queue's name.
    pub exchange: String,
    pub routing_key: String,
    pub properties: Properties,
    pub body: Bytes,
}

impl Message {
    pub fn new(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        properties: Properties,
        body: impl Into<Bytes>,
    ) -> Self {
        let (exchange, routing_key) = (exchange.into(), routing_key.into());
        Self { exchange, routing_key, properties, body: body.into() }
    }

    pub fn to_queue(
        queue: impl Into<String>,
        properties: Properties,
        body: impl Into<Bytes>,
    ) -> Self {
        Self::new("", queue, properties, body)
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    /// Acknowledges the message, on the channel that delivered it.
    pub tag: u64,
    pub redelivered: bool,
    pub message: Message,
}
