//! What a client gets when its task is over.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Uid;
use crate::{
    Message, Properties, header,
    pack::{self, BrokenPack},
};

/// How a task ended. Records hold the word, so that a reader can pass on one that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Its handler gave an output.
    Completed,
    /// Its handler gave up, or it ran out of retries or interruptions.
    Failed,
    /// Its last attempt ran too long, or sent no heartbeat.
    TimedOut,
    /// Its deadline passed before it could start.
    Expired,
    /// It was cancelled or purged.
    Cancelled,
    /// It was malformed, or over a limit, and never ran.
    Rejected,
}

impl Status {
    pub const ALL: [Self; 6] = [
        Self::Completed,
        Self::Failed,
        Self::TimedOut,
        Self::Expired,
        Self::Cancelled,
        Self::Rejected,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::TimedOut => "timed-out",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|status| status.as_str() == word)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TaskResult {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    /// Empty stands for the uid's text.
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
}

impl TaskResult {
    /// The result as a plain client gets it.
    pub fn into_plain(self, queue: impl Into<String>) -> Message {
        let mut properties = Properties::persistent();
        properties.correlation_id = Some(self.uid.id(&self.id));
        properties.content_type = Some(self.content_type).filter(|text| !text.is_empty());
        let headers = &mut properties.headers;
        if self.status != Status::Completed.as_str() {
            headers.set_text(header::ERROR, self.error);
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
        Ok(vec![Self {
            uid: Uid::parse(&text(header::UID)).unwrap_or_default(),
            id: properties.correlation_id.clone().unwrap_or_default(),
            domain: text(header::DOMAIN),
            pool: text(header::POOL),
            status: text(header::STATUS),
            attempt: attempt.and_then(|number| number.try_into().ok()).unwrap_or(0),
            error: text(header::ERROR),
            output: message.body.clone(),
            content_type: properties.content_type.clone().unwrap_or_default(),
        }])
    }
}
