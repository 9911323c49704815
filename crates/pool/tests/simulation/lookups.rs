//! What look-ups say, against what became of the tasks.

use std::collections::BTreeMap;

use tds_scheduler::{MILLISECOND, SECOND};
use tds_wire::lookup::{Answer, Started};

use crate::{
    faults::seeds,
    index::{Asked, Index},
    scenario::{Event, Faults, Plan, Scenario},
    seeded,
    worker::Worker,
    world::World,
};

fn run(seed: u64, mut scenario: Scenario, index: Index) -> World {
    // A drain ends tasks with no owner to note it.
    scenario.events.retain(|(_, event)| !matches!(event, Event::Drain));
    let mut world = World::new(seed, scenario);
    world.log.index = Some(index);
    world.run_to_end()
}

/// Checks every answer, and returns how often each state was given. `is_whole` says that no record was lost.
fn check(seed: u64, world: &World, is_whole: bool, states: &mut BTreeMap<String, usize>) {
    for Asked { task, at, answer } in &world.log.index.as_ref().unwrap().questions {
        let log = &world.log.tasks[*task];
        let context = format!("seed {seed}, asked at {at}: {answer:?} for {log:?}");
        match answer {
            Some(Answer::Task(None)) => {
                assert!(!is_whole || log.read.is_none_or(|read| read >= *at), "{context}");
            }
            Some(Answer::Task(Some(info))) => {
                *states.entry(info.state.clone()).or_default() += 1;
                if info.status().is_none() {
                    assert!(log.results.iter().any(|(sent, _)| sent >= at), "{context}");
                } else if world.log.crashes.is_empty() {
                    // One that has missed its deadline in a lane can yet be cancelled there.
                    let (state, [status]) = (&info.state, &log.statuses()[..]) else { panic!() };
                    assert!(
                        state == status || state == "expired" && *status == "cancelled",
                        "{context}"
                    );
                }
            }
            _ => {}
        }
    }
}

fn check_seeds(faults: fn(u32) -> Faults, is_unreliable: bool) {
    let mut states = BTreeMap::new();
    for seed in seeds().step_by(4) {
        let scenario = seeded::scenario(seed, faults);
        if scenario.settings.passthrough_queue.is_none() {
            let world = run(seed, scenario, Index::new(seed, is_unreliable, false));
            let is_whole = !is_unreliable && world.log.crashes.len() + world.log.hand_overs == 0;
            check(seed, &world, is_whole, &mut states);
        }
    }
    for state in ["waiting", "delayed", "running", "completed", "cancelled", "rejected"] {
        assert!(states.contains_key(state), "{state} is not among {states:?}");
    }
}

#[test]
fn with_no_fault_every_task_that_was_read_is_found_in_its_true_state() {
    check_seeds(|_| Faults::None, false);
}

#[test]
fn no_false_state_is_given_when_the_stream_loses_records_and_owners_change() {
    check_seeds(Faults::HandOvers, true);
}

#[test]
fn no_finished_task_is_called_unfinished_after_crashes() {
    check_seeds(Faults::Crashes, true);
}

#[test]
fn a_task_that_is_started_early_runs_once_and_long_before_it_was_due() {
    for seed in seeds().step_by(5) {
        let mut scenario = Scenario { faults: Faults::HandOvers(300), ..Scenario::default() };
        scenario.workers.push(Worker::new("shared", seed % 2 == 0, 4));
        for task in 0..40 {
            scenario.plans.push(Plan { delay: 20 * SECOND, ..Plan::of(task % 3, MILLISECOND) });
            scenario.events.push((0, Event::Submit(vec![task])));
        }
        let world = run(seed, scenario, Index::new(seed, false, true));
        let mut started = 0;
        for Asked { task, at, answer } in &world.log.index.as_ref().unwrap().questions {
            assert_eq!(world.log.tasks[*task].statuses(), ["completed"], "seed {seed}");
            if let Some(Answer::Started(Started { was_delayed: true, .. })) = answer {
                started += 1;
                let first = world.log.starts_of(*task).next().unwrap();
                assert!(first.from < at + 5 * SECOND, "seed {seed}: task {task} started late");
            }
        }
        assert!(started >= 30, "seed {seed}: only {started} were started early");
    }
}
