//! The two records of a task, as they are stored: one line of JSON each.

mod lines;
mod writer;

use std::error::Error;

use serde::{Deserialize, Serialize};

pub(crate) use self::{
    lines::{Lines, RecordKey, RecordLine, ShortHash, short_hash},
    writer::RecordWriter,
};
use crate::Time;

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
    /// When the first attempt started. A task that never started has no start, wait or run time.
    pub start_time: Option<Time>,
    pub close_time: Time,
    /// The time from the submit to the first start.
    pub wait_time: Option<f64>,
    /// The time that all attempts took together.
    pub run_time: Option<f64>,
    pub key: Option<String>,
    /// The worker time that its domain was charged. Records of earlier versions of tds have none.
    pub worker_time: Option<f64>,
    /// The units that all attempts used. Records of earlier versions of tds have none.
    pub units: Option<f64>,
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

impl Visibility {
    /// Reads a line of either kind.
    pub(crate) fn parse(json: &[u8]) -> Result<Self, String> {
        let no_record = |error: &dyn Error| format!("it has a line that is no record ({error})");
        // One check of the whole line is faster than one for each of its texts.
        let json = str::from_utf8(json).map_err(|error| no_record(&error))?;
        let task: Self = serde_json::from_str(json).map_err(|error| no_record(&error))?;
        match task.version {
            VERSION => Ok(task),
            other => Err(format!("it has format version {other}, and this tds reads {VERSION}")),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;
    use tds_config::ArchiveKind;
    use tds_wire::{
        Properties,
        control::to_json,
        record::{Attempt, Finished, Task, Terms},
    };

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
            terms: Some(Box::new(Terms { key: "doc".into(), ..Terms::default() })),
            used_us: 900_000,
            used_units: 2.5,
            ..Task::default()
        };
        let (pool, status) = ("render".into(), "completed".into());
        Finished { task, pool, status, closed_us, ..Finished::default() }
    }

    fn stored(kind: ArchiveKind, finished: &Finished) -> serde_json::Value {
        serde_json::from_slice(RecordWriter::new(kind).line(finished).json).unwrap()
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
            "key": "doc", "worker_time": 0.9, "units": 2.5,
        });
        assert_eq!(stored(ArchiveKind::Visibility, &task), expected);
    }

    #[test]
    fn a_history_is_written_as_its_reader_would_write_it_whatever_its_texts() {
        let mut writer = RecordWriter::new(ArchiveKind::History);
        for text in ["plain", "", "\"", "\\", "\n\u{1}é\u{7f}"] {
            let mut over = finished(1, text, Time::now());
            let kind = Some(text.to_owned());
            over.task.properties = Properties { kind, ..Properties::default() }.encode().unwrap();
            let attempt = Attempt { worker: text.into(), error: text.into(), ..Attempt::default() };
            over.task.history.push(attempt);
            (over.task.user, over.error, over.pool) = (text.into(), text.into(), text.into());
            (over.task.body, over.output, over.payloads) = (text.into(), text.into(), true);
            let line = writer.line(&over).json;
            let read: History = serde_json::from_slice(line).unwrap();
            assert_eq!(str::from_utf8(&to_json(&read)), str::from_utf8(line));
            assert_eq!([read.task.task_type.unwrap(), read.task.pool], [text; 2]);
        }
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
    fn a_record_without_key_and_usage_opens() {
        let mut record = stored(ArchiveKind::Visibility, &finished(1, "job", Time::now()));
        let fields = record.as_object_mut().unwrap();
        fields.retain(|name, _| !["key", "worker_time", "units"].contains(&name.as_str()));
        let task = Visibility::parse(&to_json(&record)).unwrap();
        assert_eq!((task.key, task.worker_time, task.units), (None, None, None));
    }

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut record = stored(ArchiveKind::Visibility, &finished(1, "job", Time::now()));
        record["version"] = 2.into();
        assert!(Visibility::parse(&to_json(&record)).unwrap_err().contains("version 2"));
    }
}
