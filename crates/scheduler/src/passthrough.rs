//! How many messages to put into a queue that others feed too, and whose workers never report.
//!
//! Only the queue's depth can be seen. It is topped up to a short buffer. While other producers
//! keep it deeper than that, tds still adds a message for every two that it sees come or go, so
//! that they cannot starve it.

use crate::{Ahead, MILLISECOND, Micros, Throughput, seconds};

const MIN_DEPTH: f64 = 2.0;
const MAX_DEPTH: f64 = 10_000.0;
/// Covers the time between two looks and the trip of a forward, twice over.
const AUTO_BUFFER: Micros = 60 * MILLISECOND;

#[derive(Clone, Debug, Default)]
pub struct Allowance {
    departures: Throughput,
    /// The depth at the last look, plus what was added since.
    expected_depth: u64,
    available: f64,
}

impl Allowance {
    pub fn available(&self) -> u64 {
        self.available as u64
    }

    pub fn spend(&mut self) {
        self.available -= 1.0;
        self.expected_depth += 1;
    }

    /// `depth` must count every message that was spent so far.
    pub fn looked(&mut self, now: Micros, depth: u64, consumers: u32, ahead: Ahead) {
        let moved = self.expected_depth.abs_diff(depth) as f64;
        self.departures.add(now, self.expected_depth.saturating_sub(depth));
        let buffer = match ahead {
            Ahead::Auto => AUTO_BUFFER,
            Ahead::Fixed(time) => time.max(AUTO_BUFFER),
        };
        let target = (self.departures.per_second(now) * seconds(buffer) + MIN_DEPTH).min(MAX_DEPTH);
        let crowded = consumers > 0 && depth as f64 > target + MIN_DEPTH;
        self.available = if crowded {
            (self.available + moved / 2.0).min(target)
        } else {
            (target - depth as f64).max(0.0)
        };
        self.expected_depth = depth;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Ten seconds of workers that take 200 messages a second. Returns tds's count and the peak depth.
    fn run(mut depth: u64, direct_per_look: u64) -> (u64, u64) {
        let (mut allowance, mut sent, mut deepest) = (Allowance::default(), 0, 0);
        let mut random = StdRng::seed_from_u64(1);
        for look in 1..=1000 {
            allowance.looked(look * 10 * MILLISECOND, depth, 1, Ahead::Auto);
            while allowance.available() > 0 {
                allowance.spend();
                (depth, sent) = (depth + 1, sent + 1);
            }
            deepest = deepest.max(depth);
            depth = (depth + random.random_range(0..=2 * direct_per_look)).saturating_sub(2);
        }
        (sent, deepest)
    }

    #[test]
    fn alone_it_keeps_the_workers_busy_and_the_queue_short() {
        let (sent, deepest) = run(0, 0);
        assert!(sent >= 1990 && deepest <= 16, "{sent} sent, {deepest} deep");
    }

    #[test]
    fn direct_traffic_does_not_starve_it() {
        for direct_per_look in [0, 1, 2, 5] {
            let (sent, _) = run(5000, direct_per_look);
            assert!(sent >= 300, "{sent} sent beside {direct_per_look}");
        }
    }
}
