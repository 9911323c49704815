//! The cancels of one domain that may still meet a task which is not in memory.
//!
//! Those that come close together form a batch, and are forgotten together. So upkeep looks only at
//! the oldest batch, however many cancels there are.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tds_scheduler::{Micros, SECOND};

use crate::record::{CancelCutoff, CancelRecord, Scope};

const BATCH_IDS: usize = 512;
const BATCH_TIME: Micros = SECOND;
/// An id counts once more for each of these, so that a bound on their number bounds bytes too.
const BYTES_PER_LOAD: usize = 100;

#[derive(Debug)]
struct Batch {
    first_stamp: u64,
    /// The scope of its newest cancel, which outlasts the others.
    scope: Scope,
    ids: Vec<Arc<str>>,
    /// Since when it has had no task left to meet.
    idle_since: Option<Micros>,
}

#[derive(Debug, Default)]
pub(super) struct Cancels {
    by_id: HashMap<Arc<str>, CancelCutoff>,
    batches: VecDeque<Batch>,
    load: usize,
}

impl Cancels {
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn load(&self) -> usize {
        self.load
    }

    pub(super) fn get(&self, id: &str) -> Option<CancelCutoff> {
        self.by_id.get(id).copied()
    }

    /// Cancels must come in the order of their stamps. Returns the load that this one adds.
    pub(super) fn insert(&mut self, id: &str, scope: Scope) -> usize {
        let load_before = self.load;
        let (id, before) = (Arc::<str>::from(id), scope.before);
        let earlier = self.by_id.insert(id.clone(), CancelCutoff::from(&scope));
        let has_room = |it: &&mut Batch| {
            it.ids.len() < BATCH_IDS && before.saturating_sub(it.first_stamp) < BATCH_TIME
        };
        match self.batches.back_mut().filter(has_room) {
            Some(batch) => {
                if earlier.is_none_or(|earlier| earlier.before < batch.first_stamp) {
                    self.load += load(&id);
                    batch.ids.push(id);
                }
                (batch.scope, batch.idle_since) = (scope, None);
            }
            None => {
                self.load += load(&id);
                self.batches.push_back(Batch {
                    first_stamp: before,
                    scope,
                    ids: vec![id],
                    idle_since: None,
                });
            }
        }
        self.load - load_before
    }

    /// Forgets the oldest batch if it has been idle since `idle_by`. Returns the load that this frees.
    pub(super) fn forget_oldest(
        &mut self,
        now: Micros,
        idle_by: Micros,
        is_needed: impl Fn(&Scope) -> bool,
    ) -> usize {
        // Looking at the next few too lets their waits run side by side.
        for batch in self.batches.iter_mut().take(BATCH_IDS) {
            batch.idle_since = batch.idle_since.or(Some(now)).filter(|_| !is_needed(&batch.scope));
            if batch.idle_since.is_none() {
                break;
            }
        }
        let is_done = |batch: &mut Batch| batch.idle_since.is_some_and(|since| since <= idle_by);
        let Some(batch) = self.batches.pop_front_if(is_done) else { return 0 };
        let freed = batch.ids.iter().map(|id| load(id)).sum();
        self.load -= freed;
        for id in batch.ids {
            if self.by_id.get(&id).is_some_and(|reach| reach.before <= batch.scope.before) {
                self.by_id.remove(&id);
            }
        }
        if self.batches.is_empty() {
            *self = Self::default();
        }
        freed
    }

    /// The records of the first batch that began after `stamp`, and the stamp to go on from.
    pub(super) fn records_after(
        &self,
        stamp: u64,
        domain: &str,
    ) -> Option<(u64, Vec<CancelRecord>)> {
        let batch = self.batches.get(self.batches.partition_point(|it| it.first_stamp <= stamp))?;
        let record = |id: &Arc<str>| {
            let CancelCutoff { before, overtakes_below } =
                self.get(id).filter(|it| it.before <= batch.scope.before)?;
            let scope =
                Scope { before, overtakes_below: overtakes_below.into(), ..batch.scope.clone() };
            Some(CancelRecord { domain: domain.to_owned(), id: id.to_string(), scope })
        };
        Some((batch.first_stamp, batch.ids.iter().filter_map(record).collect()))
    }
}

fn load(id: &str) -> usize {
    1 + id.len() / BYTES_PER_LOAD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(before: u64) -> Scope {
        Scope { before, ..Scope::default() }
    }

    #[test]
    fn a_batch_goes_only_once_it_has_been_idle_and_leaves_a_later_cancel_of_the_same_id() {
        let mut cancels = Cancels::default();
        for (id, stamp) in [("a", 1), ("b", 2), ("a", 5 * SECOND)] {
            cancels.insert(id, at(stamp));
        }
        assert_eq!(cancels.forget_oldest(100, 100, |_| true), 0);
        let is_needed = |scope: &Scope| scope.before > SECOND;
        assert_eq!(cancels.forget_oldest(200, 199, is_needed), 0);
        assert_eq!(cancels.forget_oldest(300, 200, is_needed), 2);
        assert_eq!(
            (cancels.get("a").map(|it| it.before), cancels.get("b")),
            (Some(5 * SECOND), None)
        );
        assert_eq!(cancels.load(), 1);
    }

    #[test]
    fn the_records_name_each_id_once_with_its_own_stamp() {
        let mut cancels = Cancels::default();
        (1..=2000).for_each(|stamp| _ = cancels.insert(&(stamp % 1500).to_string(), at(stamp)));
        let (mut stamp, mut stamps) = (0, Vec::new());
        while let Some((next, records)) = cancels.records_after(stamp, "acme") {
            stamps.extend(records.iter().map(|record| record.scope.before));
            stamp = next;
        }
        assert!(stamps.into_iter().eq(501..=2000));
    }
}
