//! The timing of repeated looks at one queue.

use tds_scheduler::{MILLISECOND, Micros};

/// How often a queue is looked at when no decision depends on it.
pub(crate) const ROUTINE: Micros = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probe {
    asked: Option<Micros>,
    pending: bool,
    hastened: bool,
    /// When the look that was last answered was asked for.
    fresh_as_of: Option<Micros>,
}

impl Probe {
    /// When to look again, so as to look every `period`. `None` while a look is under way.
    pub(crate) fn due(&self, period: Micros) -> Option<Micros> {
        let next = self.asked.filter(|_| !self.hastened).map_or(0, |asked| asked + period);
        (!self.pending).then_some(next)
    }

    pub(crate) fn ask(&mut self, now: Micros) {
        (self.asked, self.pending, self.hastened) = (Some(now), true, false);
    }

    /// Something has changed, so the next look is due at once.
    pub(crate) fn hasten(&mut self) {
        self.hastened = true;
    }

    pub(crate) fn is_hastened(&self) -> bool {
        self.hastened
    }

    pub(crate) fn answered(&mut self) {
        (self.fresh_as_of, self.pending) = (self.asked, false);
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.pending
    }

    pub(crate) fn knows(&self, since: Micros) -> bool {
        self.fresh_as_of.is_some_and(|fresh| fresh >= since)
    }
}
