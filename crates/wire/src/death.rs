//! What RabbitMQ writes into a message that it dead-letters.

use crate::{Headers, Message, Value, topology};

/// One time that a message was dead-lettered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    pub queue: String,
    /// `expired`, `maxlen`, `delivery_limit` or `rejected`.
    pub reason: String,
    /// The exchange by which the message came to that queue.
    pub exchange: String,
    /// The key with which the message came to that queue.
    pub routing_key: Option<String>,
    /// Whether the message had an `expiration` of its own.
    pub had_expiration: bool,
}

impl Death {
    /// The latest first. Trust them only in a message that has just been dead-lettered: then the
    /// broker has replaced whatever its sender wrote.
    pub fn all(headers: &Headers) -> impl Iterator<Item = Self> {
        let entries = match headers.0.get("x-death") {
            Some(Value::FieldArray(entries)) => entries.as_slice(),
            _ => &[],
        };
        entries.iter().map_while(|entry| {
            let fields = entry.as_field_table()?.inner();
            let text = |value: &Value| Some(value.as_long_string()?.to_string());
            let keys = fields.get("routing-keys").and_then(Value::as_array);
            Some(Self {
                queue: text(fields.get("queue")?)?,
                reason: text(fields.get("reason")?)?,
                exchange: fields.get("exchange").and_then(text).unwrap_or_default(),
                routing_key: keys.and_then(|keys| text(keys.as_slice().first()?)),
                had_expiration: fields.contains_key("original-expiration"),
            })
        })
    }
}

/// Undoes a policy's `dead-letter-routing-key`. The key says which pool a delayed task is for and
/// whose an expired one is, and no queue argument can ask the broker to keep it.
pub fn restore_routing_key(message: &mut Message) {
    if ![topology::DUE, topology::EXPIRED, topology::RESCUE].contains(&message.exchange.as_str()) {
        return;
    }
    let deaths: Vec<Death> = Death::all(&message.properties.headers).take(2).collect();
    let first = match &deaths[..] {
        [last, earlier] if last.queue == topology::EXPIRED => Some(earlier),
        deaths => deaths.first(),
    };
    if let Some(key) = first.and_then(|death| death.routing_key.clone()) {
        message.routing_key = key;
    }
}
