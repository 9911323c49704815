//! Quiet domains beside long tasks.

use tds_config::DomainSettings;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::Name;

use crate::{
    scenario::{Event, Plan, Scenario},
    worker::Worker,
    world::World,
};

const HOUR: Micros = 3600 * SECOND;
const SHORT: Micros = 50 * MILLISECOND;
const BUSY: usize = 1;
const QUIET: usize = 2;
const OTHER: usize = 3;

/// Short tasks fill the workers once, and long ones come after 6 s. Returns the quiet domain's tasks.
fn long_beside_quiet(packed: bool, slots: usize) -> (Scenario, Vec<usize>) {
    let mut scenario = Scenario::with_slots(packed, slots);
    scenario.submit(0, slots * 25, Plan::of(BUSY, 100 * MILLISECOND));
    let quiet = scenario.trickle(4 * SECOND, 700 * MILLISECOND, 20, Plan::of(QUIET, SHORT));
    scenario.submit(6 * SECOND, 3 * slots, Plan::of(BUSY, HOUR));
    (scenario, quiet)
}

fn run(scenario: Scenario) -> World {
    let mut world = World::new(1, scenario);
    world.run_until(20 * SECOND);
    world
}

#[test]
fn one_slot_stays_free_whatever_the_workers_and_however_many() {
    for (packed, slots) in [(false, 4), (false, 8), (true, 8), (false, 32), (true, 64)] {
        let (scenario, quiet) = long_beside_quiet(packed, slots);
        let world = run(scenario);
        assert!(world.longest_wait(&quiet) < SECOND / 4, "{packed} {slots}");
        // Many plain slots are counted while several change hands, and may come out one short.
        let most_free = if !packed && slots > 8 { 2 } else { 1 };
        assert!((1..=most_free).contains(&(slots - world.running(BUSY))), "{packed} {slots}");
    }
}

#[test]
fn a_newcomer_with_a_backlog_does_not_get_it_and_one_without_does() {
    let (mut scenario, quiet) = long_beside_quiet(false, 8);
    scenario.trickle(9 * SECOND, 5 * MILLISECOND, 30, Plan::of(OTHER, HOUR));
    let newcomer = scenario.submit(12 * SECOND, 1, Plan::of(4, SHORT));
    let world = run(scenario);
    assert!(world.longest_wait(&quiet) < 2 * SHORT && world.longest_wait(&newcomer) < SECOND / 2);
    assert_eq!(world.running(OTHER), 0);
}

#[test]
fn there_is_none_with_few_slots_or_no_quiet_domain_or_when_it_is_turned_off() {
    assert_eq!(run(long_beside_quiet(true, 3).0).running(BUSY), 3);

    let mut alone = Scenario::with_slots(true, 8);
    alone.trickle(0, SECOND, 3, Plan::of(BUSY, SHORT));
    alone.submit(6 * SECOND, 30, Plan::of(BUSY, HOUR));
    assert_eq!(run(alone).running(BUSY), 8);

    for (reserve, running) in [(0, 8), (3, 5)] {
        let mut scenario = long_beside_quiet(true, 8).0;
        scenario.settings.reserve = Some(reserve);
        assert_eq!(run(scenario).running(BUSY), running);
    }
}

#[test]
fn long_tasks_that_come_among_short_ones_do_not_take_it() {
    let mut scenario = Scenario::with_slots(true, 8);
    let quiet = scenario.trickle(0, 700 * MILLISECOND, 25, Plan::of(QUIET, SHORT));
    for _ in 0..20 {
        scenario.submit(2 * SECOND, 30, Plan::of(BUSY, 10 * MILLISECOND).in_packs());
        scenario.submit(2 * SECOND, 1, Plan::of(BUSY, HOUR).in_packs());
    }
    let world = run(scenario);
    assert!(world.longest_wait(&quiet) < SECOND / 2);
    assert_eq!(world.running(BUSY), 7);
}

#[test]
fn it_outlasts_a_change_of_owner_and_a_new_worker() {
    for change in [Event::HandOver, Event::Crash] {
        let mut scenario = Scenario::with_slots(false, 8);
        scenario.workers.push(Worker::new("shared", false, 8));
        scenario.events.push((0, Event::KillWorker(1, 14 * SECOND)));
        scenario.submit(0, 200, Plan::of(BUSY, 100 * MILLISECOND));
        scenario.submit(4 * SECOND, 1, Plan::of(QUIET, SHORT));
        scenario.submit(6 * SECOND, 30, Plan::of(BUSY, HOUR));
        scenario.events.push((9 * SECOND, change));
        let quiet = scenario.submit(18 * SECOND, 1, Plan::of(QUIET, SHORT));
        let world = run(scenario);
        assert!(world.longest_wait(&quiet) < SHORT);
        assert_eq!(world.running(BUSY), 15);
    }
}

#[test]
fn a_quiet_domain_whose_tasks_piled_up_in_a_failover_still_gets_it() {
    let (mut scenario, _) = long_beside_quiet(true, 8);
    scenario.submit(4 * SECOND, 1, Plan::of(OTHER, MILLISECOND));
    scenario.events.push((9 * SECOND, Event::Crash));
    let piled = scenario.submit(9 * SECOND + SHORT, 100, Plan::of(OTHER, MILLISECOND).in_packs());
    assert!(run(scenario).longest_wait(&piled) < 8 * SECOND);
}

#[test]
fn groups_that_share_a_limit_leave_some_of_it_free() {
    let (mut scenario, quiet) = long_beside_quiet(true, 16);
    scenario.settings.max_running = Some(8);
    scenario.workers.push(Worker::new("second", true, 4));
    let groups = vec![Name::new("second").unwrap()];
    scenario.configure(QUIET, DomainSettings { groups, ..Default::default() });
    let world = run(scenario);
    assert!(world.longest_wait(&quiet) < SECOND / 2);
    assert_eq!(world.running(BUSY), 7);
}

#[test]
fn short_tasks_lose_nothing_to_it() {
    for (packed, run_time) in [(false, 5), (true, 5), (false, 200), (true, 600)] {
        let [with, without] = [None, Some(0)].map(|reserve| {
            let mut scenario = Scenario::with_slots(packed, 8);
            scenario.settings.reserve = reserve;
            scenario.trickle(0, SECOND, 5, Plan::of(QUIET, SHORT));
            let tasks = (8 * 4000 / run_time) as usize;
            scenario.submit(SECOND, tasks, Plan::of(BUSY, run_time * MILLISECOND).in_packs());
            let mut world = World::new(1, scenario);
            world.run_until(5 * SECOND);
            world.starts_in(BUSY, 2 * SECOND..5 * SECOND)
        });
        assert!(with * 100 >= without * 97, "{packed} {run_time}: {with} against {without}");
    }
}
