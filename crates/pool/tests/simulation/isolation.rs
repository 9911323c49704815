//! What one domain does, or has done to it, must not hold up another.

use std::time::Duration;

use tds_config::{DomainSettings, RateLimit};
use tds_scheduler::{MILLISECOND, Micros, SECOND};

use crate::{
    scenario::{Ending, Event, Plan, Scenario},
    worker::Worker,
    world::World,
};

const HOSTILE: usize = 100;
const QUIET: usize = 101;
const LIMITED: usize = 102;
const TICK: Micros = MILLISECOND;

pub(crate) fn per_second(count: u64) -> Option<RateLimit> {
    Some(RateLimit { count, per: Duration::from_secs(1), burst: count.div_ceil(10), shadow: false })
}

#[test]
fn ending_many_tasks_at_once_piles_nothing_up() {
    let doomed = Plan::of(HOSTILE, TICK).in_packs();
    let harms = [
        ("cancelled", doomed.clone()),
        ("expired", Plan { deadline: Some(3 * SECOND), ..doomed.clone() }),
        ("rejected", Plan { malformed: true, ..doomed }),
    ];
    for (status, plan) in harms {
        let mut scenario = Scenario::with_slots(false, 4);
        scenario.events.push((0, Event::Pause(HOSTILE)));
        let hostile = scenario.submit(SECOND, 5000, plan);
        scenario.events.push((4 * SECOND, Event::Purge(HOSTILE)));
        let quiet = scenario.trickle(SECOND, 20 * MILLISECOND, 200, Plan::of(QUIET, TICK));
        let refused = scenario.submit(
            4200 * MILLISECOND,
            1,
            Plan { malformed: true, ..Plan::of(QUIET, TICK) },
        );
        let world = World::new(1, scenario).run_to_end();
        for task in hostile.iter().map(|&task| &world.log.tasks[task]) {
            assert_eq!((task.statuses(), task.dead_letters), (vec![status], 1));
        }
        assert!(world.log.largest_pile < 400, "{status}: {}", world.log.largest_pile);
        assert!(world.longest_wait(&quiet) < 40 * MILLISECOND, "{status}");
        let refused = &world.log.tasks[refused[0]];
        assert!(refused.results[0].0 < refused.submitted.unwrap() + 40 * MILLISECOND, "{status}");
    }
}

#[test]
fn a_limited_domain_gets_its_rate_in_a_lane_that_a_blocked_backlog_fills() {
    for is_interleaved in [false, true] {
        let mut scenario = Scenario::with_slots(true, 8);
        (scenario.settings.max_in_memory, scenario.settings.spill_at) = (500, 450);
        scenario.configure(
            LIMITED,
            DomainSettings { rate_limit: per_second(200), ..Default::default() },
        );
        scenario
            .configure(HOSTILE, DomainSettings { rate_limit: per_second(1), ..Default::default() });
        scenario.events.push((0, Event::KillWorker(0, 4 * SECOND)));
        for other in 0..15 {
            scenario.events.push((0, Event::Pause(other)));
            scenario.submit(SECOND, 700, Plan::of(other, TICK).in_packs());
        }
        let [limited, hostile] = [LIMITED, HOSTILE].map(|domain| Plan::of(domain, TICK).in_packs());
        scenario.submit(SECOND, 500, limited.clone());
        for round in 0..10 {
            scenario.submit(2 * SECOND, 5000, hostile.clone());
            if is_interleaved || round == 9 {
                scenario.submit(
                    2 * SECOND,
                    if is_interleaved { 200 } else { 2000 },
                    limited.clone(),
                );
            }
        }
        let mut world = World::new(1, scenario);
        world.run_until(15 * SECOND);
        let starts = world.starts_in(LIMITED, 5 * SECOND..15 * SECOND);
        assert!(starts >= 1900, "{is_interleaved}: {starts}");
        let order = world.log.starts.iter().filter(|it| world.plans[it.task].domain == LIMITED);
        assert!(order.map(|start| start.task).is_sorted());
    }
}

#[test]
fn past_the_cap_a_flood_of_cancels_is_refused_and_those_of_others_are_remembered() {
    let mut scenario = Scenario::with_slots(false, 4);
    let delayed = |domain| Plan { delay: 20 * SECOND, ..Plan::of(domain, TICK) };
    let tasks = [HOSTILE, QUIET].map(|domain| scenario.submit(0, 1, delayed(domain))[0]);
    scenario.events.push((SECOND, Event::Cancel(tasks[0])));
    // An id of this length counts three times.
    let ids = (0..67_000).map(|number| format!("{number:x>250}")).chain(["x\0y".into()]);
    scenario.events.extend(ids.map(|id| (SECOND, Event::CancelUnknown(HOSTILE, id))));
    scenario.events.extend([(12 * SECOND, Event::Cancel(tasks[1])), (14 * SECOND, Event::Crash)]);
    let world = World::new(1, scenario).run_to_end();
    assert_eq!(tasks.map(|task| world.log.tasks[task].statuses()), [["cancelled"]; 2]);
    assert_eq!(world.log.refused_cancels, 333);
}

