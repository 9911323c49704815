//! The reserve: slots that stay free for quiet domains while the tasks of others are long.
//!
//! Nobody knows that a task is long until it fails to end. So each domain is either *trusted*, by
//! what its tasks have done lately, or it is not. The tasks of all the domains that are not may take
//! the slots less the reserve. A trusted domain may take any slot, which is why short tasks lose
//! nothing.

use crate::{MILLISECOND, Micros, SECOND, seconds};

/// A task that runs for this long can keep another waiting for too long.
pub const LONG: Micros = SECOND;
/// A domain with no more tasks than this has no backlog.
const FEW: u64 = 2;
/// A quiet domain stays so through a burst of this size that clears within this time.
const BURST: u64 = 32;
const BURST_CLEARS: Micros = 5 * SECOND;
/// A domain that has had no backlog for this long is not expected to bring one.
const CALM: Micros = 30 * SECOND;
/// The first task of a flood comes alone. The rest have followed within this time.
const FLOOD_SHOWS: Micros = 300 * MILLISECOND;
/// Tasks that come this soon after a domain's last backlog are taken to be more of the same.
const SAME_BACKLOG: Micros = 250 * MILLISECOND;
/// What a stalled machine can add to a run time.
const JITTER: Micros = 20 * MILLISECOND;
const LAG_MEMORY: Micros = 2 * SECOND;
const LOAD_MEMORY: Micros = 10 * SECOND;

/// A domain is quiet for this long after its last task.
const QUIET_FOR: Micros = 600 * SECOND;

/// What one domain's tasks have done lately.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    waiting: u64,
    in_flight: u64,
    /// Since when it has had any task, and when it last had one.
    active_since: Micros,
    last_active: Micros,
    /// Since when more than a few have been waiting, and when they last were.
    backlog_since: Option<Micros>,
    last_backlog: Option<Micros>,
    /// The same for those that wait or are in flight.
    busy_since: Micros,
    last_busy: Micros,
    /// A short task has ended that was forwarded since `busy_since`.
    keeps_ending: bool,
    /// Its tasks have been short, and have come without a backlog.
    is_proven: bool,
    /// It was proven when its tasks had to pile up, so that a backlog says nothing of them.
    is_excused: bool,
    is_long: bool,
    has_overdue: bool,
    last_end: Micros,
    longest_short_run: Micros,
    /// The longest that a short task has lately seemed to run, and when.
    lag: Micros,
    lag_seen: Micros,
}

impl Habits {
    /// A domain that an earlier owner knew as quiet.
    pub fn quiet_since(last_active: Micros) -> Self {
        let is_proven = last_active > 0;
        Self { last_active, is_proven, is_excused: is_proven, ..Self::default() }
    }

    /// Its tasks are held back, by no doing of its own.
    pub fn excuse(&mut self) {
        self.is_excused |= self.is_proven;
    }

    /// Call it whenever either number changes.
    pub fn has(&mut self, now: Micros, waiting: u64, in_flight: u64) {
        let (before, tasks) = (self.waiting + self.in_flight, waiting + in_flight);
        (self.waiting, self.in_flight) = (waiting, in_flight);
        self.has_overdue &= in_flight > 0;
        if before == 0 {
            self.active_since = now;
        }
        if before + tasks > 0 {
            self.last_active = now;
        }
        if before <= FEW && now > self.last_busy + SAME_BACKLOG {
            (self.busy_since, self.keeps_ending) = (now, false);
        }
        if before.max(tasks) > FEW {
            self.last_busy = now;
        }
        self.backlog_since = self.backlog_since.or(Some(now)).filter(|_| waiting > FEW);
        if let Some(since) = self.backlog_since {
            self.is_proven &= waiting <= BURST && now < since + BURST_CLEARS;
            self.last_backlog = Some(now).filter(|_| !self.is_proven);
        }
    }

    /// An attempt has run to its end. `slots` are those of its group.
    pub fn ended(&mut self, now: Micros, forwarded: Micros, run_time: Micros, slots: &mut Reserve) {
        (self.is_long, self.last_end) = (run_time >= LONG, now);
        self.is_excused &= !self.is_long && self.waiting > FEW;
        if self.is_long {
            (self.keeps_ending, self.is_proven) = (false, false);
            return;
        }
        self.longest_short_run =
            run_time.max(self.longest_short_run - self.longest_short_run / 256);
        self.keeps_ending |= forwarded >= self.busy_since
            && self.last_busy >= self.busy_since
            && !(self.has_overdue && slots.is_clogged);
        self.is_proven |= self.last_backlog.is_none_or(|last| now > last + CALM);
        slots.next_end = slots.next_end.max(now + self.overdue_after());
        if self.is_proven {
            slots.add_quiet_work(now, run_time);
        }
    }

    /// A task that ran for less than [`LONG`] had seemed to run for `age`, as its outcome was on its
    /// way. On a busy broker that is far more than the run time.
    pub fn seemed_to_run(&mut self, now: Micros, age: Micros) {
        self.has_overdue &= age <= self.overdue_after();
        if age >= self.lag || now > self.lag_seen + LAG_MEMORY {
            (self.lag, self.lag_seen) = (age, now);
        }
    }

    /// The age at which one of its tasks no longer looks like the short ones.
    pub fn overdue_after(&self) -> Micros {
        (2 * self.longest_short_run.max(self.lag) + JITTER).min(LONG)
    }

