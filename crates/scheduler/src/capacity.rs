//! The exact slots of plain workers, for the reserve.
//!
//! [`crate::SlotEstimate`] errs on the high side, to keep workers busy. A reserve of one slot is gone
//! if the count is one too high, so this is the median of several looks at a queue that was not empty.

use std::collections::VecDeque;

use crate::{Micros, SECOND};

const LOOKS: usize = 9;
const ENOUGH_LOOKS: usize = 3;
/// New workers are taken to be like the old ones for this long. Then they have to be filled once.
const ASSUMED_FOR: Micros = 600 * SECOND;

#[derive(Clone, Debug, Default)]
pub struct Capacity {
    consumers: u32,
    /// The slots of one consumer, by each of the last looks.
    samples: VecDeque<f64>,
    each: Option<f64>,
    was_full: bool,
    /// Since when there are consumers that no look has measured.
    assumed_since: Option<Micros>,
}

impl Capacity {
    /// What an earlier owner had found.
    pub fn known(consumers: u32, slots: u32) -> Self {
        let each = Some(f64::from(slots) / f64::from(consumers.max(1)));
        Self { consumers, each, ..Self::default() }
    }

    pub fn slots(&self) -> Option<u32> {
        Some((self.each? * f64::from(self.consumers)).round() as u32)
    }

    /// The consumers and their slots, for [`Self::known`].
    pub fn found(&self) -> Option<(u32, u32)> {
        Some((self.consumers, self.slots()?))
    }

    /// If the workers are full, `held` is how many tasks they seem to hold, and how many of those
    /// are likely to be over, with their outcomes on the way.
    pub fn looked(&mut self, now: Micros, consumers: u32, held: Option<(u32, f64)>) {
        if consumers == 0 || self.assumed_since.is_some_and(|since| now > since + ASSUMED_FOR) {
            *self = Self::default();
        }
        if consumers != std::mem::replace(&mut self.consumers, consumers) {
            self.samples.clear();
            self.assumed_since = self.each.and(self.assumed_since.or(Some(now)));
        }
        // One look can catch a message on its way to a free slot.
        let was_full = std::mem::replace(&mut self.was_full, held.is_some());
        let Some((held, over)) = held.filter(|_| consumers > 0 && was_full) else { return };
        // Tasks that take about as long as their outcomes travel tell nothing.
        if over <= f64::from(held) / 4.0 {
            self.samples.truncate(LOOKS - 1);
            self.samples.push_front((f64::from(held) - over) / f64::from(consumers));
        }
        if self.samples.len() >= ENOUGH_LOOKS {
            let mut sorted = Vec::from(self.samples.clone());
            sorted.sort_by(f64::total_cmp);
            (self.each, self.assumed_since) = (Some(sorted[(sorted.len() - 1) / 2]), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_looks_are_outvoted_and_tiny_tasks_tell_nothing() {
        let mut capacity = Capacity::default();
        (0..20).for_each(|now| capacity.looked(now, 1, Some((30, 15.0))));
        assert_eq!(capacity.slots(), None);
        [8, 9, 0, 8, 8].into_iter().for_each(|held| capacity.looked(20, 1, Some((held, 0.0))));
        assert_eq!(capacity.slots(), Some(8));
    }

    #[test]
    fn a_new_worker_counts_like_the_others_for_a_while() {
        let mut capacity = Capacity::known(2, 16);
        capacity.looked(SECOND, 3, None);
        assert_eq!(capacity.slots(), Some(24));
        capacity.looked(2 * SECOND + ASSUMED_FOR, 3, None);
        assert_eq!(capacity.slots(), None);
    }
}
