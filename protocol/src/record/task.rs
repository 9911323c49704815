//! A task, as a client packs it and as tds keeps it.

use std::fmt;

use bytes::Bytes;

use crate::{Message, Priority, Properties, header, topology};

/// Tells apart tasks that have the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Uid {
    #[prost(fixed64, tag = "1")]
    pub high: u64,
    #[prost(fixed64, tag = "2")]
    pub low: u64,
}

impl Uid {
    /// A new one.
    pub fn random() -> Self {
        Self::from(rand::random::<u128>())
    }

    /// The id of the task that has this uid and was `given` that id, which may be empty.
    pub fn id(self, given: &str) -> String {
        if given.is_empty() { self.to_string() } else { given.to_owned() }
    }

    /// Reads the 32 hexadecimal digits that it is shown as.
    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self::from)
    }
}

impl From<u128> for Uid {
    fn from(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.high, self.low)
    }
}

/// One task in a pack sent to `tds.tasks`. The routing key and `reply_to` are the pack's.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Submission {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    /// At most 255 bytes. Empty stands for the uid's text.
    #[prost(string, tag = "2")]
    pub id: String,
    /// From [`Properties::encode`]: the type and the headers, `tds-delay-ms` and its kin included.
    #[prost(bytes = "bytes", tag = "3")]
    pub properties: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub body: Bytes,
    /// Only for a result queue that SDKs alone read.
    #[prost(bool, tag = "5")]
    pub packed_result: bool,
}

/// A task between its arrival and its end.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Task {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    /// Empty stands for the uid's text: read it with [`Self::id`].
    #[prost(string, tag = "2")]
    pub given_id: String,
    #[prost(string, tag = "3")]
    pub domain: String,
    #[prost(enumeration = "Priority", tag = "4")]
    pub priority: i32,
    /// As submitted, from [`Properties::encode`].
    #[prost(bytes = "bytes", tag = "5")]
    pub properties: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub body: Bytes,
    /// Empty if nobody wants the result.
    #[prost(string, tag = "7")]
    pub reply_to: String,
    #[prost(bool, tag = "8")]
    pub packed_result: bool,
    /// The `user_id` that the broker vouched for, if any.
    #[prost(string, tag = "9")]
    pub user: String,
    /// Rises with every arrival in a pool, so it also says what a cancel or a purge covers.
    #[prost(uint64, tag = "10")]
    pub arrived_us: u64,
    /// The earliest start of the next attempt.
    #[prost(uint64, tag = "11")]
    pub due_us: u64,
    #[prost(uint64, optional, tag = "12")]
    pub deadline_us: Option<u64>,
    /// Attempts that have started and ended.
    #[prost(uint32, tag = "13")]
    pub attempts: u32,
    #[prost(uint32, tag = "14")]
    pub retries: u32,
    #[prost(uint32, tag = "15")]
    pub interruptions: u32,
    /// The first attempt and the latest ones.
    #[prost(message, repeated, tag = "16")]
    pub history: Vec<Attempt>,
    /// Its place among the tasks of its domain and priority. A retry takes a new one.
    #[prost(uint64, tag = "17")]
    pub order: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Attempt {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    /// The worker's own name, if it gave one.
    #[prost(string, tag = "2")]
    pub worker: String,
    #[prost(uint64, tag = "3")]
    pub started_us: u64,
    #[prost(uint64, tag = "4")]
    pub ended_us: u64,
    /// The name of a [`crate::status::AttemptEnd`].
    #[prost(string, tag = "5")]
    pub outcome: String,
    #[prost(string, tag = "6")]
    pub error: String,
}

impl Task {
    /// The `due_us` of a dead letter on its way back. It is due on arrival, whatever any clock says.
    pub const REPLAYED: u64 = 0;

    /// With these three limits, a history fits in a dead letter's header.
    const MAX_HISTORY: usize = 100;
    const MAX_HISTORY_ERROR: usize = 320;
    const MAX_HISTORY_WORKER: usize = 80;

    pub fn id(&self) -> String {
        self.uid.id(&self.given_id)
    }

    /// The properties were checked on arrival; damaged ones read as none.
    pub fn decoded_properties(&self) -> Properties {
        Properties::decode(&self.properties).unwrap_or_default()
    }

    pub fn remember(&mut self, mut attempt: Attempt) {
        attempt.error.truncate(attempt.error.floor_char_boundary(Self::MAX_HISTORY_ERROR));
        attempt.worker.truncate(attempt.worker.floor_char_boundary(Self::MAX_HISTORY_WORKER));
        if self.history.len() >= Self::MAX_HISTORY {
            self.history.remove(1);
        }
        self.history.reserve_exact(1);
        self.history.push(attempt);
    }

    /// The task as a plain client would submit it to `pool`, with its times made absolute.
    pub fn as_submitted(&self, pool: &str) -> Message {
        let mut properties = self.decoded_properties();
        let priority = properties.priority;
        properties.disarm();
        properties.priority = priority;
        properties.persistent = true;
        if properties.correlation_id.is_none() && properties.message_id.is_none() {
            properties.correlation_id = Some(self.id());
        }
        if !self.reply_to.is_empty() {
            properties.reply_to = Some(self.reply_to.clone());
        }
        let millis = |us: u64| us.div_ceil(1000).cast_signed();
        if self.due_us > self.arrived_us {
            properties.headers.set_integer(header::NOT_BEFORE, millis(self.due_us));
        }
        if let Some(deadline_us) = self.deadline_us {
            properties.headers.set_integer(header::DEADLINE, millis(deadline_us));
        }
        let key = format!("{}.{pool}.{}", self.domain, self.priority());
        Message::new(topology::TASKS, key, properties, self.body.clone())
    }
}
