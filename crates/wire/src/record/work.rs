//! What goes to a worker, and what comes back.

use bytes::Bytes;

use super::{InvalidFormat, MAX_CHECKPOINT, MAX_ERROR, MAX_PROGRESS, OutputFormat, Uid};
use crate::{
    MAX_BODY, MAX_COST, MAX_DELAY_MS, Message, Priority, Properties, header,
    pack::{self, BrokenPack},
    truncate,
};

/// A random key for one forward of one task.
pub type Ticket = u64;

/// One task in a pack for an SDK worker.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Assignment {
    #[prost(fixed64, tag = "1")]
    pub ticket: Ticket,
    #[prost(message, required, tag = "2")]
    pub uid: Uid,
    /// An empty id stands for the uid's text.
    #[prost(string, tag = "3")]
    pub id: String,
    #[prost(string, tag = "4")]
    pub domain: String,
    #[prost(enumeration = "Priority", tag = "5")]
    pub priority: i32,
    /// The first attempt is 1.
    #[prost(uint32, tag = "6")]
    pub attempt: u32,
    /// They are as they were submitted, so decode them and then [`crate::Properties::disarm`] them.
    #[prost(bytes = "bytes", tag = "7")]
    pub properties: Bytes,
    #[prost(bytes = "bytes", tag = "8")]
    pub body: Bytes,
    #[prost(string, tag = "9")]
    pub user: String,
    /// The worker stops the handler this long after its start, and reports `TimedOut`.
    #[prost(uint64, optional, tag = "10")]
    pub timeout_ms: Option<u64>,
    /// How often to report `Heartbeat` while the handler runs.
    #[prost(uint64, tag = "11")]
    pub heartbeat_ms: u64,
    /// A rate limit waits to hear of the start, so the first heartbeat should come at once.
    #[prost(bool, tag = "12")]
    pub report_start: bool,
    /// The last checkpoint of an earlier attempt. It is empty if there is none.
    #[prost(bytes = "bytes", tag = "13")]
    pub checkpoint: Bytes,
}

impl Assignment {
    /// The tickets in a message for workers of either kind.
    pub fn tickets_in(message: &Message) -> Vec<Ticket> {
        if !pack::is_pack(&message.properties) {
            return vec![Outcome::ticket_of(message)];
        }
        let assignments = pack::unpack::<Self>(&message.body).unwrap_or_default();
        assignments.iter().map(|assignment| assignment.ticket).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum OutcomeKind {
    /// A reader also takes an unknown kind for this one.
    Retry = 0,
    Completed = 1,
    Failed = 2,
    Defer = 3,
    Heartbeat = 4,
    /// Handed back without having started. It costs neither an attempt nor its place.
    Unstarted = 5,
    TimedOut = 6,
}

crate::words! {
    /// What a worker that was told to back off wants nothing more started of.
    pub enum Hold {
        /// The tasks of this domain that have this task's key.
        Key = "key",
        /// The tasks of this task's domain.
        Domain = "domain",
        /// Every task of the pool.
        Pool = "pool",
    }
}

/// What a worker reports about one attempt. The message's `app_id` names the worker.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Outcome {
    #[prost(fixed64, tag = "1")]
    pub ticket: Ticket,
    #[prost(enumeration = "OutcomeKind", tag = "2")]
    pub kind: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub output: Bytes,
    #[prost(string, tag = "4")]
    pub error: String,
    #[prost(uint64, optional, tag = "5")]
    pub delay_ms: Option<u64>,
    /// The run time; so far, in a heartbeat.
    #[prost(uint64, optional, tag = "6")]
    pub run_us: Option<u64>,
    #[prost(string, tag = "7")]
    pub content_type: String,
    /// See [`OutputFormat::properties`].
    #[prost(bytes = "bytes", tag = "8")]
    pub properties: Bytes,
    /// The units that the attempt did use; so far, in a heartbeat.
    #[prost(double, optional, tag = "9")]
    pub cost: Option<f64>,
    /// The word of a [`Hold`], or empty.
    #[prost(string, tag = "10")]
    pub hold: String,
    /// How long the hold lasts. A plain reply's `tds-delay-ms` is both this and the delay.
    #[prost(uint64, optional, tag = "11")]
    pub hold_ms: Option<u64>,
    /// The worker knows that the task is safe to repeat, although it was sent as at-most-once.
    #[prost(bool, tag = "12")]
    pub may_repeat: bool,
    /// How far the attempt has come. Only a heartbeat's counts.
    #[prost(string, tag = "13")]
    pub progress: String,
    /// What the task's next attempt gets. An empty one removes the last.
    #[prost(bytes = "bytes", optional, tag = "14")]
    pub checkpoint: Option<Bytes>,
}

impl Outcome {
    pub fn new(ticket: Ticket, kind: OutcomeKind) -> Self {
        Self { ticket, kind: kind.into(), ..Self::default() }
    }

