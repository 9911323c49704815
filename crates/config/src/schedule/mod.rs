//! Schedules: a task, and the times at which it is submitted.

#[cfg(test)]
mod tests;
mod timing;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use config::ValueKind;
use imbl::OrdMap;
use serde_json::Map;
use tds_wire::{
    Action, DomainName, Headers, MAX_PROPERTIES, Message, Name, Priority, Properties, Route,
    TaskOptions, Value, header, topology,
};

pub(crate) use self::timing::CronCache;
use self::timing::Timing;
pub use self::timing::rfc_3339;
use crate::{
    SecretsOf,
    error::{Error, Result},
    maps::differences,
    reader::{Field, child_path},
};

/// The keys that decide when and where it ticks.
pub(crate) const TIMING_KEYS: [&str; 4] = ["cron", "every", "timezone", "pool"];
const OTHER_KEYS: [&str; 7] =
    ["domain", "body", "content_type", "type", "priority", "headers", "overlap"];
const MAX_BODY: usize = 64 << 10;
/// The rest of a task's room for properties is left to its id and type.
const MAX_HEADERS: usize = MAX_PROPERTIES / 4;

/// A schedule is named like a domain: by any text of 1 to 128 bytes without control characters.
pub type ScheduleName = DomainName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScheduleId {
    pub domain: DomainName,
    pub name: ScheduleName,
}

tds_wire::words! {
    /// What becomes of a tick while the task of an earlier one is unfinished.
    pub enum Overlap {
        Skip = "skip",
        Allow = "allow",
    }
}

/// All its times are UTC, in microseconds since 1970.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub id: ScheduleId,
    pub pool: Name,
    pub body: Bytes,
    pub content_type: Option<String>,
    /// AMQP's `type`.
    pub kind: Option<String>,
    pub priority: Priority,
    /// They may hold task options, which have been checked.
    pub headers: Headers,
    pub overlap: Overlap,
    /// When its ticks were last set, so that none before then is owed. One of the file has none.
    pub since: Option<u64>,
    pub(crate) timing: Timing,
}

impl Schedule {
    /// The first tick after `time`.
    pub fn next_after(&self, time: u64) -> Option<u64> {
        self.timing.next_after(time)
    }

    /// The latest tick at or before `time`.
    pub fn latest_by(&self, time: u64) -> Option<u64> {
        self.timing.latest_by(time)
    }

    pub fn has_same_ticks(&self, other: &Self) -> bool {
        self.timing == other.timing
    }

    pub fn task_id(&self, tick: u64) -> String {
        format!("{}@{}", self.id.name, rfc_3339(tick))
    }

    /// The task of a tick, as a client would submit it.
    pub fn submission(&self, tick: u64) -> Message {
        let properties = Properties {
            correlation_id: Some(self.task_id(tick)),
            content_type: self.content_type.clone(),
            kind: self.kind.clone(),
            headers: self.headers.clone(),
            ..Properties::persistent()
        };
        Message::new(topology::TASKS, self.route().to_string(), properties, self.body.clone())
    }

    fn route(&self) -> Route {
        let action = Action::Submit(self.priority);
        Route { domain: self.id.domain.clone(), pool: self.pool.clone(), action }
    }

    /// At least the bytes of its task.
    pub(crate) fn size(&self) -> usize {
        self.body.len() + if self.headers.0.is_empty() { 0 } else { MAX_HEADERS }
    }

    /// Fails for a day that never comes. `path` is that of its table.
    pub(crate) fn check_ticks(&self, path: &str) -> Result<()> {
        // An expression has no year, so one that ticks at all does so after any moment.
        self.next_after(0).map(drop).ok_or_else(|| {
            Error::at(child_path(path, "cron"), "never ticks: none of its months has such a day")
        })
    }
}

/// The schedules of one pool. Clones share their memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedules(OrdMap<ScheduleId, Arc<Schedule>>);

impl Schedules {
    pub fn get(&self, id: &ScheduleId) -> Option<&Arc<Schedule>> {
        self.0.get(id)
    }

    /// They come in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Schedule>> {
        self.0.values()
    }

    /// Those whose ids are greater, so that a pass over all can be taken up again.
    pub fn after<'a>(&'a self, id: &'a ScheduleId) -> impl Iterator<Item = &'a Arc<Schedule>> {
        use std::ops::Bound::{Excluded, Unbounded};
        self.0.range::<_, ScheduleId>((Excluded(id), Unbounded)).map(|(_, schedule)| schedule)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, schedule: Arc<Schedule>) {
        self.0.insert(schedule.id.clone(), schedule);
    }

    pub fn remove(&mut self, id: &ScheduleId) {
        self.0.remove(id);
    }

    /// Those that were added, changed or removed. It takes time only for those.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a ScheduleId> {
        differences(&earlier.0, &self.0).map(|(id, ..)| id)
    }
}

