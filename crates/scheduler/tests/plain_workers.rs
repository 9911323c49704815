//! The slot estimate and the credit against simulated plain workers.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_scheduler::{Ahead, Look, MILLISECOND, Micros, Pace, SECOND, SlotEstimate, Sojourn};

const LENGTH: Micros = 60 * SECOND;
const UNLIMITED: usize = 2000;

struct Outcome {
    busy: f64,
    most_in_flight: usize,
}

/// A backlog that never ends, for one consumer with this prefetch and this many threads.
fn run(prefetch: usize, threads: usize, mut cost: impl FnMut() -> Micros) -> Outcome {
    let (mut estimate, mut pace) = (SlotEstimate::default(), Pace::default());
    let mut waiting = VecDeque::new();
    let mut running: Vec<(Sojourn, Micros, Micros)> = Vec::new();
    let (mut busy, mut most_in_flight) = (0, 0);
    for now in (SECOND..SECOND + LENGTH).step_by(MILLISECOND as usize) {
        for (sojourn, started, _) in running.extract_if(.., |task| task.2 <= now) {
            estimate.finished(now, sojourn);
            pace.finished(now, now - started);
        }
        let credit = pace.credit(now, estimate.slots(), Ahead::Auto, 2 * MILLISECOND) as usize;
        for load in waiting.len() + running.len() + 1..=credit {
            waiting.push_back(Sojourn { forwarded: now, load: load as u32 });
        }
        while let Some(sojourn) = waiting.pop_front_if(|_| running.len() < threads.min(prefetch)) {
            running.push((sojourn, now, now + cost()));
        }
        let in_flight = waiting.len() + running.len();
        if now % (10 * MILLISECOND) == 0 {
            let taken = in_flight.min(prefetch) as u32;
            let (queued, per_second) = (in_flight as u32 - taken, pace.per_second(now));
            estimate
                .looked(now, Look { consumers: 1, queued, taken, wanted_more: true, per_second });
        }
        busy += running.len();
        most_in_flight = most_in_flight.max(in_flight);
    }
    Outcome { busy: busy as f64 / (threads as u64 * LENGTH / MILLISECOND) as f64, most_in_flight }
}

#[test]
fn a_worker_whose_prefetch_is_its_slots_is_kept_busy_with_a_short_queue() {
    for (seed, slots) in [1, 4, 16, 100].into_iter().enumerate() {
        for costs in [[50, 50], [60, 600], [5, 200], [5000, 5000]] {
            let mut random = StdRng::seed_from_u64(seed as u64);
            let outcome = run(slots, slots, || costs[random.random_range(0..2)] * MILLISECOND);
            assert!(outcome.busy > 0.93, "{slots} slots, {costs:?} ms: {:.2} busy", outcome.busy);
            let most = outcome.most_in_flight;
            assert!(most <= 2 * slots + 16, "{slots} slots, {costs:?} ms: {most} in flight");
        }
    }
}

#[test]
fn a_worker_with_unlimited_prefetch_is_kept_busy_without_draining_the_backlog() {
    for threads in [1, 4, 32] {
        for millis in [20, 50, 100] {
            let mut random = StdRng::seed_from_u64(millis);
            let outcome = run(UNLIMITED, threads, || random.random_range(900..1100) * millis);
            assert!(outcome.busy > 0.9, "{threads} threads, {millis} ms: {:.2} busy", outcome.busy);
            let held_ms = outcome.most_in_flight as u64 * millis / threads as u64;
            assert!(
                held_ms <= 2500,
                "{threads} threads, {millis} ms: it held {held_ms} ms of work"
            );
        }
    }
}
