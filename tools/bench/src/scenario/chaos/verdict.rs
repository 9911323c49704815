//! What the ledger of a finished run says: whether limits and cancels held, and what the faults cost.

use anyhow::{Result, bail, ensure};

use super::{
    faults::{Fault, InjectedFault},
    ledger::{Answer, Entry, Ledger, SECOND},
    look_ups, terms, unique,
    workload::{BURST, Kind, MAX_RUNNING, RATE, Submitter},
};
use crate::report::{Row, Target};

/// What a dead owner forwarded can start until it expires, and its repeat is no later crash's fault.
const ORPHANS_START_WITHIN: u64 = 5 * SECOND;

/// Fails if a task was lost or ended wrongly, a limit exceeded, or a cancel or purge undone.
pub(super) fn judge(ledger: &Ledger, strikes: &[InjectedFault]) -> Result<Vec<Row>> {
    check_lines(ledger)?;
    let lost = ledger.unanswered();
    ensure!(lost.is_empty(), "{} tasks have no result, such as {:?}", lost.len(), lost[0]);
    let running = most_at_once(&runs(ledger, Kind::Serial));
    ensure!(
        running <= MAX_RUNNING,
        "{running} tasks ran at once under max_running = {MAX_RUNNING}"
    );
    let started = most_in_a_second(&runs(ledger, Kind::Metered));
    ensure!(
        started <= RATE + BURST,
        "{started} tasks started in a second under {RATE}/s and a burst of {BURST}"
    );
    let revived = || ledger.tasks.iter().filter(|(_, task)| was_revived(task));
    if let Some((id, task)) = revived().min_by_key(|(id, _)| **id) {
        bail!(
            "{} tasks ran after their cancel or purge, such as {id:?}: {task:?}",
            revived().count()
        );
    }

    let of_terms =
        [terms::judge(ledger, strikes)?, unique::judge(ledger, strikes)?, look_ups::judge(ledger)?]
            .concat();

    let tasks = || ledger.tasks.values();
    let extra = |count: usize| count.saturating_sub(1);
    let count = |name, value: usize| Row::new(name, "tasks", value as f64);
    let aimed = strikes.iter().filter(|it| {
        matches!(it.fault, Fault::KillInSpill | Fault::KillInRewrite | Fault::KillInCancel)
    });
    let cancelled = |kind| {
        ledger.tasks.iter().filter(|(id, task)| id.0 == kind && task.cancelled.is_some()).count()
    };
    let ages = ages_of_repeats(ledger, strikes);
    let oldest = ages.iter().copied().max();
    let rows = vec![
        count("confirmed", ledger.tasks.len()),
        Row::new("faults", "faults", strikes.len() as f64),
        Row::new(
            "on-target",
            "faults that met a spill, rewrite or cancel",
            aimed.clone().filter(|it| it.on_target).count() as f64,
        )
        .against("aimed", aimed.count() as f64),
        count("lost", lost.len()).target(Target::AtMost(0.0)),
        count("cancelled", cancelled(Kind::Cancelled)),
        count("purged", cancelled(Kind::Purged)),
        count("revived", revived().count())
            .against(
                "ended while paused",
                tasks().filter(|task| ended_while_paused(task)).count() as f64,
            )
            .target(Target::AtMost(0.0)),
        count("repeated-runs", tasks().map(|task| extra(task.starts.len())).sum()),
        count("repeated-results", tasks().map(|task| extra(task.answers.len())).sum()),
        Row::new("most-running", "tasks", running as f64).against("limit", MAX_RUNNING as f64),
        Row::new("most-starts", "tasks in a second", started as f64)
            .against("limit", (RATE + BURST) as f64),
        Row::new("crash-repeats", "runs that one crash alone repeated", ages.len() as f64),
        Row::new(
            "oldest-repeat",
            "s from such a run's start to the crash",
            oldest.map_or(0.0, seconds),
        )
        .target(oldest.map_or(Target::None, |_| Target::AtMost(1.0))),
        Row::new("longest-pause", "s with no result", seconds(longest_pause(ledger))),
    ];
    let from_python =
        ledger.tasks.keys().filter(|id| id.0.submitter() == Submitter::Python).count();
    let of_python = [
        count("from-python", from_python),
        Row::new("run-by-python", "runs", ledger.python_starts as f64),
    ];
    Ok(rows
        .into_iter()
        .chain(of_terms)
        .chain(of_python.into_iter().filter(|_| from_python > 0))
        .collect())
}

