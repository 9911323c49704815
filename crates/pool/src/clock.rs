//! A pool's own time, which never steps.
//!
//! Timeouts, limits and delays are stored as moments, so setting the system's clock would stretch or
//! cut them all. A pool's time starts as UTC, and only the offset between the two follows such a
//! step. The journal hands that offset on. What comes from clients or goes to them is converted.

use tds_scheduler::{Micros, SECOND};
use tds_wire::record::Task;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// The pool's time, less the time that its owner is given.
    shift: i64,
    /// The pool's time, less UTC.
    offset: i64,
}

impl Clock {
    /// `utc` is now. The last owner left `offset`, and its time had reached `reached`.
    pub(crate) fn new(utc: Micros, offset: i64, reached: Micros) -> Self {
        // With a clock that is behind the last owner's, time would go back.
        let least = reached.saturating_sub(SECOND).cast_signed() - utc.cast_signed();
        let offset = offset.max(least);
        Self { shift: offset, offset }
    }

    pub(crate) fn offset(self) -> i64 {
        self.offset
    }

    /// The system's clock is now this much ahead of the time that the owner is given.
    pub(crate) fn set_step(&mut self, step: i64) {
        self.offset = self.shift - step;
    }

    pub(crate) fn pool_time(self, given: Micros) -> Micros {
        given.saturating_add_signed(self.shift)
    }

    pub(crate) fn given_time(self, pool_time: Micros) -> Micros {
        pool_time.saturating_add_signed(-self.shift)
    }

    pub(crate) fn utc(self, pool_time: Micros) -> Micros {
        pool_time.saturating_add_signed(-self.offset)
    }

    pub(crate) fn task_to_pool_time(self, task: &mut Task) {
        move_times(task, self.offset);
    }

    pub(crate) fn task_to_utc(self, task: &mut Task) {
        move_times(task, -self.offset);
    }
}

fn move_times(task: &mut Task, by: i64) {
    if by == 0 {
        return;
    }
    let attempts = task.history.iter_mut().flat_map(|it| [&mut it.started_us, &mut it.ended_us]);
    let times = [&mut task.arrived_us, &mut task.due_us].into_iter().chain(&mut task.deadline_us);
    // A time of 0 stands for none.
    for time in times.chain(attempts).filter(|time| **time != 0) {
        *time = time.saturating_add_signed(by);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Micros = 1_800_000_000 * SECOND;
    const HOUR: Micros = 3600 * SECOND;

    #[test]
    fn a_successor_goes_on_where_the_owner_was_when_the_clock_was_set() {
        for step in [HOUR.cast_signed(), -HOUR.cast_signed()] {
            let (mut clock, utc) = (Clock::new(NOW, 0, 0), NOW.saturating_add_signed(step));
            clock.set_step(step);
            assert_eq!((clock.pool_time(NOW), clock.utc(NOW)), (NOW, utc));
            let next = Clock::new(utc + SECOND, clock.offset(), NOW);
            assert_eq!(next.pool_time(utc + SECOND), NOW + SECOND);
        }
    }

    #[test]
    fn time_does_not_go_back_with_a_successor_whose_clock_is_behind() {
        assert_eq!(Clock::new(NOW - HOUR, 0, NOW).pool_time(NOW - HOUR), NOW - SECOND);
    }
}
