//! AMQP messages, on their way out and in.

use bytes::Bytes;

use crate::{Properties, Value};

/// About what a delivery takes before it has any text, here and in the AMQP library.
const MESSAGE_OVERHEAD: usize = 512;
/// What a header takes besides its name and value. A table's first entry takes most.
const ENTRY_OVERHEAD: usize = 64;
const TABLE_OVERHEAD: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// It is empty for the default exchange, where the routing key is a queue's name.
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

    /// About how many bytes it takes in memory: its body, its properties and a fixed overhead.
    pub fn size(&self) -> usize {
        let it = &self.properties;
        let texts = [
            &it.content_type,
            &it.content_encoding,
            &it.correlation_id,
            &it.reply_to,
            &it.expiration,
            &it.message_id,
            &it.kind,
            &it.user_id,
            &it.app_id,
            &it.cluster_id,
        ];
        let texts: usize = texts.into_iter().flatten().map(String::len).sum();
        let headers = table_size(it.headers.0.iter().map(|(name, value)| (name.as_str(), value)));
        let address = self.exchange.len() + self.routing_key.len();
        MESSAGE_OVERHEAD + address + texts + headers + self.body.len()
    }
}

fn table_size<'a>(entries: impl Iterator<Item = (&'a str, &'a Value)>) -> usize {
    let sizes = entries.map(|(name, value)| ENTRY_OVERHEAD + name.len() + value_size(value));
    sizes.reduce(|sum, size| sum + size).map_or(0, |sum| TABLE_OVERHEAD + sum)
}

/// A value of one byte on the wire takes far more once it is parsed, so each is counted.
fn value_size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::ShortString(text) => text.as_str().len(),
            Value::LongString(text) => text.as_bytes().len(),
            Value::ByteArray(bytes) => bytes.as_slice().len(),
            Value::FieldArray(items) => items.as_slice().iter().map(value_size).sum(),
            Value::FieldTable(table) => {
                table_size(table.inner().iter().map(|(name, value)| (name.as_str(), value)))
            }
            _ => 0,
        }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    /// Acknowledges the message, on the channel that delivered it.
    pub tag: u64,
    pub redelivered: bool,
    pub message: Message,
}

/// The body of a message that steers tds.
pub fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these types have only text for keys")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_counts_headers_as_they_are_in_memory() {
        let with = |value| {
            let mut properties = Properties::default();
            properties.headers.set("name", value);
            Message::to_queue("queue", properties, vec![0; 1000]).size()
        };
        let least = with(Value::Void);
        assert!(least > 1000);
        assert_eq!(with(Value::LongString("x".repeat(60_000).into())), least + 60_000);
        let voids = Value::FieldArray(vec![Value::Void; 1000].into());
        assert_eq!(with(voids), least + 1000 * size_of::<Value>());
    }
}
