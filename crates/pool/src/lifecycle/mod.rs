//! What becomes of a task: it waits in its backlog, is delayed, or ends.
//!
//! These are the rules of docs/lifecycle.md as pure functions. The owner and `tds pool drain` ask
//! here, and only carry out the answer. They and the router all end a task by way of [`Ended`].

use bytes::Bytes;
use rand::{Rng, RngExt};
use tds_config::PoolSettings;
use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::{
    record::{Attempt, Finished, Original, Outcome, OutcomeKind, OutputFormat, Status, Task, Uid},
    status::AttemptEnd,
};

/// The backoff after an interruption grows no further, unless `retry.delay` itself is longer.
const LONGEST_BACKOFF: Micros = 8 * SECOND;

/// Why a task needs a verdict.
#[derive(Debug)]
pub(crate) enum Cause {
    /// It is new, or back from a delay.
    Arrived,
    /// It has a place in its backlog: it is next there, or is back from a lane or a worker queue.
    Returned,
    Cancelled(Cancellation),
    /// An attempt is over, and [`record_attempt`] has counted it.
    Attempted(Report),
    /// The same, for an attempt whose worker went away.
    Interrupted(Blame),
    /// A framework's queue has it, which is the last that a passthrough pool hears.
    PassedThrough,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// It goes to the end of its backlog.
    Queue,
    /// It goes to the place that it has had. One that keeps its key may not be due yet.
    Requeue,
    /// It needs a verdict again at this moment, to start or to expire.
    Delay(Micros),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancellation {
    Cancel,
    Purge,
}

/// A task's part in the death of its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// Another task is the likelier cause.
    Bystander,
    Suspect,
    /// No other task is as likely.
    Culprit,
}

/// What is heard of a task that was forwarded.
#[derive(Debug)]
pub(crate) enum News {
    /// It is running, and has been for this long if the worker says so.
    Heartbeat(Option<Micros>),
    Unstarted,
    Interrupted,
    Ended(Report),
}

/// How an attempt ended, as far as anyone has said.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) end: AttemptEnd,
    pub(crate) run_us: Option<Micros>,
    /// Nothing was heard from a worker, so the task may have run, or may never have started.
    is_in_doubt: bool,
    pub(crate) error: String,
    /// What the worker asked for in place of the backoff.
    delay: Option<Micros>,
    output: Bytes,
    format: OutputFormat,
}

/// When an attempt that ends now began, as far as can be known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) forwarded: Micros,
    /// The best guess at when a worker took it from its queue.
    pub(crate) taken: Option<Micros>,
    pub(crate) latest_start: Micros,
    pub(crate) run_us: Micros,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) error: String,
    output: Bytes,
    format: OutputFormat,
    dead_letter: bool,
    duplicate_of: Option<Box<Original>>,
}

/// A task that is over, with all that its result, dead letter and archive records are made from.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) finished: Finished,
    pub(crate) format: OutputFormat,
    pub(crate) dead_letter: bool,
}

/// All that a verdict depends on, apart from the task and the cause.
pub(crate) struct Facts<'a, R> {
    pub(crate) settings: &'a PoolSettings,
    pub(crate) now: Micros,
    /// The cancel or purge that covers the task.
    pub(crate) cancellation: Option<Cancellation>,
    /// It has a key whose tasks run in order, so it waits for its retry ahead of them.
    pub(crate) keeps_key: bool,
    pub(crate) random: &'a mut R,
}

/// Decides, and brings the task's counts and due time up to date.
pub(crate) fn judge(task: &mut Task, cause: Cause, mut facts: Facts<'_, impl Rng>) -> Verdict {
    match cause {
        Cause::Arrived => facts.schedule(task),
        Cause::Returned => facts.requeue(task),
        Cause::Cancelled(cancellation) => cancellation.verdict(),
        Cause::Attempted(report) => facts.after_attempt(task, report),
        Cause::Interrupted(blame) => facts.after_interruption(task, blame),
        Cause::PassedThrough => {
            task.attempts = task.attempts.saturating_add(1);
            task.used_units += task.cost();
            Verdict::End(Ending::new(Status::Completed, "", false))
        }
    }
}

