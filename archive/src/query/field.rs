//! The fields that a query can name.

use crate::{Time, Visibility, time::SECOND_US};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Id,
    Uid,
    Domain,
    Pool,
    Type,
    Priority,
    Status,
    Attempts,
    SubmitTime,
    StartTime,
    CloseTime,
    WaitTime,
    RunTime,
}

pub(super) const FIELDS: [(&str, Field); 13] = [
    ("id", Field::Id),
    ("uid", Field::Uid),
    ("domain", Field::Domain),
    ("pool", Field::Pool),
    ("type", Field::Type),
    ("priority", Field::Priority),
    ("status", Field::Status),
    ("attempts", Field::Attempts),
    ("submit_time", Field::SubmitTime),
    ("start_time", Field::StartTime),
    ("close_time", Field::CloseTime),
    ("wait_time", Field::WaitTime),
    ("run_time", Field::RunTime),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sort {
    Text,
    Count,
    Time,
    Duration,
}

/// Times and durations are whole microseconds, which a float holds exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Number(f64),
}

impl Field {
    pub(super) fn named(name: &str) -> Option<Self> {
        FIELDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, field)| *field)
    }

    pub(super) fn sort(self) -> Sort {
        match self {
            Self::Attempts => Sort::Count,
            Self::SubmitTime | Self::StartTime | Self::CloseTime => Sort::Time,
            Self::WaitTime | Self::RunTime => Sort::Duration,
            _ => Sort::Text,
        }
    }

    pub(super) fn of(self, task: &Visibility) -> Option<Value<'_>> {
        let time = |time: Time| Value::Number(time.micros() as f64);
        let duration = |seconds: f64| Value::Number((seconds * SECOND_US as f64).round());
        Some(match self {
            Self::Id => Value::Text(&task.id),
            Self::Uid => Value::Text(&task.uid),
            Self::Domain => Value::Text(&task.domain),
            Self::Pool => Value::Text(&task.pool),
            Self::Type => Value::Text(task.task_type.as_ref()?),
            Self::Priority => Value::Text(&task.priority),
            Self::Status => Value::Text(&task.status),
            Self::Attempts => Value::Number(task.attempts.into()),
            Self::SubmitTime => time(task.submit_time),
            Self::StartTime => time(task.start_time?),
            Self::CloseTime => time(task.close_time),
            Self::WaitTime => duration(task.wait_time?),
            Self::RunTime => duration(task.run_time?),
        })
    }
}
