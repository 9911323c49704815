//! Reads each frame before lapin does.
//!
//! lapin ends the connection on a frame that it cannot parse, and the broker would deliver the same
//! message again for ever. RabbitMQ passes on such frames from other clients, so they are repaired
//! here. The filter also notes what lapin does not tell reliably: the broker's version, which
//! messages were returned, and over which queue the broker has closed the connection.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use amq_protocol::{
    frame::{AMQPFrame, parse_frame},
    protocol::{AMQPClass, basic, connection},
};
use parking_lot::Mutex;
use tds_wire::{Value, header};

use crate::UnavailableQueues;

/// A frame is: type (1 byte), channel (2), payload length (4), payload, end marker (1).
const FRAME_START: usize = 7;
const FRAME_END: u8 = 0xCE;
const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
/// A method's arguments follow its class and method ids.
const ARGUMENTS: usize = FRAME_START + 4;
/// Properties follow the class, a weight and the body's size.
const PROPERTIES: usize = FRAME_START + 12;
const ONLY_HEADERS: [u8; 2] = [0x20, 0];

const CONNECTION_START: [u8; 4] = [0, 10, 0, 10];
const CONNECTION_CLOSE: [u8; 4] = [0, 10, 0, 50];
const BASIC_RETURN: [u8; 4] = [0, 60, 0, 50];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
const BASIC_GET_OK: [u8; 4] = [0, 60, 0, 71];
const INTERNAL_ERROR: u16 = 541;
/// The delivery tag and the redelivered flag.
const TAG_AND_FLAG: usize = 9;

/// Just under the 128 KiB that a frame usually may have.
const MAX_HEADER_FRAME: usize = 120 << 10;
const MAX_FRAME: usize = 16 << 20;
const MALFORMED_SAMPLE: usize = 2048;
const RETURNED_KEYS_KEPT: usize = 4096;

/// What the filter has seen on one connection.
#[derive(Debug, Default)]
pub(super) struct FrameNotes {
    pub(super) version: OnceLock<String>,
    pub(super) unavailable: UnavailableQueues,
    returns: AtomicU64,
    returned: Mutex<HashMap<u16, Returned>>,
}

/// One channel's returns. Another channel's, however many, must not pass for them.
#[derive(Debug, Default)]
struct Returned {
    /// The number of each routing key's latest return.
    latest: HashMap<String, u64>,
    /// The keys of the returns up to this one are no longer known.
    forgotten: u64,
}

impl FrameNotes {
    pub(super) fn new(unavailable: UnavailableQueues) -> Self {
        Self { unavailable, ..Self::default() }
    }

    pub(super) fn returns(&self) -> u64 {
        self.returns.load(Ordering::Acquire)
    }

    /// Whether a message with this key may have been returned since [`Self::returns`] was `count`.
    /// A return comes before its confirm, so this never misses one.
    pub(super) fn returned_since(&self, count: u64, channel: u16, key: &str) -> bool {
        if self.returns() == count {
            return false;
        }
        let returned = self.returned.lock();
        returned
            .get(&channel)
            .is_some_and(|it| *it.latest.get(key).unwrap_or(&it.forgotten) > count)
    }

    fn note(&self, frame: &[u8]) {
        let Ok((_, AMQPFrame::Method(channel, method))) = parse_frame(frame) else { return };
        match method {
            AMQPClass::Basic(basic::AMQPMethod::Return(it)) => {
                let mut returned = self.returned.lock();
                let Returned { latest, forgotten } = returned.entry(channel).or_default();
                if latest.len() == RETURNED_KEYS_KEPT {
                    // The older half, whose confirms are most likely long past.
                    let mut numbers: Vec<u64> = latest.values().copied().collect();
                    *forgotten = *numbers.select_nth_unstable(RETURNED_KEYS_KEPT / 2).1;
                    latest.retain(|_, number| number > forgotten);
                }
                let number = self.returns.fetch_add(1, Ordering::AcqRel) + 1;
                latest.insert(it.routing_key.into(), number);
            }
            AMQPClass::Connection(connection::AMQPMethod::Close(it))
                if it.reply_code == INTERNAL_ERROR =>
            {
                self.unavailable.add_from(it.reply_text.as_str());
            }
            AMQPClass::Connection(connection::AMQPMethod::Start(it)) => {
                if let Some(Value::LongString(version)) =
                    it.server_properties.inner().get("version")
                {
                    self.version.get_or_init(|| version.to_string());
                }
            }
            _ => {}
        }
    }
}

/// Turns the bytes from a broker into frames that lapin accepts.
#[derive(Debug, Default)]
pub struct FrameFilter {
    partial: Vec<u8>,
    notes: Arc<FrameNotes>,
}

impl FrameFilter {
    pub(super) fn new(notes: Arc<FrameNotes>) -> Self {
        Self { partial: Vec::new(), notes }
    }

    /// Appends to `out` every frame that `received` completes.
    pub fn feed(&mut self, received: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        self.partial.extend_from_slice(received);
        let mut done = 0;
        while let Some(&[_, _, _, a, b, c, d]) = self.partial.get(done..done + FRAME_START) {
            let payload = u32::from_be_bytes([a, b, c, d]) as usize;
            if payload > MAX_FRAME {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak AMQP"));
            }
            let end = done + FRAME_START + payload + 1;
            let Some(frame) = self.partial.get_mut(done..end) else { break };
            pass_on(frame, &self.notes, out);
            done = end;
        }
        self.partial.drain(..done);
        Ok(())
    }
}

