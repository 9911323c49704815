//! What must be remembered of a domain's keys that have no task: spent tokens, and holds.
//!
//! It is also all that the journal has of any key. An entry is small, because a slow rate limit
//! needs one for every key that has had a task within its period.

use tds_scheduler::{Hold, Micros};

use crate::{keys::KeyHash, record::KeyMemory, swept_map::SweptMap};

#[derive(Debug, Default)]
pub(super) struct Memory {
    entries: SweptMap<KeyMemory>,
    /// How many of them have a hold, which may have ended lately.
    held: u64,
}

/// Drops a hold that is over. Returns whether anything is left to remember.
fn refresh(memory: &mut KeyMemory, held: &mut u64, now: Micros) -> bool {
    if memory.held_until > 0 && Hold::until(memory.held_until).end(now).is_none() {
        (memory.held_until, *held) = (0, *held - 1);
    }
    memory.held_until > 0 || memory.full_at >= now
}

impl Memory {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn held(&self) -> u64 {
        self.held
    }

    pub(super) fn get(&self, key: KeyHash) -> Option<KeyMemory> {
        self.entries.get(&key).copied()
    }

    pub(super) fn set(&mut self, key: KeyHash, mut memory: KeyMemory, now: Micros) {
        self.held += u64::from(memory.held_until > 0);
        let earlier = match refresh(&mut memory, &mut self.held, now) {
            true => self.entries.insert(key, memory),
            false => self.entries.remove(&key),
        };
        match earlier {
            Some(earlier) => self.held -= u64::from(earlier.held_until > 0),
            None => self.entries.keep_pace(|it| refresh(it, &mut self.held, now)),
        }
    }

    pub(super) fn tidy(&mut self, now: Micros) {
        self.entries.tidy(now, |it| refresh(it, &mut self.held, now));
    }

    pub(super) fn lift_holds(&mut self, now: Micros) {
        self.entries.values_mut().for_each(|it| it.held_until = it.held_until.min(now));
    }

    pub(super) fn from(&self, first: KeyHash) -> impl Iterator<Item = (KeyHash, KeyMemory)> {
        self.entries.range(first..).map(|(&key, &memory)| (key, memory))
    }
}
