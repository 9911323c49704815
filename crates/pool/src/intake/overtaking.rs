//! Cancels that have overtaken their tasks.
//!
//! When messages wait in an intake, the broker delivers those with a higher AMQP priority first. So
//! a cancel that may have waited also covers later arrivals with a lower priority than its own,
//! until a marker with the lowest priority has followed it through the intake.

use tds_scheduler::Micros;

use super::markers::{REPEAT_MARKER, intake_index};
use crate::Source;

#[derive(Clone, Copy, Debug, Default)]
struct MarkerState {
    /// Cancels up to this stamp have been followed by a marker.
    flushed: u64,
    /// The same, once a crash can no longer bring back what they had overtaken.
    durable: u64,
    marker_sent: Option<Micros>,
}

#[derive(Debug, Default)]
pub(super) struct Overtaking {
    intakes: [MarkerState; 2],
    last_cancel: u64,
}

impl Overtaking {
    pub(super) fn restore(flushed: &[u64]) -> Self {
        let mut restored = Self::default();
        for (intake, &stamp) in restored.intakes.iter_mut().zip(flushed) {
            (intake.flushed, intake.durable) = (stamp, stamp);
        }
        restored
    }

    pub(super) fn record(&self) -> Vec<u64> {
        self.intakes.map(|intake| intake.durable).into()
    }

    pub(super) fn note_cancel(&mut self, stamp: u64) {
        self.last_cancel = self.last_cancel.max(stamp);
    }

    /// Whether the cancel with this stamp may have overtaken what now comes from `source`.
    pub(super) fn may_have(&self, source: &Source, stamp: u64) -> bool {
        intake_index(source).is_some_and(|intake| stamp > self.intakes[intake].flushed)
    }

    pub(super) fn all_flushed(&self) -> u64 {
        self.intakes[0].durable.min(self.intakes[1].durable)
    }

    /// The stamp for a marker, if one should go through this intake now.
    pub(super) fn next_marker(&mut self, now: Micros, intake: usize) -> Option<u64> {
        let intake = &mut self.intakes[intake];
        let is_free = intake.marker_sent.is_none_or(|sent| now > sent + REPEAT_MARKER);
        (self.last_cancel > intake.flushed && is_free).then(|| {
            intake.marker_sent = Some(now);
            self.last_cancel
        })
    }

    /// Returns the stamp up to which the intake is now flushed.
    pub(super) fn marker_returned(&mut self, intake: usize, stamp: u64) -> u64 {
        let intake = &mut self.intakes[intake];
        // The marker of an owner that crashed may be for cancels that this one has yet to read.
        if stamp <= self.last_cancel && stamp > intake.flushed {
            (intake.flushed, intake.marker_sent) = (stamp, None);
        }
        intake.flushed
    }

    pub(super) fn make_durable(&mut self, intake: usize, stamp: u64) {
        self.intakes[intake].durable = stamp;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_marker_at_a_time_settles_the_cancels_before_it() {
        let mut overtaking = Overtaking::default();
        assert_eq!(overtaking.next_marker(0, 0), None);
        overtaking.note_cancel(10);
        assert_eq!(overtaking.next_marker(0, 0), Some(10));
        overtaking.note_cancel(20);
        assert_eq!(overtaking.next_marker(1, 0), None);
        overtaking.marker_returned(0, 10);
        assert_eq!(
            [10, 20].map(|stamp| overtaking.may_have(&Source::Intake, stamp)),
            [false, true]
        );
        assert!(overtaking.may_have(&Source::Flood, 10));
        assert_eq!(overtaking.next_marker(2, 0), Some(20));
    }
}
