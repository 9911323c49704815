//! The seeded scenarios again, with keys, costs, holds and at-most-once tasks. Each promise is
//! checked against what the workers saw.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_config::{DomainSettings, PoolSettings, RateLimit};
use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::record::Hold;

use crate::{
    faults::{UNJOURNALED, most_at_once, run_checked, seeds},
    log::Start,
    scenario::{Event, Faults, Scenario},
    seeded::{self, CHOOSY, FAST_RATE, SERIAL, SLOW_RATE, pick},
    world::World,
};

/// The keys of the domains from this one on run in order.
const FIRST_IN_ORDER: usize = 4;
const KEY_RATE: RateLimit =
    RateLimit { count: 4, per: Duration::from_secs(4), burst: 2, shadow: false };
const COST_LIMIT: RateLimit =
    RateLimit { count: 600, per: Duration::from_secs(20), burst: 60, shadow: false };
const DEAREST: u32 = 100;

fn add_limits(settings: &mut PoolSettings) {
    Arc::make_mut(&mut settings.each_domain).max_running_per_key = Some(1);
    let mut change = |domain: usize, change: fn(&mut DomainSettings)| {
        let own = settings.domains.entry(domain.to_string().parse().unwrap()).or_default();
        change(Arc::make_mut(own));
    };
    change(FAST_RATE, |it| {
        (it.max_running_per_key, it.rate_limit_per_key) = (Some(2), Some(KEY_RATE))
    });
    change(CHOOSY, |it| it.cost_limit = Some(COST_LIMIT));
}

fn scenario(seed: u64, faults: fn(u32) -> Faults) -> Option<Scenario> {
    let mut scenario = Some(seeded::scenario(seed, faults))
        .filter(|it| it.settings.passthrough_queue.is_none())?;
    let random = &mut StdRng::seed_from_u64(!seed);
    add_limits(&mut scenario.settings);
    for (_, event) in &mut scenario.events {
        if let Event::Reload(settings) = event {
            add_limits(settings);
        }
    }
    let (domains, keys) = (pick(random, [1, 3, 100]), pick(random, [2, 5, 40]));
    for plan in &mut scenario.plans {
        plan.domain = plan.domain.min(5) + plan.domain.saturating_sub(5) % domains;
        plan.key = random.random_ratio(9, 10).then(|| random.random_range(0..keys));
        plan.at_most_once = random.random_ratio(1, 8);
        if plan.domain == CHOOSY {
            plan.cost = Some(pick(random, [0, 1, 5, 5, 20, DEAREST]));
            plan.used = random.random::<bool>().then(|| pick(random, [0, 3, 30]));
        }
        if random.random_ratio(1, 40) && ![SERIAL, SLOW_RATE].contains(&plan.domain) {
            let hold = pick(random, [Hold::Key, Hold::Key, Hold::Key, Hold::Domain, Hold::Pool]);
            plan.hold = Some((hold, random.random_range(100..3000) * MILLISECOND));
        }
    }
    Some(scenario)
}

impl World {
    fn is_near_a_crash(&self, from: Micros, until: Micros) -> bool {
        self.log
            .crashes
            .iter()
            .any(|crash| (from.saturating_sub(UNJOURNALED)..until + UNJOURNALED).contains(crash))
    }

    /// The runs that tds had not given up on, by domain and key, in the order of their starts.
    fn runs_by_key(&self) -> BTreeMap<(usize, usize), Vec<&Start>> {
        let mut runs = BTreeMap::<_, Vec<&Start>>::new();
        for start in self.log.starts.iter().filter(|start| start.from <= start.until) {
            let plan = &self.plans[start.task];
            // A crash may have kept its forward out of the journal.
            let forwards = self.log.tasks[start.task].forwards.iter();
            let is_orphan = forwards.clone().count() > 1
                && forwards.into_iter().any(|&at| at <= start.from && self.is_near_a_crash(at, at));
            let has_failed = self.log.tasks[start.task].statuses().contains(&"failed");
            if let Some(key) = plan.key.filter(|_| !plan.cancelled && !is_orphan && !has_failed) {
                runs.entry((plan.domain, key)).or_default().push(start);
            }
        }
        runs.values_mut().for_each(|starts| starts.sort_by_key(|start| start.from));
        runs
    }
}

fn check_keys(world: &World) {
    for ((domain, key), runs) in world.runs_by_key() {
        let most = match domain {
            FAST_RATE => 2,
            FIRST_IN_ORDER.. => 1,
            _ => continue,
        };
        assert!(
            most_at_once(runs.iter().copied()) <= most,
            "key {key} of {domain} ran too many: {runs:?}"
        );
        let later = runs.iter().skip((KEY_RATE.count + KEY_RATE.burst) as usize);
        for (first, one_too_many) in runs.iter().zip(later).filter(|_| domain == FAST_RATE) {
            assert!(
                one_too_many.from - first.from > micros(KEY_RATE.per),
                "key {key} beat its rate"
            );
        }
    }
}

