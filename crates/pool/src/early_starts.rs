//! The tasks in delay tiers whose delay has been ended.
//!
//! Nothing can be taken out of a tier. So such a task goes on from its copy in the index, and the
//! one in the tier is dropped when it comes back. With no copy, that one is due as soon as it is back.

use std::collections::BTreeMap;

use tds_scheduler::Micros;
use tds_wire::record::Task;

use crate::{
    context::Context,
    record::{Change, EarlyStart},
    share,
};

const MAX_EARLY_STARTS: usize = 10_000;

#[derive(Debug, Default)]
pub(crate) struct EarlyStarts {
    /// By domain, and then by [`EarlyStart::id`].
    domains: BTreeMap<String, BTreeMap<(u64, u64, Micros), EarlyStart>>,
    total: usize,
}

impl EarlyStarts {
    pub(crate) fn restore(records: Vec<EarlyStart>) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.insert(record));
        all
    }

    /// Returns false if the task's domain has too many.
    pub(crate) fn add(
        &mut self,
        task: &Task,
        back: Micros,
        is_replaced: bool,
        cx: &mut Context,
    ) -> bool {
        let own = self.domains.get(&task.domain).map_or(0, BTreeMap::len);
        let has_room =
            share::has_room(own, self.total, MAX_EARLY_STARTS) && self.total < 2 * MAX_EARLY_STARTS;
        if has_room {
            let (domain, uid, due_us) = (task.domain.clone(), task.uid, task.due_us);
            let record = EarlyStart { domain, uid, due_us, back_us: back, is_replaced };
            cx.changes.records.push(Change::EarlyStart(record.clone()));
            self.insert(record);
        }
        has_room
    }

    fn insert(&mut self, record: EarlyStart) {
        let own = self.domains.entry(record.domain.clone()).or_default();
        self.total += usize::from(own.insert(record.id(), record).is_none());
    }

    /// `task` is as it went to its tier.
    pub(crate) fn of(&self, task: &Task) -> Option<&EarlyStart> {
        self.domains.get(&task.domain)?.get(&(task.uid.high, task.uid.low, task.due_us))
    }

    /// One is kept after its task has come back, because a crash can bring that back again.
    pub(crate) fn forget_old(&mut self, cx: &Context) {
        self.domains.retain(|_, own| {
            own.retain(|_, record| record.back_us >= cx.surely_back());
            !own.is_empty()
        });
        self.total = self.domains.values().map(BTreeMap::len).sum();
    }

    pub(crate) fn describe(&self) -> impl Iterator<Item = Change> {
        self.domains.values().flat_map(BTreeMap::values).cloned().map(Change::EarlyStart)
    }

    pub(crate) fn check(&self) {
        assert_eq!(self.total, self.describe().count());
    }
}