pub(super) fn check_lines(ledger: &Ledger) -> Result<()> {
    if let Some(line) = ledger.wrong_lines.first() {
        bail!("{} lines of the ledger are wrong, such as: {line}", ledger.wrong_lines.len());
    }
    Ok(())
}

/// Whether it was known to be cancelled or purged before it could first be forwarded.
fn ended_while_paused(task: &Entry) -> bool {
    let mut ends = task.cancelled.into_iter().chain(task.purged);
    ends.any(|end| task.resuming.is_some_and(|resuming| end <= resuming))
}

/// A task whose cancel was sent after the resume may have been forwarded before it, and start at any
/// time. One deep in a lane hears of an earlier cancel only after the resume, and must not complete then.
fn was_revived(task: &Entry) -> bool {
    let is_too_late = |run: &Answer| task.cancelled.is_some_and(|end| run.started > end);
    (ended_while_paused(task) && !task.starts.is_empty())
        || (task.resuming.is_some() && task.answers.iter().any(is_too_late))
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / SECOND as f64
}

/// The runs whose outcomes tds took, by their start.
fn runs(ledger: &Ledger, kind: Kind) -> Vec<Answer> {
    let of_kind = ledger.tasks.iter().filter(|(id, _)| id.0 == kind);
    let mut runs: Vec<_> =
        of_kind.flat_map(|(id, task)| task.answers.iter().map(move |run| (*run, id))).collect();
    runs.sort_unstable();
    // A result can be delivered twice.
    runs.dedup_by_key(|(run, id)| (run.started, *id));
    runs.into_iter().map(|(run, _)| run).collect()
}

fn most_at_once(runs: &[Answer]) -> usize {
    let (mut ends, mut most) = (Vec::new(), 0);
    for run in runs {
        ends.retain(|&end| end > run.started);
        ends.push(run.ended);
        most = most.max(ends.len());
    }
    most
}

fn most_in_a_second(runs: &[Answer]) -> usize {
    let within = |first: usize| {
        runs[first..].partition_point(|run| run.started < runs[first].started + SECOND)
    };
    (0..runs.len()).map(within).max().unwrap_or(0)
}

/// For each run that one dispatcher's crash alone made repeat, the time from its start to the crash.
fn ages_of_repeats(ledger: &Ledger, strikes: &[InjectedFault]) -> Vec<u64> {
    let is_crash = |it: &InjectedFault| {
        matches!(
            it.fault,
            Fault::KillDispatcher
                | Fault::KillInSpill
                | Fault::KillInRewrite
                | Fault::KillInHandOver
                | Fault::KillInCancel
        )
    };
    let age = |first: u64, again: u64| {
        let (before, after) = strikes.split_at(strikes.partition_point(|it| it.at < first));
        let between = &after[..after.partition_point(|it| it.at < again)];
        let is_clear = before.last().is_none_or(|it| it.over + ORPHANS_START_WITHIN < first);
        let crash = between.first().filter(|_| is_clear && between.iter().all(is_crash))?;
        Some(crash.at - first)
    };
    let repeated = ledger.tasks.values().filter(|task| task.starts.len() == 2);
    repeated
        .filter_map(|task| {
            age(task.starts[0].min(task.starts[1]), task.starts[0].max(task.starts[1]))
        })
        .collect()
}

