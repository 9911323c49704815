//! A large map whose entries expire. It has no index by time, which would double its size. A search
//! for what is over goes round it instead, a little at a time.

use std::{
    collections::BTreeMap,
    ops::{Bound, Deref, DerefMut},
};

use tds_scheduler::{Micros, SECOND};

#[derive(Debug)]
pub(crate) struct SweptMap<V> {
    entries: BTreeMap<u64, V>,
    /// The search goes on after this key.
    swept: u64,
    last_tidied: Micros,
}

impl<V> From<BTreeMap<u64, V>> for SweptMap<V> {
    fn from(entries: BTreeMap<u64, V>) -> Self {
        Self { entries, swept: 0, last_tidied: 0 }
    }
}

impl<V> Default for SweptMap<V> {
    fn default() -> Self {
        BTreeMap::new().into()
    }
}

impl<V> Deref for SweptMap<V> {
    type Target = BTreeMap<u64, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<V> DerefMut for SweptMap<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

impl<V> SweptMap<V> {
    /// Call it for each new entry, so that the map forgets as fast as it learns.
    pub(crate) fn keep_pace(&mut self, keep: impl FnMut(u64, &V) -> bool) {
        self.sweep(2, keep);
    }

    /// Call it now and then, for a map that gets no new entries.
    pub(crate) fn tidy(&mut self, now: Micros, keep: impl FnMut(u64, &V) -> bool) {
        if now >= self.last_tidied + SECOND / 2 {
            self.last_tidied = now;
            self.sweep((1024 + self.len() / 16).min(20_000), keep);
        }
    }

    fn sweep(&mut self, count: usize, mut keep: impl FnMut(u64, &V) -> bool) {
        let (mut looked_at, mut over) = (0, Vec::new());
        for (&key, value) in
            self.entries.range((Bound::Excluded(self.swept), Bound::Unbounded)).take(count)
        {
            (self.swept, looked_at) = (key, looked_at + 1);
            over.extend((!keep(key, value)).then_some(key));
        }
        if looked_at < count {
            self.swept = 0;
        }
        over.iter().for_each(|key| _ = self.entries.remove(key));
    }
}