/// One `[schedules.NAME]`, with its keys as they were written.
#[derive(Clone)]
pub(crate) struct FileSchedule {
    pub(crate) schedule: Arc<Schedule>,
    pub(crate) keys: Map<String, serde_json::Value>,
}

pub(crate) fn read_schedules(field: &Field) -> Result<BTreeMap<ScheduleId, FileSchedule>> {
    let mut crons = CronCache::default();
    let by_name = field.by_domain(|name, field| {
        let schedule = read_schedule(name, field, &mut crons)?;
        schedule.check_ticks(&field.path)?;
        let keys = config::Value::new(None, field.value.clone()).try_deserialize();
        Ok(FileSchedule { schedule: schedule.into(), keys: keys.unwrap_or_default() })
    })?;
    Ok(by_name.into_values().map(|it| (it.schedule.id.clone(), it)).collect())
}

pub(crate) fn read_schedule(
    name: &ScheduleName,
    field: &Field,
    crons: &mut CronCache,
) -> Result<Schedule> {
    let table = field.table(&[&TIMING_KEYS[..], &OTHER_KEYS].concat())?;
    let body = table.or_default("body", |it| it.secret(SecretsOf::Schedules, read_body))?;
    let body = body.unwrap_or_default();
    let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok();
    let priorities = Priority::ALL.map(|it| (it.as_str(), it));
    let overlaps = Overlap::ALL.map(|it| (it.as_str(), it));
    let schedule = Schedule {
        id: ScheduleId { domain: table.require("domain", Field::domain)?, name: name.clone() },
        pool: table.require("pool", Field::pool_name)?,
        timing: Timing::read(&table, crons)?,
        body,
        content_type: (table.get("content_type", Field::short_text)?)
            .or_else(|| is_json.then(|| "application/json".into())),
        kind: table.get("type", Field::short_text)?,
        priority: table.get("priority", |it| it.one_of(&priorities))?.unwrap_or(Priority::Default),
        headers: table.or_default("headers", read_headers)?,
        overlap: table.get("overlap", |it| it.one_of(&overlaps))?.unwrap_or(Overlap::Skip),
        since: None,
    };
    schedule.route().to_key().map_err(|cause| table.error("domain", cause))?;
    Ok(schedule)
}

/// Its error quotes nothing, because a task's input may be secret.
fn read_body(field: &Field) -> Result<Bytes> {
    let text = field.as_str().filter(|text| text.len() <= MAX_BODY);
    text.map(|text| Bytes::copy_from_slice(text.as_bytes())).ok_or_else(|| {
        let most = MAX_BODY >> 10;
        field
            .error(format!("must be text of at most {most} KiB, such as '{{\"kind\": \"daily\"}}'"))
    })
}

fn read_headers(field: &Field) -> Result<Headers> {
    let mut properties = Properties::default();
    for (name, entry) in field.entries().ok_or_else(|| field.error("must be a table"))? {
        check_header_name(name).map_err(|problem| entry.error(problem))?;
        // The options are no secrets, and errors and the status show them.
        let value = match name.starts_with(header::RESERVED_PREFIX) {
            true => Some(read_header(&entry)?),
            false => entry.secret(SecretsOf::Schedules, read_header)?,
        };
        if let Some(value) = value {
            properties.headers.set(name, value);
        }
    }
    if properties.encode().map_err(|cause| field.error(cause))?.len() > MAX_HEADERS {
        return Err(field.error(format!("may take {} KiB", MAX_HEADERS >> 10)));
    }
    TaskOptions::read(&properties.headers, 0).map_err(|cause| field.error(cause))?;
    Ok(properties.headers)
}

fn read_header(field: &Field) -> Result<Value> {
    Ok(match field.value {
        ValueKind::String(text) => Value::LongString(text.as_str().into()),
        ValueKind::I64(number) => Value::LongLongInt(*number),
        ValueKind::Float(number) if number.is_finite() => Value::Double(*number),
        ValueKind::Boolean(flag) => Value::Boolean(*flag),
        _ => return Err(field.error("must be text, a number, true or false")),
    })
}

fn check_header_name(name: &str) -> Result<(), String> {
    // A fixed moment would suit only one tick.
    let is_option = |it: &&str| ![header::NOT_BEFORE, header::DEADLINE].contains(it);
    let options: Vec<&str> = TaskOptions::HEADERS.iter().copied().filter(is_option).collect();
    if name.starts_with(header::RESERVED_PREFIX) && !options.contains(&name) {
        return Err(format!("is reserved: a schedule's task may have {}", options.join(", ")));
    }
    Ok(())
}
