//! What the ledger says of keys, costs and tasks that run at most once.
//!
//! From outside, a forward cannot be seen. But where tasks run one at a time, each is forwarded
//! between the end of the one before and its own start. That bounds what a limit may have let
//! through, however a frozen worker has bunched the starts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::{
    faults::InjectedFault,
    ledger::{Answer, Entry, Ledger},
    reordering::met_an_exception,
    workload::{COST_BURST, KEY_BURST, KEY_RATE, Kind, TaskId, UNITS_PER_SECOND},
};
use crate::report::{Row, Target};

/// What rounding may add to a limit's units.
const ROUNDING: f64 = 0.01;

type Run = (Answer, TaskId);

/// Fails if a limit or a key's order was broken, or a task started twice that must not.
pub(super) fn judge(ledger: &Ledger, faults: &[InjectedFault]) -> Result<Vec<Row>> {
    let (mut keyed, mut overtook) = (0, 0);
    for tasks in [Kind::Keyed, Kind::Paced].into_iter().flat_map(|kind| by_key(ledger, kind)) {
        overtook += check_order(&tasks, faults)?;
        check_one_at_a_time(&last_runs(&tasks))?;
        keyed += tasks.len();
    }
    let most_ahead = |kind, per_second| {
        let each = by_key(ledger, kind).map(|tasks| most_ahead(&last_runs(&tasks), per_second));
        each.fold(0.0, f64::max)
    };
    let starts = most_ahead(Kind::Paced, KEY_RATE);
    ensure!(
        starts <= KEY_BURST + ROUNDING,
        "a key was {starts:.2} starts ahead of {KEY_RATE}/s, with a burst of {KEY_BURST}"
    );
    let units = most_ahead(Kind::Costly, UNITS_PER_SECOND);
    ensure!(
        units <= COST_BURST + ROUNDING,
        "a task started when its domain was {units:.1} units ahead of {UNITS_PER_SECOND}/s, with a \
         burst of {COST_BURST}"
    );
    let once = || ledger.tasks.iter().filter(|(id, _)| id.0.is_at_most_once());
    if let Some((id, task)) = once().find(|(_, task)| task.starts.len() > 1) {
        bail!("{id:?} must run at most once, and started {} times: {task:?}", task.starts.len());
    }
    let failed = once().filter(|(_, task)| task.answers.is_empty()).count();
    Ok(vec![
        Row::new("keyed", "tasks that ran singly", keyed as f64),
        Row::new("overtook", "tasks out of order in a known exception", overtook as f64),
        Row::new("key-ahead", "starts ahead of a key's rate", starts)
            .against("burst", KEY_BURST)
            .target(Target::AtMost(KEY_BURST)),
        Row::new("cost-ahead", "units ahead of the cost limit", units)
            .against("burst", COST_BURST)
            .target(Target::AtMost(COST_BURST)),
        Row::new("in-doubt", "at-most-once tasks that failed", failed as f64)
            .against("all of them", once().count() as f64),
    ])
}

/// The tasks of each key, in the order in which they were sent.
fn by_key(ledger: &Ledger, kind: Kind) -> impl Iterator<Item = BTreeMap<TaskId, &Entry>> {
    let mut keys: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (&id, task) in ledger.tasks.iter().filter(|(id, _)| id.0 == kind) {
        keys.entry(id.key()).or_default().insert(id, task);
    }
    keys.into_values()
}

/// A crash may repeat a task after later ones, so only first starts have an order. Returns how many
/// tasks overtook another where the guarantees allow it.
fn check_order(tasks: &BTreeMap<TaskId, &Entry>, faults: &[InjectedFault]) -> Result<usize> {
    let mut firsts: Vec<_> =
        tasks.iter().filter_map(|(id, task)| Some((task.starts.iter().min()?, id))).collect();
    firsts.sort_unstable();
    let (mut waiting, mut overtook) = (BTreeSet::from_iter(firsts.iter().map(|it| it.1)), 0);
    for (_, later) in firsts {
        waiting.remove(later);
        if let Some(earlier) = waiting.first().filter(|&&earliest| earliest < later) {
            ensure!(
                met_an_exception([tasks[earlier], tasks[later]], faults),
                "{later:?} overtook {earlier:?}, which has the same key"
            );
            overtook += 1;
        }
    }
    Ok(overtook)
}

