//! What goes into the journal, and when; and closing each turn's batch.

use std::collections::BTreeSet;

use bytes::Bytes;
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{Message, record::Task};

use super::{Owner, Phase};
use crate::{
    Operation, Output, Source,
    held::{DomainKey, Held, Home, TaskKey},
    holds::HoldId,
    journal::{CancelRecord, Change, PoolRecord, RunRecord, TaskRecord},
};

/// A task that is held for longer moves to the journal. A crash repeats only what is younger.
const LONGEST_HOLD: Micros = 700 * MILLISECOND;
/// Holds are moved this much early, so that one entry serves many.
const HOLD_SLACK: Micros = 100 * MILLISECOND;

/// What the present batch has changed.
#[derive(Debug, Default)]
pub(super) struct Unwritten {
    pub(super) pool: bool,
    pub(super) domains: BTreeSet<DomainKey>,
    pub(super) changes: Vec<Change>,
    /// Tasks that must be in the journal now, whatever their age.
    pub(super) urgent: Vec<TaskKey>,
    /// Journal keys with their tasks: those that the journal has not had yet, and those that it has.
    added: BTreeSet<(u64, TaskKey)>,
    updated: BTreeSet<(u64, TaskKey)>,
    pub(super) last_key: u64,
}

impl Owner {
    /// The task has changed. If the journal has it, the journal must follow.
    pub(super) fn touch(&mut self, key: TaskKey) {
        if let Home::Journal(journal_key) = self.tasks[key].home {
            self.unwritten.updated.insert((journal_key, key));
        }
    }

    /// Moves tasks to the journal whose deliveries should not stay unacknowledged any longer.
    pub(super) fn rehome_deliveries(&mut self) {
        for key in std::mem::take(&mut self.unwritten.urgent) {
            // The whole delivery moves, or a successor would find the task in both places.
            if let Some(&Held { home: Home::Delivery(hold), .. }) = self.tasks.get(key) {
                self.rehome(hold);
            }
        }
        if self.holds.oldest().is_some_and(|(_, since)| self.has_come(since + LONGEST_HOLD)) {
            self.rehome_older_than((self.now + HOLD_SLACK).saturating_sub(LONGEST_HOLD));
        }
        let ours = self
            .inputs
            .windows()
            .filter(|(source, _)| matches!(source, Source::Intake | Source::Flood | Source::Inbox));
        let crowded = ours.flat_map(|(source, prefetch)| {
            let (held, prefetch) = (self.holds.count(source), usize::from(prefetch));
            self.holds
                .oldest_from(source, if held * 2 >= prefetch { held - prefetch / 4 } else { 0 })
        });
        for hold in crowded.collect::<Vec<_>>() {
            self.rehome(hold);
        }
        if let Some((_, since)) = self.holds.oldest() {
            self.has_come(since + LONGEST_HOLD);
        }
    }

    /// The source can be subscribed to again only once all its deliveries are acknowledged.
    pub(super) fn unsubscribed(&mut self, source: &Source) {
        self.inputs.unsubscribed(source);
        self.holds.oldest_from(source, usize::MAX).into_iter().for_each(|hold| self.rehome(hold));
    }

    fn rehome_older_than(&mut self, moment: Micros) {
        while let Some((hold, _)) = self.holds.oldest().filter(|(_, since)| *since <= moment) {
            self.rehome(hold);
        }
    }

    fn rehome(&mut self, id: HoldId) {
        let Some(hold) = self.holds.close(id) else { return };
        for key in hold.tasks {
            if let Some(held) =
                self.tasks.get_mut(key).filter(|held| held.home == Home::Delivery(id))
            {
                self.unwritten.last_key += 1;
                held.home = Home::Journal(self.unwritten.last_key);
                self.unwritten.added.insert((self.unwritten.last_key, key));
            }
        }
        self.note_rehomed(&hold.receipt.source);
        self.sequel.acks.push(hold.receipt);
    }

    pub(super) fn tick(&mut self) {
        let due = self.journal.tick_due().filter(|_| !self.is_idle());
        if due.is_some_and(|due| self.has_come(due)) {
            let tick = self.journal.tick(self.now);
            self.outputs.push(Output::Publish(Operation::Tick(self.now), vec![tick]));
        }
    }

