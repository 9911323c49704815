//! What must be remembered of a domain's keys that have no task: spent tokens, and holds.
//!
//! It is also all that the journal has of any key. An entry is small, because a slow rate limit
//! needs one for every key that has had a task within its period.

use std::collections::BTreeMap;

use tds_scheduler::{Hold, Micros};

use crate::{
    keys::KeyHash,
    record::{DomainKeys, KeyMemory},
    swept_map::SweptMap,
};

/// Its two maps are those of [`DomainKeys`].
#[derive(Debug, Default)]
pub(super) struct Memory {
    full_at: SweptMap<Micros>,
    /// These holds may have ended lately.
    held_until: Holds,
}

type Holds = BTreeMap<KeyHash, Micros>;

/// Drops a hold that is over. Returns whether anything is left to remember.
fn refresh(key: KeyHash, full_at: Micros, holds: &mut Holds, now: Micros) -> bool {
    let is_held =
        holds.get(&key).is_some_and(|&until| until > 0 && Hold::until(until).end(now).is_some());
    if !is_held {
        holds.remove(&key);
    }
    is_held || full_at >= now
}

impl Memory {
    pub(super) fn len(&self) -> usize {
        self.full_at.len()
    }

    pub(super) fn held(&self) -> u64 {
        self.held_until.len() as u64
    }

    pub(super) fn get(&self, key: KeyHash) -> Option<KeyMemory> {
        Some(KeyMemory::of(*self.full_at.get(&key)?, self.held_until.get(&key)))
    }

    pub(super) fn set(&mut self, key: KeyHash, memory: KeyMemory, now: Micros) {
        let holds = &mut self.held_until;
        match memory.held_until {
            0 => holds.remove(&key),
            until => holds.insert(key, until),
        };
        let earlier = match refresh(key, memory.full_at, holds, now) {
            true => self.full_at.insert(key, memory.full_at),
            false => self.full_at.remove(&key),
        };
        if earlier.is_none() {
            self.full_at.keep_pace(|key, &full_at| refresh(key, full_at, holds, now));
        }
    }

    /// It keeps the maps that it is given, because a copy would double a new owner's memory.
    pub(super) fn restore(&mut self, keys: DomainKeys, now: Micros) {
        let DomainKeys { mut full_at, mut held_until } = keys;
        full_at.retain(|&key, &mut full_at| refresh(key, full_at, &mut held_until, now));
        *self = Self { full_at: full_at.into(), held_until };
    }

    pub(super) fn tidy(&mut self, now: Micros) {
        self.full_at.tidy(now, |key, &full_at| refresh(key, full_at, &mut self.held_until, now));
    }

    pub(super) fn lift_holds(&mut self, now: Micros) {
        self.held_until.values_mut().for_each(|until| *until = now.min(*until));
    }

    pub(super) fn from(&self, first: KeyHash) -> impl Iterator<Item = (KeyHash, KeyMemory)> {
        let entries = self.full_at.range(first..);
        entries.map(|(key, &full_at)| (*key, KeyMemory::of(full_at, self.held_until.get(key))))
    }
}
