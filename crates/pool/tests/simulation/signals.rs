//! The pool's status, against what the workers really do.

use tds_config::DomainSettings;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::status::WaitReason;

use crate::{
    isolation::per_second,
    scenario::{Plan, Scenario},
    world::World,
};

const BACKLOG: usize = 300;
const MEASURED: Micros = 8 * SECOND;

#[derive(Clone, Copy, Debug)]
enum Limit {
    None,
    Rate(u64),
    PoolRate(u64),
    Running(u32),
    PoolRunning(u32),
}

fn backlogged(packed: bool, slots: usize, limit: Limit, run_time: Micros) -> World {
    let (mut scenario, mut domain) =
        (Scenario::with_slots(packed, slots), DomainSettings::default());
    match limit {
        Limit::None => {}
        Limit::Rate(count) => domain.rate_limit = per_second(count),
        Limit::PoolRate(count) => scenario.settings.rate_limit = per_second(count),
        Limit::Running(most) => domain.max_running = Some(most),
        Limit::PoolRunning(most) => scenario.settings.max_running = Some(most),
    }
    scenario.configure(0, domain);
    scenario.submit(0, 10 * BACKLOG, Plan::of(0, run_time).in_packs());
    let mut world = World::new(1, scenario);
    world.run_until(MEASURED);
    world
}

/// The truth is what happens to the same backlog with far more slots.
#[test]
fn tasks_are_runnable_exactly_when_more_slots_would_start_more_of_them() {
    use Limit::*;
    let limits = [
        None,
        Rate(2),
        Rate(50),
        PoolRate(2),
        PoolRate(50),
        Running(2),
        Running(12),
        PoolRunning(2),
        PoolRunning(12),
    ];
    for (number, limit) in limits.into_iter().enumerate() {
        let (packed, run_time) = (number % 2 == 0, 500 * MILLISECOND);
        let [mut few, many] = [4, 100].map(|slots| backlogged(packed, slots, limit, run_time));
        let [with_few, with_many] = [&few, &many].map(|it| it.starts_in(0, 4 * SECOND..MEASURED));
        let status = few.status();
        let (group, reason) = (&status.groups[0], status.domains[0].waits_for.unwrap());
        if with_many > 2 * with_few {
            assert!(status.runnable >= BACKLOG as u64, "{limit:?}: {status:?}");
            assert_eq!(reason, WaitReason::FreeSlot, "{limit:?}");
        } else {
            assert!(status.runnable <= 1, "{limit:?}: {status:?}");
            assert_ne!(reason, WaitReason::FreeSlot, "{limit:?}");
        }
        if !matches!(limit, None) {
            let (usable, used) = (group.usable_slots.unwrap() as usize, many.running(0));
            assert!(usable.abs_diff(used) <= 2 + used / 4, "{limit:?}: {usable} against {used}");
        }
        assert!((group.running as usize).abs_diff(few.workers[0].busy_slots()) <= 1, "{limit:?}");
    }
}

#[test]
fn long_tasks_after_short_ones_count_as_what_they_are() {
    for (packed, domain) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let mut scenario = Scenario::with_slots(packed, 3);
        scenario.submit(0, 300, Plan::of(0, 10 * MILLISECOND));
        scenario.submit(3 * SECOND, 40, Plan::of(domain, 45 * SECOND));
        let mut world = World::new(1, scenario);
        world.run_until(23 * SECOND);
        let group = world.status().groups.remove(0);
        assert_eq!((group.lasting, world.workers[0].busy_slots()), (3, 3), "{packed} {domain}");
        assert!(group.run_secs > Some(19.0), "{packed} {domain}: {group:?}");
    }
}

#[test]
fn the_expected_run_time_is_that_of_the_tasks_that_wait() {
    let mut scenario = Scenario::with_slots(true, 8);
    scenario.submit(0, 100, Plan::of(0, 2 * SECOND).in_packs());
    scenario.trickle(0, 10 * MILLISECOND, 800, Plan::of(1, MILLISECOND));
    let mut world = World::new(1, scenario);
    world.run_until(7 * SECOND);
    let run_secs = world.status().groups[0].run_secs.unwrap();
    assert!((1.5..2.5).contains(&run_secs), "{run_secs}");
}

#[test]
fn with_more_domains_than_one_turn_visits_the_counts_still_add_up() {
    let mut scenario = Scenario::default();
    (0..2000).for_each(|domain| {
        drop(scenario.submit(0, 1 + domain % 2, Plan::of(domain, 0).in_packs()))
    });
    let mut world = World::new(1, scenario);
    world.run_until(3 * SECOND);
    let status = world.status();
    assert_eq!((status.waiting + status.in_flight, status.domain_count), (3000, 2000));
    assert!(
        status.domains.len() == 200
            && status.domains.iter().all(|it| it.waiting + it.in_flight == 2)
    );
}
