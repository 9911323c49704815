//! What the parts leave for the journal in one turn: what has changed, and what must wait for that.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Receipt, WorkerQueueId,
    keys::{DomainKey, KeyHash, TaskKey},
    record::Change,
};

/// What the journal does not know yet.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) pool: bool,
    pub(crate) domains: BTreeSet<DomainKey>,
    pub(crate) sides: BTreeSet<(DomainKey, KeyHash)>,
    /// Keys whose tokens or holds have changed.
    pub(crate) keys: BTreeMap<DomainKey, Vec<KeyHash>>,
    /// The hashes of unique texts whose claims have changed.
    pub(crate) claims: BTreeMap<DomainKey, Vec<u64>>,
    /// The marks and fingerprints of what has been read.
    pub(crate) taken: BTreeMap<DomainKey, Vec<u64>>,
    /// Only those that the journal is the home of get a record.
    pub(crate) tasks: Vec<TaskKey>,
    /// Records that are complete as they are.
    pub(crate) records: Vec<Change>,
}

impl Changes {
    /// Whether the journal has yet to hear something about the domain.
    pub(crate) fn concern(&self, domain: DomainKey) -> bool {
        self.domains.contains(&domain)
            || self.sides.range((domain, 0)..=(domain, KeyHash::MAX)).next().is_some()
            || self.keys.contains_key(&domain)
            || self.claims.contains_key(&domain)
            || self.taken.contains_key(&domain)
    }
}

/// What happens once a batch is stored and journaled.
#[derive(Debug, Default)]
pub(crate) struct AfterCommit {
    pub(crate) acks: Vec<Receipt>,
    /// Commands to answer, each with the number of tasks that it covered.
    pub(crate) answers: Vec<(u64, u64)>,
    /// Questions to answer, by their numbers.
    pub(crate) questions: Vec<u64>,
    /// Worker queues whose forwards wait for the journal.
    pub(crate) forwards: Vec<WorkerQueueId>,
    /// Keys whose next tasks wait for it.
    pub(crate) freed_keys: Vec<(DomainKey, KeyHash)>,
    pub(crate) after_acks: Vec<AfterAcks>,
    /// Whether the batch writes to the queue of endings.
    pub(crate) has_endings: bool,
    /// Each with its number of messages. These are told as soon as the messages are stored.
    pub(crate) senders: Vec<(Sender, usize)>,
}

/// What has to wait until the broker surely has all earlier acknowledgements, which it never confirms.
#[derive(Debug)]
pub(crate) enum AfterAcks {
    Ack(Receipt),
    /// The purge with this stamp can end its tasks.
    Purge(u64),
    /// A cancel with an earlier stamp can have overtaken nothing more in this intake.
    Flushed(usize, u64),
    /// No plain task that was read up to this stamp can be delivered again.
    Taken(u64),
    /// The broker no longer counts the consumer of a recall.
    Recalled(WorkerQueueId),
}

/// On whose behalf some of a batch's messages are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sender {
    Domain(DomainKey),
    EndingQueue,
}

impl AfterCommit {
    pub(crate) fn note_sent(&mut self, sender: Sender, messages: usize) {
        match self.senders.last_mut() {
            Some((last, count)) if *last == sender => *count += messages,
            _ => self.senders.push((sender, messages)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.acks.is_empty()
            && self.answers.is_empty()
            && self.questions.is_empty()
            && self.forwards.is_empty()
            && self.freed_keys.is_empty()
            && self.after_acks.is_empty()
            && self.senders.is_empty()
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.acks.extend(later.acks);
        self.answers.extend(later.answers);
        self.questions.extend(later.questions);
        self.forwards.extend(later.forwards);
        self.freed_keys.extend(later.freed_keys);
        self.after_acks.extend(later.after_acks);
        self.has_endings |= later.has_endings;
    }
}
