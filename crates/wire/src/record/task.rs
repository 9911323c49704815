//! A task, as a client packs it and as tds keeps it.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;

use crate::{
    Action, Message, Priority, Properties, TaskOptions, header, route, topology, trace::Trace,
};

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
    /// It has at most 255 bytes. An empty id stands for the uid's text.
    #[prost(string, tag = "2")]
    pub id: String,
    /// The type and the headers, with the task's options, as [`Properties::encode`] writes them.
    #[prost(bytes = "bytes", tag = "3")]
    pub properties: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub body: Bytes,
    /// Set it only for a result queue that SDKs alone read.
    #[prost(bool, tag = "5")]
    pub packed_result: bool,
}

/// A task between its arrival and its end.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Task {
    #[prost(message, required, tag = "1")]
    pub uid: Uid,
    /// An empty id stands for the uid's text, so read it with [`Self::id`].
    #[prost(string, tag = "2")]
    pub given_id: String,
    #[prost(string, tag = "3")]
    pub domain: String,
    #[prost(enumeration = "Priority", tag = "4")]
    pub priority: i32,
    /// They are as they were submitted, encoded by [`Properties::encode`].
    #[prost(bytes = "bytes", tag = "5")]
    pub properties: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub body: Bytes,
    /// It is empty if nobody wants the result.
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
    /// `reply_to` came from `tds-return-to`: it gets the task itself, and only if that did not complete.
    #[prost(bool, tag = "18")]
    pub wants_return: bool,
    /// Most tasks have none, and are smaller for it.
    #[prost(message, optional, boxed, tag = "19")]
    pub terms: Option<Box<Terms>>,
    /// The worker time that all its attempts took.
    #[prost(uint64, tag = "20")]
    pub used_us: u64,
    /// The units that all its attempts used.
    #[prost(double, tag = "21")]
    pub used_units: f64,
    /// It is no term, because a dispatcher that does not know it can still run the task.
    #[prost(bool, tag = "22")]
    pub keeps_output: bool,
}

/// The options of a task that its pool acts on whenever it is about to start.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Terms {
    #[prost(double, optional, tag = "1")]
    pub cost: Option<f64>,
    /// It is empty if the task has no key.
    #[prost(string, tag = "2")]
    pub key: String,
    #[prost(bool, tag = "3")]
    pub at_most_once: bool,
    #[prost(bool, tag = "4")]
    pub reports_start: bool,
    /// The dispatcher made up its uid, so a second copy would have another.
    #[prost(bool, tag = "5")]
    pub is_plain: bool,
    /// It belongs to the side backlog of its key.
    #[prost(bool, tag = "6")]
    pub is_aside: bool,
    /// It has one in a delay tier, if it must have only one copy.
    #[prost(message, optional, tag = "7")]
    pub mark: Option<Mark>,
    /// It is empty unless the task is unique.
    #[prost(string, tag = "8")]
    pub unique: String,
    #[prost(uint64, tag = "9")]
    pub unique_for_ms: u64,
    #[prost(uint64, optional, tag = "10")]
    pub debounce_ms: Option<u64>,
    /// It is debounced, and a later task may yet take its place.
    #[prost(bool, tag = "11")]
    pub is_settling: bool,
    /// The name of the schedule that made it, if one did.
    #[prost(string, tag = "12")]
    pub schedule: String,
    /// The last that a worker has saved, or empty.
    #[prost(bytes = "bytes", tag = "13")]
    pub checkpoint: Bytes,
    /// It has one if it was sampled.
    #[prost(message, optional, tag = "15")]
    pub trace: Option<Trace>,
}

/// Which owner of a pool stored something, and when. No two things have the same.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Mark {
    #[prost(fixed64, tag = "1")]
    pub owner: u64,
    #[prost(uint64, tag = "2")]
    pub stamp: u64,
}

impl Mark {
    /// Owners are random numbers, so this is as unique as the mark.
    pub fn id(self) -> u64 {
        self.owner.wrapping_add(self.stamp)
    }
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

    /// Takes on what its sender asked for. `arrived_us` must be set.
    pub fn apply(&mut self, options: &TaskOptions) {
        let micros = |duration: Duration| duration.as_micros().try_into().unwrap_or(u64::MAX);
        let moment = |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, micros);
        let delayed_us = self.arrived_us.saturating_add(options.delay.map_or(0, micros));
        self.due_us = delayed_us.max(options.not_before.map_or(0, moment));
        self.deadline_us = options.deadline.map(moment);
        // Whoever is told that a task is a duplicate will want the output of this one.
        self.keeps_output = options.keep_output.unwrap_or(options.unique.is_some());
        let terms = Terms {
            cost: options.cost,
            key: options.key.clone().unwrap_or_default(),
            at_most_once: options.at_most_once.unwrap_or(false),
            reports_start: options.reports_start.unwrap_or(false),
            unique: options.unique.clone().unwrap_or_default(),
            unique_for_ms: options.unique_for.map_or(0, micros).div_ceil(1000),
            debounce_ms: options.debounce.map(|period| micros(period).div_ceil(1000)),
            ..Terms::default()
        };
        self.terms = (terms != Terms::default()).then(|| Box::new(terms));
    }

    /// The units that an attempt is expected to use.
    pub fn cost(&self) -> f64 {
        self.terms.as_ref().and_then(|terms| terms.cost).unwrap_or(1.0)
    }

    pub fn key(&self) -> Option<&str> {
        self.terms.as_ref().map(|terms| terms.key.as_str()).filter(|key| !key.is_empty())
    }

    pub fn trace(&self) -> Option<Trace> {
        self.terms.as_ref()?.trace
    }

    pub fn is_unique(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| !terms.unique.is_empty())
    }

    pub fn checkpoint(&self) -> Option<&Bytes> {
        self.terms.as_ref().map(|terms| &terms.checkpoint).filter(|it| !it.is_empty())
    }

    pub fn is_at_most_once(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.at_most_once)
    }

    /// The task as a plain client would submit it to `pool`, with its times made absolute.
    pub fn as_submitted(&self, pool: &str) -> Message {
        let mut properties = self.decoded_properties();
        let time = |us| UNIX_EPOCH + Duration::from_micros(us);
        let mut options = TaskOptions::read_valid(&properties.headers, self.arrived_us);
        options.delay = None;
        options.not_before = (self.due_us > self.arrived_us).then(|| time(self.due_us));
        options.deadline = self.deadline_us.map(time);
        let priority = properties.priority;
        properties.disarm();
        properties.priority = priority;
        properties.persistent = true;
        if properties.correlation_id.is_none() && properties.message_id.is_none() {
            properties.correlation_id = Some(self.id());
        }
        match self.reply_to.clone() {
            queue if queue.is_empty() => {}
            queue if self.wants_return => _ = properties.headers.set_text(header::RETURN_TO, queue),
            queue => properties.reply_to = Some(queue),
        }
        options.write(&mut properties.headers);
        let key = self.routing_key(pool);
        Message::new(topology::TASKS, key, properties, self.body.clone())
    }

    /// The key that submits it to `pool`.
    pub fn routing_key(&self, pool: &str) -> String {
        route::key(&self.domain, pool, Action::Submit(self.priority()))
    }
}