    /// The `correlation_id` of a plain delivery.
    pub fn ticket_text(ticket: Ticket) -> String {
        format!("{ticket:016x}")
    }

    /// The ticket in a plain message. One that tds never issued reads as 0, which matches nothing.
    pub fn ticket_of(message: &Message) -> Ticket {
        let text = message.properties.correlation_id.as_deref().unwrap_or_default();
        Ticket::from_str_radix(text, 16).unwrap_or(0)
    }

    pub fn format(&self) -> OutputFormat {
        OutputFormat {
            content_type: self.content_type.clone(),
            properties: self.properties.clone(),
        }
    }

    /// Fails the task if its client could not be told how to decode the output.
    pub fn set_format(&mut self, format: Result<OutputFormat, InvalidFormat>) {
        match format {
            Ok(format) => {
                (self.content_type, self.properties) = (format.content_type, format.properties);
            }
            Err(error) => self.discard_output(error.to_string()),
        }
    }

    fn discard_output(&mut self, reason: String) {
        (self.output, self.content_type, self.properties) = Default::default();
        if matches!(self.kind(), OutcomeKind::Completed | OutcomeKind::Failed) {
            (self.kind, self.error) = (OutcomeKind::Failed.into(), reason);
        }
    }

    /// Reads a pack of outcomes, or a plain worker's reply.
    pub fn read(message: &Message) -> Result<Vec<Self>, BrokenPack> {
        let mut outcomes: Vec<Self> = if pack::is_pack(&message.properties) {
            let mut packed: Vec<Self> = pack::unpack(&message.body)?;
            packed.iter_mut().for_each(Self::check_packed_format);
            packed
        } else {
            vec![Self::from_plain(message)]
        };
        for outcome in &mut outcomes {
            outcome.error.truncate(outcome.error.floor_char_boundary(MAX_ERROR));
            outcome.delay_ms = outcome.delay_ms.map(|delay| delay.min(MAX_DELAY_MS));
            outcome.hold_ms = outcome.hold_ms.map(|time| time.min(MAX_DELAY_MS));
            outcome.progress.truncate(outcome.progress.floor_char_boundary(MAX_PROGRESS));
            // A copy, or the task would keep the whole message in memory.
            let checkpoint = outcome.checkpoint.take().filter(|it| it.len() <= MAX_CHECKPOINT);
            outcome.checkpoint = checkpoint.as_deref().map(Bytes::copy_from_slice);
            outcome.cost = outcome.cost.filter(|&cost| is_cost(cost));
            if outcome.content_type.len() > u8::MAX.into() || outcome.content_type.contains('\0') {
                outcome.content_type.clear();
            }
            let size = outcome.output.len();
            if size > MAX_BODY {
                outcome.discard_output(format!(
                    "the output has {size} bytes, and may have {MAX_BODY}"
                ));
            }
        }
        Ok(outcomes)
    }

    /// A pack can hold what the broker would refuse in a result, or act on.
    fn check_packed_format(&mut self) {
        if !self.properties.is_empty() {
            let content_type = Some(self.content_type.clone());
            let decoded = Properties::decode(&self.properties).map_err(InvalidFormat::from);
            self.set_format(
                decoded.and_then(|it| OutputFormat::of(Properties { content_type, ..it })),
            );
        }
    }

    /// What it holds and for how many milliseconds, if it says both.
    pub fn hold(&self) -> Option<(Hold, u64)> {
        Hold::parse(&self.hold).zip(self.hold_ms)
    }

