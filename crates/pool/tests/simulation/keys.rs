//! Keys and holds, in scenarios of their own.

use tds_config::DomainSettings;
use tds_scheduler::{MILLISECOND, SECOND};
use tds_wire::{record::Hold, status::WaitReason};

use crate::{
    scenario::{Event, Plan, Scenario},
    world::World,
};

fn one_for_each_key(slots: usize, max_in_memory: usize) -> Scenario {
    let mut scenario = Scenario::with_slots(true, slots);
    (scenario.settings.max_in_memory, scenario.settings.spill_at) =
        (max_in_memory, max_in_memory * 9 / 10);
    scenario.configure(0, DomainSettings { max_running_per_key: Some(1), ..Default::default() });
    scenario
}

#[test]
fn a_blocked_key_with_a_backlog_far_larger_than_memory_delays_no_other_key() {
    let mut scenario = one_for_each_key(4, 1000);
    scenario.submit(0, 20_000, Plan::of(0, 3600 * SECOND).in_packs().with_key(0));
    let others = (1..=20).flat_map(|key| {
        scenario.submit(
            key as u64 * SECOND / 10,
            1,
            Plan::of(0, MILLISECOND).in_packs().with_key(key),
        )
    });
    let others = Vec::from_iter(others);
    let mut world = World::new(1, scenario);
    world.run_until(3 * SECOND);
    assert!(world.longest_wait(&others) < SECOND, "{}", world.longest_wait(&others));
    let status = world.status();
    assert!(status.in_memory <= 1000 && status.runnable == 0, "{status:?}");
    let domain = &status.domains[0];
    assert_eq!(
        (domain.keys.waiting, domain.waits_for),
        (19_999, Some(WaitReason::MaxRunningPerKey))
    );
}

#[test]
fn many_keys_with_backlogs_in_lanes_all_run_in_order_and_keep_the_slots_busy() {
    let mut scenario = one_for_each_key(8, 200);
    for key in 0..60 {
        scenario.submit(0, 50, Plan::of(0, 50 * MILLISECOND).in_packs().with_key(key));
    }
    let world = World::new(1, scenario).run_to_end();
    for tasks in Vec::from_iter(0..3000).chunks(50) {
        assert!(tasks.is_sorted_by_key(|&task| world.log.tasks[task].forwards[0]));
    }
    assert!(world.starts_in(0, 0..10 * SECOND) > 1200, "{}", world.starts_in(0, 0..10 * SECOND));
}

#[test]
fn a_task_that_waits_for_its_retry_keeps_its_key_across_a_crash() {
    let mut scenario = one_for_each_key(2, 100);
    scenario.settings.retry.delay = std::time::Duration::from_secs(5);
    scenario.submit(0, 1, Plan { failures: 1, ..Plan::of(0, MILLISECOND).with_key(0) });
    scenario.submit(0, 1, Plan::of(0, MILLISECOND).with_key(0));
    scenario.submit(SECOND, 1, Plan::of(0, MILLISECOND).with_key(1));
    scenario.events.push((2 * SECOND, Event::Crash));
    let world = World::new(1, scenario).run_to_end();
    assert_eq!(Vec::from_iter(world.log.starts.iter().map(|start| start.task)), [0, 2, 0, 1]);
    assert!(world.log.starts[2].from > world.log.starts[0].until + 5 * SECOND);
}

#[test]
fn a_hold_outlasts_a_crash_stops_no_other_domain_and_ends_gently_when_it_is_lifted() {
    for hold in [Hold::Key, Hold::Domain] {
        let mut scenario = Scenario::with_slots(true, 32);
        let plan = Plan::of(0, 10 * MILLISECOND).in_packs().with_key(0);
        scenario.submit(0, 1, Plan { hold: Some((hold, 3600 * SECOND)), ..plan.clone() });
        scenario.submit(SECOND, 200, plan);
        scenario.submit(6 * SECOND, 10, Plan::of(1, MILLISECOND).with_key(0));
        scenario.events.extend([(2 * SECOND, Event::Crash), (8 * SECOND, Event::Resume(0))]);
        let world = World::new(1, scenario).run_to_end();
        assert_eq!([0, 1].map(|domain| world.starts_in(domain, SECOND..8 * SECOND)), [0, 10]);
        assert_eq!(world.starts_in(0, 8 * SECOND..8200 * MILLISECOND), 1);
        assert_eq!(world.starts_in(0, 8 * SECOND..11 * SECOND), 200);
    }
}
