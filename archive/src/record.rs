//! The two records of a task, as they are stored: one line of JSON each.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use tds_config::ArchiveKind;
use tds_wire::{
    control::to_json,
    record::{Attempt, Finished},
};

use crate::{Time, time::SECOND_US};

const VERSION: u32 = 1;

/// What a search sees of a task. Durations are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visibility {
    pub version: u32,
    pub id: String,
    pub uid: String,
    pub domain: String,
    pub pool: String,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    pub priority: String,
    pub status: String,
    pub attempts: u32,
    pub submit_time: Time,
    /// Of the first attempt. A task that never started has no start, wait or run time.
    pub start_time: Option<Time>,
    pub close_time: Time,
    /// From the submit to the first start.
    pub wait_time: Option<f64>,
    /// Of all attempts together.
    pub run_time: Option<f64>,
}

/// The life of a task. Its line also reads as a [`Visibility`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    #[serde(flatten)]
    pub task: Visibility,
    /// The broker user that submitted it, if the client had the broker vouch for one.
    pub user: Option<String>,
    pub error: Option<String>,
    pub history: Vec<AttemptRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_base64: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub attempt: u32,
    pub worker: Option<String>,
    pub start_time: Time,
    pub end_time: Time,
    pub outcome: String,
    pub error: Option<String>,
}

/// A record's JSON, with what decides its place in a store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    pub(crate) close_time: Time,
    pub(crate) uid: String,
    pub(crate) id: String,
    pub(crate) json: Vec<u8>,
}

impl Line {
    pub(crate) fn of(kind: ArchiveKind, finished: &Finished) -> Self {
        let task = Visibility::of(finished);
        match kind {
            ArchiveKind::Visibility => Self::new(to_json(&task), task),
            ArchiveKind::History => {
                let history = History::of(task, finished);
                Self::new(to_json(&history), history.task)
            }
        }
    }

    pub(crate) fn new(mut json: Vec<u8>, task: Visibility) -> Self {
        // It grew by doubling, and a batch has tens of thousands.
        json.shrink_to_fit();
        Self { close_time: task.close_time, uid: task.uid, id: task.id, json }
    }

    /// What it takes in an object.
    pub(crate) fn size(&self) -> usize {
        self.json.len() + 1
    }
}

impl Visibility {
    fn of(finished: &Finished) -> Self {
        let task = &finished.task;
        let started_us = task.history.first().map(|attempt| attempt.started_us);
        let seconds = |micros: u64| micros as f64 / SECOND_US as f64;
        let run_us = |attempt: &Attempt| attempt.ended_us.saturating_sub(attempt.started_us);
        Self {
            version: VERSION,
            id: task.id(),
            uid: task.uid.to_string(),
            domain: task.domain.clone(),
            pool: finished.pool.clone(),
            task_type: task.decoded_properties().kind,
            priority: task.priority().to_string(),
            status: finished.status.clone(),
            attempts: task.attempts,
            submit_time: time(task.arrived_us),
            start_time: started_us.map(time),
            close_time: time(finished.closed_us),
            wait_time: started_us.map(|us| seconds(us.saturating_sub(task.arrived_us))),
            run_time: task.history.iter().map(run_us).reduce(u64::saturating_add).map(seconds),
        }
    }

    /// Reads a line of either kind.
    pub(crate) fn parse(json: &[u8]) -> Result<Self, String> {
        let task: Self = serde_json::from_slice(json)
            .map_err(|error| format!("it has a line that is no record ({error})"))?;
        match task.version {
            VERSION => Ok(task),
            other => Err(format!("it has format version {other}, and this tds reads {VERSION}")),
        }
    }
}

impl History {
    fn of(task: Visibility, finished: &Finished) -> Self {
        let keep = |bytes| if finished.payloads { text_or_base64(bytes) } else { (None, None) };
        let (input, input_base64) = keep(&finished.task.body);
        let (output, output_base64) = keep(&finished.output);
        let attempts = finished.task.history.iter().map(|attempt| AttemptRecord {
            attempt: attempt.number,
            worker: unless_empty(&attempt.worker),
            start_time: time(attempt.started_us),
            end_time: time(attempt.ended_us),
            outcome: attempt.outcome.clone(),
            error: unless_empty(&attempt.error),
        });
        Self {
            task,
            user: unless_empty(&finished.task.user),
            error: unless_empty(&finished.error),
            history: attempts.collect(),
            input,
            input_base64,
            output,
            output_base64,
        }
    }
}

fn time(micros: u64) -> Time {
    Time::from_micros(micros.try_into().unwrap_or(i64::MAX))
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// JSON takes six bytes for most control characters, so bytes that have them count as binary.
fn text_or_base64(bytes: &[u8]) -> (Option<String>, Option<String>) {
    let is_text = |byte: &u8| *byte >= b' ' || b"\t\n\r".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if bytes.iter().all(is_text) => (Some(text.to_owned()), None),
        _ => (None, Some(BASE64_STANDARD.encode(bytes))),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;
    use tds_wire::record::Task;

    use super::*;

    /// A task that ran for one second, and then closed at `closed`.
    pub(crate) fn finished(uid: u128, id: &str, closed: Time) -> Finished {
        let closed_us = closed.micros().cast_unsigned();
        let attempt = Attempt {
            number: 1,
            started_us: closed_us - 1_000_000,
            ended_us: closed_us,
            outcome: "completed".into(),
            ..Attempt::default()
        };
        let task = Task {
            uid: uid.into(),
            given_id: id.into(),
            domain: "acme".into(),
            arrived_us: closed_us - 1_250_000,
            attempts: 1,
            history: vec![attempt],
            ..Task::default()
        };
        let (pool, status) = ("render".into(), "completed".into());
        Finished { task, pool, status, closed_us, ..Finished::default() }
    }

    fn stored(kind: ArchiveKind, finished: &Finished) -> serde_json::Value {
        serde_json::from_slice(&Line::of(kind, finished).json).unwrap()
    }

    #[test]
    fn a_visibility_record_has_the_documented_fields() {
        let task = finished(10, "job", "2026-12-01 08:00".parse().unwrap());
        let expected = json!({
            "version": 1, "id": "job", "uid": format!("{:032x}", 10), "domain": "acme",
            "pool": "render", "type": null, "priority": "default", "status": "completed",
            "attempts": 1, "submit_time": "2026-12-01T07:59:58.750000Z",
            "start_time": "2026-12-01T07:59:59.000000Z",
            "close_time": "2026-12-01T08:00:00.000000Z", "wait_time": 0.25, "run_time": 1.0,
        });
        assert_eq!(stored(ArchiveKind::Visibility, &task), expected);
    }

    #[test]
    fn payloads_are_kept_only_in_a_history_that_asks_for_them() {
        let mut task = finished(1, "job", Time::now());
        (task.task.body, task.output) = ("é\n".into(), vec![0, 255].into());
        assert!(stored(ArchiveKind::History, &task).get("input").is_none());
        task.payloads = true;
        assert!(stored(ArchiveKind::Visibility, &task).get("input").is_none());
        let history = stored(ArchiveKind::History, &task);
        assert_eq!([&history["input"], &history["output_base64"]], ["é\n", "AP8="]);
    }

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut record = stored(ArchiveKind::Visibility, &finished(1, "job", Time::now()));
        record["version"] = 2.into();
        assert!(Visibility::parse(&to_json(&record)).unwrap_err().contains("version 2"));
    }
}
