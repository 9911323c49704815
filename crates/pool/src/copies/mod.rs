//! Knows the second copy of a task that must have only one.
//!
//! A crash can leave a task in two places, and most tasks then simply run twice. One that is
//! at-most-once must not, and nor must one whose key runs in order. Such a task moves to the journal
//! in the batch that reads it, and is written elsewhere only with a [`Mark`]. A copy is then of one
//! of two kinds:
//!
//! - It was written by a batch that never reached the journal. Its mark says so.
//! - It is delivered again, although the batch that read it did reach the journal. That batch noted
//!   its mark, or the fingerprint of a new task.
//!
//! A plain client may well send the same message twice. So unless that is at-most-once, or has
//! come by way of the router, its fingerprint counts only until the broker surely has the
//! acknowledgement.

use std::collections::{BTreeMap, HashSet, VecDeque};

use tds_scheduler::{Micros, SECOND};
use tds_wire::record::Mark;

use crate::{
    batch::AfterAcks,
    context::{Context, PREDECESSOR_GONE},
    keys::{DomainKey, Table},
    record::{Change, Crashes, TakenRecord, UnackedRecord},
    share,
};

/// Longer than RabbitMQ waits before it dead-letters a message for the second time.
const NOTED_FOR: Micros = 300 * SECOND;
const MAX_NOTED: usize = 250_000;

#[derive(Debug, Default)]
pub(crate) struct Copies {
    crashes: Crashes,
    domains: Table<Box<Noted>>,
    total: usize,
    /// The fingerprints of such plain tasks, each with a stamp, and those that the present batch adds.
    unacked: VecDeque<(u64, u64)>,
    newly_unacked: usize,
    /// Those that earlier owners left, each with its stamp.
    inherited: BTreeMap<u64, u64>,
    /// When acknowledgements may last have been stuck. Nothing expires for a while after that.
    cut_off: Micros,
}

#[derive(Debug, Default)]
struct Noted {
    ids: HashSet<u64>,
    /// Each id with the moment at which it was noted, the oldest first.
    in_order: VecDeque<(u64, Micros)>,
}

impl Noted {
    fn forget_oldest(&mut self) {
        self.in_order.pop_front().into_iter().for_each(|(id, _)| _ = self.ids.remove(&id));
    }
}

impl Copies {
    pub(crate) fn new(crashes: Crashes, inherited: BTreeMap<u64, u64>) -> Self {
        Self { crashes, inherited, ..Self::default() }
    }

    pub(crate) fn crashes(&self) -> &Crashes {
        &self.crashes
    }

    /// Whether what has this mark is the one copy that counts. If so, no later one does.
    pub(crate) fn take_marked(&mut self, domain: DomainKey, mark: Mark, cx: &mut Context) -> bool {
        !self.crashes.have_undone(mark) && self.take(domain, mark.id(), cx)
    }

    /// Notes an id, and returns whether it is new.
    pub(crate) fn take(&mut self, domain: DomainKey, id: u64, cx: &mut Context) -> bool {
        let is_new = self.note(domain, id, cx.now);
        if is_new {
            cx.changes.taken.entry(domain).or_default().push(id);
        }
        is_new
    }

    /// Notes an id until its delivery is acknowledged. Returns whether no earlier owner has left it.
    pub(crate) fn take_until_acknowledged(&mut self, id: u64, cx: &Context) -> bool {
        self.unacked.push_back((id, cx.stamp));
        self.newly_unacked += 1;
        !self.inherited.contains_key(&id)
    }

