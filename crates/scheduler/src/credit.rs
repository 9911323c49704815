//! Throttle-ahead: how many tasks may be in flight toward one worker queue.
//!
//! What waits in a worker queue is FIFO and out of the scheduler's reach, so it should be only as
//! much as keeps the workers from idling while an outcome and the next forward travel.

use crate::{MILLISECOND, Mean, Micros, Throughput, seconds};

/// An outcome and a forward each take about one confirm's time; the rest is for their variance.
const ROUND_TRIPS_AHEAD: f64 = 3.0;
/// A slot idles whenever an outcome or a forward is late, and loses the more of its time the shorter
/// its tasks are. So the shortest ones get this much more buffer, and tasks of [`SHORT`] none.
const JITTER: Micros = 4 * MILLISECOND;
const JITTER_ROUND_TRIPS: f64 = 2.0;
const SHORT: Micros = 25 * MILLISECOND;
/// A credit that only matched the measured throughput could never raise it.
const ROOM_TO_GROW: f64 = 3.0;
/// A pack for an SDK worker holds about this much run time for every few of the worker's slots.
const PACK_RUN_TIME: Micros = 5 * MILLISECOND;
const SLOTS_PER_PACK_RUN_TIME: u32 = 4;
/// A worker with a single slot still starts all of the largest pack before it would hand any back.
const LONGEST_PACK: Micros = 8 * PACK_RUN_TIME;
const MAX_PACK_TASKS: u64 = 1000;
const SMALL_PACK_TASKS: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ahead {
    Auto,
    /// About this much of the workers' throughput.
    Fixed(Micros),
}

/// What the tasks of a domain or a pool take to run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunTimes {
    mean: Mean,
    in_pack: Mean,
}

impl RunTimes {
    pub fn add(&mut self, run_time: Micros) {
        self.mean.add(run_time);
        self.in_pack.add(run_time.min(PACK_RUN_TIME));
    }

    pub fn mean(&self) -> Option<Micros> {
        self.mean.get()
    }

    /// The part of a pack that a task takes. While most tasks are tiny no sample counts for much, so
    /// the few that a busy machine stalls do not shrink the packs of all the others.
    pub fn in_pack(&self) -> Option<Micros> {
        self.in_pack.get().filter(|&in_pack| 2 * in_pack <= PACK_RUN_TIME).or(self.mean())
    }
}

/// How fast one queue's workers go.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    throughput: Throughput,
    run_time: Mean,
}

impl Pace {
    pub fn finished(&mut self, now: Micros, run_time: Micros) {
        self.throughput.add(now, 1);
        self.run_time.add(run_time);
    }

    pub fn per_second(&self, now: Micros) -> f64 {
        self.throughput.per_second(now)
    }

    pub fn run_time(&self) -> Option<Micros> {
        self.run_time.get()
    }

    /// The slots, and a buffer of at least one task so that an idle pool starts.
    pub fn credit(&self, now: Micros, slots: u32, ahead: Ahead, round_trip: Micros) -> u64 {
        let run_time = seconds(self.run_time().unwrap_or(Micros::MAX).max(1));
        let capacity = f64::from(slots) / run_time;
        let shortness = (1.0 - run_time / seconds(SHORT)).max(0.0);
        let jitter = seconds(JITTER) + seconds(round_trip) * JITTER_ROUND_TRIPS;
        let time_ahead = seconds(round_trip) * ROUND_TRIPS_AHEAD + jitter * shortness;
        let auto = capacity.min(self.per_second(now) * ROOM_TO_GROW) * time_ahead;
        let buffer = match ahead {
            Ahead::Auto => auto,
            Ahead::Fixed(time) => {
                let sustained = self.throughput.sustained_per_second(now);
                (capacity.min(sustained * 1.1) * seconds(time)).max(auto)
            }
        };
        u64::from(slots).saturating_add(buffer as u64).saturating_add(1)
    }

    /// Whether tasks that take this long are held to [`Self::long_credit`].
    pub fn is_long(run_time: Micros) -> bool {
        run_time >= SHORT
    }

    /// How many long tasks may be in flight. Other domains' tiny tasks earn a credit of hundreds,
    /// which would be seconds of work if long ones could fill it.
    pub fn long_credit(run_time: Micros, slots: u32, ahead: Ahead, round_trip: Micros) -> u64 {
        let fixed = if let Ahead::Fixed(time) = ahead { seconds(time) } else { 0.0 };
        let time_ahead = fixed.max(seconds(round_trip) * ROUND_TRIPS_AHEAD);
        let buffer = f64::from(slots) * time_ahead / seconds(run_time.max(SHORT));
        u64::from(slots).saturating_add(buffer as u64).saturating_add(1)
    }

