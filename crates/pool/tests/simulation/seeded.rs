//! A seed's scenario, which mixes all that a pool has to deal with.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tds_config::{DomainSettings, PoolSettings, RateLimit, Retry};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{Name, Priority};

use crate::{
    broker::FRAMEWORK,
    scenario::{Event, Faults, Plan, Scenario},
    worker::Worker,
};

const TASKS: usize = 300;
/// Domains with something special each. The others are numbers from 5 on.
pub(crate) const SERIAL: usize = 0;
pub(crate) const FAST_RATE: usize = 1;
pub(crate) const SLOW_RATE: usize = 2;
/// It prefers a second group, whose worker comes and goes.
pub(crate) const CHOOSY: usize = 3;
/// It sends with a low AMQP priority, so its cancels overtake its tasks.
const OVERTAKEN: usize = 4;
pub(crate) const RATES: [(usize, RateLimit); 2] = [
    (FAST_RATE, RateLimit { count: 20, per: Duration::from_secs(1), burst: 2, shadow: false }),
    (SLOW_RATE, RateLimit { count: 2, per: Duration::from_secs(10), burst: 1, shadow: false }),
];

pub(crate) fn scenario(seed: u64, faults: fn(u32) -> Faults) -> Scenario {
    let random = &mut StdRng::seed_from_u64(seed);
    let faults = faults(pick(random, [60, 300, 1000]));
    let mut scenario = Scenario { settings: settings(random), faults, ..Scenario::default() };
    if random.random_ratio(1, 8) {
        make_passthrough(&mut scenario);
    } else {
        add_workers(&mut scenario, random);
    }
    let length = add_tasks(&mut scenario, random);
    add_events(&mut scenario, length + SECOND, random);
    scenario
}

pub(crate) fn pick<T: Copy, const N: usize>(random: &mut StdRng, choices: [T; N]) -> T {
    *choices.choose(random).unwrap()
}

fn settings(random: &mut StdRng) -> PoolSettings {
    let max_in_memory = pick(random, [4, 20, 100, 10_000]);
    PoolSettings {
        max_in_memory,
        spill_at: max_in_memory * 9 / 10,
        prefetch_count: pick(random, [None, Some(1), Some(10)]),
        max_running: random.random_ratio(1, 4).then_some(5),
        throttle_ahead: random.random_ratio(1, 5).then_some(Duration::from_secs(1)),
        retry: Retry { delay: Duration::from_millis(150), ..Retry::default() },
        max_interruptions: 1000,
        domains: RATES
            .map(|(domain, limit)| {
                let settings = DomainSettings { rate_limit: Some(limit), ..Default::default() };
                (domain.to_string().parse().unwrap(), Arc::new(settings))
            })
            .into_iter()
            .collect(),
        ..PoolSettings::default()
    }
}

fn make_passthrough(scenario: &mut Scenario) {
    scenario.settings.passthrough_queue = Some(FRAMEWORK.into());
    scenario.settings.max_running = None;
    scenario.workers.push(Worker::of_framework(8));
}

fn add_workers(scenario: &mut Scenario, random: &mut StdRng) {
    let kinds = pick(random, [[false, false], [true, true], [false, true]]);
    scenario
        .workers
        .extend(kinds.map(|packed| Worker::new("shared", packed, random.random_range(1..=6))));
    scenario.configure(SERIAL, DomainSettings { max_running: Some(1), ..Default::default() });
    if random.random() {
        let groups = vec![Name::new("second").unwrap(), Name::shared_group()];
        scenario.configure(CHOOSY, DomainSettings { groups, ..Default::default() });
        scenario.workers.push(Worker::new("second", random.random(), 2));
    }
}

