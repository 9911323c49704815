//! The journal: a quorum queue with one active consumer, who owns the pool. This part writes the
//! other parts' changes to it, and puts each turn's effects in the order that keeps tasks safe.
//!
//! The owner consumes its own entries and leaves them unacknowledged, so that they all return to
//! the queue when it dies. An entry counts as written only once it has come back. That proves that
//! the writer still had the journal, and so that every successor will replay the entry.
//!
//! Each owner starts with a snapshot, and writes another whenever the journal has grown. Only the
//! entries from the last whole snapshot on are needed, and older ones are then acknowledged. A
//! later snapshot is written bit by bit, between other entries: each change replaces what was known.

mod candidate;
mod commits;
mod replay;
mod writer;

use std::collections::VecDeque;

use tds_config::ScheduleId;
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{Delivery, Message};

use self::commits::Commits;
pub(crate) use self::writer::Writer;
pub use self::{
    candidate::{Candidate, Recovery},
    replay::Contents,
};
use crate::{
    Operation, Output, OwnershipLost, Receipt, Source,
    batch::{AfterAcks, AfterCommit, Sender},
    context::{Context, Phase},
    keys::{DomainKey, KeyHash, TaskKey},
    outbox::Results,
    record::Change,
};

/// The broker has an acknowledgement this long after it was sent, and two round trips.
const ACK_TRAVELS: Micros = 100 * MILLISECOND;
/// A snapshot's part grows no further from this size, or it would hold up the entries behind it.
const FULL_PART_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    writer: Writer,
    commits: Commits,
    /// Where the snapshot that is being written goes on, and the entry that has to be back first.
    snapshot: Option<(Cursor, u64)>,
    /// Each with the moment at which the broker surely has the acknowledgements before it.
    after_acks: VecDeque<(Micros, AfterAcks)>,
}

/// What a snapshot has yet to cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cursor {
    Pool,
    Domain(DomainKey),
    /// Those of the domain's cancels that came after this stamp.
    Cancels(DomainKey, u64),
    /// The domain's side backlogs, what is remembered of its keys, and its claims, from this hash on.
    Sides(DomainKey, KeyHash),
    Keys(DomainKey, KeyHash),
    Claims(DomainKey, u64),
    /// The schedules after this one.
    Ticks(Option<ScheduleId>),
    Task(TaskKey),
}

impl Journal {
    pub(crate) fn new(recovery: &Recovery) -> Self {
        let (writer, commits) = (Writer::new(recovery), Commits::default());
        Self { writer, commits, snapshot: None, after_acks: VecDeque::new() }
    }

    /// What has been written and has come back, and whether this owner may dispatch.
    pub(crate) fn writer(&self) -> &Writer {
        &self.writer
    }

    /// How much is on its way to the broker.
    pub(crate) fn commits(&self) -> &Commits {
        &self.commits
    }

    pub(crate) fn read(
        &mut self,
        delivery: &Delivery,
        cx: &mut Context,
    ) -> Result<(), OwnershipLost> {
        let tags = self.writer.read(cx.now, delivery)?;
        let receipts =
            Vec::from_iter(tags.into_iter().map(|tag| Receipt { source: Source::Journal, tag }));
        cx.outputs.extend((!receipts.is_empty()).then_some(Output::Ack(receipts)));
        Ok(())
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        if self.writer.tick_due().is_some_and(|due| cx.has_come(due)) {
            cx.outputs
                .push(Output::Publish(Operation::Tick(cx.now), vec![self.writer.tick(cx.now)]));
        }
    }

    pub(crate) fn tick_confirmed(&mut self, sent: Micros, now: Micros) {
        self.writer.tick_confirmed(now, sent);
    }

    /// Makes the next snapshot due.
    pub(crate) fn outdate(&mut self) {
        self.writer.outdate();
    }

    /// `changes` must say all that there is to know.
    pub(crate) fn whole_snapshot(&mut self, changes: Vec<Change>, cx: &Context) -> Vec<Message> {
        self.writer.snapshot(cx.now, cx.stamp, changes)
    }

