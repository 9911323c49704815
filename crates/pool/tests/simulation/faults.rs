//! What holds in every seeded scenario, with the owner stopped between any two broker operations.

use std::{collections::BTreeMap, ops::Range};

use tds_config::DomainSettings;
use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};

use crate::{
    log::{Start, TaskLog},
    scenario::{Event, Faults, Plan, Scenario},
    seeded::{self, RATES, SERIAL},
    world::World,
};

/// A forward needs about this long to be confirmed and journaled.
pub(crate) const UNJOURNALED: Micros = 60 * MILLISECOND;

pub(crate) fn seeds() -> Range<u64> {
    let chosen = std::env::var("SEEDS").unwrap_or("0..30".into());
    let (first, end) = chosen.split_once("..").expect("SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

fn run(seed: u64, faults: fn(u32) -> Faults) -> World {
    run_checked(seed, seeded::scenario(seed, faults))
}

pub(crate) fn run_checked(seed: u64, scenario: Scenario) -> World {
    println!("seed {seed}");
    let world = World::new(seed, scenario).run_to_end();
    check_results(&world);
    check_withdrawals(&world);
    if world.settings.passthrough_queue.is_none() && world.log.drains == 0 {
        check_max_running(&world);
        check_rates(&world);
    }
    world
}

fn is_purged(world: &World, task: usize) -> bool {
    world.log.purges.iter().any(|purge| purge.domain == world.plans[task].domain)
}

fn check_results(world @ World { plans, log, .. }: &World) {
    for (task, plan) in plans.iter().enumerate() {
        let statuses = log.tasks[task].statuses();
        let is_right = |&status: &&str| match status {
            _ if plan.malformed => status == "rejected",
            "cancelled" => plan.cancelled || is_purged(world, task),
            "expired" => plan.deadline.is_some(),
            "duplicate" => plan.unique.is_some(),
            "failed" => plan.at_most_once,
            _ => status == "completed",
        };
        assert!(statuses.iter().all(is_right), "task {task} ended {statuses:?}");
        let is_kept =
            statuses.iter().any(|status| ["rejected", "expired", "failed"].contains(status));
        assert!(!is_kept || log.tasks[task].dead_letters > 0, "task {task} left no dead letter");
        let submitted = log.tasks[task].submitted.unwrap();
        for &forward in &log.tasks[task].forwards {
            assert!(forward >= submitted + plan.delay, "task {task} was forwarded early");
            let is_late = plan.deadline.is_some_and(|it| forward > submitted + it + UNJOURNALED);
            assert!(!is_late, "task {task} was forwarded after its deadline");
        }
    }
}

/// No task is forwarded once its cancel was taken, its purge answered, or its result said so.
fn check_withdrawals(World { plans, log, .. }: &World) {
    for (task, TaskLog { read, forwards, results, cancel_taken, .. }) in
        log.tasks.iter().enumerate()
    {
        let told = results.iter().filter(|(_, status)| status == "cancelled").map(|(at, _)| *at);
        let purges = log.purges.iter().filter(|purge| purge.domain == plans[task].domain);
        let purged = purges.filter_map(|purge| {
            let answered =
                purge.answered.filter(|_| read.is_some_and(|read| read < purge.asked))?;
            // One that was forwarded by then may have been running, and may retry.
            forwards.iter().all(|&forward| forward > answered).then_some(answered)
        });
        let ends = told.filter(|_| plans[task].cancelled).chain(*cancel_taken).chain(purged);
        let (Some(end), Some(&last)) = (ends.min(), forwards.last()) else { continue };
        assert!(
            last <= end,
            "task {task} was forwarded after {end}: {:?} {:?} {:?}",
            plans[task],
            log.tasks[task],
            log.crashes
        );
    }
}

pub(crate) fn most_at_once<'a>(starts: impl Iterator<Item = &'a Start>) -> i32 {
    let ran = starts.filter(|start| start.from < start.until);
    let mut changes: Vec<_> = ran.flat_map(|start| [(start.from, 1), (start.until, -1)]).collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().unwrap_or(0)
}

fn check_max_running(World { settings, plans, log, .. }: &World) {
    // tds has given up on a cancelled attempt, and on one that a crash kept out of the journal.
    let is_orphan =
        |start: &Start| log.crashes.iter().any(|crash| crash.abs_diff(start.from) < UNJOURNALED);
    let counted =
        || log.starts.iter().filter(|start| !plans[start.task].cancelled && !is_orphan(start));
    let serial = counted().filter(|start| plans[start.task].domain == SERIAL);
    assert!(most_at_once(serial) <= 1, "a domain ran more than its max_running");
    if let (Some(most), None) = (settings.max_running, settings.throttle_ahead) {
        assert!(most_at_once(counted()) <= most as i32, "the pool ran more than its max_running");
    }
}

fn check_rates(World { plans, log, .. }: &World) {
    // A forward that a crash kept out of the journal can wait in the worker queue until the
    // successor has sent its own.
    let outlived_its_owner = |start: &Start| {
        log.starts_of(start.task).any(|again| {
            again.attempt == start.attempt
                && again.from > start.from
                && !log.crashes.iter().any(|crash| (start.from..again.from).contains(crash))
        })
    };
    for (domain, limit) in RATES {
        let starts = log
            .starts
            .iter()
            .filter(|start| plans[start.task].domain == domain && start.from <= start.until)
            .filter(|start| !outlived_its_owner(start));
        let mut times: Vec<Micros> = starts.map(|start| start.from).collect();
        times.sort_unstable();
        for (first, one_too_many) in
            times.iter().zip(times.iter().skip((limit.count + limit.burst) as usize))
        {
            assert!(
                one_too_many - first > micros(limit.per),
                "domain {domain} beat its rate at {first}"
            );
        }
    }
}

#[test]
fn a_crash_between_any_two_operations_loses_no_task_breaks_no_limit_and_undoes_no_cancel() {
    let (mut crashes, mut lanes, mut drains) = (0, 0, 0);
    for seed in seeds() {
        let log = run(seed, Faults::Crashes).log;
        (crashes, drains) = (crashes + log.crashes.len(), drains + log.drains);
        lanes = lanes.max(log.lanes);
    }
    if seeds().count() >= 30 {
        assert!(crashes > 60 && drains > 0, "{crashes} crashes, {drains} drains");
        assert_eq!(lanes, tds_wire::topology::MAX_LANES);
    }
}

#[test]
fn hand_overs_repeat_nothing_and_keep_each_backlog_in_order() {
    for seed in seeds() {
        let World { plans, log, settings, .. } = run(seed, Faults::HandOvers);
        if settings.passthrough_queue.is_some() {
            assert!(log.tasks.iter().all(|task| task.forwards.len() + task.dead_letters <= 1));
            continue;
        }
        for (task, plan) in plans.iter().enumerate() {
            let [status] = log.tasks[task].statuses()[..] else {
                panic!("task {task}: {:?}", log.tasks[task])
            };
            let attempts: Vec<u32> = log.starts_of(task).map(|start| start.attempt).collect();
            let expected =
                if status == "completed" { plan.failures + 1 } else { attempts.len() as u32 };
            assert!(attempts.iter().copied().eq(1..=expected), "task {task} ran {attempts:?}");
        }
        // Only for a domain that runs one at a time is the order of starts that of forwards.
        let mut last_started = BTreeMap::new();
        for start in log.starts.iter().filter(|start| start.attempt == 1) {
            let plan = &plans[start.task];
            if plan.domain == SERIAL && plan.delay == 0 {
                let before = last_started.insert(plan.priority, start.task);
                assert!(before < Some(start.task), "task {} ran after {before:?}", start.task);
            }
        }
    }
}

/// The forward of a task under a slow rate limit waits until the journal has its token.
#[test]
fn a_forward_that_is_held_back_is_not_sent_after_a_cancel_or_a_pause() {
    for (seed, pauses) in (0..40).zip([false, true].into_iter().cycle()) {
        let mut scenario = Scenario::with_slots(false, 2);
        scenario
            .configure(0, DomainSettings { rate_limit: Some(RATES[1].1), ..Default::default() });
        let task = scenario.submit(SECOND, 1, Plan::of(0, MILLISECOND))[0];
        let event = if pauses { Event::Pause(0) } else { Event::Cancel(task) };
        scenario.events.push((SECOND + seed * MILLISECOND / 3, event));
        let mut world = World::new(seed, scenario);
        let is_stopped = |world: &mut World| {
            let is_paused = world.status().domains.iter().any(|domain| domain.paused);
            is_paused || !world.log.tasks[task].results.is_empty()
        };
        (0..).map(|age| age * 100).find(|&age| {
            world.run_until(age);
            is_stopped(&mut world)
        });
        let stopped = world.broker.now;
        world.run_until(2 * SECOND);
        assert!(world.log.tasks[task].forwards.iter().all(|&at| at <= stopped), "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let log = |seed| run(seed, Faults::Crashes).log;
    assert!(log(3) == log(3) && log(3) != log(4));
}
