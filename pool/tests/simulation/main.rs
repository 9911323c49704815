//! One pool on a simulated broker, with its owner stopped between any two broker operations.
//!
//! `SEEDS=100..5000` chooses other seeds. A seed that fails does so in the same way every time.

mod broker;
mod dispatcher;
mod scenario;
mod worker;
mod world;

use std::{collections::BTreeMap, ops::Range};

use tds_scheduler::{MILLISECOND, Micros, micros};

use crate::{
    scenario::{RATES, SERIAL},
    worker::Start,
    world::{Faults, World},
};

/// A forward needs about this long to be confirmed and journaled.
const UNJOURNALED: Micros = 60 * MILLISECOND;

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SEEDS").unwrap_or("0..30".into());
    let (first, end) = chosen.split_once("..").expect("SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

fn most_at_once<'a>(starts: impl Iterator<Item = &'a Start>) -> i32 {
    let ran = starts.filter(|start| start.from < start.until);
    let mut changes: Vec<_> = ran.flat_map(|start| [(start.from, 1), (start.until, -1)]).collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().unwrap_or(0)
}

fn check_results_and_limits(seed: u64, World { settings, plans, log, .. }: &World) {
    for (task, statuses) in log.results.iter().enumerate() {
        let is_right = |status: &String| {
            status == "completed" || (plans[task].cancelled && status == "cancelled")
        };
        assert!(statuses.iter().all(is_right), "seed {seed}: task {task} ended {statuses:?}");
    }
    for Start { task, from, .. } in &log.starts {
        assert!(
            *from >= log.submitted[*task] + plans[*task].delay,
            "seed {seed}: task {task} started early"
        );
    }

    // tds has given up on a cancelled attempt, and on one that a crash kept out of the journal.
    let is_orphan =
        |start: &Start| log.crashes.iter().any(|crash| crash.abs_diff(start.from) < UNJOURNALED);
    let counted =
        || log.starts.iter().filter(|start| !plans[start.task].cancelled && !is_orphan(start));
    let serial = counted().filter(|start| plans[start.task].domain == SERIAL);
    assert!(most_at_once(serial) <= 1, "seed {seed}: a domain ran more than its max_running");
    if let (Some(most), None) = (settings.max_running, settings.throttle_ahead) {
        assert!(
            most_at_once(counted()) <= most as i32,
            "seed {seed}: the pool ran more than its max_running"
        );
    }

    // A forward that a crash kept out of the journal can wait in the worker queue until the
    // successor has sent its own.
    let outlived_its_owner = |start: &Start| {
        log.starts.iter().any(|again| {
            (again.task, again.attempt) == (start.task, start.attempt)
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
                "seed {seed}: domain {domain} beat its rate at {first}"
            );
        }
    }
}

#[test]
fn a_crash_between_any_two_operations_loses_no_task_and_breaks_no_limit() {
    let (mut crashes, mut lanes) = (0, 0);
    for seed in seeds() {
        let world = World::run(seed, Faults::Crashes);
        check_results_and_limits(seed, &world);
        (crashes, lanes) = (crashes + world.log.crashes.len(), lanes.max(world.log.lanes));
    }
    if seeds().count() >= 30 {
        assert!(crashes > 60 && lanes == tds_pool::MAX_LANES, "{crashes} crashes, {lanes} lanes");
    }
}

#[test]
fn hand_overs_repeat_nothing_and_keep_each_backlog_in_order() {
    for seed in seeds() {
        let world = World::run(seed, Faults::HandOvers);
        check_results_and_limits(seed, &world);
        let World { plans, log, .. } = world;
        for (task, plan) in plans.iter().enumerate() {
            assert_eq!(log.results[task].len(), 1, "seed {seed}: results of task {task}");
            let attempts: Vec<u32> =
                log.starts.iter().filter(|it| it.task == task).map(|it| it.attempt).collect();
            let expected = 1..=plan.failures + 1;
            assert!(
                plan.cancelled || attempts.iter().copied().eq(expected),
                "seed {seed}: task {task} ran {attempts:?}"
            );
            assert!(
                !plan.cancelled || plan.delay < 500 * MILLISECOND || attempts.is_empty(),
                "seed {seed}: task {task} outlived its cancel"
            );
        }
        // Only for a domain that runs one at a time is the order of starts that of forwards.
        let mut last_started = BTreeMap::new();
        for start in log.starts.iter().filter(|start| start.attempt == 1) {
            let plan = &plans[start.task];
            if plan.domain == SERIAL && plan.delay == 0 {
                let before = last_started.insert(plan.priority, start.task);
                assert!(
                    before < Some(start.task),
                    "seed {seed}: task {} ran after {before:?}",
                    start.task
                );
            }
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| World::run(seed, Faults::Crashes).log;
    assert!(run(3) == run(3) && run(3) != run(4));
}
