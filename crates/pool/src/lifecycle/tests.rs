use std::time::Duration;

use rand::{SeedableRng, rngs::StdRng};
use tds_config::Retry;

use super::*;

const NOW: Micros = 1000 * SECOND;

fn settings() -> PoolSettings {
    let (delay, jitter) = (Duration::from_secs(1), Duration::ZERO);
    let retry = Retry { count: 2, delay, jitter, on_timeout: false, ..Retry::default() };
    PoolSettings { retry, max_interruptions: 3, ..PoolSettings::default() }
}

fn verdict(task: &mut Task, cause: Cause, cancellation: Option<Cancellation>) -> Verdict {
    let random = &mut StdRng::seed_from_u64(1);
    judge(
        task,
        cause,
        Facts { settings: &settings(), now: NOW, cancellation, keeps_key: false, random },
    )
}

fn after(task: &mut Task, outcome: Outcome) -> Verdict {
    let News::Ended(report) = News::of(outcome, &settings()) else { panic!("it has not ended") };
    record_attempt(task, &report, "worker", (NOW - SECOND, NOW), 1.0, false);
    verdict(task, Cause::Attempted(report), None)
}

/// The status, and whether the task becomes a dead letter.
fn end(verdict: Verdict) -> (Status, bool) {
    let Verdict::End(ending) = verdict else { panic!("{verdict:?}") };
    (ending.status, ending.dead_letter)
}

#[test]
fn a_task_waits_until_it_is_due_or_just_past_its_deadline() {
    let arrive = |due_us, deadline_us| {
        verdict(&mut Task { due_us, deadline_us, ..Task::default() }, Cause::Arrived, None)
    };
    assert_eq!(arrive(NOW, Some(NOW)), Verdict::Queue);
    assert_eq!(arrive(NOW + 9, None), Verdict::Delay(NOW + 9));
    assert_eq!(arrive(NOW + 9, Some(NOW + 4)), Verdict::Delay(NOW + 5));
    assert_eq!(end(arrive(NOW + 9, Some(NOW - 1))), (Status::Expired, true));
}

#[test]
fn retries_back_off_or_wait_as_the_worker_asks_until_they_are_used_up() {
    let (task, retry) = (&mut Task::default(), Outcome::new(1, OutcomeKind::Retry));
    assert_eq!(after(task, retry.clone()), Verdict::Delay(NOW + SECOND));
    let soon = Outcome { delay_ms: Some(7), ..retry.clone() };
    assert_eq!(after(task, soon), Verdict::Delay(NOW + 7 * MILLISECOND));
    assert_eq!(end(after(task, retry)), (Status::Failed, true));
    assert_eq!((task.attempts, task.retries), (3, 2));
    assert_eq!(task.history[2].error, "the worker gave no reason");
}

#[test]
fn a_deferral_uses_no_retry_and_a_timeout_is_retried_only_if_the_policy_says_so() {
    let task = &mut Task::default();
    assert_eq!(after(task, Outcome::new(1, OutcomeKind::Defer)), Verdict::Queue);
    assert_eq!(task.retries, 0);
    assert_eq!(end(after(task, Outcome::new(1, OutcomeKind::TimedOut))), (Status::TimedOut, true));
}

#[test]
fn a_cancel_beats_a_retry_and_an_expiry_but_not_a_completion() {
    let cancelled = |cause, cancellation| {
        let task = &mut Task { deadline_us: Some(1), ..Task::default() };
        end(verdict(task, cause, Some(cancellation)))
    };
    let attempted = |end| Cause::Attempted(Report::new(end, ""));
    assert_eq!(cancelled(Cause::Returned, Cancellation::Purge), (Status::Cancelled, true));
    assert_eq!(
        cancelled(attempted(AttemptEnd::Retry), Cancellation::Cancel),
        (Status::Cancelled, false)
    );
    assert_eq!(
        cancelled(attempted(AttemptEnd::Completed), Cancellation::Cancel),
        (Status::Completed, false)
    );
}

#[test]
fn a_purge_spares_a_task_that_was_running_and_a_cancel_spares_a_later_one() {
    let mut task = Task { arrived_us: 10, ..Task::default() };
    assert_eq!(Cancellation::covering(&task, Some(11), Some(11)), Some(Cancellation::Purge));
    record_attempt(&mut task, &Report::new(AttemptEnd::Retry, ""), "", (10, 20), 1.0, false);
    assert_eq!(Cancellation::covering(&task, Some(11), Some(11)), Some(Cancellation::Cancel));
    assert_eq!(Cancellation::covering(&task, Some(11), Some(10)), None);
}

#[test]
fn only_the_culprit_fails_of_interruptions_and_a_bystander_is_not_counted() {
    let task = &mut Task::default();
    let mut interrupt = |blame| verdict(task, Cause::Interrupted(blame), None);
    assert_eq!(interrupt(Blame::Suspect), Verdict::Requeue);
    assert_eq!(interrupt(Blame::Bystander), Verdict::Requeue);
    assert!(matches!(interrupt(Blame::Culprit), Verdict::Delay(until) if until >= NOW + SECOND));
    assert!(matches!(interrupt(Blame::Suspect), Verdict::Delay(_)));
    assert_eq!(end(interrupt(Blame::Culprit)), (Status::Failed, true));
}

#[test]
fn an_at_most_once_task_ends_with_any_attempt_and_says_why() {
    for kind in [OutcomeKind::Retry, OutcomeKind::Defer] {
        let mut task = Task::default();
        task.terms.get_or_insert_default().at_most_once = true;
        let Verdict::End(ending) = after(&mut task, Outcome::new(1, kind)) else {
            panic!("{kind:?}")
        };
        assert_eq!((ending.status, ending.dead_letter), (Status::Failed, true));
        assert!(ending.error.contains("at-most-once"), "{}", ending.error);
    }
}
