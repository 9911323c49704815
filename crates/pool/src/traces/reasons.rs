//! Why a domain's tasks have waited, over time.

use std::ops::Range;

use tds_scheduler::Micros;
use tds_wire::status::WaitReason;

/// Past this many, the shortest stretch is forgotten.
const MAX_STRETCHES: usize = 24;

/// Each stretch lasts until the next begins.
#[derive(Debug, Default)]
pub(super) struct Reasons(Vec<(Micros, WaitReason)>);

impl Reasons {
    pub(super) fn note(&mut self, now: Micros, reason: WaitReason) {
        if self.0.last().is_some_and(|&(_, last)| last == reason) {
            return;
        }
        self.0.push((now, reason));
        if self.0.len() > MAX_STRETCHES {
            let length = |&index: &usize| self.0[index + 1].0.saturating_sub(self.0[index].0);
            let shortest = (1..MAX_STRETCHES).min_by_key(length).unwrap_or(1);
            self.0.remove(shortest);
            self.0.dedup_by_key(|&mut (_, reason)| reason);
        }
    }

    /// The one that held for most of the time. If none overlaps it, the nearest.
    pub(super) fn main_one(&self, time: &Range<Micros>) -> Option<WaitReason> {
        let ends = self.0.iter().skip(1).map(|&(start, _)| start).chain([Micros::MAX]);
        let mut totals = [0; WaitReason::ALL.len()];
        for (&(start, reason), end) in self.0.iter().zip(ends) {
            totals[reason as usize] += end.min(time.end).saturating_sub(start.max(time.start));
        }
        let longest = WaitReason::ALL.iter().copied().max_by_key(|&it| totals[it as usize]);
        let nearest = self.0.iter().rfind(|(start, _)| *start <= time.end).or(self.0.first());
        longest.filter(|&it| totals[it as usize] > 0).or(nearest.map(|&(_, reason)| reason))
    }
}

#[cfg(test)]
mod tests {
    use tds_wire::status::WaitReason::{FreeSlot, Paused, RateLimit};

    use super::*;

    #[test]
    fn a_long_stretch_outlives_any_number_of_short_ones() {
        let mut reasons = Reasons::default();
        reasons.note(0, FreeSlot);
        reasons.note(10, Paused);
        for step in 0..1000 {
            reasons.note(10_000 + 4 * step, RateLimit);
            reasons.note(10_003 + 4 * step, FreeSlot);
        }
        assert!(reasons.0.len() <= MAX_STRETCHES);
        assert_eq!(reasons.main_one(&(0..14_000)), Some(Paused));
        assert_eq!(reasons.main_one(&(10_500..14_000)), Some(RateLimit));
        assert_eq!(reasons.main_one(&(5..5)), Some(FreeSlot));
    }
}
