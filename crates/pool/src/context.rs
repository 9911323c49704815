//! What a part is given with each call: the time, the settings, and places for all that it causes.

use std::{collections::VecDeque, sync::Arc};

use rand::{SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    Message, Name, pack,
    record::{Inbound, InboundKind, Mark},
    status::Observation,
};

use crate::{
    Operation, Output, Source, WorkerQueueId,
    admission::{Admission, Origin},
    batch::{AfterCommit, Changes},
    clock::Clock,
    index::IndexWriter,
    keys::{BacklogId, DomainKey, KeyHash},
    outbox::Outbox,
};

/// Whatever has left a delay tier is read within this, by an owner that has been there as long.
pub(crate) const SURELY_BACK: Micros = 600 * SECOND;
/// A dead owner's connections have given back all that they held by then.
pub(crate) const PREDECESSOR_GONE: Micros = 60 * SECOND;
/// An idle domain is kept this long, with its debt and what its tasks cost.
pub(crate) const LINGER: Micros = 10 * SECOND;

/// Something that one part has done, and that others must hear of. The owner passes it on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// What the domain has waiting, or what it may start, has changed.
    DomainChanged(DomainKey),
    /// What one of the domain's keys has set aside, or whether it may start a task, has changed.
    KeyChanged(DomainKey, KeyHash),
    /// Some of the domain's tasks will never come back from a lane or a delay tier.
    TasksLost(DomainKey),
    /// The tasks of a delivery from this source have moved to the journal.
    DeliveryJournaled(Source),
    /// A group has lost its last worker, or found its first.
    WorkersChanged,
    /// Nothing will ever be heard of the tasks that were forwarded to this queue.
    WorkerQueueLost(WorkerQueueId),
    /// A cancel of the domain has cost the others this much worker time.
    RecallCaused(DomainKey, Micros),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    /// Nothing new is begun, and what is under way is awaited.
    Releasing,
    /// The last batch is written. Whatever else is delivered is left for the next owner.
    Released,
}

pub(crate) struct Context {
    pub(crate) pool: Name,
    pub(crate) settings: Arc<PoolSettings>,
    /// The random number by which the journal knows this owner.
    owner: u64,
    pub(crate) random: StdRng,
    pub(crate) clock: Clock,
    pub(crate) phase: Phase,
    pub(crate) now: Micros,
    /// When the next turn is due.
    pub(crate) wake: Micros,
    /// When this owner began, when it last had a task or a command, and when it last forwarded a task.
    pub(crate) began: Micros,
    pub(crate) last_active: Micros,
    pub(crate) last_forward: Micros,
    /// How often to look at the queues while the pool is idle.
    pub(crate) idle_period: Micros,
    /// The last arrival stamp or order given out.
    pub(crate) stamp: u64,
    pub(crate) events: VecDeque<Event>,
    /// These three make up the present batch.
    pub(crate) outbox: Outbox,
    pub(crate) changes: Changes,
    pub(crate) after_commit: AfterCommit,
    /// Its records are no part of the batch, which never waits for them.
    pub(crate) index: IndexWriter,
    pub(crate) outputs: Vec<Output>,
    pub(crate) observations: Vec<Observation>,
}

impl Context {
    pub(crate) fn new(
        pool: Name,
        settings: Arc<PoolSettings>,
        owner: u64,
        clock: Clock,
        now: Micros,
    ) -> Self {
        Self {
            pool,
            settings,
            owner,
            random: StdRng::seed_from_u64(owner),
            clock,
            phase: Phase::Running,
            now,
            wake: now,
            began: now,
            last_active: now,
            last_forward: 0,
            idle_period: SECOND,
            stamp: 0,
            events: VecDeque::new(),
            outbox: Outbox::default(),
            changes: Changes::default(),
            after_commit: AfterCommit::default(),
            index: IndexWriter::new(now),
            outputs: Vec::new(),
            observations: Vec::new(),
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Makes the next turn no later than `moment`.
    pub(crate) fn wake_at(&mut self, moment: Micros) {
        self.wake = self.wake.min(moment);
    }

    /// Whether `moment` has come. If not, the next turn is no later than that.
    pub(crate) fn has_come(&mut self, moment: Micros) -> bool {
        if moment > self.now {
            self.wake_at(moment);
        }
        moment <= self.now
    }

    /// Whatever was to leave a delay tier by this moment has been read.
    pub(crate) fn surely_back(&self) -> Micros {
        if self.now > self.began + SURELY_BACK { self.now - SURELY_BACK } else { 0 }
    }

    pub(crate) fn next_stamp(&mut self) -> u64 {
        self.stamp = self.now.max(self.stamp.saturating_add(1));
        self.stamp
    }

    pub(crate) fn utc_now(&self) -> Micros {
        self.clock.utc(self.now)
    }

    pub(crate) fn next_mark(&mut self) -> Mark {
        Mark { owner: self.owner, stamp: self.next_stamp() }
    }

    pub(crate) fn note_changed(&mut self, id: BacklogId) {
        let domain = id.domain;
        self.emit(
            id.key().map_or(Event::DomainChanged(domain), |key| Event::KeyChanged(domain, key)),
        );
    }

    /// The same, for a change to what the backlog has in lanes, which the journal must hear of too.
    pub(crate) fn note_changed_in_lanes(&mut self, id: BacklogId) {
        match id.key() {
            Some(key) => self.changes.sides.insert((id.domain, key)),
            None => self.changes.domains.insert(id.domain),
        };
        self.note_changed(id);
    }

    /// The tasks of a pack cause the same event again and again, and it is passed on once.
    pub(crate) fn emit(&mut self, event: Event) {
        if self.events.back() != Some(&event) {
            self.events.push_back(event);
        }
    }

    /// Publishes a message that may be lost.
    pub(crate) fn send_notice(&mut self, message: Message) {
        self.outputs.push(Output::Publish(Operation::Notice, vec![message]));
    }

    /// The times in the tasks and rejections that it makes are UTC.
    pub(crate) fn admission<'a>(&'a mut self, origin: Origin<'a>) -> Admission<'a, StdRng> {
        let (now, random) = (self.clock.utc(self.now), &mut self.random);
        Admission { pool: &self.pool, settings: &self.settings, origin, now, random }
    }

    /// Reads a pack that tds itself has written to `queue`. A damaged one is rejected.
    pub(crate) fn read_records(&mut self, message: &Message, queue: &str) -> Vec<InboundKind> {
        match pack::unpack::<Inbound>(&message.body) {
            Ok(records) => records.into_iter().filter_map(|record| record.kind).collect(),
            Err(error) => {
                let reason = format!("it was in {queue}, and {error}");
                let rejection = self.admission(Origin::Exchange).reject(message, &reason);
                vec![InboundKind::Rejected(rejection)]
            }
        }
    }
}

#[cfg(test)]
mod testing {
    use super::*;

    impl Context {
        pub(crate) fn for_test(settings: PoolSettings) -> Self {
            let (pool, now) = (Name::new("pool").unwrap(), 1_800_000_000 * SECOND);
            let mut cx = Self::new(pool, settings.into(), 1, Clock::new(now, 0, 0), now);
            cx.wake = Micros::MAX;
            cx
        }
    }
}
