//! The fair queue against the ideal that it approximates: a fluid that splits the slots between
//! the domains that have work, by weight, at every instant.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_scheduler::{Account, FairQueue, MILLISECOND, Mean, Micros, SECOND};

const SLOTS: usize = 16;
const STEP: Micros = MILLISECOND;
const PHASE: Micros = 60 * SECOND;
const CHEAP: Micros = 4 * MILLISECOND;
const DEAR: Micros = 100 * CHEAP;

struct Domain {
    weight: f64,
    account: Account,
    cost: Micros,
    estimate: Mean,
    received: Micros,
}

struct Running {
    domain: usize,
    started: Micros,
    ends: Micros,
    charged: Micros,
}

/// Runs the slots for one phase, charging as a pool's owner does.
fn run_phase(
    from: Micros,
    queue: &mut FairQueue,
    domains: &mut [Domain],
    running: &mut Vec<Running>,
    random: &mut StdRng,
) {
    for now in (from..from + PHASE).step_by(STEP as usize) {
        running.retain_mut(|task| {
            let (domain, so_far) = (&mut domains[task.domain], now - task.started);
            domain.received += STEP;
            let ended = now >= task.ends;
            if ended || (now % (100 * MILLISECOND) == 0 && so_far > task.charged) {
                queue.charge(task.domain, &mut domain.account, so_far as i64 - task.charged as i64);
                task.charged = so_far;
            }
            if ended {
                domain.estimate.add(so_far);
            }
            !ended
        });
        while let Some(id) = queue.next().filter(|_| running.len() < SLOTS) {
            let domain = &mut domains[id];
            let charged = domain.estimate.get().unwrap_or(10 * MILLISECOND);
            queue.serve(id, &mut domain.account, charged);
            let ends = now + random.random_range(domain.cost / 2..=domain.cost * 3 / 2);
            running.push(Running { domain: id, started: now, ends, charged });
        }
    }
}

#[test]
fn shares_match_the_fluid_ideal_as_domains_come_and_go_and_costs_change_a_hundredfold() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut domains: Vec<Domain> = (0..6)
            .map(|_| f64::from(random.random_range(1..=5)))
            .map(|weight| Domain {
                weight,
                account: Account::new(weight),
                cost: CHEAP,
                estimate: Mean::default(),
                received: 0,
            })
            .collect();
        let (mut queue, mut running) = (FairQueue::default(), Vec::new());
        for phase in 0..5 {
            let has_work: Vec<bool> = (0..6).map(|id| id == phase || random.random()).collect();
            for (id, domain) in domains.iter_mut().enumerate() {
                domain.cost = if random.random() { CHEAP } else { DEAR };
                domain.received = 0;
                match has_work[id] {
                    true => queue.wake(id, &mut domain.account),
                    false => queue.rest(&mut domain.account),
                }
            }
            run_phase(phase as Micros * PHASE, &mut queue, &mut domains, &mut running, &mut random);

            let weight_of = |id: usize| if has_work[id] { domains[id].weight } else { 0.0 };
            let total_weight: f64 = (0..6).map(weight_of).sum();
            for (id, domain) in domains.iter().enumerate() {
                let share = domain.received as f64 / (PHASE * SLOTS as Micros) as f64;
                let ideal = weight_of(id) / total_weight;
                assert!(
                    (share - ideal).abs() < 0.015,
                    "seed {seed}, phase {phase}, domain {id}: {share:.3} for an ideal {ideal:.3}"
                );
            }
        }
    }
}
