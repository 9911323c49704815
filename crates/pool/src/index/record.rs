//! What the index knows of one task at one moment.

use bytes::Bytes;
use tds_scheduler::Micros;
use tds_wire::record::{Original, OutputFormat, Task, Terms, Uid};

use crate::stable_hash;

/// A record keeps the first attempt, and the latest up to this many in all.
const MAX_HISTORY: usize = 8;

/// Its times are the pool's own.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Record {
    #[prost(message, required, tag = "1")]
    pub(crate) task: Task,
    /// Whether `task` has all its fields. Otherwise it has what [`outline`] keeps, and its input only
    /// if it says that it keeps its output.
    #[prost(bool, tag = "2")]
    pub(crate) is_whole: bool,
    /// When it was true. Of two records of a task, the later has the higher stamp.
    #[prost(fixed64, tag = "3")]
    pub(crate) stamp: u64,
    /// With none, the task has gone where tds cannot follow it.
    #[prost(oneof = "Whereabouts", tags = "4, 5, 6")]
    pub(crate) whereabouts: Option<Whereabouts>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Whereabouts {
    /// It has this place in its backlog.
    #[prost(sint64, tag = "4")]
    Lane(i64),
    /// It is in a delay tier until this moment, and then gets a new record.
    #[prost(uint64, tag = "5")]
    Tier(Micros),
    #[prost(message, tag = "6")]
    Over(Over),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Over {
    /// The word of its status. It is empty for `completed`.
    #[prost(string, tag = "1")]
    pub(crate) status: String,
    #[prost(string, tag = "2")]
    pub(crate) error: String,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub(crate) output: Option<Bytes>,
    #[prost(string, tag = "4")]
    pub(crate) content_type: String,
    #[prost(bytes = "bytes", tag = "5")]
    pub(crate) output_properties: Bytes,
    #[prost(message, optional, boxed, tag = "6")]
    pub(crate) duplicate_of: Option<Box<Original>>,
}

impl Over {
    pub(crate) fn format(&self) -> OutputFormat {
        OutputFormat {
            content_type: self.content_type.clone(),
            properties: self.output_properties.clone(),
        }
    }
}

impl Record {
    pub(crate) fn drop_input(&mut self) {
        (self.task, self.is_whole) = (outline(&self.task), false);
    }

    /// Whether its task was left out in favour of another with the same id, which the id still means.
    pub(super) fn is_duplicate_of(&self, id: &str) -> bool {
        let Some(Whereabouts::Over(over)) = &self.whereabouts else { return false };
        over.duplicate_of.as_ref().is_some_and(|original| original.id == id)
    }

    pub(crate) fn has_input(&self) -> bool {
        self.is_whole || self.task.keeps_output
    }
}

/// Enough of a task to describe it, to find its backlog, and to know whether a cancel covers it.
pub(super) fn outline(task: &Task) -> Task {
    let latest = task.history.len().saturating_sub(MAX_HISTORY - 1).max(1);
    let history = task.history.iter().take(1).chain(task.history.iter().skip(latest));
    let terms = task.terms.as_ref().map(|terms| Terms {
        key: terms.key.clone(),
        is_aside: terms.is_aside,
        mark: terms.mark,
        ..Terms::default()
    });
    Task {
        uid: task.uid,
        given_id: task.given_id.clone(),
        domain: task.domain.clone(),
        priority: task.priority,
        arrived_us: task.arrived_us,
        due_us: task.due_us,
        deadline_us: task.deadline_us,
        attempts: task.attempts,
        history: history.cloned().collect(),
        order: task.order,
        terms: terms.filter(|terms| *terms != Terms::default()).map(Box::new),
        ..Task::default()
    }
}

/// The hash under which a task is looked for.
pub(super) fn key_of(task: &Task) -> u64 {
    match task.given_id.as_str() {
        "" => key_of_uid(&task.domain, task.uid),
        id => key_of_id(&task.domain, id),
    }
}

pub(super) fn key_of_id(domain: &str, id: &str) -> u64 {
    // Most tasks have no id but their uid, whose text is not worth making for each.
    match Uid::parse(id).filter(|_| id.len() == 32) {
        Some(uid) => key_of_uid(domain, uid),
        None => stable_hash::of(&[domain.as_bytes(), id.as_bytes()]),
    }
}

fn key_of_uid(domain: &str, uid: Uid) -> u64 {
    let bits = u128::from(uid.high) << 64 | u128::from(uid.low);
    stable_hash::of(&[domain.as_bytes(), &bits.to_le_bytes()])
}