impl<R: Rng> Facts<'_, R> {
    fn end_if_unwanted(&self, task: &Task) -> Option<Verdict> {
        let reason = "its deadline passed before it could start";
        let expire = || Verdict::End(Ending::new(Status::Expired, reason, true));
        let is_overdue = is_overdue(task, self.now);
        self.cancellation.map(Cancellation::verdict).or_else(|| is_overdue.then(expire))
    }

    fn requeue(&self, task: &Task) -> Verdict {
        self.end_if_unwanted(task).unwrap_or(Verdict::Requeue)
    }

    fn schedule(&self, task: &mut Task) -> Verdict {
        self.end_if_unwanted(task).unwrap_or_else(|| {
            task.order = 0;
            let expiry = task.deadline_us.map_or(Micros::MAX, |it| it.saturating_add(1));
            let until = task.due_us.min(expiry);
            if until > self.now { Verdict::Delay(until) } else { Verdict::Queue }
        })
    }

    fn schedule_after(&self, task: &mut Task, delay: Micros) -> Verdict {
        task.due_us = self.now.saturating_add(delay);
        if self.keeps_key { self.requeue(task) } else { self.schedule(task) }
    }

    fn after_attempt(&mut self, task: &mut Task, report: Report) -> Verdict {
        let Report { end, error, delay, output, format, is_in_doubt, .. } = report;
        let (policy, timed_out) = (self.settings.retry, end == AttemptEnd::TimedOut);
        match end {
            AttemptEnd::Completed | AttemptEnd::Failed => {
                let failed = end == AttemptEnd::Failed;
                let status = if failed { Status::Failed } else { Status::Completed };
                Verdict::End(Ending { output, format, ..Ending::new(status, error, failed) })
            }
            _ if task.is_at_most_once() => {
                let status =
                    if timed_out && !is_in_doubt { Status::TimedOut } else { Status::Failed };
                let cause = if error.is_empty() { "it was deferred" } else { &error };
                let doubt = if is_in_doubt { ", so it is in doubt whether it ran" } else { "" };
                let reason =
                    format!("{cause}{doubt}; it is at-most-once, and does not start again");
                Verdict::End(Ending::new(status, reason, true))
            }
            AttemptEnd::Defer => self.schedule_after(task, delay.unwrap_or(0)),
            _ if task.retries >= policy.count || (timed_out && !policy.on_timeout) => {
                let status = if timed_out { Status::TimedOut } else { Status::Failed };
                Verdict::End(Ending::new(status, error, true))
            }
            _ => {
                let jitter = self.random.random_range(0..=micros(policy.jitter));
                let backoff = micros(policy.delay_after(task.retries)).saturating_add(jitter);
                task.retries += 1;
                self.schedule_after(task, delay.filter(|_| !timed_out).unwrap_or(backoff))
            }
        }
    }

    /// The first time, a task starts again at once. From then on it backs off, unless another is to blame.
    fn after_interruption(&mut self, task: &mut Task, blame: Blame) -> Verdict {
        if blame == Blame::Bystander {
            return self.requeue(task);
        }
        let count = task.interruptions.saturating_add(1);
        task.interruptions = count;
        if blame == Blame::Culprit && count >= self.settings.max_interruptions {
            let reason = format!("its worker went away {count} times, which is max_interruptions");
            return Verdict::End(Ending::new(Status::Failed, reason, true));
        }
        let Some(backoffs) = count.checked_sub(2) else { return self.requeue(task) };
        let retry = self.settings.retry;
        let backoff =
            micros(retry.delay_after(backoffs)).min(LONGEST_BACKOFF.max(micros(retry.delay)));
        // Tasks that were interrupted together start apart, which shows the one that is to blame.
        let spread = self.random.random_range(0..=backoff / 2);
        self.schedule_after(task, backoff + spread)
    }
}

pub(crate) fn is_overdue(task: &Task, now: Micros) -> bool {
    task.deadline_us.is_some_and(|deadline| now > deadline)
}

/// Whether one more interruption could end the task.
pub(crate) fn is_on_last_chance(task: &Task, settings: &PoolSettings) -> bool {
    task.interruptions >= settings.max_interruptions.saturating_sub(1).max(1)
}

/// Counts an attempt that ran between two moments. Only the archive shows one that has completed.
pub(crate) fn record_attempt(
    task: &mut Task,
    report: &Report,
    worker: &str,
    (started_us, ended_us): (Micros, Micros),
    units: f64,
    is_archived: bool,
) {
    task.attempts = task.attempts.saturating_add(1);
    task.used_us = task.used_us.saturating_add(ended_us.saturating_sub(started_us));
    task.used_units += units;
    if report.end != AttemptEnd::Completed || is_archived {
        task.remember(Attempt {
            number: task.attempts,
            worker: worker.to_owned(),
            started_us,
            ended_us,
            outcome: report.end.as_str().to_owned(),
            error: report.error.clone(),
        });
    }
    if report.end == AttemptEnd::Interrupted {
        task.due_us = ended_us;
    }
}

