//! What goes to a worker, and what comes back.

use bytes::Bytes;

use super::{MAX_ERROR, Uid};
use crate::{
    MAX_DELAY_MS, Message, Priority, header,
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
    /// Empty stands for the uid's text.
    #[prost(string, tag = "3")]
    pub id: String,
    #[prost(string, tag = "4")]
    pub domain: String,
    #[prost(enumeration = "Priority", tag = "5")]
    pub priority: i32,
    /// From 1.
    #[prost(uint32, tag = "6")]
    pub attempt: u32,
    /// As submitted: decode them, then [`crate::Properties::disarm`] them.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum OutcomeKind {
    /// Also what a reader takes an unknown kind for.
    Retry = 0,
    Completed = 1,
    Failed = 2,
    Defer = 3,
    Heartbeat = 4,
    /// Handed back without having started. It costs neither an attempt nor its place.
    Unstarted = 5,
    TimedOut = 6,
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

    /// Reads a pack of outcomes, or a plain worker's reply.
    pub fn read(message: &Message) -> Result<Vec<Self>, BrokenPack> {
        let mut outcomes = if pack::is_pack(&message.properties) {
            pack::unpack(&message.body)?
        } else {
            vec![Self::from_plain(message)]
        };
        for outcome in &mut outcomes {
            outcome.error.truncate(outcome.error.floor_char_boundary(MAX_ERROR));
            outcome.delay_ms = outcome.delay_ms.map(|delay| delay.min(MAX_DELAY_MS));
            if outcome.content_type.len() > u8::MAX.into() || outcome.content_type.contains('\0') {
                outcome.content_type.clear();
            }
        }
        Ok(outcomes)
    }

    fn from_plain(message: &Message) -> Self {
        let headers = &message.properties.headers;
        let kind = match headers.text(header::OUTCOME).as_deref() {
            Some("completed") => OutcomeKind::Completed,
            Some("failed") => OutcomeKind::Failed,
            Some("defer") => OutcomeKind::Defer,
            Some("heartbeat") => OutcomeKind::Heartbeat,
            _ if headers.has_value(header::OUTCOME) => OutcomeKind::Retry,
            _ if headers.has_value(header::ERROR) => OutcomeKind::Failed,
            _ => OutcomeKind::Completed,
        };
        let natural = |name| headers.integer(name).and_then(|number| number.try_into().ok());
        Self {
            ticket: Self::ticket_of(message),
            kind: kind.into(),
            output: message.body.clone(),
            error: truncate(&headers.text(header::ERROR).unwrap_or_default(), MAX_ERROR).into(),
            delay_ms: natural(header::DELAY_MS),
            run_us: natural(header::RUN_US),
            content_type: message.properties.content_type.clone().unwrap_or_default(),
        }
    }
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
