//! Shares one domain's worker time between its three priorities.

/// Priorities are indexes, from the most urgent down.
#[derive(Clone, Debug, Default)]
pub struct PriorityShare {
    /// Worker time over weight, relative to the priority that was last served.
    usage: [f64; 3],
}

impl PriorityShare {
    /// The priority that goes next, of those that have a task.
    ///
    /// It is the one whose turn would *end* first, so a low priority that has just woken does not
    /// jump ahead of a high one.
    pub fn next(&self, has_task: [bool; 3], weights: [f64; 3], estimate_us: u64) -> Option<usize> {
        let ends = |rank: usize| self.usage[rank] + estimate_us as f64 / weights[rank];
        (0..3).filter(|&rank| has_task[rank]).min_by(|&a, &b| ends(a).total_cmp(&ends(b)))
    }

    /// The priority that [`Self::next`] named starts a task that should take `estimate_us`.
    pub fn serve(&mut self, rank: usize, has_task: [bool; 3], weights: [f64; 3], estimate_us: u64) {
        // An idle priority keeps level with the one being served, so it banks no credit.
        let level = self.usage[rank];
        for (usage, has_task) in self.usage.iter_mut().zip(has_task) {
            *usage = if has_task { *usage - level } else { (*usage - level).max(0.0) };
        }
        self.charge(rank, weights, estimate_us.cast_signed());
    }

    /// Corrects an earlier charge, up or down.
    pub fn charge(&mut self, rank: usize, weights: [f64; 3], micros: i64) {
        self.usage[rank] += micros as f64 / weights[rank];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEIGHTS: [f64; 3] = [500.0, 20.0, 5.0];

    fn turns(share: &mut PriorityShare, has_task: [bool; 3], count: usize) -> [usize; 3] {
        let mut turns = [0; 3];
        for _ in 0..count {
            let rank = share.next(has_task, WEIGHTS, 1000).unwrap();
            share.serve(rank, has_task, WEIGHTS, 1000);
            turns[rank] += 1;
        }
        turns
    }

    #[test]
    fn backlogged_priorities_share_by_their_weights() {
        let turns = turns(&mut PriorityShare::default(), [true; 3], 5250);
        for (got, expected) in turns.into_iter().zip([5000, 200, 50]) {
            assert!(got.abs_diff(expected) <= 2, "{turns:?}");
        }
    }

    #[test]
    fn a_priority_that_was_idle_has_banked_nothing() {
        let mut share = PriorityShare::default();
        turns(&mut share, [true, false, false], 10_000);
        assert_eq!(turns(&mut share, [true; 3], 20), [20, 0, 0]);
    }

    #[test]
    fn a_high_task_is_next_behind_a_flood_of_low_ones() {
        let mut share = PriorityShare::default();
        turns(&mut share, [false, false, true], 100);
        assert_eq!(turns(&mut share, [true, false, true], 1), [1, 0, 0]);
    }
}