/// A task may be forwarded again, but never after a later one of its key.
fn check_order(world @ World { plans, log, .. }: &World) {
    let mut forwards = Vec::from_iter(
        (0..plans.len())
            .flat_map(|task| log.tasks[task].forwards.iter().map(move |&at| (at, task))),
    );
    forwards.sort_unstable();
    let mut latest = BTreeMap::new();
    for (at, task) in forwards {
        let plan = &plans[task];
        if plan.domain >= FIRST_IN_ORDER && plan.key.is_some() && plan.delay == 0 {
            let before = latest.insert((plan.domain, plan.key, plan.priority), task).unwrap_or(0);
            assert!(
                before <= task,
                "task {task} followed {before} at {at}: {:?}",
                world.log.crashes
            );
        }
    }
}

fn check_costs(world @ World { plans, log, .. }: &World) {
    let is_counted = |start: &&Start| {
        plans[start.task].domain == CHOOSY
            && !plans[start.task].cancelled
            && start.until == start.from + plans[start.task].run_time
            && !world.is_near_a_crash(start.from, start.from)
    };
    let mut starts = Vec::from_iter(log.starts.iter().filter(is_counted));
    starts.sort_by_key(|start| start.from);
    for (index, first) in starts.iter().enumerate() {
        let mut units = 0;
        for last in &starts[index..] {
            // What is still running may use more than it has declared.
            let running = starts[index..]
                .iter()
                .filter(|it| it.from <= last.from && it.until + 2 * SECOND > last.from);
            let unknown: u64 = running
                .map(|it| {
                    plans[it.task].units().saturating_sub(plans[it.task].cost.unwrap().into())
                })
                .sum();
            let earned =
                COST_LIMIT.count * (last.from - first.from + 2 * SECOND) / micros(COST_LIMIT.per);
            units += plans[last.task].units();
            assert!(
                units <= earned + COST_LIMIT.burst + u64::from(DEAREST) + unknown,
                "{units} units from {first:?} to {last:?}"
            );
        }
    }
}

fn check_holds(world @ World { plans, log, .. }: &World) {
    for start in log.starts.iter().filter(|start| start.attempt == 1) {
        let holder = &plans[start.task];
        let Some((hold, time)) = holder.hold else { continue };
        // Its worker may have died before it replied, or tds may have given up on it.
        let was_heard = start.until == start.from + holder.run_time
            && !holder.cancelled
            && !world.is_near_a_crash(start.from, start.from)
            && log.tasks[start.task].statuses().iter().all(|&it| it == "completed")
            && (holder.failures > 0 || log.starts_of(start.task).count() == 1);
        // The reply of a task in a pack comes with the last of them.
        let heard = log.tasks[start.task]
            .results
            .first()
            .map(|it| it.0)
            .filter(|_| was_heard && holder.failures == 0);
        let Some(heard) = heard else { continue };
        for (plan, task) in plans.iter().zip(&log.tasks) {
            let is_covered = match hold {
                Hold::Key => {
                    holder.key.is_some() && (plan.domain, plan.key) == (holder.domain, holder.key)
                }
                Hold::Domain => plan.domain == holder.domain,
                Hold::Pool => true,
            };
            let is_during = |at: &Micros| (heard..start.until + time).contains(at);
            assert!(
                !(is_covered && task.forwards.iter().any(is_during)),
                "{task:?} passed the hold of {start:?}"
            );
        }
    }
}

fn run(seed: u64, faults: fn(u32) -> Faults) -> Option<World> {
    let mut scenario = scenario(seed, faults)?;
    // Resuming a domain lifts its holds.
    scenario.events.retain(|(_, event)| !matches!(event, Event::PauseFrom(_)));
    let world = run_checked(seed, scenario);
    for task in (0..world.plans.len()).filter(|&task| world.plans[task].at_most_once) {
        assert!(
            world.log.starts_of(task).count() <= 1,
            "task {task} started twice: {:?}",
            world.log.tasks[task]
        );
    }
    if world.log.drains == 0 {
        check_keys(&world);
        check_order(&world);
        check_costs(&world);
        check_holds(&world);
    }
    Some(world)
}

#[test]
fn a_crash_keeps_every_limit_and_hold_and_a_keys_order_and_starts_no_at_most_once_task_twice() {
    let crashes: usize =
        seeds().filter_map(|seed| run(seed, Faults::Crashes)).map(|it| it.log.crashes.len()).sum();
    assert!(crashes > 50 || seeds().count() < 30, "{crashes} crashes");
}

#[test]
fn hand_overs_leave_no_at_most_once_task_in_doubt() {
    for World { plans, log, .. } in
        seeds().step_by(3).filter_map(|seed| run(seed, Faults::HandOvers))
    {
        for (plan, task) in plans.iter().zip(&log.tasks) {
            assert_eq!(task.results.len(), 1, "{plan:?} {task:?}");
            assert!(task.statuses() != ["failed"] || plan.failures > 0, "{plan:?} {task:?}");
        }
    }
}
