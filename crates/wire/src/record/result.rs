//! What a client gets when its task is over.

use std::borrow::Cow;

use bytes::Bytes;

use super::{OutputFormat, Uid};
use crate::{
    Message, Properties, header,
    pack::{self, BrokenPack},
};

crate::words! {
    /// How a task ended. Records hold the word, so that a reader can pass on one that it does not know.
    pub enum Status {
        /// Its handler gave an output.
        Completed = "completed",
        /// Its handler gave up, or it ran out of retries or interruptions.
        Failed = "failed",
        /// Its last attempt ran too long, or sent no heartbeat.
        TimedOut = "timed-out",
        /// Its deadline passed before it could start.
        Expired = "expired",
        /// It was cancelled or purged.
        Cancelled = "cancelled",
        /// It was malformed, or over a limit, and never ran.
        Rejected = "rejected",
        /// Another task with the same unique text ran, or will run, in its place.
        Duplicate = "duplicate",
    }
}

/// The task in whose favour a duplicate was left out.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Original {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TaskResult {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    /// An empty id stands for the uid's text.
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(string, tag = "3")]
    pub domain: String,
    #[prost(string, tag = "4")]
    pub pool: String,
    /// The word of a [`Status`].
    #[prost(string, tag = "5")]
    pub status: String,
    /// The number of the last attempt; 0 if none started.
    #[prost(uint32, tag = "6")]
    pub attempt: u32,
    #[prost(string, tag = "7")]
    pub error: String,
    #[prost(bytes = "bytes", tag = "8")]
    pub output: Bytes,
    #[prost(string, tag = "9")]
    pub content_type: String,
    /// See [`OutputFormat::properties`].
    #[prost(bytes = "bytes", tag = "10")]
    pub properties: Bytes,
    #[prost(message, optional, boxed, tag = "11")]
    pub duplicate_of: Option<Box<Original>>,
}

impl TaskResult {
    pub fn format(&self) -> OutputFormat {
        OutputFormat {
            content_type: self.content_type.clone(),
            properties: self.properties.clone(),
        }
    }

    /// A returned task keeps the format that it has, which is its input's.
    pub fn with_format(self, OutputFormat { content_type, properties }: OutputFormat) -> Self {
        if !self.content_type.is_empty() || !self.properties.is_empty() {
            return self;
        }
        Self { content_type, properties, ..self }
    }

    /// The result as a plain client gets it.
    pub fn into_plain(self, queue: impl Into<String>) -> Message {
        let mut properties = Properties { persistent: true, ..self.format().to_properties() };
        properties.correlation_id = Some(self.uid.id(&self.id));
        let headers = &mut properties.headers;
        if self.status != Status::Completed.as_str() {
            headers.set_text(header::ERROR, self.error);
        }
        if let Some(original) = self.duplicate_of {
            headers.set_text(header::DUPLICATE_OF_UID, original.uid.to_string());
            headers.set_text(header::DUPLICATE_OF, original.id);
        }
        headers
            .set_text(header::STATUS, self.status)
            .set_text(header::DOMAIN, self.domain)
            .set_text(header::POOL, self.pool)
            .set_text(header::UID, self.uid.to_string())
            .set_integer(header::ATTEMPT, self.attempt.into());
        Message::to_queue(queue, properties, self.output)
    }

    /// Reads a pack of results, or a plain one.
    pub fn read(message: &Message) -> Result<Vec<Self>, BrokenPack> {
        let properties = &message.properties;
        if pack::is_pack(properties) {
            return pack::unpack(&message.body);
        }
        let text = |name| properties.headers.text(name).map(Cow::into_owned).unwrap_or_default();
        let attempt = properties.headers.integer(header::ATTEMPT);
        let OutputFormat { content_type, properties: others } =
            OutputFormat::of(properties.clone()).unwrap_or_default();
        Ok(vec![Self {
            uid: Uid::parse(&text(header::UID)).unwrap_or_default(),
            id: properties.correlation_id.clone().unwrap_or_default(),
            domain: text(header::DOMAIN),
            pool: text(header::POOL),
            status: text(header::STATUS),
            attempt: attempt.and_then(|number| number.try_into().ok()).unwrap_or(0),
            error: text(header::ERROR),
            output: message.body.clone(),
            content_type,
            properties: others,
            duplicate_of: Uid::parse(&text(header::DUPLICATE_OF_UID))
                .map(|uid| Original { uid, id: text(header::DUPLICATE_OF) }.into()),
        }])
    }
}
