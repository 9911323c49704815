//! The properties and headers of an AMQP message.

use std::{borrow::Cow, collections::BTreeMap};

use amq_protocol::{
    protocol::basic::{AMQPProperties, gen_properties, parse_properties},
    types::{DecimalValue, FieldTable, ShortString},
};
use bytes::Bytes;

use crate::header;

/// A header's value, with its exact AMQP type.
pub type Value = amq_protocol::types::AMQPValue;

const PERSISTENT: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub headers: Headers,
    pub persistent: bool,
    pub priority: Option<u8>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub expiration: Option<String>,
    pub message_id: Option<String>,
    pub timestamp: Option<u64>,
    /// AMQP's `type`.
    pub kind: Option<String>,
    pub user_id: Option<String>,
    pub app_id: Option<String>,
    pub cluster_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidProperties {
    #[error("the {0} is longer than 255 bytes or contains a NUL, which AMQP cannot carry")]
    ShortString(&'static str),
    #[error("the headers are not valid AMQP: check their names, values and nesting")]
    Headers,
    #[error("the properties are damaged")]
    Damaged,
}

impl Properties {
    pub fn persistent() -> Self {
        Self { persistent: true, ..Self::default() }
    }

    /// AMQP's own encoding, which is how stored records and packs keep a task's properties.
    pub fn encode(&self) -> Result<Bytes, InvalidProperties> {
        let amqp = self.clone().into_amqp()?;
        let written = gen_properties(&amqp)(Vec::new().into());
        Ok(written.map_err(|_| InvalidProperties::Headers)?.write.into())
    }

    /// No bytes at all stand for no properties.
    pub fn decode(bytes: &[u8]) -> Result<Self, InvalidProperties> {
        match parse_properties(bytes) {
            _ if bytes.is_empty() => Ok(Self::default()),
            Ok(([], amqp)) => Ok(Self::from_amqp(&amqp)),
            _ => Err(InvalidProperties::Damaged),
        }
    }

    /// Removes what the broker would act on if the message were published again, and the headers
    /// that were meant for tds.
    ///
    /// Workers count their retries by `x-death`, so it stays, unless it tells of tds's own queues. A
    /// reply that echoed such headers would pass for a message that its worker had dropped.
    pub fn disarm(&mut self) {
        self.user_id = None;
        self.priority = None;
        self.expiration = None;
        let died_in_tds = [header::FIRST_DEATH_QUEUE, header::LAST_DEATH_QUEUE]
            .into_iter()
            .any(|name| self.headers.text(name).is_some_and(|queue| queue.starts_with("tds.")));
        self.headers.0.retain(|name, _| {
            !(header::belongs_to_broker(name)
                || name.starts_with(header::RESERVED_PREFIX)
                || died_in_tds && header::is_death_record(name))
        });
    }

    pub fn from_amqp(amqp: &AMQPProperties) -> Self {
        let text = |field: &Option<ShortString>| field.as_ref().map(ShortString::to_string);
        let headers = amqp.headers().iter().flatten();
        Self {
            content_type: text(amqp.content_type()),
            content_encoding: text(amqp.content_encoding()),
            headers: Headers(headers.map(|(k, v)| (k.to_string(), v.clone())).collect()),
            persistent: *amqp.delivery_mode() == Some(PERSISTENT),
            priority: *amqp.priority(),
            correlation_id: text(amqp.correlation_id()),
            reply_to: text(amqp.reply_to()),
            expiration: text(amqp.expiration()),
            message_id: text(amqp.message_id()),
            timestamp: *amqp.timestamp(),
            kind: text(amqp.kind()),
            user_id: text(amqp.user_id()),
            app_id: text(amqp.app_id()),
            cluster_id: text(amqp.cluster_id()),
        }
    }

    pub fn into_amqp(self) -> Result<AMQPProperties, InvalidProperties> {
        type Setter = fn(AMQPProperties, ShortString) -> AMQPProperties;
        let texts: [(_, _, Setter); 10] = [
            ("content_type", self.content_type, AMQPProperties::with_content_type),
            ("content_encoding", self.content_encoding, AMQPProperties::with_content_encoding),
            ("correlation_id", self.correlation_id, AMQPProperties::with_correlation_id),
            ("reply_to", self.reply_to, AMQPProperties::with_reply_to),
            ("expiration", self.expiration, AMQPProperties::with_expiration),
            ("message_id", self.message_id, AMQPProperties::with_message_id),
            ("type", self.kind, AMQPProperties::with_type),
            ("user_id", self.user_id, AMQPProperties::with_user_id),
            ("app_id", self.app_id, AMQPProperties::with_app_id),
            ("cluster_id", self.cluster_id, AMQPProperties::with_cluster_id),
        ];
        let mut amqp = AMQPProperties::default();
        for (field, text, set) in texts {
            if let Some(text) = text {
                amqp = set(amqp, short_string(field, text)?);
            }
        }
        if self.persistent {
            amqp = amqp.with_delivery_mode(PERSISTENT);
        }
        if let Some(priority) = self.priority {
            amqp = amqp.with_priority(priority);
        }
        if let Some(timestamp) = self.timestamp {
            amqp = amqp.with_timestamp(timestamp);
        }
        if !self.headers.0.is_empty() {
            amqp = amqp.with_headers(self.headers.into_amqp()?);
        }
        Ok(amqp)
    }
}

pub fn short_string(
    field: &'static str,
    text: impl Into<String>,
) -> Result<ShortString, InvalidProperties> {
    let short = ShortString::try_new(text).ok().filter(|text| !text.as_str().contains('\0'));
    short.ok_or(InvalidProperties::ShortString(field))
}

/// A message's headers, or the arguments of a queue, exchange or consumer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(pub BTreeMap<String, Value>);

impl Headers {
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Clients send a language's null as a void value, which says as little as no header.
    pub fn has_value(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| *value != Value::Void)
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        match self.0.get(name)? {
            Value::LongString(text) => Some(text.as_bytes()),
            Value::ByteArray(bytes) => Some(bytes.as_slice()),
            _ => None,
        }
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.bytes(name).map(String::from_utf8_lossy)
    }

    /// Any AMQP integer, or decimal text. `None` also for a header of another type.
    pub fn integer(&self, name: &str) -> Option<i64> {
        match *self.0.get(name)? {
            Value::ShortShortInt(number) => Some(number.into()),
            Value::ShortShortUInt(number) => Some(number.into()),
            Value::ShortInt(number) => Some(number.into()),
            Value::ShortUInt(number) => Some(number.into()),
            Value::LongInt(number) => Some(number.into()),
            Value::LongUInt(number) => Some(number.into()),
            Value::LongLongInt(number) => Some(number),
            _ => self.text(name)?.trim().parse().ok(),
        }
    }

    /// Any finite AMQP integer, float, double or decimal, or decimal text. `None` also for a header
    /// of another type.
    pub fn number(&self, name: &str) -> Option<f64> {
        let number = match *self.0.get(name)? {
            Value::Float(number) => number.into(),
            Value::Double(number) => number,
            // RabbitMQ's clients write the digits as a signed number.
            Value::DecimalValue(DecimalValue { scale, value }) => {
                f64::from(value.cast_signed()) / 10_f64.powi(scale.into())
            }
            Value::LongString(_) | Value::ByteArray(_) => self.text(name)?.trim().parse().ok()?,
            _ => self.integer(name)? as f64,
        };
        number.is_finite().then_some(number)
    }

    /// An AMQP boolean, the number 0 or 1, or the text `true` or `false` in any case.
    pub fn flag(&self, name: &str) -> Option<bool> {
        match (self.0.get(name)?, self.number(name)) {
            (Value::Boolean(flag), _) => Some(*flag),
            (_, Some(number)) => [0.0, 1.0].contains(&number).then_some(number == 1.0),
            _ => self.text(name)?.trim().to_ascii_lowercase().parse().ok(),
        }
    }

    /// Milliseconds since the Unix epoch, given as a number or as an AMQP timestamp in seconds.
    pub fn unix_millis(&self, name: &str) -> Option<f64> {
        match *self.0.get(name)? {
            Value::Timestamp(seconds) => Some(seconds as f64 * 1000.0),
            _ => self.number(name),
        }
    }

    pub fn set(&mut self, name: impl Into<String>, value: Value) -> &mut Self {
        self.0.insert(name.into(), value);
        self
    }

    pub fn set_text(&mut self, name: impl Into<String>, text: impl Into<String>) -> &mut Self {
        self.set(name, Value::LongString(text.into().into()))
    }

    pub fn set_integer(&mut self, name: impl Into<String>, number: i64) -> &mut Self {
        self.set(name, Value::LongLongInt(number))
    }

    /// Whether every number is finite. Erlang has no NaN, so a broker may refuse one.
    pub fn is_finite(&self) -> bool {
        fn finite(value: &Value) -> bool {
            match value {
                Value::Float(number) => number.is_finite(),
                Value::Double(number) => number.is_finite(),
                Value::FieldArray(items) => items.as_slice().iter().all(finite),
                Value::FieldTable(table) => table.inner().values().all(finite),
                _ => true,
            }
        }
        self.0.values().all(finite)
    }

    pub fn into_amqp(self) -> Result<FieldTable, InvalidProperties> {
        let entries = self.0.into_iter();
        let entries =
            entries.map(|(name, value)| Ok((short_string("name of a header", name)?, value)));
        entries.collect::<Result<BTreeMap<_, _>, _>>().map(FieldTable::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_keeps_every_field_and_the_type_of_each_header() {
        let mut properties = Properties {
            content_type: Some("text/plain".into()),
            priority: Some(3),
            timestamp: Some(17),
            kind: Some("resize".into()),
            ..Properties::persistent()
        };
        properties.headers.set("small", Value::ShortInt(-4)).set_text("text", "é");
        assert_eq!(Properties::decode(&properties.encode().unwrap()), Ok(properties));
    }

    #[test]
    fn text_that_amqp_cannot_carry_is_an_error() {
        for id in ["a".repeat(256), "a\0b".to_owned()] {
            let properties = Properties { message_id: Some(id), ..Properties::default() };
            assert_eq!(properties.encode(), Err(InvalidProperties::ShortString("message_id")));
        }
    }

    #[test]
    fn a_number_is_of_any_numeric_type_or_decimal_text() {
        let decimal = |scale, digits: i32| {
            Value::DecimalValue(DecimalValue { scale, value: digits.cast_unsigned() })
        };
        let text = |text: &str| Value::LongString(text.into());
        for (value, number) in [
            (Value::ShortShortUInt(7), Some(7.0)),
            (Value::LongLongInt(1_800_000_000_123), Some(1_800_000_000_123.0)),
            (Value::Float(1.5), Some(1.5)),
            (Value::Double(1500.37), Some(1500.37)),
            (decimal(2, 150_025), Some(1500.25)),
            (decimal(1, -5), Some(-0.5)),
            (text(" -12 "), Some(-12.0)),
            (text("1.5E3"), Some(1500.0)),
            (text("soon"), None),
            (text("inf"), None),
            (Value::Double(f64::NAN), None),
            (Value::Boolean(true), None),
            (Value::Timestamp(5), None),
        ] {
            assert_eq!(Headers::default().set("n", value.clone()).number("n"), number, "{value:?}");
        }
    }
}
