//! How an operator reads and changes what the broker stores: domains' settings, and schedules.
//!
//! A [`Question`] is JSON, sent to [`crate::topology::COMMANDS`] with the type [`MESSAGE_TYPE`]. Every
//! dispatcher answers one with an empty routing key. With a dispatcher's id as the key, only that one
//! does. Names and values travel unchecked, because only a dispatcher knows what its file allows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{DomainName, Name};

pub const MESSAGE_TYPE: &str = "tds-stored";

/// The most changes in one question.
pub const MAX_CHANGES: usize = 500;
/// The largest question, in bytes.
pub const MAX_QUESTION: usize = 1 << 20;

/// A change to the stored settings of one domain, in every pool or in one.
///
/// As JSON it is one flat object, such as `{"domain": "acme", "pool": "render", "plan": "pro"}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainChange {
    /// The domain.
    pub domain: String,
    /// The one pool in which the settings apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Whether all that is stored is removed first: for that pool, or without one for every pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clear: bool,
    /// The keys of a domain's table, with the file's values. A null removes its key.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

impl DomainChange {
    /// A change that does nothing yet.
    pub fn new(domain: impl Into<String>) -> Self {
        Self { domain: domain.into(), pool: None, clear: false, settings: Map::new() }
    }

    /// Confines it to one pool.
    pub fn pool(self, pool: impl Into<String>) -> Self {
        Self { pool: Some(pool.into()), ..self }
    }

    /// Stores a setting. The key may be one in an inner table, as in `priority_weights.high`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        match key.split_once('.') {
            None => _ = self.settings.insert(key.into(), value.into()),
            Some((outer, inner)) => {
                let table = self.settings.entry(outer).or_insert(Value::Null);
                if !table.is_object() {
                    *table = Map::new().into();
                }
                table[inner] = value.into();
            }
        }
        self
    }

    /// Removes a stored setting, so that the file or the plan decides again.
    pub fn unset(self, key: &str) -> Self {
        self.set(key, Value::Null)
    }

    /// Removes all that is stored, before any [`Self::set`] acts.
    pub fn clear(self) -> Self {
        Self { clear: true, ..self }
    }
}

/// The settings of one domain that are in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainReport {
    /// The domain.
    pub domain: String,
    /// Without a pool, the settings are those in a pool that has no tables of its own.
    pub pool: Option<String>,
    /// Every key, with its value as the file would spell it.
    pub settings: Map<String, Value>,
    /// Where each value comes from, such as `stored` or `plan free`. A key in an inner table is
    /// written as in `priority_weights.high`.
    pub sources: BTreeMap<String, String>,
    /// All that is stored for the domain, in any pool.
    pub stored: Vec<DomainChange>,
}

/// A schedule. As JSON it is one flat object: the keys of its table in the file, and `name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleDefinition {
    /// It is unique within the domain.
    pub name: String,
    /// The pool of its tasks.
    pub pool: String,
    /// The domain of its tasks.
    pub domain: String,
    /// The other keys.
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

impl ScheduleDefinition {
    /// It still needs [`Self::cron`] or [`Self::every`].
    pub fn new(name: &str, pool: &str, domain: &str) -> Self {
        Self { name: name.into(), pool: pool.into(), domain: domain.into(), keys: Map::new() }
    }

    /// Sets any key of a schedule's table, such as `type`, `priority`, `headers` or `overlap`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    /// Ticks at the times of a cron expression: five fields, or six with seconds first.
    pub fn cron(self, expression: &str) -> Self {
        self.with("cron", expression)
    }

    /// Ticks at each multiple of a whole number of seconds since 1970.
    pub fn every(self, period: std::time::Duration) -> Self {
        self.with("every", format!("{}s", period.as_secs_f64()))
    }

    /// The zone of the cron expression, such as `Europe/Lisbon`. The default is UTC.
    pub fn timezone(self, zone: &str) -> Self {
        self.with("timezone", zone)
    }

    /// The input of its tasks. Text is sent as it is, and any other value as JSON.
    pub fn body(self, body: impl Into<Value>) -> Self {
        self.with("body", body)
    }
}

/// Picks the schedules that match each of its fields that has a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleFilter {
    /// The schedule's name.
    pub name: Option<String>,
    /// The pool of its tasks.
    pub pool: Option<String>,
    /// The domain of its tasks.
    pub domain: Option<String>,
}

/// A schedule that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedSchedule {
    /// As it was set.
    pub definition: ScheduleDefinition,
    /// If not, it is in the file.
    pub is_stored: bool,
    /// Its next tick in UTC, as RFC 3339.
    pub next: Option<String>,
    /// The last tick that had a task.
    pub last: Option<String>,
    /// The status of that task's result, or `unfinished`.
    pub result: Option<String>,
    /// How many ticks were skipped because a task was unfinished.
    pub skipped: u64,
    /// Why the dispatcher that answered cannot follow it, such as a time zone that it lacks.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Domain(DomainChange),
    SetSchedule(ScheduleDefinition),
    /// It must match exactly one.
    DeleteSchedule(ScheduleFilter),
}

/// What came of some changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// How many of them made a difference.
    pub changed: usize,
    /// Pools that they name and that do not exist yet, which may be misspelt.
    pub unknown_pools: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    RollCall,
    /// Says whether the changes would be made, and makes none.
    Check(Vec<Change>),
    /// Makes all or none. The message needs a `user_id`. With the same `id`, it can be sent again.
    Change {
        id: u64,
        changes: Vec<Change>,
    },
    ShowDomain {
        domain: String,
        pool: Option<String>,
    },
    /// `after` is the `next` of the page before.
    ListDomains {
        after: Option<String>,
    },
    ListPlans,
    /// It must match exactly one.
    FindSchedule(ScheduleFilter),
    ListSchedules {
        filter: ScheduleFilter,
        after: Option<String>,
    },
}

/// A part of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The entries, in order.
    pub items: Vec<T>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<String>,
}

/// Why a question was refused. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// Which of the changes, from 0.
    pub index: usize,
    pub reason: String,
    /// What it names does not exist.
    pub is_missing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The id of a dispatcher that has read all that is stored.
    Here(String),
    Changed(Changed),
    Domain(DomainReport),
    Domains(Page<DomainChange>),
    Plans(Vec<String>),
    Schedules(Page<ListedSchedule>),
    Found {
        pool: Name,
        domain: DomainName,
        name: DomainName,
    },
    Refused(Refusal),
    /// Nothing has changed, for a reason that may pass.
    Later(String),
}