    /// Adds those ids to the present batch.
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        let added =
            self.unacked.range(self.unacked.len() - std::mem::take(&mut self.newly_unacked)..);
        let (ids, stamps): (Vec<_>, _) = added.copied().unzip();
        if !ids.is_empty() {
            cx.changes.records.push(Change::Unacked(UnackedRecord {
                ids,
                stamps,
                acknowledged: 0,
            }));
            cx.after_commit.after_acks.push(AfterAcks::Taken(cx.stamp));
        }
        if cx.now > cx.began + PREDECESSOR_GONE {
            self.inherited.clear();
        }
    }

    /// The broker has the acknowledgements of all that was noted up to this stamp.
    pub(crate) fn forget_acknowledged(&mut self, stamp: u64, cx: &mut Context) {
        while self.unacked.pop_front_if(|(_, noted)| *noted <= stamp).is_some() {}
        cx.changes.records.push(Change::Unacked(UnackedRecord {
            acknowledged: stamp,
            ..UnackedRecord::default()
        }));
    }

    pub(crate) fn describe_unacked(&self) -> Option<UnackedRecord> {
        let inherited = self.inherited.iter().map(|(&id, &stamp)| (id, stamp));
        let (ids, stamps): (Vec<_>, _) = inherited.chain(self.unacked.iter().copied()).unzip();
        (!ids.is_empty()).then_some(UnackedRecord { ids, stamps, acknowledged: 0 })
    }

    fn note(&mut self, domain: DomainKey, id: u64, now: Micros) -> bool {
        let noted = self.domains.place(domain).get_or_insert_default();
        if !noted.ids.insert(id) {
            return false;
        }
        // Forgetting two for one makes a domain give way to those that come later.
        for _ in 0..2 {
            if !share::has_room(noted.in_order.len(), self.total, MAX_NOTED) {
                noted.forget_oldest();
                self.total -= 1;
            }
        }
        noted.in_order.push_back((id, now));
        self.total += 1;
        true
    }

    pub(crate) fn note_cut_off(&mut self, now: Micros) {
        self.cut_off = now;
    }

    pub(crate) fn forget_old(&mut self, domain: DomainKey, now: Micros) {
        let Some(noted) = self.domains.get_mut(domain) else { return };
        while noted.in_order.front().is_some_and(|&(_, at)| now > at.max(self.cut_off) + NOTED_FOR)
        {
            noted.forget_oldest();
            self.total -= 1;
        }
        if noted.in_order.is_empty() {
            self.domains.remove(domain);
        }
    }

    /// Call it once all that a crashed owner may have written has been read.
    pub(crate) fn forget_crashes(&mut self) {
        self.crashes = Crashes::default();
    }

    pub(crate) fn has_noted(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some()
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
    }

    pub(crate) fn describe(&self, domain: DomainKey, name: &str) -> Option<TakenRecord> {
        let ids = self.domains.get(domain)?.in_order.iter().map(|&(id, _)| id).collect();
        Some(TakenRecord { domain: name.to_owned(), ids, is_whole: true })
    }

    /// They count as noted now, because the broker may have been away ever since.
    pub(crate) fn restore(&mut self, domain: DomainKey, ids: &[u64], now: Micros) {
        ids.iter().for_each(|&id| _ = self.note(domain, id, now));
    }

    pub(crate) fn check(&self) {
        assert!(self.domains.iter().all(|(_, it)| it.ids.len() == it.in_order.len()));
        assert_eq!(self.total, self.domains.iter().map(|(_, it)| it.ids.len()).sum::<usize>());
    }
}

#[cfg(test)]
mod tests {
    use tds_config::PoolSettings;

    use super::*;

    #[test]
    fn a_mark_counts_once_and_not_at_all_if_its_batch_was_never_journaled() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let mut copies = Copies::new(
            Crashes { last_journaled: vec![Mark { owner: 7, stamp: 100 }] },
            BTreeMap::new(),
        );
        let marks = [(7, 100), (7, 100), (7, 101), (8, 101)];
        let taken = marks.map(|(owner, stamp)| copies.take_marked(0, Mark { owner, stamp }, cx));
        assert_eq!(taken, [true, false, false, true]);
    }

    #[test]
    fn a_flood_pushes_out_only_its_own_domains_ids_and_time_all_the_others() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let mut copies = Copies::default();
        copies.take(0, 0, cx);
        (0..MAX_NOTED as u64).for_each(|id| _ = copies.take(1, id, cx));
        assert!(copies.total < MAX_NOTED);
        assert_eq!([copies.take(0, 0, cx), copies.take(1, 0, cx)], [false, true]);
        copies.forget_old(0, cx.now + NOTED_FOR + 1);
        assert!(!copies.has_noted(0));
        copies.check();
    }
}
