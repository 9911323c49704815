//! Moving tasks from their deliveries to the journal, and finding them there again.

use std::collections::BTreeSet;

use bytes::Bytes;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::record::Task;

use super::{
    Home, Tasks,
    deliveries::{DeliveryId, Unacked},
};
use crate::{
    Receipt, Source,
    batch::AfterAcks,
    context::{Context, Event},
    keys::{DomainKey, TaskKey},
    record::TaskRecord,
};

/// The tasks of an older delivery move to the journal. A crash repeats only what is younger.
const LONGEST_UNACKED: Micros = 700 * MILLISECOND;
/// Deliveries move up to this much early, so that one entry serves many.
const SLACK: Micros = 100 * MILLISECOND;
/// A delivery that fills the prefetch may wait this long for tasks that are about to end.
const LONGEST_SPARED: Micros = 200 * MILLISECOND;
/// By then the acknowledgement of a task has long reached the broker.
const SURELY_ACKED: Micros = 2 * SECOND;

impl Tasks {
    /// The delivery stays unacknowledged until it is released, and is home to no task.
    pub(crate) fn open_delivery(&mut self, receipt: Receipt, cx: &mut Context) -> DeliveryId {
        cx.last_active = cx.now;
        self.deliveries.open(receipt, cx.now)
    }

    pub(crate) fn release_delivery(&mut self, id: DeliveryId, cx: &mut Context) {
        self.deliveries.release(id).into_iter().for_each(|it| acknowledge(it, cx));
    }

    pub(crate) fn delivery(&self, key: TaskKey) -> Option<DeliveryId> {
        match self.entries[key].home {
            Home::Delivery(id) => Some(id),
            Home::Journal(_) => None,
        }
    }

    /// Notes where a new task came from, for [`Self::acknowledge_before_cancel`]. `pack` is its
    /// delivery, if that has other tasks too.
    pub(crate) fn note_arrival(
        &mut self,
        domain: DomainKey,
        source: &Source,
        pack: Option<DeliveryId>,
        now: Micros,
    ) {
        let own = &mut *self.domains[domain];
        own.arrivals[place_in_arrivals(source)] = now;
        if let Some(pack) = pack.filter(|pack| own.packs.back() != Some(pack)) {
            while own.packs.pop_front_if(|it| !self.deliveries.is_open(*it)).is_some() {}
            own.packs.push_back(pack);
        }
    }

    /// Has the deliveries of cancelled tasks, and the domain's packs, acknowledged no later than the
    /// cancel. The other tasks in them would hold that up.
    pub(crate) fn acknowledge_before_cancel(
        &mut self,
        domain: DomainKey,
        cancelled: Vec<DeliveryId>,
        cancel: DeliveryId,
        cx: &mut Context,
    ) {
        let packs = std::mem::take(&mut self.domains[domain].packs);
        self.domains[domain].packs.extend(packs.back().filter(|&&pack| pack == cancel));
        for id in packs.into_iter().chain(cancelled).filter(|&id| id != cancel) {
            self.move_to_journal(id, cx);
        }
    }

    /// Acknowledgements keep their order only on one channel. So if the domain's tasks have lately
    /// come from another source than the cancel, that waits until the broker has theirs.
    pub(crate) fn acknowledge_after_other_sources(
        &mut self,
        domain: DomainKey,
        source: &Source,
        cancel: DeliveryId,
        now: Micros,
    ) {
        let mut arrivals = self.domains[domain].arrivals.iter().enumerate();
        if arrivals.any(|(place, at)| place != place_in_arrivals(source) && now < at + SURELY_ACKED)
        {
            self.deliveries.acknowledge_last(cancel);
        }
    }

    /// Has the delivery's tasks moved to the journal at the end of this turn.
    pub(crate) fn journal_soon(&mut self, id: DeliveryId) {
        self.urgent.push(id);
    }

    /// Moves the tasks whose deliveries are old, urgent, or take up half their source's prefetch.
    /// A task that `ends_soon` frees its place sooner than a copy in the journal would, and a large
    /// input would cross the broker once more for nothing.
    pub(crate) fn journal_what_is_due(
        &mut self,
        prefetch: impl Fn(&Source) -> Option<u16>,
        ends_soon: impl Fn(TaskKey) -> bool,
        cx: &mut Context,
    ) {
        std::mem::take(&mut self.urgent).into_iter().for_each(|id| self.move_to_journal(id, cx));
        if self.deliveries.oldest().is_some_and(|(_, since)| cx.has_come(since + LONGEST_UNACKED)) {
            self.journal_older_than((cx.now + SLACK).saturating_sub(LONGEST_UNACKED), cx);
        }
        for source in [Source::Intake, Source::Flood, Source::Inbox] {
            let (count, prefetch) = (self.deliveries.count(&source), prefetch(&source));
            if let Some(prefetch) = prefetch.map(usize::from).filter(|&it| count * 2 >= it) {
                for id in self.deliveries.oldest_from(&source, count - prefetch / 4) {
                    if !self.is_spared(id, &ends_soon, cx) {
                        self.move_to_journal(id, cx);
                    }
                }
            }
        }
        if let Some((_, since)) = self.deliveries.oldest() {
            cx.has_come(since + LONGEST_UNACKED);
        }
    }

