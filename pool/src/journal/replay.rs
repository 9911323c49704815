//! From journal entries, in any order, to what they say.

use std::collections::BTreeMap;

use super::record::{CancelRecord, Change, DomainRecord, Entry, PoolRecord, TaskRecord};

/// Entries by owner and number.
pub(super) type Entries = BTreeMap<(u64, u64), Entry>;

/// What the last owner left.
#[derive(Debug, Default)]
pub struct Contents {
    pub(crate) tasks: BTreeMap<u64, TaskRecord>,
    pub(crate) domains: BTreeMap<String, DomainRecord>,
    pub(crate) cancels: Vec<CancelRecord>,
    pub(crate) pool: PoolRecord,
    pub(crate) stamp: u64,
    /// Whether nobody can still be dispatching.
    pub released: bool,
}

impl Contents {
    /// Follows the latest owner that wrote a whole snapshot, up to the first entry that is missing.
    /// An owner acts only on what has come back to it in order, so nothing else had any effect.
    pub(super) fn replay(mut entries: Entries) -> Self {
        let snapshots = entries.iter().filter_map(|(&(owner, last), entry)| {
            let first = entry.snapshot_from.filter(|&first| first <= last)?;
            let found = entries.range((owner, first)..=(owner, last)).count() as u64;
            (found - 1 == last - first).then_some((entry.epoch, owner, first))
        });
        let Some((_, owner, first)) = snapshots.max() else {
            return Self { released: entries.is_empty(), ..Self::default() };
        };
        let mut contents = Self::default();
        for entry in (first..=u64::MAX).map_while(|number| entries.remove(&(owner, number))) {
            (contents.stamp, contents.released) = (entry.stamp, entry.released);
            entry
                .changes
                .into_iter()
                .filter_map(|slot| slot.change)
                .for_each(|it| contents.apply(it));
        }
        contents
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Task(mut record) => {
                if record.update {
                    let Some(earlier) = self.tasks.remove(&record.key) else { return };
                    record.task.body = earlier.task.body;
                    record.task.properties = earlier.task.properties;
                }
                self.tasks.insert(record.key, *record);
            }
            Change::Gone(key) => drop(self.tasks.remove(&key)),
            Change::Domain(record) if record.is_blank() => drop(self.domains.remove(&record.name)),
            Change::Domain(record) => drop(self.domains.insert(record.name.clone(), record)),
            Change::Cancel(record) => self.cancels.push(record),
            Change::Pool(record) => self.pool = record,
        }
    }
}
