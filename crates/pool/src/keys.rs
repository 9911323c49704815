//! How the parts refer to tasks, domains and backlogs, and keep state of their own for them.

use std::ops::{Index, IndexMut};

use tds_wire::record::Task;

use crate::stable_hash;

/// Keys are small numbers, and are given out again once their task or domain is gone.
pub(crate) type TaskKey = usize;
pub(crate) type DomainKey = usize;

/// Stands for a `tds-key` within its domain.
pub(crate) type KeyHash = u64;

pub(crate) fn key_hash(task: &Task) -> Option<KeyHash> {
    task.key().map(|key| stable_hash::of(&[key.as_bytes()]))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BacklogId {
    pub(crate) domain: DomainKey,
    pub(crate) kind: BacklogKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BacklogKind {
    /// The domain's waiting tasks of the priority with this rank.
    Priority(usize),
    /// Those that are set aside for this key, of any priority.
    Side(KeyHash),
}

impl BacklogId {
    pub(crate) fn of_priority(domain: DomainKey, rank: usize) -> Self {
        Self { domain, kind: BacklogKind::Priority(rank) }
    }

    pub(crate) fn side(domain: DomainKey, key: KeyHash) -> Self {
        Self { domain, kind: BacklogKind::Side(key) }
    }

    /// The backlog that a task of the domain waits in.
    pub(crate) fn of(domain: DomainKey, task: &Task) -> Self {
        match task.terms.as_ref().filter(|terms| terms.is_aside).and_then(|_| key_hash(task)) {
            Some(key) => Self::side(domain, key),
            None => Self::of_priority(domain, task.priority().rank()),
        }
    }

    pub(crate) fn key(self) -> Option<KeyHash> {
        if let BacklogKind::Side(key) = self.kind { Some(key) } else { None }
    }
}

/// A map from small keys, kept in a vector. Box large values, because every lower key takes a place too.
#[derive(Debug)]
pub(crate) struct Table<T>(Vec<Option<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    pub(crate) fn get(&self, key: usize) -> Option<&T> {
        self.0.get(key)?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        self.0.get_mut(key)?.as_mut()
    }

    pub(crate) fn place(&mut self, key: usize) -> &mut Option<T> {
        self.0.resize_with(self.0.len().max(key + 1), || None);
        &mut self.0[key]
    }

    pub(crate) fn remove(&mut self, key: usize) -> Option<T> {
        self.0.get_mut(key)?.take()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().enumerate().filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    pub(crate) fn shrink(&mut self) {
        self.0.truncate(self.0.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        self.0.shrink_to_fit();
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = T;

    fn index(&self, key: usize) -> &T {
        self.get(key).expect("the key is in use")
    }
}

impl<T> IndexMut<usize> for Table<T> {
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).expect("the key is in use")
    }
}