/// Of each task the last run whose outcome tds took, by their start. A crash can make tds forget an
/// earlier one together with its cost, and then the task runs again.
fn last_runs(tasks: &BTreeMap<TaskId, &Entry>) -> Vec<Run> {
    let last = |(&id, task): (_, &&Entry)| Some((*task.answers.iter().max()?, id));
    let mut runs: Vec<Run> = tasks.iter().filter_map(last).collect();
    runs.sort_unstable();
    runs
}

fn check_one_at_a_time(runs: &[Run]) -> Result<()> {
    for [(before, first), (run, second)] in runs.array_windows() {
        ensure!(
            before.ended <= run.started,
            "{first:?} and {second:?} ran at once under max_running_per_key = 1"
        );
    }
    Ok(())
}

/// The most units that were used and not yet paid off when a task started.
fn most_ahead(runs: &[Run], per_second: f64) -> f64 {
    let units_by = |micros: u64| (micros as f64 - runs[0].0.started as f64) / 1e6 * per_second;
    let (mut used, mut most) = (f64::MIN, 0.0_f64);
    for [(before, _), (run, task)] in runs.array_windows() {
        most = most.max(used - units_by(run.started));
        // Nothing is saved up from before the task can have been forwarded.
        used = used.max(units_by(before.ended)) + task.units();
    }
    most
}

#[cfg(test)]
mod tests {
    use super::{super::faults::Fault, *};

    /// Each run is a task's number and its start in milliseconds, and takes 30 ms.
    fn failure(kind: Kind, runs: &[(u64, u64)]) -> Option<String> {
        failure_under(&[], kind, runs)
    }

    /// Every task was confirmed at 100 s.
    fn failure_under(faults: &[InjectedFault], kind: Kind, runs: &[(u64, u64)]) -> Option<String> {
        let mut ledger = Ledger::new("unused".as_ref(), 3);
        for &(number, millis) in runs {
            let (id, start, client) = (TaskId(kind, number), millis * 1000, kind.submitter() as u8);
            let end = start + 30_000;
            ledger.enter(&format!("confirmed {id} 100000000")).unwrap();
            ledger.enter(&format!("started {id} {start}")).unwrap();
            ledger.enter(&format!("result {id} 0 {client} completed {id} {start} {end}")).unwrap();
        }
        judge(&ledger, faults).err().map(|error| error.to_string())
    }

    #[test]
    fn a_keys_tasks_may_repeat_but_neither_overlap_nor_overtake() {
        assert_eq!(failure(Kind::Keyed, &[(0, 0), (1, 5), (4, 30), (0, 60), (8, 90)]), None);
        assert!(failure(Kind::Keyed, &[(0, 0), (4, 29)]).unwrap().contains("ran at once"));
        assert!(failure(Kind::Keyed, &[(4, 0), (0, 50)]).unwrap().contains("overtook"));
    }

    #[test]
    fn only_an_exception_that_meets_new_tasks_excuses_their_order() {
        let is_excused = |fault, second: u64| {
            let at = second * 1_000_000;
            let faults = [InjectedFault { fault, at, over: at, on_target: true }];
            failure_under(&faults, Kind::Keyed, &[(4, 200_000), (0, 200_050)]).is_none()
        };
        assert!(is_excused(Fault::KillInHandOver, 101));
        assert!(!is_excused(Fault::KillInHandOver, 110));
        assert!(!is_excused(Fault::KillInRewrite, 101));
    }

    #[test]
    fn a_key_that_outruns_its_rate_fails_the_run() {
        let spaced = |gap: u64| Vec::from_iter((0..30).map(|nth| (4 * nth, gap * nth)));
        assert_eq!(failure(Kind::Paced, &spaced(200)), None);
        assert!(failure(Kind::Paced, &spaced(180)).unwrap().contains("starts ahead"));
    }

    #[test]
    fn a_start_before_a_reported_cost_is_paid_off_fails_the_run() {
        assert_eq!(failure(Kind::Costly, &[(19, 0), (20, 100), (21, 4950)]), None);
        let forgiven = failure(Kind::Costly, &[(19, 0), (20, 100), (21, 3000)]);
        assert!(forgiven.unwrap().contains("203.0 units ahead"));
    }

    #[test]
    fn a_second_start_fails_the_run_only_for_a_task_that_runs_at_most_once() {
        assert_eq!(failure(Kind::Plain, &[(0, 0), (0, 50)]), None);
        for kind in [Kind::Once, Kind::PlainOnce] {
            assert!(failure(kind, &[(0, 0), (0, 50)]).unwrap().contains("started 2 times"));
        }
    }
}
