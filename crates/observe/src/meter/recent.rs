//! The last ten seconds, kept second by second. Old seconds are overwritten when their place is
//! needed, so an idle pool costs nothing.

use std::{ops::AddAssign, time::Duration};

use super::Histogram;

/// Rates cover this many whole seconds, and the one under way.
pub(super) const WINDOW_SECS: u64 = 10;
const PLACES: usize = WINDOW_SECS as usize + 1;

#[derive(Clone, Debug, Default)]
pub(super) struct Activity {
    pub(super) arrived: u64,
    pub(super) dispatched: u64,
    pub(super) ended: u64,
    pub(super) units: f64,
    pub(super) run_secs: f64,
    /// The part of that from tasks that can be over between two looks at the pool.
    pub(super) short_run_secs: f64,
    pub(super) waits: Histogram,
    pub(super) shadow_decisions: u64,
    /// By how many tasks a group's demand rose or fell.
    pub(super) demand_growth: f64,
}

impl AddAssign<&Self> for Activity {
    fn add_assign(&mut self, other: &Self) {
        self.arrived += other.arrived;
        self.dispatched += other.dispatched;
        self.ended += other.ended;
        self.units += other.units;
        self.run_secs += other.run_secs;
        self.short_run_secs += other.short_run_secs;
        self.waits += &other.waits;
        self.shadow_decisions += other.shadow_decisions;
        self.demand_growth += other.demand_growth;
    }
}

/// Times are counted from the moment the pool was taken over.
#[derive(Clone, Debug, Default)]
pub(super) struct RecentActivity([(u64, Activity); PLACES]);

impl RecentActivity {
    pub(super) fn at(&mut self, now: Duration) -> &mut Activity {
        let (second, activity) = &mut self.0[now.as_secs() as usize % PLACES];
        if *second != now.as_secs() {
            (*second, *activity) = (now.as_secs(), Activity::default());
        }
        activity
    }

    /// All that happened in the second of `start` or later.
    pub(super) fn since(&self, start: Duration) -> Activity {
        let mut total = Activity::default();
        for (_, activity) in self.0.iter().filter(|(second, _)| *second >= start.as_secs()) {
            total += activity;
        }
        total
    }

    /// How long nothing has been recorded.
    pub(super) fn quiet_for(&self, now: Duration) -> Duration {
        let latest = self.0.iter().map(|(second, _)| *second).max().unwrap_or_default();
        now.saturating_sub(Duration::from_secs(latest))
    }
}
