//! What one decision costs: choose a domain, charge an estimate, and correct an earlier charge.

use std::{collections::VecDeque, hint::black_box, time::Instant};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_scheduler::{Account, FairQueue};

const SLOTS: usize = 16;
const ESTIMATE_US: u64 = 50_000;

/// Domains that all have a backlog, with tasks of uneven length in every slot.
struct Pool {
    queue: FairQueue,
    accounts: Vec<Account>,
    running: VecDeque<usize>,
    random: StdRng,
}

impl Pool {
    fn of(domains: usize) -> Self {
        let mut queue = FairQueue::default();
        let mut accounts: Vec<_> =
            (0..domains).map(|id| Account::new((1 + id % 3) as f64)).collect();
        accounts.iter_mut().enumerate().for_each(|(id, account)| queue.wake(id, account));
        let mut pool =
            Self { queue, accounts, running: VecDeque::new(), random: StdRng::seed_from_u64(1) };
        // At first the domains stand in the order of their memory, which would flatter the cache.
        for _ in 0..10 * domains {
            pool.decide();
        }
        pool
    }

    fn decide(&mut self) -> usize {
        if self.running.len() == SLOTS
            && let Some(ended) = self.running.pop_front()
        {
            let error_us = self.random.random_range(-40_000..40_000);
            self.queue.charge(ended, &mut self.accounts[ended], error_us);
        }
        let chosen = self.queue.next().expect("every domain has a backlog");
        self.queue.serve(chosen, &mut self.accounts[chosen], ESTIMATE_US);
        self.running.push_back(chosen);
        chosen
    }
}

fn decision(criterion: &mut Criterion) {
    let [few, many] = [10, 100_000].map(|domains| {
        let (mut pool, mut samples) = (Pool::of(domains), Vec::new());
        criterion.bench_with_input(BenchmarkId::new("decision", domains), &(), |bencher, ()| {
            bencher.iter_custom(|decisions| {
                let began = Instant::now();
                (0..decisions).for_each(|_| _ = black_box(pool.decide()));
                let time = began.elapsed();
                samples.push(time.as_nanos() as f64 / decisions as f64);
                time
            });
        });
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied()
    });
    if let Some((few, many)) = few.zip(many) {
        println!("{many:.0} ns among 100,000 domains, {few:.0} ns among 10: {:.1}x", many / few);
    }
}

criterion_group!(benches, decision);
criterion_main!(benches);