/// The longest time in which a no-op task was waiting and none got its result.
fn longest_pause(ledger: &Ledger) -> u64 {
    let no_ops = ledger.tasks.iter().filter(|(id, _)| id.0 == Kind::Packed);
    let mut spans: Vec<(u64, u64)> = no_ops
        .filter_map(|(_, task)| {
            Some((task.answers.iter().map(|it| it.received).min()?, task.confirmed?))
        })
        .collect();
    spans.sort_unstable();
    let (mut longest, mut waiting_since) = (0, u64::MAX);
    for (index, &(received, confirmed)) in spans.iter().enumerate().rev() {
        waiting_since = waiting_since.min(confirmed);
        let previous = index.checked_sub(1).map_or(0, |before| spans[before].0);
        longest = longest.max(received.saturating_sub(previous.max(waiting_since)));
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(lines: impl IntoIterator<Item = String>) -> Result<Ledger> {
        let mut ledger = Ledger::new("unused".as_ref(), 3);
        lines.into_iter().try_for_each(|line| ledger.enter(&line)).map(|()| ledger)
    }

    /// Completed runs of 30 ms, `gap` microseconds apart.
    fn runs_of(kind: Kind, count: u64, gap: u64) -> Ledger {
        let line = |number| {
            let (id, start) = (format!("{}-{number}", kind as usize), number * gap);
            format!("result {id} 0 0 completed {id} {start} {}", start + 30_000)
        };
        ledger((0..count).map(line)).unwrap()
    }

    #[test]
    fn a_broken_limit_fails_the_run() {
        assert!(judge(&runs_of(Kind::Serial, 9, 15_000), &[]).is_ok());
        assert!(
            judge(&runs_of(Kind::Serial, 9, 14_000), &[])
                .unwrap_err()
                .to_string()
                .contains("3 tasks ran at once")
        );
        assert!(judge(&runs_of(Kind::Metered, 50, 46_000), &[]).is_ok());
        assert!(
            judge(&runs_of(Kind::Metered, 50, 45_000), &[])
                .unwrap_err()
                .to_string()
                .contains("23 tasks started")
        );
    }

    #[test]
    fn only_a_run_that_must_have_been_forwarded_after_its_cancel_fails_the_run() {
        let passes = |lines: &str| {
            judge(&ledger(lines.split(", ").map(str::to_owned)).unwrap(), &[]).is_ok()
        };
        for fair in [
            "result 7-1 10 2 cancelled, resuming 7-1 20",
            "resuming 7-1 5, result 7-1 10 2 cancelled, started 7-1 30",
            "resuming 7-1 5, started 7-1 6, result 7-1 8 2 completed 7-1 6 7, result 7-1 10 2 cancelled",
            "result 7-1 10 2 cancelled, result 7-1 40 2 completed 7-1 30 31",
            "resuming 9-1 20, started 9-1 30, result 9-1 40 2 completed 9-1 30 31",
        ] {
            assert!(passes(fair), "{fair}");
        }
        for revived in [
            "result 7-1 10 2 cancelled, resuming 7-1 20, started 7-1 30",
            "purged 9-1 10, resuming 9-1 20, started 9-1 30",
            "resuming 7-1 5, result 7-1 10 2 cancelled, result 7-1 40 2 completed 7-1 30 31",
        ] {
            assert!(!passes(revived), "{revived}");
        }
    }

    #[test]
    fn a_result_with_the_wrong_client_task_or_status_fails_the_run() {
        assert!(ledger(["result 0-7 9 0 completed 0-7 1 2".into()]).is_ok());
        for wrong in [
            "result 0-7 9 1 completed 0-7 1 2",
            "result 0-7 9 0 completed 0-8 1 2",
            "result 0-7 9 0 failed ",
            "result 0-7 9 0 cancelled",
            "result 8-7 9 2 cancelled",
            "result 10-7 9 2 cancelled",
            "result 0-7 9 0 failed",
        ] {
            assert!(ledger([wrong.into()]).is_err(), "{wrong}");
        }
    }
}
