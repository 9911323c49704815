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

    /// Whether the system's clock has been set since this one started.
    pub(super) fn has_drifted(&self) -> bool {
        // Read on both sides, so that a process that is stopped in between sees no drift.
        let (before, utc, after) = (self.now(), utc_now(), self.now());
        !(before.saturating_sub(SECOND)..after + SECOND).contains(&utc)
    }
}