#[test]
fn cancels_leave_the_order_of_another_domain_alone() {
    let mut scenario = Scenario::with_slots(false, 1);
    scenario.settings.throttle_ahead = Some(Duration::from_secs(1));
    scenario.submit(0, 600, Plan::of(QUIET, 10 * MILLISECOND));
    let fickle = scenario.trickle(2 * SECOND, 300 * MILLISECOND, 10, Plan::of(HOSTILE, TICK));
    for (number, &task) in (0..).zip(&fickle) {
        scenario
            .events
            .push((2200 * MILLISECOND + number * 300 * MILLISECOND, Event::Cancel(task)));
    }
    let world = World::new(1, scenario).run_to_end();
    assert!(world.log.starts.iter().map(|start| start.task).eq(0..600));
}

#[test]
fn after_two_deaths_of_a_worker_all_its_long_tasks_soon_start_again() {
    for (domains, first_death) in [(1, 5 * SECOND), (10, 5 * SECOND), (10, 2 * SECOND)] {
        let mut scenario = Scenario::with_slots(false, 200);
        (0..200)
            .for_each(|task| drop(scenario.submit(0, 1, Plan::of(task % domains, 600 * SECOND))));
        scenario.events.extend(
            [0, 5 * SECOND].map(|later| (first_death + later, Event::KillWorker(0, SECOND))),
        );
        let mut world = World::new(1, scenario);
        world.run_until(first_death + 11 * SECOND);
        assert_eq!((0..domains).map(|domain| world.running(domain)).sum::<usize>(), 200);
    }
}

#[test]
fn a_deadly_task_fails_and_those_that_shared_its_worker_do_not() {
    for (max_interruptions, kills_after) in
        [(10, TICK), (10, 2 * SECOND), (3, TICK), (2, SECOND / 2)]
    {
        let mut scenario = Scenario::with_slots(false, 16);
        scenario.settings.max_interruptions = max_interruptions;
        let mut neighbours = scenario.submit(0, 6, Plan::of(QUIET, 20 * SECOND));
        neighbours.extend(scenario.submit(0, 6, Plan::of(HOSTILE, 20 * SECOND)));
        let deadly = scenario.submit(
            SECOND,
            1,
            Plan { ending: Ending::Kills, ..Plan::of(HOSTILE, kills_after) },
        );
        let world = World::new(1, scenario).run_to_end();
        assert_eq!(world.log.tasks[deadly[0]].statuses(), ["failed"]);
        for task in neighbours {
            assert_eq!(
                world.log.tasks[task].statuses(),
                ["completed"],
                "{max_interruptions} {kills_after}"
            );
        }
    }
}

#[test]
fn a_flood_of_deadly_tasks_leaves_the_workers_to_the_others() {
    let mut scenario = Scenario::default();
    scenario.workers.extend([(); 4].map(|()| Worker::new("shared", false, 2)));
    scenario.submit(
        SECOND,
        500,
        Plan { ending: Ending::Kills, ..Plan::of(HOSTILE, TICK).in_packs() },
    );
    let quiet = scenario.trickle(5 * SECOND, 50 * MILLISECOND, 400, Plan::of(QUIET, TICK));
    let mut world = World::new(1, scenario);
    world.run_until(26 * SECOND);
    assert!(world.longest_wait(&quiet) < 40 * MILLISECOND);
    assert!(world.workers.iter().map(|worker| worker.deaths).sum::<usize>() < 25);
}

#[test]
fn a_limited_domain_keeps_its_rate_when_a_flood_comes_into_its_lane() {
    const BUSY: usize = 30;
    let mut scenario = Scenario::with_slots(true, 16);
    (scenario.settings.max_in_memory, scenario.settings.spill_at) = (500, 450);
    scenario
        .configure(LIMITED, DomainSettings { rate_limit: per_second(200), ..Default::default() });
    let [limited, hostile] = [LIMITED, HOSTILE].map(|domain| Plan::of(domain, TICK).in_packs());
    let busy = Plan::of(BUSY, 50 * MILLISECOND).in_packs();
    scenario.submit(0, 1000, limited.clone());
    scenario.submit(0, 100, busy.clone());
    for other in 0..15 {
        scenario.events.push((0, Event::Pause(other)));
        scenario.submit(SECOND, 2000, Plan::of(other, TICK).in_packs());
    }
    scenario.events.push((0, Event::Pause(HOSTILE)));
    for at in (0..150).map(|round| round * SECOND / 10) {
        scenario.submit(at, 20, limited.clone());
        scenario.submit(at, 32, busy.clone());
        if (2 * SECOND..4 * SECOND).contains(&at) {
            scenario.submit(at, 4000, hostile.clone());
        }
    }
    let mut world = World::new(1, scenario);
    world.run_until(14 * SECOND);
    let starts = world.starts_in(LIMITED, 5 * SECOND..14 * SECOND);
    assert!(starts >= 1710, "{starts}");
}

