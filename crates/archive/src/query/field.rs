//! The fields that a query can name.

use crate::{Time, Visibility, time::SECOND_US};

#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) kind: FieldType,
    /// It gives `None` for a task that has no such value.
    pub(super) of: Getter,
}

type Getter = fn(&Visibility) -> Option<Value<'_>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FieldType {
    Text,
    Number,
    Time,
    Duration,
}

/// Times and durations are whole microseconds, which a float holds exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Number(f64),
}

pub(super) const ID: Field = Field::new("id", FieldType::Text, |task| Some(Value::Text(&task.id)));
pub(super) const CLOSE_TIME: &str = "close_time";

pub(super) const FIELDS: [Field; 16] = [
    ID,
    Field::new("uid", FieldType::Text, |task| Some(Value::Text(&task.uid))),
    Field::new("domain", FieldType::Text, |task| Some(Value::Text(&task.domain))),
    Field::new("pool", FieldType::Text, |task| Some(Value::Text(&task.pool))),
    Field::new("type", FieldType::Text, |task| task.task_type.as_deref().map(Value::Text)),
    Field::new("priority", FieldType::Text, |task| Some(Value::Text(&task.priority))),
    Field::new("status", FieldType::Text, |task| Some(Value::Text(&task.status))),
    Field::new("attempts", FieldType::Number, |task| Some(Value::Number(task.attempts.into()))),
    Field::new("submit_time", FieldType::Time, |task| Some(time(task.submit_time))),
    Field::new("start_time", FieldType::Time, |task| task.start_time.map(time)),
    Field::new(CLOSE_TIME, FieldType::Time, |task| Some(time(task.close_time))),
    Field::new("wait_time", FieldType::Duration, |task| task.wait_time.map(duration)),
    Field::new("run_time", FieldType::Duration, |task| task.run_time.map(duration)),
    Field::new("key", FieldType::Text, |task| task.key.as_deref().map(Value::Text)),
    Field::new("worker_time", FieldType::Duration, |task| task.worker_time.map(duration)),
    Field::new("units", FieldType::Number, |task| task.units.map(Value::Number)),
];

impl Field {
    const fn new(name: &'static str, kind: FieldType, of: Getter) -> Self {
        Self { name, kind, of }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        FIELDS.into_iter().find(|field| field.name.eq_ignore_ascii_case(name))
    }
}

fn time(time: Time) -> Value<'static> {
    Value::Number(time.micros() as f64)
}

fn duration(seconds: f64) -> Value<'static> {
    Value::Number((seconds * SECOND_US as f64).round())
}
