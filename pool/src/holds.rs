//! Deliveries that stay unacknowledged because a task in them has no other home yet.

use std::collections::BTreeMap;

use tds_scheduler::Micros;

use crate::{Receipt, Source, held::TaskKey};

/// Rises with time, so the smallest is the oldest.
pub(crate) type HoldId = u64;

#[derive(Debug)]
pub(crate) struct Hold {
    pub(crate) receipt: Receipt,
    since: Micros,
    /// Tasks that still rely on it, and one more while it is being read.
    users: usize,
    /// Every task that ever relied on it. A key may have passed to another task since.
    pub(crate) tasks: Vec<TaskKey>,
}

#[derive(Debug, Default)]
pub(crate) struct Holds {
    open: BTreeMap<HoldId, Hold>,
    by_source: BTreeMap<Source, usize>,
    last: HoldId,
}

impl Holds {
    /// The reader is its first user.
    pub(crate) fn open(&mut self, receipt: Receipt, now: Micros) -> HoldId {
        self.last += 1;
        *self.by_source.entry(receipt.source.clone()).or_default() += 1;
        self.open.insert(self.last, Hold { receipt, since: now, users: 1, tasks: Vec::new() });
        self.last
    }

    pub(crate) fn attach(&mut self, id: HoldId, task: TaskKey) {
        if let Some(hold) = self.open.get_mut(&id) {
            hold.users += 1;
            hold.tasks.push(task);
        }
    }

    /// Returns the receipt once the last user has let go.
    pub(crate) fn release(&mut self, id: HoldId) -> Option<Receipt> {
        let hold = self.open.get_mut(&id)?;
        hold.users -= 1;
        if hold.users > 0 {
            return None;
        }
        self.close(id).map(|hold| hold.receipt)
    }

    pub(crate) fn close(&mut self, id: HoldId) -> Option<Hold> {
        let hold = self.open.remove(&id)?;
        self.by_source.entry(hold.receipt.source.clone()).and_modify(|count| *count -= 1);
        Some(hold)
    }

    /// The oldest hold, and when it was opened.
    pub(crate) fn oldest(&self) -> Option<(HoldId, Micros)> {
        self.open.first_key_value().map(|(&id, hold)| (id, hold.since))
    }

    pub(crate) fn count(&self, source: &Source) -> usize {
        self.by_source.get(source).copied().unwrap_or(0)
    }

    pub(crate) fn oldest_from(&self, source: &Source, count: usize) -> Vec<HoldId> {
        let from_source = self.open.iter().filter(|(_, hold)| hold.receipt.source == *source);
        from_source.map(|(&id, _)| id).take(count).collect()
    }
}
