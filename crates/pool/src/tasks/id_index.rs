//! Finding the tasks in memory by their ids. It is kept only while a pool gets cancels or look-ups.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
};

use tds_scheduler::Micros;
use tds_wire::record::Task;

use crate::keys::{DomainKey, TaskKey};

#[derive(Debug, Default)]
pub(super) struct IdIndex {
    hasher: RandomState,
    entries: BTreeSet<(u64, TaskKey)>,
    pub(super) last_used: Micros,
}

impl IdIndex {
    pub(super) fn insert(&mut self, key: TaskKey, domain: DomainKey, task: &Task) {
        self.entries.insert((self.hash(domain, &task.id()), key));
    }

    pub(super) fn remove(&mut self, key: TaskKey, domain: DomainKey, task: &Task) {
        self.entries.remove(&(self.hash(domain, &task.id()), key));
    }

    /// Every task with this id, and perhaps others.
    pub(super) fn candidates(&self, domain: DomainKey, id: &str) -> impl Iterator<Item = TaskKey> {
        let hash = self.hash(domain, id);
        self.entries.range((hash, 0)..=(hash, TaskKey::MAX)).map(|&(_, key)| key)
    }

    fn hash(&self, domain: DomainKey, id: &str) -> u64 {
        self.hasher.hash_one((domain, id))
    }
}
