//! An owner's side of the journal: writing entries and ticks, and seeing them come back.

use bytes::Bytes;
use tds_scheduler::{Lease, Micros, SECOND};
use tds_wire::{Delivery, Message, Name, pack};

use super::Recovery;
use crate::{
    OwnershipLost,
    record::{Change, ChangeRecord, Entry, Label},
};

const MAX_UNACKED: usize = 20_000;
const SLACK_BYTES: usize = 4 << 20;
/// The broker keeps its whole log from the oldest unacknowledged message on, ticks included.
const MAX_AGE: Micros = 600 * SECOND;
const LONGEST_SILENCE: Micros = 8 * SECOND;

#[derive(Debug)]
pub(crate) struct Writer {
    pool: Name,
    owner: u64,
    epoch: u64,
    pub(crate) lease: Lease,
    /// When the tick that is on its way was sent.
    pending_tick: Option<Micros>,
    /// Since when the journal has had that tick, and returned nothing.
    silent_since: Option<Micros>,
    written: u64,
    echoed: u64,
    /// The first snapshot ends with this entry.
    established_at: Option<u64>,
    /// Deliveries, each with the number of its entry; 0 for those from before this owner.
    unacked: Vec<(u64, u64)>,
    /// The first entry of a snapshot that is being written.
    snapshot_from: Option<u64>,
    /// The first and the last entry of a snapshot that has not yet come back.
    snapshot: Option<(u64, u64)>,
    snapshot_bytes: usize,
    snapshot_at: Micros,
    bytes_since_snapshot: usize,
    /// How many of those the snapshot that is being written has kept pace with, its own included.
    bytes_at_last_part: usize,
    /// How many of them are other changes than the snapshot's own.
    bytes_beside_snapshot: usize,
}

