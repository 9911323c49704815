//! The stored schedules.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tds_wire::{DomainName, Name};

use super::record::Json;
use crate::{
    Schedule, ScheduleId, Schedules,
    error::Result,
    maps,
    reader::read_json,
    schedule::{CronCache, read_schedule},
};

/// The value of a schedule's record.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Definition {
    /// Its table, as in the file.
    pub(super) keys: Map<String, Value>,
    pub(super) since: u64,
}

#[derive(Clone)]
pub(super) struct StoredSchedule {
    /// It is a [`Definition`].
    pub(super) value: Json,
    /// Another dispatcher may have stored what this one cannot read.
    pub(super) read: Result<Arc<Schedule>>,
}

impl PartialEq for StoredSchedule {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

#[derive(Clone, Default)]
pub(super) struct StoredSchedules {
    pub(super) entries: OrdMap<ScheduleId, StoredSchedule>,
    pub(super) by_pool: OrdMap<Name, Schedules>,
    /// How many schedules each domain has, and how many bytes they take.
    pub(super) counts: OrdMap<DomainName, usize>,
    pub(super) sizes: OrdMap<DomainName, usize>,
    pub(super) crons: CronCache,
}

impl StoredSchedules {
    /// Returns the value that it replaces.
    pub(super) fn put(&mut self, id: &ScheduleId, value: Option<Json>) -> Option<Json> {
        let new = value.map(|value| {
            let Definition { keys, since } = value.read();
            let read = read_json(&keys.into(), |it| read_schedule(&id.name, it, &mut self.crons));
            let share = |it| Arc::new(Schedule { id: id.clone(), since: Some(since), ..it });
            StoredSchedule { value, read: read.map(share) }
        });
        let earlier = maps::put(&mut self.entries, id, new.clone());
        if let Some(earlier) = &earlier {
            self.count(id, earlier, -1);
        }
        if let Some(new) = &new {
            self.count(id, new, 1);
        }
        earlier.map(|earlier| earlier.value)
    }

    fn count(&mut self, id: &ScheduleId, stored: &StoredSchedule, step: isize) {
        let size = stored.value.text().len().cast_signed();
        maps::add(&mut self.counts, id.domain.clone(), step);
        maps::add(&mut self.sizes, id.domain.clone(), step * size);
        let Ok(schedule) = &stored.read else { return };
        let of_pool = self.by_pool.entry(schedule.pool.clone()).or_default();
        match step {
            1 => of_pool.insert(schedule.clone()),
            _ => of_pool.remove(id),
        }
        if of_pool.is_empty() {
            self.by_pool.remove(&schedule.pool);
        }
    }
}
