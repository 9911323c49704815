//! Unique and debounced tasks in the seeded scenarios, checked against what clients and workers saw.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_scheduler::{MILLISECOND, SECOND};

use crate::{
    faults::{UNJOURNALED, most_at_once, run_checked, seeds},
    scenario::{Event, Faults, Plan, Scenario},
    seeded::{self, SLOW_RATE, pick},
    world::World,
};

/// The texts from this one on are debounced.
const FIRST_DEBOUNCED: usize = 4;

fn run(seed: u64, faults: fn(u32) -> Faults) -> Option<World> {
    let mut scenario = Some(seeded::scenario(seed, faults))
        .filter(|it| it.settings.passthrough_queue.is_none())?;
    let random = &mut StdRng::seed_from_u64(!seed);
    let period = pick(random, [30, 400]) * MILLISECOND;
    for plan in scenario.plans.iter_mut().filter(|plan| plan.domain != SLOW_RATE) {
        plan.domain = plan.domain.min(7);
        plan.unique = random.random::<bool>().then(|| random.random_range(0..FIRST_DEBOUNCED + 2));
        if plan.unique >= Some(FIRST_DEBOUNCED) {
            // Nothing but tds may then keep the last one from running.
            *plan =
                Plan { debounce: Some(period), deadline: None, malformed: false, ..plan.clone() };
        }
    }
    let world = run_checked(seed, scenario);
    if world.log.drains == 0 {
        check(&world);
    }
    Some(world)
}

fn check(World { plans, log, .. }: &World) {
    let is_duplicate = |task: usize| log.tasks[task].statuses().iter().all(|&it| it == "duplicate");
    for (task, plan) in plans.iter().enumerate().filter(|(_, plan)| plan.unique.is_some()) {
        let same_text = || {
            (0..plans.len())
                .filter(|&it| (plans[it].domain, plans[it].unique) == (plan.domain, plan.unique))
        };
        for &other in &log.tasks[task].duplicate_of {
            assert!(
                other != task && same_text().any(|it| it == other),
                "{task} is no duplicate of {other}"
            );
        }
        if is_duplicate(task) {
            let (other, at) = (
                *log.tasks[task].duplicate_of.last().unwrap(),
                log.tasks[task].results.last().unwrap().0,
            );
            let has_no_result_before = |moment| {
                log.tasks[other].results.last().is_some_and(|it| it.0 + UNJOURNALED >= moment)
            };
            assert!(
                plan.debounce.is_some() || has_no_result_before(log.tasks[task].submitted.unwrap()),
                "{other} was over"
            );
            let was_cancelled = log.tasks[other]
                .cancel_taken
                .is_some_and(|it| it < log.tasks[task].submitted.unwrap());
            assert!(!was_cancelled, "{task} was dropped at {at} for {other}, which was cancelled");
            // After a crash, priorities can change the order of arrival.
            let is_last = same_text().next_back() == Some(task) && log.crashes.is_empty();
            assert!(
                plan.debounce.is_none() || !is_last,
                "the last input, {task}, was left out for {other}"
            );
        }
        let is_purged = log.purges.iter().any(|purge| purge.domain == plan.domain);
        let is_orphan =
            |from: u64| log.crashes.iter().any(|crash| crash.abs_diff(from) < 10 * UNJOURNALED);
        let starts =
            same_text().filter(|&it| !plans[it].cancelled).flat_map(|it| log.starts_of(it));
        assert!(
            is_purged || most_at_once(starts.filter(|it| !is_orphan(it.from))) <= 1,
            "two tasks with the text of {task} ran at once"
        );
    }
}

#[test]
fn a_task_is_a_duplicate_only_of_another_that_was_unfinished_whatever_crashes() {
    let worlds = seeds().step_by(2).filter_map(|seed| {
        run(seed, if seed % 8 == 0 { Faults::HandOvers } else { Faults::Crashes })
    });
    let duplicates: usize =
        worlds.map(|it| it.log.tasks.iter().filter(|it| !it.duplicate_of.is_empty()).count()).sum();
    assert!(duplicates > 100 || seeds().count() < 30, "{duplicates}");
}

#[test]
fn a_delayed_task_keeps_its_text_across_a_crash_and_gives_it_up_when_it_is_cancelled() {
    let (mut scenario, plan) =
        (Scenario::with_slots(false, 2), Plan { unique: Some(0), ..Plan::of(0, MILLISECOND) });
    scenario.submit(0, 1, Plan { delay: 20 * SECOND, ..plan.clone() });
    scenario.submit(2 * SECOND, 1, plan.clone());
    scenario.submit(4 * SECOND, 1, plan);
    scenario.events.extend([(SECOND, Event::Crash), (3 * SECOND, Event::Cancel(0))]);
    let log = World::new(1, scenario).run_to_end().log;
    assert_eq!(
        Vec::from_iter(log.tasks.iter().flat_map(|it| it.statuses())),
        ["cancelled", "duplicate", "completed"]
    );
}
