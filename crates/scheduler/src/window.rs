//! The promise of a rate limit, kept whatever happens between a forward and its start.
//!
//! A stalled broker or worker bunches up tasks that were forwarded evenly. So a task is forwarded
//! only while fewer than the limit may have started within the last window, counting each at the
//! latest moment at which it can have started. Take any window, and the task in it that was forwarded
//! last: at that forward, all the others were counted.

use std::collections::VecDeque;

use crate::{Micros, Rate, SECOND, Spent};

/// Starts are rounded up to this part of the window, which bounds the memory.
const BUCKETS: u64 = 512;

#[derive(Clone, Debug)]
pub struct StartWindow {
    length: Micros,
    most: u64,
    /// When each bucket leaves the window, and its starts.
    buckets: VecDeque<(Micros, u64)>,
    started: u64,
    /// Forwards that may start at any moment.
    unheard: u64,
}

impl StartWindow {
    pub fn new(rate: Rate) -> Self {
        // A window under a second is over before a start is heard of, so several count as one.
        let windows = SECOND.div_ceil(rate.per.max(1));
        let most = rate.count.saturating_mul(windows).saturating_add(rate.burst);
        Self { length: rate.per * windows, most, buckets: VecDeque::new(), started: 0, unheard: 0 }
    }

    /// From when another task may be forwarded. `None` if that depends on starts not yet heard of.
    pub fn opens_at(&self) -> Option<Micros> {
        let mut counted = self.started + self.unheard;
        if counted < self.most {
            return Some(0);
        }
        let opening = self.buckets.iter().find(|(_, starts)| {
            counted -= starts;
            counted < self.most
        });
        opening.map(|&(leaves, _)| leaves)
    }

    /// `spent`, or more if the starts were bunched: a bucket that is restored from this keeps the
    /// promise with no memory of them. Forwards that may yet start count as starting `now`, which
    /// lies in every window that has starts of both this owner and the next.
    pub fn cover(&self, spent: Spent, now: Micros) -> Spent {
        let replay = |full_at_ns: u64, &(leaves, starts): &(Micros, u64)| {
            let started_ns = leaves.saturating_sub(self.length).saturating_mul(1000);
            full_at_ns.max(started_ns).saturating_add(spent.interval_ns.saturating_mul(starts))
        };
        let unheard = (now.saturating_add(self.length), self.unheard);
        let buckets = self.buckets.iter().chain([&unheard]).filter(|(_, starts)| *starts > 0);
        Spent { full_at_ns: buckets.fold(0, replay).max(spent.full_at_ns), ..spent }
    }

    pub fn forwarded(&mut self, now: Micros) {
        while let Some((_, starts)) = self.buckets.pop_front_if(|(leaves, _)| *leaves <= now) {
            self.started -= starts;
        }
        self.unheard += 1;
    }

    /// A forwarded task started no later than `latest`.
    pub fn started(&mut self, latest: Micros) {
        let grain = (self.length / BUCKETS).max(1);
        let leaves = (latest.saturating_add(self.length) / grain + 1).saturating_mul(grain);
        match self.buckets.binary_search_by_key(&leaves, |&(leaves, _)| leaves) {
            Ok(index) => self.buckets[index].1 += 1,
            Err(index) => self.buckets.insert(index, (leaves, 1)),
        }
        (self.started, self.unheard) = (self.started + 1, self.unheard.saturating_sub(1));
    }

    /// A forwarded task never started, though it may have been `counted` as started a moment ago.
    pub fn came_back(&mut self, counted: bool) {
        if !counted {
            self.unheard = self.unheard.saturating_sub(1);
        } else if let Some((_, starts)) = self.buckets.iter_mut().rfind(|(_, starts)| *starts > 0) {
            (*starts, self.started) = (*starts - 1, self.started - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{Limiter, MILLISECOND};

    /// The starts of half a minute's backlog, with workers that freeze `stalls` times a minute.
    fn starts(rate: Rate, stalls: u32, random: &mut StdRng) -> Vec<Micros> {
        let (mut limiter, mut window) =
            (Limiter::new(rate, Spent::default(), 0), StartWindow::new(rate));
        let (mut starts, mut heard, mut frozen_until) = (Vec::new(), 0, 0);
        for now in (SECOND..31 * SECOND).step_by(MILLISECOND as usize) {
            if random.random_ratio(stalls, 60_000) {
                frozen_until = frozen_until.max(now + random.random_range(0..3 * SECOND));
            }
            while let Some(&start) =
                starts.get(heard).filter(|&&start| start + 5 * MILLISECOND <= now)
            {
                window.started(start + 5 * MILLISECOND);
                heard += 1;
            }
            while limiter.is_ready(now) && window.opens_at().is_some_and(|opens| opens <= now) {
                limiter.spend(now);
                window.forwarded(now);
                starts.push(frozen_until.max(now + 3 * MILLISECOND));
            }
        }
        starts
    }

    #[test]
    fn a_successor_waits_out_starts_that_were_bunched() {
        let rate = Rate { count: 20, per: SECOND, burst: 2 };
        let (mut window, bunched) = (StartWindow::new(rate), 5 * SECOND);
        (0..22).for_each(|_| window.started(bunched));
        let spent = window.cover(Limiter::new(rate, Spent::default(), 0).spent(), bunched);
        assert!(Limiter::new(rate, spent, bunched).ready_at() > bunched + SECOND);
    }

    #[test]
    fn a_successor_leaves_room_for_what_a_frozen_worker_holds() {
        let rate = Rate { count: 20, per: SECOND, burst: 2 };
        let (mut window, hand_over) = (StartWindow::new(rate), 5 * SECOND);
        (0..15).for_each(|_| window.forwarded(SECOND));
        (0..7).for_each(|nth| window.started(hand_over - nth * 52 * MILLISECOND));
        let spent = window.cover(Limiter::new(rate, Spent::default(), 0).spent(), hand_over);
        let (mut successor, mut starts) = (Limiter::new(rate, spent, hand_over), 15);
        while successor.ready_at() < hand_over + SECOND - 6 * 52 * MILLISECOND {
            successor.spend(successor.ready_at().max(hand_over));
            starts += 1;
        }
        assert!((20..=22).contains(&starts), "{starts}");
    }

    #[test]
    fn frozen_workers_cannot_bunch_up_starts_and_sound_ones_get_the_whole_rate() {
        for seed in 0..12 {
            let mut random = StdRng::seed_from_u64(seed);
            let count = [1, 20, 1000][seed as usize % 3];
            let rate =
                Rate { count, per: SECOND, burst: random.random_range(1..=count.div_ceil(10)) };
            let bunched = starts(rate, 20, &mut random);
            for (first, one_too_many) in
                bunched.iter().zip(&bunched[(count + rate.burst) as usize..])
            {
                assert!(one_too_many - first > SECOND, "seed {seed}: {rate:?}");
            }
            assert!(
                starts(rate, 0, &mut random).len() as u64 * 100 >= 30 * count * 95,
                "seed {seed}"
            );
        }
    }
}
