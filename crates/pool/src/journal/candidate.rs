//! Waiting for the journal, and reading it to its end.

use std::collections::BTreeSet;

use bytes::Bytes;
use tds_scheduler::Micros;
use tds_wire::{
    Delivery, Message, Name,
    pack::BrokenPack,
    topology::{self, Queue},
};

use super::{
    Contents,
    replay::{EncodedEntry, Entries},
};
use crate::record::Label;

/// Someone who has subscribed to a pool's journal, with [`Self::PREFETCH`].
#[derive(Debug)]
pub struct Candidate {
    pool: Name,
    owner: u64,
    received: Option<Micros>,
    entries: Entries,
    claims: BTreeSet<u64>,
    tags: Vec<u64>,
    disposable_tags: Vec<u64>,
    last_knock: Option<u64>,
    missing: Vec<Bytes>,
    at_end: bool,
}

/// All that a new owner starts from.
#[derive(Debug)]
pub struct Recovery {
    pub contents: Contents,
    /// When the first delivery came.
    pub received: Micros,
    /// For how long before that the candidate had been standing by. Its caller knows, and sets it.
    pub stood_by: Micros,
    /// Every delivery so far. They must stay unacknowledged until a new snapshot is written.
    pub tags: Vec<u64>,
    pub(crate) pool: Name,
    pub(crate) owner: u64,
    pub(crate) epoch: u64,
    /// The names of queues that a candidate before this one found deleted.
    pub(crate) missing: Vec<Bytes>,
}

impl Recovery {
    /// The worker queues that tasks were forwarded to, whether or not the settings still name them.
    pub fn worker_queues(&self) -> Vec<Queue> {
        let runs = self.contents.tasks.values().filter_map(|task| task.run.as_ref());
        let groups: BTreeSet<Name> = runs.filter_map(|run| Name::new(&run.group).ok()).collect();
        groups.iter().flat_map(|group| topology::worker_queues(&self.pool, group)).collect()
    }

    /// The queues in which those tasks or their outcomes should be, each with a note for the journal.
    /// If one is missing, store its note and stand again before declaring it. Otherwise a crash
    /// could leave the next owner waiting for outcomes that went with the old queue.
    pub fn relied_on(&self) -> Vec<(String, Message)> {
        let mut queues = self.worker_queues();
        if !queues.is_empty() {
            queues.push(topology::outcomes(&self.pool));
        }
        let unnoted =
            queues.into_iter().filter(|queue| !self.missing.iter().any(|it| *it == queue.name));
        unnoted
            .map(|it| (it.name.clone(), Label::Missing.message(&self.pool, it.name.into())))
            .collect()
    }
}

impl Candidate {
    /// The most that AMQP allows. An owner writes a snapshot long before it has used that up.
    pub const PREFETCH: u16 = u16::MAX;

    /// `owner` must be random. Publish the message once subscribed.
    pub fn new(pool: Name, owner: u64) -> (Self, Message) {
        let knock = Label::Knock.message(&pool, Bytes::new());
        let (received, entries, claims, tags, disposable_tags, last_knock, missing, at_end) =
            Default::default();
        (
            Self {
                pool,
                owner,
                received,
                entries,
                claims,
                tags,
                disposable_tags,
                last_knock,
                missing,
                at_end,
            },
            knock,
        )
    }

    /// Reads one delivery, and may return a message to publish.
    ///
    /// An entry that cannot be read is an error: to go on without it could lose tasks.
    pub fn read(
        &mut self,
        now: Micros,
        delivery: &Delivery,
    ) -> Result<Option<Message>, BrokenPack> {
        self.tags.push(delivery.tag);
        match Label::of(&delivery.message) {
            Some(Label::Entry { owner, number }) => {
                let entry = EncodedEntry::read(&delivery.message.body)?;
                self.entries.extend(entry.map(|entry| ((owner, number), entry)));
            }
            Some(Label::Claim { owner }) => {
                self.claims.insert(owner);
                if owner == self.owner {
                    self.at_end = true;
                    self.disposable_tags.push(delivery.tag);
                }
            }
            Some(Label::Knock) => {
                self.disposable_tags.extend(self.last_knock.replace(delivery.tag))
            }
            Some(Label::Missing) => self.missing.push(delivery.message.body.clone()),
            _ => {}
        }
        let is_first = self.received.is_none();
        self.received.get_or_insert(now);
        Ok(is_first.then(|| Label::Claim { owner: self.owner }.message(&self.pool, Bytes::new())))
    }

    /// Whether the broker has made this candidate the journal's consumer.
    pub fn is_active(&self) -> bool {
        self.received.is_some()
    }

    /// Whether it has read everything, and can [`Self::recover`].
    pub fn is_at_end(&self) -> bool {
        self.at_end
    }

    /// What to acknowledge if it never becomes an owner, or endless tries would fill the journal.
    /// One knock stays, for whoever stands by.
    pub fn disposable_tags(&self) -> Vec<u64> {
        self.disposable_tags.clone()
    }

    /// Whether any owner has written to this journal. Each begins with a snapshot.
    pub fn has_snapshot(&self) -> bool {
        self.entries.values().any(|entry| entry.snapshot_from.is_some())
    }

    pub fn recover(mut self) -> Recovery {
        // Each claim may belong to an owner whose first entries are still on their way.
        let seen = self.entries.values().map(|entry| entry.epoch).max().unwrap_or(0);
        let epoch = seen.saturating_add(self.claims.len() as u64);
        self.claims.remove(&self.owner);
        Recovery {
            epoch,
            contents: Contents::replay(self.entries, self.claims),
            received: self.received.unwrap_or(0),
            stood_by: 0,
            tags: self.tags,
            missing: self.missing,
            pool: self.pool,
            owner: self.owner,
        }
    }
}