impl Writer {
    pub(crate) fn new(recovery: &Recovery) -> Self {
        Self {
            pool: recovery.pool.clone(),
            owner: recovery.owner,
            epoch: recovery.epoch,
            lease: Lease::new(recovery.received, recovery.contents.released),
            pending_tick: None,
            silent_since: None,
            written: 0,
            echoed: 0,
            established_at: None,
            unacked: recovery.tags.iter().map(|&tag| (tag, 0)).collect(),
            snapshot_from: None,
            snapshot: None,
            snapshot_bytes: 0,
            snapshot_at: 0,
            bytes_since_snapshot: 0,
            bytes_at_last_part: 0,
            bytes_beside_snapshot: 0,
        }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    pub(crate) fn echoed(&self) -> u64 {
        self.echoed
    }

    /// Whether a successor would follow this owner, and this owner has no rival.
    pub(crate) fn may_dispatch(&self, now: Micros) -> bool {
        self.lease.is_held(now) && self.established_at.is_some_and(|last| last <= self.echoed)
    }

    /// When the next tick should go. `None` while one is on its way.
    pub(crate) fn tick_due(&self) -> Option<Micros> {
        self.pending_tick.is_none().then(|| self.lease.renew_at())
    }

    pub(crate) fn tick(&mut self, now: Micros) -> Message {
        self.pending_tick = Some(now);
        Label::Tick { owner: self.owner, sent: now }.message(&self.pool, Bytes::new())
    }

    pub(crate) fn tick_confirmed(&mut self, now: Micros, sent: Micros) {
        if self.pending_tick == Some(sent) {
            self.silent_since = Some(now);
        }
    }

    /// A consumer whose node was cut off for a moment is replaced, keeps its connection, and is
    /// not told. All that it can notice is that its tick has gone to someone else.
    pub(crate) fn check_echo(&self, now: Micros) -> Result<(), OwnershipLost> {
        match self.silent_since {
            Some(since) if now > since + LONGEST_SILENCE => Err(OwnershipLost),
            _ => Ok(()),
        }
    }

    /// Whether this owner has yet to write its first snapshot.
    pub(crate) fn is_blank(&self) -> bool {
        self.established_at.is_none()
    }

    /// Makes the next snapshot due.
    pub(crate) fn outdate(&mut self) {
        self.snapshot_at = 0;
    }

    /// A snapshot costs as much as is alive, so it is written once twice that has piled up.
    pub(crate) fn wants_snapshot(&self, now: Micros, holds_no_task: bool) -> bool {
        let grown = self.bytes_since_snapshot;
        let age = now.saturating_sub(self.snapshot_at);
        self.snapshot.is_none()
            && self.snapshot_from.is_none()
            && (self.snapshot_at == 0
                || grown > 2 * self.snapshot_bytes + SLACK_BYTES
                || self.unacked.len() > MAX_UNACKED
                || (grown > 0 && age > MAX_AGE)
                || (holds_no_task && grown > self.snapshot_bytes && age > 10 * SECOND))
    }

    /// `changes` must say all that there is to know.
    pub(crate) fn snapshot(
        &mut self,
        now: Micros,
        stamp: u64,
        changes: Vec<Change>,
    ) -> Vec<Message> {
        self.begin_snapshot(now);
        self.end_snapshot(stamp, changes)
    }

    /// The entries from now up to [`Self::end_snapshot`] must say all that there is to know.
    pub(crate) fn begin_snapshot(&mut self, now: Micros) {
        (self.snapshot_from, self.snapshot_at) = (Some(self.written + 1), now);
        (self.bytes_since_snapshot, self.bytes_at_last_part, self.bytes_beside_snapshot) =
            (0, 0, 0);
    }

    /// The size of the other changes since the snapshot's last part, with `changes` still to write.
    pub(crate) fn begin_part(&mut self, changes: &[Change]) -> usize {
        let unwritten: usize = changes.iter().map(Change::encoded_len).sum();
        let bytes = self.bytes_since_snapshot - self.bytes_at_last_part + unwritten;
        self.bytes_beside_snapshot += bytes;
        bytes
    }

    pub(crate) fn end_part(&mut self) {
        self.bytes_at_last_part = self.bytes_since_snapshot;
    }

    pub(crate) fn end_snapshot(&mut self, stamp: u64, changes: Vec<Change>) -> Vec<Message> {
        let snapshot_from = self.snapshot_from.take();
        let messages = self.write(changes, Entry { snapshot_from, stamp, ..Entry::default() });
        self.snapshot = snapshot_from.map(|first| (first, self.written));
        self.established_at.get_or_insert(self.written);
        self.snapshot_bytes = std::mem::take(&mut self.bytes_since_snapshot)
            .saturating_sub(self.bytes_beside_snapshot);
        messages
    }

    pub(crate) fn append(
        &mut self,
        stamp: u64,
        changes: Vec<Change>,
        released: bool,
    ) -> Vec<Message> {
        if changes.is_empty() && !released {
            return Vec::new();
        }
        self.write(changes, Entry { stamp, released, ..Entry::default() })
    }

    /// Splits the changes over entries. Only the last has the marks of `last`.
    fn write(&mut self, changes: Vec<Change>, last: Entry) -> Vec<Message> {
        let (mut messages, mut records, mut bytes) = (Vec::new(), Vec::new(), 0);
        for change in changes {
            let size = change.encoded_len();
            if bytes > 0 && bytes + size > pack::TARGET_BYTES {
                let changes = std::mem::take(&mut records);
                messages.push(self.message(Entry {
                    changes,
                    stamp: last.stamp,
                    is_continued: true,
                    ..Entry::default()
                }));
                bytes = 0;
            }
            bytes += size;
            records.push(ChangeRecord { change: Some(change) });
        }
        messages.push(self.message(Entry { changes: records, ..last }));
        messages
    }

    fn message(&mut self, entry: Entry) -> Message {
        self.written += 1;
        let body = Entry { epoch: self.epoch, ..entry }.to_body();
        self.bytes_since_snapshot += body.len();
        Label::Entry { owner: self.owner, number: self.written }.message(&self.pool, body)
    }

    /// Reads a delivery from the journal, and returns the tags that can now be acknowledged.
    pub(crate) fn read(
        &mut self,
        now: Micros,
        delivery: &Delivery,
    ) -> Result<Vec<u64>, OwnershipLost> {
        self.silent_since = self.silent_since.and(Some(now));
        let this = vec![delivery.tag];
        match Label::of(&delivery.message) {
            // Someone else has had it, and given it back.
            _ if delivery.redelivered => Err(OwnershipLost),
            Some(Label::Tick { owner, sent }) if owner == self.owner => {
                self.lease.renew(sent);
                (self.pending_tick, self.silent_since) = (None, None);
                Ok(this)
            }
            Some(Label::Entry { owner, number }) if owner == self.owner => {
                if number != self.echoed + 1 {
                    return Err(OwnershipLost);
                }
                self.echoed = number;
                self.unacked.push((delivery.tag, number));
                let Some((first, _)) = self.snapshot.take_if(|(_, last)| *last == number) else {
                    return Ok(Vec::new());
                };
                let outdated = self.unacked.extract_if(.., |(_, number)| *number < first);
                Ok(outdated.map(|(tag, _)| tag).collect())
            }
            Some(Label::Claim { .. }) => Err(OwnershipLost),
            // A knock, or the late write of an owner that never saw it come back.
            _ => Ok(this),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Candidate;

    #[test]
    fn a_stored_tick_that_never_comes_back_deposes_and_one_held_by_an_alarm_does_not() {
        let mut writer = Writer::new(&Candidate::new(Name::new("pool").unwrap(), 1).0.recover());
        let message = writer.tick(SECOND);
        assert_eq!(writer.check_echo(100 * SECOND), Ok(()));
        writer.read(100 * SECOND, &Delivery { tag: 1, redelivered: false, message }).unwrap();

        writer.tick(101 * SECOND);
        writer.tick_confirmed(101 * SECOND, SECOND);
        assert_eq!(writer.check_echo(200 * SECOND), Ok(()));
        writer.tick_confirmed(200 * SECOND, 101 * SECOND);
        assert_eq!(writer.check_echo(201 * SECOND), Ok(()));
        assert_eq!(writer.check_echo(210 * SECOND), Err(OwnershipLost));
    }
}