fn pass_on(frame: &mut [u8], notes: &FrameNotes, out: &mut Vec<u8>) {
    let method = frame.get(FRAME_START..ARGUMENTS).and_then(|ids| <[u8; 4]>::try_from(ids).ok());
    match (frame[0], method) {
        // Consumer tag, exchange and routing key; then the last two alone.
        (METHOD_FRAME, Some(BASIC_DELIVER)) => mend_strings(frame, &[0, TAG_AND_FLAG, 0]),
        (METHOD_FRAME, Some(BASIC_GET_OK)) => mend_strings(frame, &[TAG_AND_FLAG, 0]),
        (METHOD_FRAME, Some(BASIC_RETURN | CONNECTION_START | CONNECTION_CLOSE)) => {
            notes.note(frame)
        }
        (HEADER_FRAME, _) if frame.len() > PROPERTIES && !is_readable(frame) => {
            return replace_properties(frame, out);
        }
        _ => {}
    }
    out.extend_from_slice(frame);
}

fn is_readable(frame: &[u8]) -> bool {
    frame.len() <= MAX_HEADER_FRAME && parse_frame(frame).is_ok()
}

/// Makes a method's short strings UTF-8. Each follows the last after a gap of fixed-size arguments.
fn mend_strings(frame: &mut [u8], gaps: &[usize]) {
    let mut at = ARGUMENTS;
    for gap in gaps {
        let Some(&length) = frame.get(at + gap) else { return };
        let start = at + gap + 1;
        at = start + usize::from(length);
        let Some(text) = frame.get_mut(start..at) else { return };
        if str::from_utf8(text).is_err() {
            text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        }
    }
}

/// Writes the frame with a single header that holds the start of its real properties.
fn replace_properties(frame: &[u8], out: &mut Vec<u8>) {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let sample = &frame[PROPERTIES..(frame.len() - 1).min(PROPERTIES + MALFORMED_SAMPLE)];
    let name = header::MALFORMED.as_bytes();
    let table = sized(&[&[name.len() as u8], name, b"x", &sized(sample)].concat());
    out.extend_from_slice(&frame[..3]);
    out.extend(sized(&[&frame[FRAME_START..PROPERTIES], &ONLY_HEADERS, &table].concat()));
    out.push(FRAME_END);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[&[u8]]) -> Vec<u8> {
        let payload = payload.concat();
        [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), &payload, &[FRAME_END]].concat()
    }

    /// Feeds it a byte at a time, as a slow network would.
    fn through(filter: &mut FrameFilter, frame: &[u8]) -> AMQPFrame {
        let mut out = Vec::new();
        frame.chunks(1).for_each(|byte| filter.feed(byte, &mut out).unwrap());
        parse_frame(&out[..]).unwrap().1
    }

    #[test]
    fn a_routing_key_that_is_not_utf8_is_made_readable() {
        let deliver =
            frame(METHOD_FRAME, &[&BASIC_DELIVER, b"\x01c", &[0; 9], b"\0", b"\x03a\xFFb"]);
        assert!(parse_frame(&deliver[..]).is_err());
        let AMQPFrame::Method(1, AMQPClass::Basic(basic::AMQPMethod::Deliver(method))) =
            through(&mut FrameFilter::default(), &deliver)
        else {
            panic!("not a delivery");
        };
        assert_eq!(method.routing_key.as_str(), "a?b");
    }

    #[test]
    fn unreadable_properties_become_one_header_and_the_body_size_stays() {
        let bad_id = b"\x04\x00\x02\xFF\xFE";
        let content = frame(HEADER_FRAME, &[&[0, 60, 0, 0], &5u64.to_be_bytes(), bad_id]);
        let AMQPFrame::Header(1, content) = through(&mut FrameFilter::default(), &content) else {
            panic!("not a content header");
        };
        let properties = tds_wire::Properties::from_amqp(&content.properties);
        assert_eq!(properties.headers.bytes(header::MALFORMED), Some(&bad_id[..]));
        assert_eq!(content.body_size, 5);
    }

    #[test]
    fn a_return_is_blamed_on_its_own_channel_and_key_only() {
        let mut filter = FrameFilter::default();
        through(&mut filter, &frame(METHOD_FRAME, &[&BASIC_RETURN, &[1, 56, 0, 0], b"\x04gone"]));
        let seen = &filter.notes;
        assert!(seen.returned_since(0, 1, "gone"));
        assert!(!seen.returned_since(0, 1, "there") && !seen.returned_since(0, 2, "gone"));
        assert!(!seen.returned_since(1, 1, "gone"));
    }

    #[test]
    fn a_flood_of_returns_is_blamed_on_no_other_key_or_channel() {
        let mut filter = FrameFilter::default();
        let mut give_back = |key: &str| {
            let start = [1, 56, 0, 0, key.len() as u8];
            through(&mut filter, &frame(METHOD_FRAME, &[&BASIC_RETURN, &start, key.as_bytes()]));
            filter.notes.clone()
        };
        let seen = (0..10_000).map(|_| give_back("gone")).last().unwrap();
        assert!(seen.returned_since(0, 1, "gone") && !seen.returned_since(0, 1, "there"));
        (0..10_000).for_each(|number| drop(give_back(&number.to_string())));
        assert!(seen.returned_since(0, 1, "gone") && !seen.returned_since(0, 2, "gone"));
    }
}
