//! What operators have stored in the broker: settings of domains, and schedules.
//!
//! A [`Stored`] is immutable and shares its memory with its clones, so each pool has one of its own.
//! [`Log`] makes it from the entries of a stream, and [`Stored::prepare`] makes new entries.

mod alterations;
mod domains;
mod edits;
mod entry;
mod lists;
mod log;
mod names;
mod record;
mod schedules;
#[cfg(test)]
mod tests;

use tds_wire::Name;

pub(crate) use self::domains::{ScopeLayers, StoredDomains};
pub use self::{
    alterations::Alteration,
    edits::{Prepared, Rules},
    entry::{Entry, UnreadableEntry},
    log::{Log, Seen},
};
use self::{record::Record, schedules::StoredSchedules};
use crate::{ScheduleId, Schedules};

/// The most that a snapshot may take. The stream has room for three.
const MAX_BYTES: usize = 64_000_000;

#[derive(Clone, Default)]
pub struct Stored {
    pub(crate) domains: StoredDomains,
    schedules: StoredSchedules,
    /// About what a snapshot takes.
    bytes: usize,
    /// How many entries have changed it.
    revision: u64,
}

impl Stored {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn domain_count(&self) -> usize {
        self.domains.entries.len()
    }

    pub fn schedule_count(&self) -> usize {
        self.schedules.entries.len()
    }

    /// Each plan that is stored for a domain, with how many times.
    pub(crate) fn plans(&self) -> impl Iterator<Item = (&Name, usize)> {
        self.domains.plans.iter().map(|(plan, &count)| (plan, count))
    }

    pub fn pools_with_schedules(&self) -> impl Iterator<Item = &Name> {
        self.schedules.by_pool.keys()
    }

    /// A pool's schedules. A stored one replaces the file's with the same domain and name.
    pub(crate) fn schedules_over(&self, pool: &Name, in_file: &Schedules) -> Schedules {
        if self.schedules.entries.is_empty() {
            return in_file.clone();
        }
        let mut all = self.schedules.by_pool.get(pool).cloned().unwrap_or_default();
        let kept = in_file.iter().filter(|it| !self.schedules.entries.contains_key(&it.id));
        kept.for_each(|schedule| all.insert(schedule.clone()));
        all
    }

    fn put(&mut self, record: &Record) {
        let (domain, value) = (&record.domain, record.value.clone());
        let earlier = match record.schedule.clone() {
            None => self.domains.put(domain, value),
            Some(name) => self.schedules.put(&ScheduleId { domain: domain.clone(), name }, value),
        };
        self.bytes += record.size_with(record.value.as_ref());
        self.bytes -= record.size_with(earlier.as_ref());
    }

    /// The records from which it can be made again.
    fn records(&self) -> impl Iterator<Item = Record> {
        let domains = self.domains.entries.iter().map(|(domain, value)| Record {
            domain: domain.clone(),
            schedule: None,
            value: Some(value.clone()),
        });
        domains.chain(self.schedules.entries.iter().map(|(id, stored)| Record {
            domain: id.domain.clone(),
            schedule: Some(id.name.clone()),
            value: Some(stored.value.clone()),
        }))
    }
}
