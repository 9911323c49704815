//! Schedules, with the owner stopped between any two broker operations.

use std::collections::BTreeSet;

use tds_config::{Config, PoolSettings};
use tds_scheduler::{MILLISECOND, Micros, SECOND};

use crate::{
    broker::POOL,
    scenario::{Event, Faults, Plan, Scenario},
    world::World,
};

/// The schedules' tasks all run as task 0 does.
fn scheduled(tables: impl Iterator<Item = String>, run_time: Micros) -> Scenario {
    let file = String::from_iter(tables.enumerate().map(|(number, keys)| {
        format!("[schedules.s{number}]\npool = '{POOL}'\ndomain = '0'\n{keys}\n")
    }));
    let settings: PoolSettings = Config::parse(&file).unwrap().pool(&POOL.parse().unwrap());
    Scenario { settings, plans: vec![Plan::of(0, run_time)], ..Scenario::with_slots(false, 4) }
}

/// The seconds of the ticks whose tasks were forwarded, in their minute.
fn seconds(world: &World) -> BTreeSet<u64> {
    world.log.ticks.iter().map(|id| id[id.len() - 3..id.len() - 1].parse().unwrap()).collect()
}

#[test]
fn crashes_skip_no_tick() {
    for seed in 0..20 {
        let overlap = ["allow", "skip"][seed as usize % 2];
        let scenario =
            scheduled([format!("every = '1s'\noverlap = '{overlap}'")].into_iter(), MILLISECOND);
        let mut world = World::new(seed, Scenario { faults: Faults::Crashes(150), ..scenario });
        world.run_until(50 * SECOND);
        let ticks = seconds(&world);
        assert!(
            ticks.len() >= 40 && ticks.iter().copied().eq(1..=ticks.len() as u64),
            "seed {seed}: {ticks:?}"
        );
        assert!(world.log.ticks.len() <= ticks.len() + 3 * world.log.crashes.len(), "seed {seed}");
    }
}

#[test]
fn after_an_outage_only_the_latest_missed_tick_runs() {
    let mut scenario = scheduled(["every = '5s'".into()].into_iter(), MILLISECOND);
    scenario.events.push((10 * SECOND, Event::Outage(20 * SECOND)));
    let mut world = World::new(1, scenario);
    world.run_until(40 * SECOND);
    assert_eq!(Vec::from_iter(seconds(&world)), [5, 10, 30, 35, 40]);
}

#[test]
fn a_tick_whose_last_task_is_unfinished_is_skipped() {
    let mut world = World::new(1, scheduled(["every = '2s'".into()].into_iter(), 5 * SECOND));
    world.run_until(21 * SECOND);
    assert_eq!(Vec::from_iter(seconds(&world)), [2, 8, 14, 20]);
}

#[test]
fn thousands_of_schedules_with_one_moment_delay_no_other_domain() {
    let mut scenario =
        scheduled((0..3000).map(|_| "cron = '3 * * * * *'".into()), 20 * MILLISECOND);
    let quiet = scenario.trickle(3 * SECOND, SECOND / 10, 20, Plan::of(1, MILLISECOND));
    let mut world = World::new(1, scenario);
    world.run_until(6 * SECOND);
    let status = world.status();
    assert!(status.waiting + status.in_flight + world.log.ticks.len() as u64 >= 3000, "{status:?}");
    assert!(world.longest_wait(&quiet) < SECOND / 5, "{}", world.longest_wait(&quiet));
}
