//! The owner's periodic chores, in one table. What is due for a particular task, domain or queue is
//! timed by the part that keeps it, which asks for a turn through the context.

use tds_scheduler::{Micros, SECOND};

use crate::context::Context;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore {
    /// Charges running tasks for their time, and ends those that have run for too long.
    Watch,
    /// Visits the domains, and forgets what is over.
    Tidy,
    /// Asks the lanes that should be empty whether they are.
    CheckLanes,
    LogShadowLimits,
}

#[derive(Debug)]
pub(crate) struct Timers([Micros; 4]);

impl Timers {
    pub(crate) fn new(now: Micros) -> Self {
        let mut timers = Self([now; 4]);
        timers.0[Chore::CheckLanes as usize] += 5 * SECOND;
        timers
    }

    /// Whether to do the chore now. If so, it is due again after `period`.
    pub(crate) fn begin(&mut self, chore: Chore, period: Micros, now: Micros) -> bool {
        let is_due = now >= self.0[chore as usize];
        if is_due {
            self.0[chore as usize] = now + period;
        }
        is_due
    }

    /// Makes the chore due at once if it would otherwise be further off than `period`.
    pub(crate) fn limit(&mut self, chore: Chore, period: Micros, now: Micros) {
        if self.0[chore as usize] > now + period {
            self.0[chore as usize] = now;
        }
    }

    /// Asks for a turn when the chore is due.
    pub(crate) fn wake_for(&self, chore: Chore, cx: &mut Context) {
        cx.wake_at(self.0[chore as usize]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chore_waits_for_its_own_period_unless_that_is_cut_short() {
        let mut timers = Timers::new(0);
        assert!(timers.begin(Chore::Tidy, 60 * SECOND, 0));
        assert!(timers.begin(Chore::Watch, SECOND, 0));
        assert!(!timers.begin(Chore::Tidy, 60 * SECOND, 10 * SECOND));
        timers.limit(Chore::Tidy, 55 * SECOND, 10 * SECOND);
        assert!(!timers.begin(Chore::Tidy, SECOND, 10 * SECOND));
        timers.limit(Chore::Tidy, SECOND, 10 * SECOND);
        assert!(timers.begin(Chore::Tidy, SECOND, 10 * SECOND));
    }
}