    /// Tasks mostly start in the order of their arrival, so the last stands for the others.
    fn is_spared(
        &self,
        id: DeliveryId,
        ends_soon: impl Fn(TaskKey) -> bool,
        cx: &mut Context,
    ) -> bool {
        self.deliveries
            .last_task(id)
            .is_some_and(|(task, since)| ends_soon(task) && !cx.has_come(since + LONGEST_SPARED))
    }

    pub(crate) fn journal_oldest_from(&mut self, source: &Source, count: usize, cx: &mut Context) {
        for id in self.deliveries.oldest_from(source, count) {
            self.move_to_journal(id, cx);
        }
    }

    pub(crate) fn journal_older_than(&mut self, moment: Micros, cx: &mut Context) {
        while let Some((id, _)) = self.deliveries.oldest().filter(|(_, since)| *since <= moment) {
            self.move_to_journal(id, cx);
        }
    }

    /// The whole delivery moves, or a successor would find a task in both places.
    fn move_to_journal(&mut self, id: DeliveryId, cx: &mut Context) {
        let Some(delivery) = self.deliveries.close(id) else { return };
        for &key in &delivery.tasks {
            if let Some(entry) =
                self.entries.get_mut(key).filter(|it| it.home == Home::Delivery(id))
            {
                self.last_journal_key += 1;
                entry.home = Home::Journal(self.last_journal_key);
                cx.changes.tasks.push(key);
            }
        }
        cx.emit(Event::DeliveryJournaled(delivery.receipt.source.clone()));
        acknowledge(delivery, cx);
    }

    /// Picks the changed tasks whose home is the journal, and says of each whether the journal has
    /// an earlier record. The caller must write them all.
    pub(crate) fn journal_changed(&mut self, changed: Vec<TaskKey>) -> Vec<(TaskKey, bool)> {
        let written = std::mem::replace(&mut self.last_written_key, self.last_journal_key);
        let journaled = changed.into_iter().filter_map(|key| match self.entries.get(key)?.home {
            Home::Journal(journal_key) => Some((journal_key <= written, journal_key, key)),
            Home::Delivery(_) => None,
        });
        BTreeSet::from_iter(journaled).into_iter().map(|(known, _, key)| (key, known)).collect()
    }

    /// The task's record, if its home is the journal. An `update` leaves out what never changes.
    pub(crate) fn record(&self, key: TaskKey, update: bool) -> Option<TaskRecord> {
        let entry = self.entries.get(key)?;
        let Home::Journal(key) = entry.home else { return None };
        let mut task = entry.task.clone();
        if update {
            (task.body, task.properties) = (Bytes::new(), Bytes::new());
        }
        Some(TaskRecord { key, task, update, run: None })
    }

    /// Takes a task from the journal into memory, loose.
    pub(crate) fn restore(
        &mut self,
        journal_key: u64,
        mut task: Task,
        domain: DomainKey,
        cx: &mut Context,
    ) -> TaskKey {
        self.last_journal_key = self.last_journal_key.max(journal_key);
        // A damaged order must not become a stamp that every successor would refuse.
        task.order = task.order.min(cx.stamp.max(cx.now));
        cx.stamp = cx.stamp.max(task.order);
        let uid = task.uid;
        let key = self.insert_at_home(task, domain, Home::Journal(journal_key), cx);
        self.recovered.insert(uid, key);
        key
    }

    /// Whether a redelivered task is in memory already, because the last owner died between
    /// journaling it and acknowledging its delivery.
    pub(crate) fn is_recovered(&self, task: &Task) -> bool {
        let entry = self.recovered.get(&task.uid).and_then(|&key| self.entries.get(key));
        entry.is_some_and(|it| {
            matches!(it.home, Home::Journal(_))
                && (it.task.uid, &it.task.domain) == (task.uid, &task.domain)
        })
    }
}

fn acknowledge(delivery: Unacked, cx: &mut Context) {
    match delivery.goes_last {
        true => cx.after_commit.after_acks.push(AfterAcks::Ack(delivery.receipt)),
        false => cx.after_commit.acks.push(delivery.receipt),
    }
}

fn place_in_arrivals(source: &Source) -> usize {
    match source {
        Source::Intake => 0,
        Source::Flood => 1,
        _ => 2,
    }
}