impl Cancellation {
    /// What covers the task, given the stamps of its domain's purge and of the cancel with its id.
    pub(crate) fn covering(task: &Task, purge: Option<u64>, cancel: Option<u64>) -> Option<Self> {
        // A task that was running at the purge was not part of the backlog.
        let waiting_since = task.history.last().map_or(0, |it| it.ended_us).max(task.arrived_us);
        if purge.is_some_and(|stamp| waiting_since < stamp) {
            return Some(Self::Purge);
        }
        cancel.filter(|&stamp| task.arrived_us < stamp).map(|_| Self::Cancel)
    }

    fn verdict(self) -> Verdict {
        Verdict::End(match self {
            Self::Cancel => Ending::new(Status::Cancelled, "it was cancelled", false),
            Self::Purge => Ending::new(Status::Cancelled, "its backlog was purged", true),
        })
    }
}

impl News {
    pub(crate) fn of(outcome: Outcome, settings: &PoolSettings) -> Self {
        let (kind, format) = (outcome.kind(), outcome.format());
        let Outcome { error, output, run_us, delay_ms, .. } = outcome;
        let end = match kind {
            OutcomeKind::Heartbeat => return Self::Heartbeat(run_us),
            OutcomeKind::Unstarted => return Self::Unstarted,
            OutcomeKind::Completed => AttemptEnd::Completed,
            OutcomeKind::Failed => AttemptEnd::Failed,
            OutcomeKind::Retry => AttemptEnd::Retry,
            OutcomeKind::TimedOut => AttemptEnd::TimedOut,
            OutcomeKind::Defer => AttemptEnd::Defer,
        };
        let error = match end {
            AttemptEnd::Completed => String::new(),
            _ if !error.is_empty() || end == AttemptEnd::Defer => error,
            AttemptEnd::TimedOut => Report::timed_out(settings).error,
            _ => "the worker gave no reason".into(),
        };
        let delay = delay_ms.map(|millis| millis.saturating_mul(MILLISECOND));
        Self::Ended(Report { end, run_us, is_in_doubt: false, error, delay, output, format })
    }
}

impl Report {
    /// For an attempt whose end no worker has reported.
    pub(crate) fn new(end: AttemptEnd, error: impl Into<String>) -> Self {
        let (output, format) = Default::default();
        Self {
            end,
            run_us: None,
            is_in_doubt: false,
            error: error.into(),
            delay: None,
            output,
            format,
        }
    }

    /// For an attempt that tds has lost sight of.
    pub(crate) fn in_doubt(end: AttemptEnd, error: impl Into<String>) -> Self {
        Self { is_in_doubt: true, ..Self::new(end, error) }
    }

    pub(crate) fn timed_out(settings: &PoolSettings) -> Self {
        let timeout = settings.timeout.unwrap_or_default();
        let reason = format!("it ran for longer than the timeout of {timeout:?}");
        Self::new(AttemptEnd::TimedOut, reason)
    }
}

impl Ending {
    pub(crate) fn new(status: Status, error: impl Into<String>, dead_letter: bool) -> Self {
        let (output, format) = Default::default();
        Self { status, error: error.into(), output, format, dead_letter, duplicate_of: None }
    }

    pub(crate) fn duplicate(uid: Uid, id: String) -> Self {
        let reason = format!("it is a duplicate of the task {id}");
        Self {
            duplicate_of: Some(Original { uid, id }.into()),
            ..Self::new(Status::Duplicate, reason, false)
        }
    }

    /// The task's times and `closed_us` must be UTC.
    pub(crate) fn close(self, mut task: Task, pool: &str, closed_us: Micros) -> Ended {
        let Self { status, error, output, format, dead_letter, duplicate_of } = self;
        // It would not fit in a dead letter's header, and a replay starts afresh.
        task.terms.iter_mut().for_each(|terms| terms.checkpoint = Bytes::new());
        let (pool, status) = (pool.to_owned(), status.as_str().to_owned());
        let finished = Finished {
            task,
            pool,
            status,
            error,
            output,
            closed_us,
            duplicate_of,
            ..Finished::default()
        };
        Ended { finished, format, dead_letter }
    }
}

impl Ended {
    /// For a task that has no output, because it ended with no worker.
    pub(crate) fn unrun(finished: Finished, dead_letter: bool) -> Self {
        Self { finished, format: OutputFormat::default(), dead_letter }
    }
}

#[cfg(test)]
mod tests;