    /// Enough for a small pack in each slot. Workers that are further from the broker than the
    /// dispatcher is would otherwise never get the throughput that earns them more.
    pub fn small_packs(&self, slots: u32) -> u64 {
        let each = PACK_RUN_TIME / self.run_time().unwrap_or(Micros::MAX).max(1);
        u64::from(slots) * each.min(SMALL_PACK_TASKS)
    }

    /// Whether a pack that holds `tasks` with a total estimate of `run_time` can take no more. A
    /// worker runs a pack's tasks side by side, so one with more slots takes a larger pack.
    pub fn pack_is_full(tasks: usize, run_time: Micros, slots_of_a_worker: u32) -> bool {
        let most = PACK_RUN_TIME * u64::from(slots_of_a_worker / SLOTS_PER_PACK_RUN_TIME);
        tasks as u64 >= MAX_PACK_TASKS || run_time > most.clamp(PACK_RUN_TIME, LONGEST_PACK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    fn steady(slots: u64, run_time: Micros) -> (Pace, Micros) {
        let mut pace = Pace::default();
        let ends = (1..=slots * 10 * SECOND / run_time).map(|n| n * run_time / slots);
        ends.for_each(|end| pace.finished(end, run_time));
        (pace, 10 * SECOND)
    }

    #[test]
    fn auto_keeps_only_a_few_round_trips_of_work_beyond_the_slots() {
        let (pace, now) = steady(16, 50 * MILLISECOND);
        assert_eq!(pace.credit(now, 16, Ahead::Auto, 3 * MILLISECOND), 16 + 2 + 1);
    }

    #[test]
    fn a_fixed_time_keeps_that_much_of_the_throughput() {
        let (pace, now) = steady(16, 50 * MILLISECOND);
        let credit = pace.credit(now, 16, Ahead::Fixed(3 * SECOND), 3 * MILLISECOND);
        assert!((16 + 950..=16 + 970).contains(&credit), "{credit}");
    }

    #[test]
    fn outcomes_that_are_read_in_a_bunch_do_not_blow_up_a_fixed_time() {
        let (mut pace, now) = steady(2, 100 * MILLISECOND);
        let later = now + 3 * SECOND;
        (0..60).for_each(|_| pace.finished(later, 1));
        let credit = pace.credit(later, 2, Ahead::Fixed(3 * SECOND), 3 * MILLISECOND);
        assert!(credit < 4 * 60, "{credit}");
    }

    #[test]
    fn rare_stalls_leave_packs_large_and_long_tasks_travel_alone() {
        let mut times = RunTimes::default();
        let fits = |times: &RunTimes, tasks| {
            times.in_pack().is_some_and(|each| !Pace::pack_is_full(tasks as usize, tasks * each, 1))
        };
        for task in 1..=10_000 {
            times.add(if task % 200 == 0 { 40 * MILLISECOND } else { 5 });
            assert!(task < 1000 || fits(&times, 100), "{times:?}");
        }
        (0..40).for_each(|_| times.add(400 * MILLISECOND));
        assert!(Pace::pack_is_full(1, 2 * times.in_pack().unwrap(), 1000), "{times:?}");
    }

    #[test]
    fn a_worker_with_more_slots_takes_a_larger_pack() {
        let most = |slots| (1..).find(|&tasks| Pace::pack_is_full(1, tasks * MILLISECOND, slots));
        assert_eq!([1, 16, 1000].map(|slots| most(slots).unwrap() - 1), [5, 20, 40]);
    }

    #[test]
    fn short_tasks_get_a_buffer_of_a_few_milliseconds_that_grows_with_the_round_trip() {
        let (pace, now) = steady(64, 2 * MILLISECOND);
        let buffer_ms = |round_trip| (pace.credit(now, 64, Ahead::Auto, round_trip) - 64) / 32;
        assert_eq!([MILLISECOND, 5 * MILLISECOND].map(buffer_ms), [8, 27]);
    }

    #[test]
    fn a_pool_that_has_run_nothing_still_gets_a_task() {
        assert_eq!(Pace::default().credit(0, 0, Ahead::Fixed(3 * SECOND), 0), 1);
    }
}