    /// The oldest of its running tasks has this age.
    pub fn is_running(&mut self, now: Micros, oldest: Micros, slots: &Reserve) {
        self.has_overdue = oldest > self.overdue_after();
        if oldest >= LONG {
            (self.is_long, self.is_proven) = (true, false);
        }
        if self.has_overdue && (slots.is_clogged || now > self.last_end + self.overdue_after()) {
            self.keeps_ending = false;
        }
    }

    /// Whether slots should be kept free for it.
    pub fn is_quiet(&self, now: Micros) -> bool {
        !self.is_long
            && self.last_active > 0
            && now < self.last_active + QUIET_FOR
            && (self.waiting <= FEW || self.is_proven)
    }

    pub fn last_active(&self) -> Micros {
        self.last_active
    }

    /// From when it may take the last slots, unless something changes first.
    pub fn trusted_from(&self, now: Micros, slots: &Reserve) -> Option<Micros> {
        let is_small = self.waiting + self.in_flight <= FEW;
        if self.keeps_ending {
            Some(0)
        } else if self.is_long || self.has_overdue {
            None
        } else if self.is_proven || self.is_excused {
            (is_small || self.in_flight == 0).then_some(0)
        } else if now < slots.next_end && !slots.is_clogged {
            is_small.then_some(0)
        } else {
            is_small.then_some(self.active_since + FLOOD_SHOWS)
        }
    }
}

/// How the slots of one group of workers turn over.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserve {
    /// If short tasks keep ending, one does so by then.
    next_end: Micros,
    /// Half of the slots hold overdue tasks.
    is_clogged: bool,
    /// How many slots the quiet domains keep busy on average, and as of when.
    quiet_load: f64,
    measured: Micros,
}

impl Reserve {
    pub fn watched(&mut self, overdue: u32, slots: u32) {
        self.is_clogged = overdue > 0 && 2 * overdue >= slots;
    }

    /// The least that keeps the waits of quiet domains short: their own load, and some to spare.
    pub fn size(&self, now: Micros, slots: u32) -> u32 {
        (1 + (1.5 * self.load_at(now) + 0.25) as u32).min(slots / 4)
    }

    fn add_quiet_work(&mut self, now: Micros, run_time: Micros) {
        self.quiet_load = self.load_at(now) + seconds(run_time) / seconds(LOAD_MEMORY);
        self.measured = now;
    }

    fn load_at(&self, now: Micros) -> f64 {
        match now.saturating_sub(self.measured) {
            0 => self.quiet_load,
            age => self.quiet_load * (-seconds(age) / seconds(LOAD_MEMORY)).exp(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Micros = 1000 * SECOND;
    const SHORT: Micros = 50 * MILLISECOND;

    fn run_one(habits: &mut Habits, slots: &mut Reserve, at: Micros) {
        habits.has(at, 0, 1);
        habits.ended(at + SHORT, at, SHORT, slots);
        habits.has(at + SHORT, 0, 0);
    }

    #[test]
    fn a_newcomer_is_trusted_only_once_no_flood_has_followed_its_first_task() {
        let (mut habits, slots) = (Habits::default(), Reserve::default());
        habits.has(START, 1, 0);
        assert_eq!(habits.trusted_from(START, &slots), Some(START + FLOOD_SHOWS));
        habits.has(START + MILLISECOND, 30, 0);
        assert_eq!(habits.trusted_from(START + SECOND, &slots), None);
        assert!(!habits.is_quiet(START + SECOND));
    }

    #[test]
    fn a_domain_with_short_tasks_is_quiet_for_ten_minutes() {
        let (mut habits, mut slots) = (Habits::default(), Reserve::default());
        run_one(&mut habits, &mut slots, START);
        assert!(habits.is_quiet(START + QUIET_FOR) && !habits.is_quiet(START + QUIET_FOR + SECOND));
        habits.has(START + 60 * SECOND, 1, 0);
        assert_eq!(habits.trusted_from(START + 60 * SECOND, &slots), Some(0));
    }

    #[test]
    fn a_backlog_is_trusted_while_its_tasks_keep_ending_and_the_next_must_show_it_again() {
        let (mut habits, mut slots) = (Habits::default(), Reserve::default());
        habits.has(START, 100, 7);
        habits.ended(START + SHORT, START, SHORT, &mut slots);
        assert_eq!(habits.trusted_from(START + SHORT, &slots), Some(0));

        let mut stalled = habits;
        stalled.is_running(START + SECOND / 2, SECOND / 2, &slots);
        assert_eq!(stalled.trusted_from(START + SECOND / 2, &slots), None);

        habits.has(START + SECOND, 0, 0);
        habits.has(START + 2 * SECOND, 100, 0);
        assert_eq!(habits.trusted_from(START + 2 * SECOND, &slots), None);
    }

    #[test]
    fn outcomes_that_travel_slowly_do_not_make_tiny_tasks_overdue() {
        let (mut habits, mut slots) = (Habits::default(), Reserve::default());
        habits.has(START, 5000, 2000);
        habits.seemed_to_run(START + SHORT, SHORT);
        habits.ended(START + SHORT, START, 10, &mut slots);
        habits.is_running(START + 2 * SHORT, 2 * SHORT, &slots);
        assert_eq!(habits.trusted_from(START + 2 * SHORT, &slots), Some(0));
    }

    #[test]
    fn the_size_follows_the_quiet_load_up_to_a_quarter_of_the_slots() {
        let mut slots = Reserve::default();
        assert_eq!([3, 4, 1000].map(|all| slots.size(START, all)), [0, 1, 1]);
        let now = START + 60 * SECOND;
        (START..now).step_by(10_000).for_each(|at| slots.add_quiet_work(at, SHORT));
        assert_eq!([16, 1000].map(|all| slots.size(now, all)), [4, 8]);
    }
}
