//! Time for a pool: UTC, because it is stored, but never stepping, because it measures.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tds_scheduler::{Micros, SECOND, micros};
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    started_utc: Micros,
}

pub(crate) fn utc_now() -> Micros {
    micros(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), started_utc: utc_now() }
    }

    pub(super) fn now(&self) -> Micros {
        self.started_utc + micros(self.started.elapsed())
    }

    /// When `moment` comes, or in an hour if that is sooner.
    pub(super) fn instant(&self, moment: Micros) -> Instant {
        let moment = moment.min(self.now() + 3600 * SECOND);
        self.started + Duration::from_micros(moment.saturating_sub(self.started_utc))
    }

    /// How far the system's clock has been set ahead of this one.
    pub(super) fn step(&self) -> i64 {
        // Read on both sides, so that a process that is stopped in between sees no step.
        let (before, utc, after) = (self.now(), utc_now(), self.now());
        utc.cast_signed() - utc.clamp(before, after).cast_signed()
    }

    /// Makes it agree with the system's clock again. Returns how far that has moved it.
    pub(super) fn reset(&mut self) -> i64 {
        let step = self.step();
        self.started_utc = self.started_utc.saturating_add_signed(step);
        step
    }
}
