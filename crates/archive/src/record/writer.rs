//! Writes the records of finished tasks.
//!
//! Every task gets two, so they are put together from pieces of text. Building the types that read
//! them, and serializing those, takes several times as long.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Serialize;
use tds_config::ArchiveKind;
use tds_wire::record::{Attempt, Finished, Uid};

use super::{RecordKey, RecordLine, VERSION, short_hash};
use crate::{Time, time::SECOND_US};

pub(crate) struct RecordWriter {
    kind: ArchiveKind,
    json: Json,
    /// The properties of the last task, and the type in them. The next mostly has the same.
    last_type: (Bytes, Option<String>),
}

impl RecordWriter {
    pub(crate) fn new(kind: ArchiveKind) -> Self {
        Self { kind, json: Json(Vec::new()), last_type: Default::default() }
    }

    pub(crate) fn line(&mut self, finished: &Finished) -> RecordLine<'_> {
        let task = &finished.task;
        let uid = hexadecimal(task.uid);
        let id = if task.given_id.is_empty() { &uid } else { task.given_id.as_bytes() };
        if !task.properties.iter().eq(&self.last_type.0) {
            self.last_type = (task.properties.clone(), task.decoded_properties().kind);
        }
        let started_us = task.history.first().map(|attempt| attempt.started_us);
        let wait_us = started_us.map(|us| us.saturating_sub(task.arrived_us));
        let run_us = |attempt: &Attempt| attempt.ended_us.saturating_sub(attempt.started_us);
        let run_us = task.history.iter().map(run_us).reduce(u64::saturating_add);

        let json = &mut self.json;
        json.0.clear();
        json.raw(r#"{"version":"#).value(VERSION);
        match task.given_id.as_str() {
            "" => json.raw(r#","id":"#).quoted(&uid),
            given => json.raw(r#","id":"#).text(given),
        }
        json.raw(r#","uid":"#).quoted(&uid);
        json.raw(r#","domain":"#).text(&task.domain);
        json.raw(r#","pool":"#).text(&finished.pool);
        json.raw(r#","type":"#).value(&self.last_type.1);
        json.raw(r#","priority":"#).text(task.priority().as_str());
        json.raw(r#","status":"#).text(&finished.status);
        json.raw(r#","attempts":"#).value(task.attempts);
        json.raw(r#","submit_time":"#).time(Some(task.arrived_us));
        json.raw(r#","start_time":"#).time(started_us);
        json.raw(r#","close_time":"#).time(Some(finished.closed_us));
        json.raw(r#","wait_time":"#).value(wait_us.map(seconds));
        json.raw(r#","run_time":"#).value(run_us.map(seconds));
        json.raw(r#","key":"#).value(task.key());
        json.raw(r#","worker_time":"#).value(seconds(task.used_us));
        json.raw(r#","units":"#).value(task.used_units);
        if self.kind == ArchiveKind::History {
            json.history(finished);
        }
        json.raw("}");
        let (close_time, id_hash) = (time(finished.closed_us), short_hash(id));
        RecordLine { key: RecordKey { close_time, uid: task.uid, id_hash }, json: &json.0 }
    }
}

struct Json(Vec<u8>);

impl Json {
    fn history(&mut self, finished: &Finished) {
        self.raw(r#","user":"#).unless_empty(&finished.task.user);
        self.raw(r#","error":"#).unless_empty(&finished.error);
        self.raw(r#","history":["#);
        for (index, attempt) in finished.task.history.iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            self.raw(r#"{"attempt":"#).value(attempt.number);
            self.raw(r#","worker":"#).unless_empty(&attempt.worker);
            self.raw(r#","start_time":"#).time(Some(attempt.started_us));
            self.raw(r#","end_time":"#).time(Some(attempt.ended_us));
            self.raw(r#","outcome":"#).text(&attempt.outcome);
            self.raw(r#","error":"#).unless_empty(&attempt.error);
            self.raw("}");
        }
        self.raw("]");
        if finished.payloads {
            self.payload("input", &finished.task.body);
            self.payload("output", &finished.output);
        }
    }

    /// JSON takes six bytes for most control characters, so bytes that have them count as binary.
    fn payload(&mut self, name: &str, bytes: &[u8]) {
        let is_text = |byte: &u8| *byte >= b' ' || b"\t\n\r".contains(byte);
        self.raw(",\"").raw(name);
        match str::from_utf8(bytes) {
            Ok(text) if bytes.iter().all(is_text) => self.raw("\":").value(text),
            _ => self.raw("_base64\":").text(&BASE64_STANDARD.encode(bytes)),
        }
    }

    #[inline(always)]
    fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    fn value(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.0, &value).expect("a vector takes any text or number");
    }

    fn text(&mut self, text: &str) {
        // With no early exit, this looks at many bytes at a time.
        let needs_escapes = |any, byte: u8| any | (byte < b' ') | (byte == b'"') | (byte == b'\\');
        if text.bytes().fold(false, needs_escapes) {
            self.value(text);
        } else {
            self.quoted(text.as_bytes());
        }
    }

    /// For a text that needs no escapes.
    #[inline(always)]
    fn quoted(&mut self, text: &[u8]) {
        self.raw("\"").0.extend_from_slice(text);
        self.raw("\"");
    }

    fn unless_empty(&mut self, text: &str) {
        if text.is_empty() { self.value(()) } else { self.text(text) }
    }

    fn time(&mut self, micros: Option<u64>) {
        match micros {
            Some(micros) => self.quoted(&time(micros).text()),
            None => self.value(()),
        }
    }
}

/// As a uid is shown, without the cost of a formatter.
fn hexadecimal(uid: Uid) -> [u8; 32] {
    let mut text = [0; 32];
    let bytes = [uid.high, uid.low].map(u64::to_be_bytes);
    for (digits, byte) in text.as_chunks_mut().0.iter_mut().zip(bytes.as_flattened()) {
        *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    text
}

fn time(micros: u64) -> Time {
    Time::from_micros(micros.try_into().unwrap_or(i64::MAX))
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / SECOND_US as f64
}
