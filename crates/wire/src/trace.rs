//! The W3C trace context of a task.

use std::fmt;

use crate::{Headers, Properties};

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";

/// The value of a `traceparent` header. Neither id is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub is_sampled: bool,
}

impl TraceParent {
    /// A header that is not valid counts as none, as the standard asks.
    pub fn of(headers: &Headers) -> Option<Self> {
        Self::parse(&headers.text(TRACEPARENT)?)
    }

    /// The same for encoded properties. Those that do not mention the header are not decoded.
    pub fn of_encoded(properties: &[u8]) -> Option<Self> {
        properties.windows(TRACEPARENT.len()).find(|it| *it == TRACEPARENT.as_bytes())?;
        Self::of(&Properties::decode(properties).ok()?.headers)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let mut hex = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field =
                fields.next().filter(|it| it.len() == digits && it.bytes().all(is_digit))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
        // A later version may add fields.
        let is_whole = version > 0 || fields.next().is_none();
        let parent = Self { trace_id, span_id, is_sampled: flags & 1 == 1 };
        (version != 0xff && is_whole && trace_id != 0 && span_id != 0).then_some(parent)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = u8::from(self.is_sampled);
        write!(f, "00-{:032x}-{:016x}-{flags:02x}", self.trace_id, self.span_id)
    }
}

/// Where the spans of a sampled task belong. It is stored with the task, so that every owner of
/// its pool adds to the same trace.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Trace {
    #[prost(fixed64, tag = "1")]
    id_high: u64,
    #[prost(fixed64, tag = "2")]
    id_low: u64,
    /// The client's span, or 0 if the task began the trace.
    #[prost(fixed64, tag = "3")]
    pub client_span: u64,
    /// The ids of the task's spans count up from this one.
    #[prost(fixed64, tag = "4")]
    first_span: u64,
}

impl Trace {
    pub fn new(id: u128, client_span: u64, first_span: u64) -> Self {
        Self { id_high: (id >> 64) as u64, id_low: id as u64, client_span, first_span }
    }

    pub fn id(self) -> u128 {
        u128::from(self.id_high) << 64 | u128::from(self.id_low)
    }

    /// The id of the task's span with this number.
    pub fn span(self, number: u64) -> u64 {
        self.first_span.wrapping_add(number).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_read() {
        let good = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        assert_eq!(TraceParent::parse(good).unwrap().to_string(), good);
        assert!(!TraceParent::parse(&good.replace("-01", "-02")).unwrap().is_sampled);
        assert!(TraceParent::parse(&format!("01{}-more", &good[2..])).is_some());
        for bad in [
            String::new(),
            good.to_uppercase(),
            format!("{good}-more"),
            good.replacen("00", "ff", 1),
            good.replace("0af7", "+af7"),
            good.replace("b7ad6b7169203331", "0000000000000000"),
            good[..50].to_owned(),
        ] {
            assert_eq!(TraceParent::parse(&bad), None, "{bad}");
        }
    }
}