#[test]
fn a_slow_killer_is_found_beside_a_busy_domain_with_younger_tasks() {
    for kills_after in [300 * MILLISECOND, 2 * SECOND] {
        let mut scenario = Scenario::default();
        scenario.workers.extend([(); 4].map(|()| Worker::new("shared", false, 4)));
        let deadly = Plan { ending: Ending::Kills, ..Plan::of(HOSTILE, kills_after).in_packs() };
        scenario.submit(SECOND, 500, deadly);
        scenario.trickle(0, 10 * MILLISECOND, 4000, Plan::of(QUIET, 60 * MILLISECOND));
        let mut world = World::new(1, scenario);
        let mut deaths_by = |moment| {
            world.run_until(moment);
            world.workers.iter().map(|worker| worker.deaths).sum::<usize>()
        };
        let (early, all) = (deaths_by(20 * SECOND), deaths_by(40 * SECOND));
        assert!(early > 0 && all - early <= 5, "{kills_after}: {early}, then {all}");
    }
}

#[test]
fn a_nack_that_the_broker_holds_back_counts_as_an_interruption() {
    let mut scenario = Scenario::with_slots(false, 4);
    scenario.settings.max_interruptions = 3;
    let hopeless =
        scenario.submit(0, 1, Plan { ending: Ending::Nacks, ..Plan::of(QUIET, TICK) })[0];
    let mut world = World::new(1, scenario);
    world.broker.holds_nacks = true;
    let world = world.run_to_end();
    assert_eq!(world.log.starts_of(hopeless).count(), 3);
    assert_eq!(world.log.tasks[hopeless].statuses(), ["failed"]);
}

#[test]
fn a_task_that_is_given_back_starts_again_at_once_and_then_backs_off() {
    let mut scenario = Scenario::with_slots(false, 4);
    let hopeless = scenario.submit(0, 50, Plan { ending: Ending::Nacks, ..Plan::of(QUIET, TICK) });
    let others = scenario.trickle(0, 100 * MILLISECOND, 100, Plan::of(QUIET, TICK));
    let world = World::new(1, scenario).run_to_end();
    for task in hopeless {
        let starts: Vec<Micros> = world.log.starts_of(task).map(|start| start.from).collect();
        assert_eq!((starts.len(), world.log.tasks[task].statuses()), (10, vec!["failed"]));
        assert!(starts[1] < starts[0] + SECOND / 2 && starts[2] > starts[1] + SECOND);
    }
    assert!(world.longest_wait(&others[5..]) < 100 * MILLISECOND);
}

#[test]
fn when_the_pools_rate_limit_binds_weights_divide_the_starts() {
    let mut scenario = Scenario::with_slots(false, 32);
    scenario.settings.rate_limit = per_second(20);
    scenario.configure(2, DomainSettings { weight: 2.0, ..Default::default() });
    for (domain, run_time) in [(0, 10), (1, 2000), (2, 500)] {
        scenario.submit(0, 400, Plan::of(domain, run_time * MILLISECOND).in_packs());
    }
    let mut world = World::new(1, scenario);
    world.run_until(25 * SECOND);
    let starts = [0, 1, 2].map(|domain| world.starts_in(domain, 5 * SECOND..25 * SECOND));
    assert!(
        starts.iter().zip([97, 97, 194]).all(|(got, fair)| got.abs_diff(fair) <= 5),
        "{starts:?}"
    );
}

#[test]
fn the_credit_that_tiny_tasks_earn_is_not_filled_with_long_ones() {
    const BUSY: usize = 200;
    let mut scenario = Scenario::with_slots(true, 16);
    scenario.submit(0, 2000, Plan::of(BUSY, 50 * MILLISECOND).in_packs());
    for second in 1..4 {
        scenario.submit(second * SECOND, 3000, Plan::of(HOSTILE, 1).in_packs());
    }
    let quiet = scenario.trickle(SECOND, 20 * MILLISECOND, 200, Plan::of(QUIET, TICK));
    let world = World::new(1, scenario).run_to_end();
    let wait = world.longest_wait(&quiet);
    assert!(wait < 150 * MILLISECOND, "{wait}");
}
