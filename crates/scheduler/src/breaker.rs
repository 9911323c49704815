//! Slowing down a domain whose tasks keep killing their workers, which all domains share.

use crate::{MILLISECOND, Micros, SECOND};

/// A death that follows a start within this time is put down to the task.
pub const SURVIVED: Micros = SECOND;
/// So is one within this time, if the task or its domain is already under suspicion.
pub const LONGEST_FUSE: Micros = 5 * SECOND;

/// A death counts for this many tasks that end well, and two close together trip the breaker.
const DEATH: u8 = 10;
/// A death that comes later is more often the worker's own, so it takes more of those.
const LATE_DEATH: u8 = 7;
const TRIPS_AT: u8 = DEATH + DEATH / 2;
const FIRST_PAUSE: Micros = 250 * MILLISECOND;
const DOUBLINGS: u8 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    score: u8,
    until: Micros,
    /// How long the task had run that last killed a worker.
    fuse: Micros,
    last_death: Micros,
}

impl Breaker {
    pub fn is_tripped(&self) -> bool {
        self.score >= TRIPS_AT
    }

    pub fn is_suspected(&self) -> bool {
        self.score >= DEATH
    }

    /// The age at which a task has shown that it is harmless.
    pub fn probation(&self) -> Micros {
        if self.score == 0 { SURVIVED } else { SURVIVED.max(2 * self.fuse) }
    }

    /// When the domain may start its next task, if that is after `now`.
    pub fn holds_until(&self, now: Micros) -> Option<Micros> {
        Some(self.until).filter(|&until| until > now && self.is_tripped())
    }

    pub fn killed_a_worker(&mut self, now: Micros, age: Micros) {
        // On a busy broker the tasks of one dead worker come back in several lots.
        if age >= SURVIVED && now < self.last_death + SURVIVED {
            return;
        }
        self.last_death = now;
        self.fuse = age.min(LONGEST_FUSE);
        self.score = (self.score + if age < SURVIVED { DEATH } else { LATE_DEATH })
            .min(TRIPS_AT + DOUBLINGS * DEATH);
        self.until = now + (FIRST_PAUSE << (self.score.saturating_sub(TRIPS_AT) / DEATH));
    }

    /// While it is tripped, one task at a time has to show that it is harmless.
    pub fn forwarded(&mut self, now: Micros) {
        self.until = now + self.probation();
    }

    pub fn ended_well(&mut self, run_time: Micros) {
        let credit = if run_time < SURVIVED { 1 } else { DEATH };
        (self.score, self.until) = (self.score.saturating_sub(credit), 0);
    }

    /// A task has outlasted its [`Self::probation`].
    pub fn survived(&mut self) {
        self.score = self.score.saturating_sub(DEATH);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_with_each_death_and_end_once_tasks_do() {
        let mut breaker = Breaker::default();
        let pauses = [(); 8].map(|()| {
            breaker.killed_a_worker(0, 0);
            breaker.holds_until(0).unwrap_or(0) / MILLISECOND
        });
        assert_eq!(pauses, [0, 250, 500, 1000, 2000, 4000, 8000, 8000]);
        breaker.ended_well(0);
        assert_eq!(breaker.holds_until(0), None);
        breaker.forwarded(0);
        assert_eq!(breaker.holds_until(0), Some(SURVIVED));
        (0..5).for_each(|_| breaker.survived());
        assert!(!breaker.is_tripped());
    }

    #[test]
    fn rare_deaths_among_many_tasks_never_trip_it() {
        let mut breaker = Breaker::default();
        for _ in 0..100 {
            breaker.killed_a_worker(0, 0);
            assert!(!breaker.is_tripped());
            (0..DEATH).for_each(|_| breaker.ended_well(0));
        }
    }
}