    /// What is wrong with a header of a plain reply. The rest of the reply still counts.
    pub fn flaw(message: &Message) -> Option<String> {
        let headers = &message.properties.headers;
        let is_unreadable = |name: &&str| headers.has_value(name) && headers.number(name).is_none();
        let hold = headers.has_value(header::HOLD).then(|| headers.text(header::HOLD));
        if let Some(name) = [header::DELAY_MS, header::RUN_US].into_iter().find(is_unreadable) {
            Some(format!("the worker's {name} is not a number"))
        } else if headers.has_value(header::COST)
            && !headers.number(header::COST).is_some_and(is_cost)
        {
            Some(format!("the worker's tds-cost must be a number from 0 to {MAX_COST}"))
        } else if hold.as_ref().is_some_and(|word| word.as_deref().and_then(Hold::parse).is_none())
        {
            Some("the worker's tds-hold must be key, domain or pool".into())
        } else if headers.has_value(header::CHECKPOINT)
            && headers.bytes(header::CHECKPOINT).is_none_or(|it| it.len() > MAX_CHECKPOINT)
        {
            Some(format!(
                "the worker's tds-checkpoint must be text or bytes, and at most {MAX_CHECKPOINT} of them"
            ))
        } else {
            (hold.is_some() && !headers.has_value(header::DELAY_MS))
                .then(|| "the worker's tds-hold needs a tds-delay-ms".into())
        }
    }

    fn from_plain(message: &Message) -> Self {
        let headers = &message.properties.headers;
        let kind = match headers.text(header::OUTCOME).as_deref() {
            Some("completed") => OutcomeKind::Completed,
            Some("failed") => OutcomeKind::Failed,
            Some("defer") => OutcomeKind::Defer,
            Some("heartbeat") => OutcomeKind::Heartbeat,
            Some("unstarted") => OutcomeKind::Unstarted,
            _ if headers.has_value(header::OUTCOME) => OutcomeKind::Retry,
            _ if headers.has_value(header::ERROR) => OutcomeKind::Failed,
            _ => OutcomeKind::Completed,
        };
        // A delay that was computed from a moment already past is negative, and means none.
        let natural = |name| headers.number(name).map(|number| number.ceil() as u64);
        let mut outcome = Self {
            output: message.body.clone(),
            error: truncate(&headers.text(header::ERROR).unwrap_or_default(), MAX_ERROR).into(),
            delay_ms: natural(header::DELAY_MS),
            run_us: natural(header::RUN_US),
            cost: headers.number(header::COST),
            hold: headers.text(header::HOLD).unwrap_or_default().into_owned(),
            hold_ms: natural(header::DELAY_MS),
            progress: (headers.text(header::PROGRESS).map(Into::into))
                .or_else(|| headers.number(header::PROGRESS).map(|number| number.to_string()))
                .unwrap_or_default(),
            checkpoint: headers.bytes(header::CHECKPOINT).map(Bytes::copy_from_slice),
            may_repeat: headers.flag(header::AT_MOST_ONCE) == Some(false),
            ..Self::new(Self::ticket_of(message), kind)
        };
        match kind {
            OutcomeKind::Completed | OutcomeKind::Failed => {
                outcome.set_format(OutputFormat::of(message.properties.clone()));
            }
            OutcomeKind::Retry | OutcomeKind::Defer if let Some(flaw) = Self::flaw(message) => {
                // Deferred with no delay, the task would go round as fast as its worker answers.
                if outcome.delay_ms.is_none() && headers.has_value(header::DELAY_MS) {
                    outcome.set_kind(OutcomeKind::Retry);
                }
                outcome.error = match outcome.error.as_str() {
                    "" => flaw,
                    reason => format!("{flaw}; its reason: {reason}"),
                };
            }
            _ => {}
        }
        outcome
    }
}

fn is_cost(units: f64) -> bool {
    (0.0..=MAX_COST as f64).contains(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_reply_means_what_its_headers_say() {
        for (word, error, kind) in [
            (None, None, OutcomeKind::Completed),
            (None, Some("boom"), OutcomeKind::Failed),
            (Some("completed"), Some("a warning"), OutcomeKind::Completed),
            (Some("retry"), None, OutcomeKind::Retry),
            (Some("snooze"), None, OutcomeKind::Retry),
            (Some("defer"), None, OutcomeKind::Defer),
        ] {
            let mut reply = Message::default();
            reply.properties.correlation_id = Some(Outcome::ticket_text(77));
            for (name, text) in [(header::OUTCOME, word), (header::ERROR, error)] {
                if let Some(text) = text {
                    reply.properties.headers.set_text(name, text);
                }
            }
            let read = Outcome::read(&reply).unwrap();
            assert_eq!((read[0].ticket, read[0].kind()), (77, kind), "{word:?} {error:?}");
        }
    }
}