/// Returns when the last is submitted.
fn add_tasks(scenario: &mut Scenario, random: &mut StdRng) -> Micros {
    // The larger number is more backlogs than there are lanes.
    let domains = pick(random, [6, 40]);
    // Two tasks of 4 MiB are a flood, and a minute's silence ends one.
    let (flood_at, silence_at) = (random.random_range(0..400), random.random_range(0..1000));
    let (mut at, mut slow_ones) = (0, 0);
    for message in 0.. {
        at += if message == silence_at { 61 * SECOND } else { 0 };
        at += if random.random_ratio(1, 30) { random.random_range(0..SECOND) } else { 0 };
        let floods = (flood_at..flood_at + 2).contains(&message);
        let among = if random.random_ratio(1, 4) { 5 } else { domains };
        let mut domain = if floods { SERIAL } else { random.random_range(0..among) };
        slow_ones += usize::from(domain == SLOW_RATE);
        if domain == SLOW_RATE && slow_ones > 4 {
            domain = CHOOSY;
        }
        let packed = random.random();
        let is_many = packed && domain != SLOW_RATE && !floods && random.random_ratio(1, 8);
        let priority =
            if random.random_ratio(1, 5) { pick(random, Priority::ALL) } else { Priority::Default };
        let first = scenario.plans.len();
        for _ in 0..if is_many { random.random_range(2..20) } else { 1 } {
            let plan = plan(domain, floods, random);
            scenario.plans.push(Plan {
                packed,
                packed_result: packed && random.random(),
                priority,
                ..plan
            });
        }
        let tasks = first..scenario.plans.len();
        // A mixed pack has one AMQP priority for all its domains.
        let is_mixed = packed && domain != OVERTAKEN && message % 32 < 16;
        match scenario.events.last_mut() {
            Some((last, Event::SubmitMixed(packs))) if is_mixed && *last == at => {
                packs.push(tasks.clone().collect())
            }
            _ if is_mixed => {
                scenario.events.push((at, Event::SubmitMixed(vec![tasks.clone().collect()])))
            }
            _ => scenario.events.push((at, Event::Submit(tasks.clone().collect()))),
        }
        for task in tasks.filter(|&task| scenario.plans[task].cancelled) {
            let after = pick(random, [0, 0, 30 * MILLISECOND, 2 * SECOND]);
            scenario.events.push((at + after, Event::Cancel(task)));
        }
        if scenario.plans.len() >= TASKS {
            break;
        }
    }
    at
}

fn plan(domain: usize, floods: bool, random: &mut StdRng) -> Plan {
    let mut one_in = |count| random.random_ratio(1, count);
    let [is_long, is_delayed, has_deadline, fails, is_large] =
        [100, 15, 25, 15, 50].map(&mut one_in);
    Plan {
        cancelled: one_in(15),
        malformed: one_in(40),
        amqp_priority: (domain == OVERTAKEN).then_some(0),
        delay: if is_delayed { random.random_range(1..3000) * MILLISECOND } else { 0 },
        deadline: has_deadline.then(|| random.random_range(0..2 * SECOND)),
        failures: if fails && domain != SLOW_RATE { random.random_range(1..=2) } else { 0 },
        bytes: if floods {
            4 << 20
        } else if is_large {
            30_000
        } else {
            10
        },
        ..Plan::of(
            domain,
            if is_long { 3 * SECOND } else { pick(random, [1, 1, 10, 60]) * MILLISECOND },
        )
    }
}

fn add_events(scenario: &mut Scenario, length: Micros, random: &mut StdRng) {
    let is_rough = matches!(scenario.faults, Faults::Crashes(_));
    let (earlier, events) = (scenario.settings.clone(), &mut Vec::new());
    let mut add = |random: &mut StdRng, event| {
        // Most of the traffic is in the first seconds.
        let within = pick(random, [length.min(4 * SECOND), length]);
        let at = random.random_range(0..within);
        events.push((at, event));
        at
    };
    for _ in 0..random.random_range(0..3) {
        let domain = random.random_range(0..6);
        add(random, Event::Purge(domain));
    }
    if random.random() {
        let max_in_memory = pick(random, [4, 100]);
        let each_domain = Arc::new(DomainSettings { weight: 3.0, ..Default::default() });
        let spill_at = max_in_memory * 9 / 10;
        add(
            random,
            Event::Reload(PoolSettings { max_in_memory, spill_at, each_domain, ..earlier }.into()),
        );
    }
    if is_rough && scenario.workers.len() == 3 {
        add(random, Event::KillWorker(2, 2 * SECOND));
    }
    if is_rough && scenario.settings.passthrough_queue.is_none() && random.random_ratio(1, 6) {
        add(random, Event::Drain);
    }
    if random.random_ratio(1, 3) {
        let from = add(random, Event::RefuseResults(true));
        scenario.events.push((from + SECOND, Event::RefuseResults(false)));
    }
    if is_rough && random.random() {
        scenario.events.push((0, Event::PauseFrom(22)));
    }
    scenario.events.append(events);
}
