//! Two things about an intake that the broker does not say, and that cancels depend on: whether all
//! that the last owner left unacknowledged has come again, and whether messages have had to wait.

use tds_scheduler::{Micros, SECOND};

/// A slow or paused intake holds up dispatch for this long after its last sign of life.
const PATIENCE: Micros = SECOND;
/// Messages may have waited for this long after a subscription, or after the prefetch was much used.
const CROWDED_FOR: Micros = 2 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Redeliveries {
    /// While redeliveries may still come: at most how many, and when to stop waiting for them.
    expected: Option<(u64, Micros)>,
    unacknowledged: u64,
    /// The deliveries since the start of this second.
    recent: (Micros, u64),
    crowded_until: Micros,
}

impl Redeliveries {
    /// For an owner that could otherwise dispatch from `lease` on.
    pub(super) fn of_predecessor(lease: Micros) -> Self {
        Self { expected: Some((u64::MAX, lease + PATIENCE)), ..Self::default() }
    }

    /// The owner wants to subscribe. It does so now if it knows the `depth` of the queue.
    pub(super) fn awaits(&mut self, now: Micros, depth: Option<u64>) {
        self.expect(now, depth.unwrap_or(u64::MAX));
        self.crowded_until = now + CROWDED_FOR;
    }

    /// The broker delivers what was returned before anything else.
    pub(super) fn delivered(&mut self, now: Micros, redelivered: bool, prefetch: u16) {
        let left = self.expected.filter(|_| redelivered).map_or(0, |(left, _)| left - 1);
        self.expect(now, left);
        if now > self.recent.0 + SECOND {
            self.recent = (now, 0);
        }
        (self.recent.1, self.unacknowledged) = (self.recent.1 + 1, self.unacknowledged + 1);
        if self.recent.1.max(self.unacknowledged) >= u64::from(prefetch / 4) {
            self.crowded_until = now + CROWDED_FOR;
        }
    }

    fn expect(&mut self, now: Micros, left: u64) {
        self.expected =
            self.expected.filter(|_| left > 0).map(|(_, until)| (left, until.max(now + PATIENCE)));
    }

    /// The owner is not reading, so the silence is not the intake's.
    pub(super) fn note_not_reading(&mut self, now: Micros) {
        self.expect(now, self.expected.map_or(0, |(left, _)| left));
    }

    pub(super) fn acknowledged(&mut self) {
        self.unacknowledged = self.unacknowledged.saturating_sub(1);
    }

    /// How long redeliveries are still worth waiting for.
    pub(super) fn expected_until(&mut self, now: Micros) -> Option<Micros> {
        self.expected.take_if(|(_, until)| *until <= now);
        self.expected.map(|(_, until)| until)
    }

    /// With room in the prefetch a message is delivered as it comes, so none can be overtaken.
    pub(super) fn may_have_queued(&self, now: Micros) -> bool {
        now < self.crowded_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redeliveries_end_with_the_first_new_message_or_the_depth_of_the_queue() {
        let after = |depth, deliveries: &[bool]| {
            let mut intake = Redeliveries::of_predecessor(0);
            intake.awaits(0, Some(depth));
            deliveries.iter().for_each(|&redelivered| intake.delivered(0, redelivered, 100));
            intake.expected_until(0).is_none()
        };
        assert!(after(0, &[]) && after(2, &[true, true]) && after(9, &[true, false]));
        assert!(!after(3, &[true, true]));
    }

    #[test]
    fn a_trickle_never_waits_and_a_burst_may_have() {
        let mut intake = Redeliveries::default();
        for second in 0..100 {
            intake.delivered(second * SECOND, false, 100);
            intake.acknowledged();
        }
        assert!(!intake.may_have_queued(100 * SECOND));
        (0..25).for_each(|_| intake.delivered(100 * SECOND, false, 100));
        assert!(intake.may_have_queued(101 * SECOND) && !intake.may_have_queued(103 * SECOND));
    }
}