    pub(super) fn begin_batch(&mut self) {
        let entries = if self.journal.wants_snapshot(self.now, self.tasks.is_empty()) {
            self.wake = self.now;
            let changes = self.everything();
            self.journal.snapshot(self.now, self.stamp, changes)
        } else {
            let released = self.phase == Phase::Draining && self.release_if_quiet();
            let changes = self.changes();
            self.journal.append(self.stamp, changes, released)
        };
        self.outbox.store(self.lanes.iter_mut().flat_map(|lane| lane.take_written()));
        let (stored, results) = (self.outbox.take_stored(&self.pool), self.outbox.take_results());
        let sequel = std::mem::take(&mut self.sequel);
        self.commits.begin(
            stored,
            results,
            (entries, self.journal.written()),
            sequel,
            &mut self.outputs,
        );
    }

    /// Once nothing is under way, puts all that is left in the present batch, which is the last.
    /// Returns whether a successor may start at once.
    fn release_if_quiet(&mut self) -> bool {
        let is_quiet = self.inputs.are_closed()
            && self.lanes.iter().all(|lane| !lane.fetching)
            && self
                .outlets()
                .all(|outlet| !outlet.recalling && outlet.confirmed_number == outlet.last_number);
        if !is_quiet {
            return false;
        }
        self.rehome_older_than(Micros::MAX);
        let spent =
            self.domains.iter().filter(|(_, domain)| domain.throttle.owed(self.now).is_some());
        self.unwritten.domains.extend(spent.map(|(key, _)| key));
        self.unwritten.pool = true;
        self.phase = Phase::Released;
        // Otherwise the owner before this one may still hold its lease.
        self.now >= self.journal.lease.starts()
    }

    fn changes(&mut self) -> Vec<Change> {
        let last_key = self.unwritten.last_key;
        let Unwritten { pool, domains, changes: mut rest, added, updated, .. } =
            std::mem::replace(&mut self.unwritten, Unwritten { last_key, ..Unwritten::default() });
        // A crash can keep any start of this list. Lanes come first, so that no task is forgotten
        // before it is known where it went.
        let domains = domains.into_iter().filter_map(|key| self.domains.get(key));
        let mut changes: Vec<Change> =
            domains.map(|domain| Change::Domain(domain.record(self.now))).collect();
        changes.extend(pool.then(|| self.pool_record()));
        let updated = updated.difference(&added).map(|keys| (keys, true));
        for (&(journal_key, key), update) in added.iter().map(|keys| (keys, false)).chain(updated) {
            let held = self.tasks.get(key).filter(|held| held.home == Home::Journal(journal_key));
            changes.extend(held.map(|held| self.task_record(journal_key, held, update)));
        }
        changes.append(&mut rest);
        changes
    }

    fn everything(&mut self) -> Vec<Change> {
        self.unwritten = Unwritten { last_key: self.unwritten.last_key, ..Unwritten::default() };
        let mut changes = vec![self.pool_record()];
        for (_, domain) in &self.domains {
            changes.extend(
                Some(domain.record(self.now)).filter(|it| !it.is_blank()).map(Change::Domain),
            );
            changes.extend(domain.cancels.iter().map(|(id, mark)| {
                Change::Cancel(CancelRecord {
                    domain: domain.name.to_string(),
                    id: id.clone(),
                    mark: mark.clone(),
                })
            }));
        }
        for (_, held) in &self.tasks {
            if let Home::Journal(journal_key) = held.home {
                changes.push(self.task_record(journal_key, held, false));
            }
        }
        changes
    }

    /// Entries that put all that this owner knows into a journal that was deleted under it.
    pub fn salvage(mut self) -> Vec<Message> {
        let changes = self.everything();
        self.journal.snapshot(self.now, self.stamp, changes)
    }

    fn pool_record(&self) -> Change {
        let spent = Some(self.throttle.spent(self.now).into());
        let sweeping = (0..).zip(&self.lanes).filter(|(_, lane)| lane.sweep.is_some());
        Change::Pool(PoolRecord {
            paused: self.paused,
            opened: self.inputs.is_opened(),
            spent,
            unswept_lanes: sweeping.map(|(number, _)| number).collect(),
            ..self.diversion.record()
        })
    }

    fn task_record(&self, key: u64, held: &Held, update: bool) -> Change {
        let task = match update {
            true => Task { body: Bytes::new(), properties: Bytes::new(), ..held.task.clone() },
            false => held.task.clone(),
        };
        let run = held.run().filter(|run| run.confirmed).map(|run| {
            let group = &self.groups[run.outlet.group];
            RunRecord {
                ticket: run.ticket,
                group: group.name.to_string(),
                packed: group.outlets[run.outlet.index].is_packed(),
                number: run.number,
                forwarded_us: run.forwarded,
                started_us: run.start.map(|start| start.certain),
                limited: run.limited && !run.start_counted,
            }
        });
        Change::Task(Box::new(TaskRecord { key, task, update, run }))
    }
}