    /// Where a snapshot begins or goes on, if this turn should add to one.
    pub(crate) fn snapshot_cursor(&mut self, holds_no_task: bool, cx: &Context) -> Option<Cursor> {
        if cx.is_running() && self.writer.wants_snapshot(cx.now, holds_no_task) {
            self.writer.begin_snapshot(cx.now);
            self.snapshot = Some((Cursor::Pool, 0));
        }
        let (cursor, entry) = self.snapshot.clone()?;
        (cx.is_running() && entry <= self.writer.echoed()).then_some(cursor)
    }

    /// How many bytes the snapshot's next part should have, after `changes`.
    /// It keeps pace with the other changes, since a successor has to read all of those too.
    pub(crate) fn begin_part(&mut self, changes: &[Change]) -> usize {
        self.writer.begin_part(changes).min(FULL_PART_BYTES)
    }

    /// `changes` end with a part of the snapshot, which goes on at `next` or else is whole.
    pub(crate) fn continue_snapshot(
        &mut self,
        changes: Vec<Change>,
        next: Option<Cursor>,
        cx: &mut Context,
    ) -> Vec<Message> {
        let entries = match next {
            Some(_) => self.append(changes, false, cx),
            None => self.writer.end_snapshot(cx.stamp, changes),
        };
        self.writer.end_part();
        self.snapshot = next.map(|cursor| (cursor, self.writer.written()));
        if entries.is_empty() {
            cx.wake_at(cx.now);
        }
        entries
    }

    /// With `released`, a successor may start at once.
    pub(crate) fn append(
        &mut self,
        changes: Vec<Change>,
        released: bool,
        cx: &Context,
    ) -> Vec<Message> {
        self.writer.append(cx.stamp, changes, released)
    }

    /// Closes the present batch, with these entries, and begins its first step.
    pub(crate) fn commit(&mut self, entries: Vec<Message>, cx: &mut Context) {
        let (stored, results) = (cx.outbox.take_stored(&cx.pool), cx.outbox.take_results());
        let (entries, after) =
            ((entries, self.writer.written()), std::mem::take(&mut cx.after_commit));
        self.commits.begin(stored, results, entries, after, &mut cx.outputs);
    }

    pub(crate) fn take_results(&mut self, batch: u64) -> Vec<Results> {
        self.commits.take_results(batch)
    }

    /// One of the batch's publishes is confirmed. The batch has to store `more` too.
    pub(crate) fn confirmed(&mut self, batch: u64, more: Vec<Message>, cx: &mut Context) {
        self.commits.store_too(batch, more, &mut cx.outputs);
        self.commits.confirmed(batch);
    }

    /// The senders whose messages the broker has stored, each with their number.
    pub(crate) fn take_confirmed_senders(&mut self) -> Vec<(Sender, usize)> {
        self.commits.take_served()
    }

    /// Takes every step that can be taken. Returns what follows from the batches that are now safe.
    pub(crate) fn advance(&mut self, round_trip: Micros, cx: &mut Context) -> AfterCommit {
        let mut after = self.commits.advance(self.writer.echoed(), &mut cx.outputs);
        let due = cx.now + ACK_TRAVELS + 2 * round_trip;
        self.after_acks.extend(after.after_acks.drain(..).map(|it| (due, it)));
        if cx.phase != Phase::Released {
            self.after_acks.front().into_iter().for_each(|&(due, _)| cx.wake_at(due));
        }
        after
    }

    /// An owner that leaves closes its channels only after all its acknowledgements, so it waits for none.
    pub(crate) fn next_after_acks(&mut self, cx: &Context) -> Option<AfterAcks> {
        let is_due = |(due, _): &mut (Micros, _)| cx.phase == Phase::Released || *due <= cx.now;
        self.after_acks.pop_front_if(is_due).map(|(_, next)| next)
    }
}

#[cfg(test)]
mod tests;
