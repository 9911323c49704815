//! One attempt that holds a slot: its clock, and its outcome.

use std::{mem, sync::Arc, time::Duration};

use tds_wire::{
    MAX_DELAY_MS,
    record::{Assignment, MAX_ERROR, Outcome, OutcomeKind, Ticket},
    truncate,
};
use tokio::time::Instant;

use super::Report;
use crate::{
    FailureKind, Hold,
    attempt::{AttemptState, Progress},
    handlers::Answer,
};

/// Tells the dispatcher that the task has started, and when. Shorter tasks never cost one.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);
/// However often a handler reports its progress, it is sent no more often than this.
const BETWEEN_PROGRESS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopReason {
    /// The dispatcher no longer counts on this attempt.
    GivenUp,
    TimedOut,
    DrainTimeout,
}

pub(super) struct Running<P> {
    pub(super) pool: usize,
    pub(super) ticket: Ticket,
    pack: Arc<P>,
    started: Instant,
    timeout: Option<Duration>,
    heartbeat_every: Duration,
    /// These two are counted from `started`.
    next_heartbeat: Duration,
    next_progress: Duration,
    pub(super) attempt: Arc<AttemptState>,
    stopped: Option<StopReason>,
    stop_seen: Option<Instant>,
}

impl<P> Running<P> {
    pub(super) fn new(pool: usize, task: &Assignment, pack: Arc<P>, now: Instant) -> Self {
        let heartbeat_every = match task.heartbeat_ms {
            0 => Duration::MAX,
            millis => Duration::from_millis(millis),
        };
        Self {
            pool,
            ticket: task.ticket,
            pack,
            started: now,
            timeout: task.timeout_ms.map(Duration::from_millis),
            heartbeat_every,
            next_heartbeat: if task.report_start {
                Duration::ZERO
            } else {
                FIRST_HEARTBEAT.min(heartbeat_every)
            },
            next_progress: Duration::ZERO,
            attempt: Arc::default(),
            stopped: None,
            stop_seen: None,
        }
    }

    /// The first reason stands.
    pub(super) fn stop(&mut self, reason: StopReason) {
        self.stopped.get_or_insert(reason);
        self.attempt.stop();
    }

    /// It counts from the first call after the stop.
    pub(super) fn stopped_for(&mut self, now: Instant) -> Option<Duration> {
        self.stopped.map(|_| now.duration_since(*self.stop_seen.get_or_insert(now)))
    }

    /// Enforces the timeout, and reports new holds and progress, and a heartbeat if one is due.
    pub(super) fn tick(&mut self, now: Instant, reports: &mut Vec<Report<P>>) {
        let ran = now.duration_since(self.started);
        if self.timeout.is_some_and(|timeout| ran >= timeout) {
            self.stop(StopReason::TimedOut);
        }
        self.report_holds(self.attempt.take_holds(), now, reports);
        self.report_progress(ran, now, reports);
        if self.stopped.is_none() && ran >= self.next_heartbeat {
            self.next_heartbeat = ran.saturating_add(self.heartbeat_every);
            reports.push(Report::heartbeat(self.outcome(OutcomeKind::Heartbeat, now)));
        }
    }

    pub(super) fn finish(self, answer: Answer, now: Instant, reports: &mut Vec<Report<P>>) {
        // An outcome has room for one hold. The others go ahead of it, while its ticket still counts.
        let mut holds = self.attempt.take_holds();
        let hold = holds.pop();
        self.report_holds(holds, now, reports);
        let outcome = self
            .last_outcome(answer, now)
            .map(|outcome| match outcome.kind() {
                OutcomeKind::Completed | OutcomeKind::Failed => outcome,
                _ => with_progress(outcome, self.attempt.progress()),
            })
            .map(|outcome| Outcome { cost: self.attempt.cost(), ..with_hold(outcome, hold) });
        reports.push(Report { outcome, settles: Some(self.pack) });
    }

    fn report_progress(&mut self, ran: Duration, now: Instant, reports: &mut Vec<Report<P>>) {
        if ran < self.next_progress || !self.attempt.has_unsent_progress() {
            return;
        }
        self.next_progress = ran + BETWEEN_PROGRESS;
        let progress = self.attempt.take_unsent_progress();
        // While the broker takes nothing, checkpoints would pile up.
        let mut unsent = reports.iter_mut().filter_map(|report| report.outcome.as_mut());
        match unsent.find(|it| it.ticket == self.ticket && it.kind() == OutcomeKind::Heartbeat) {
            Some(heartbeat) => *heartbeat = with_progress(mem::take(heartbeat), progress),
            None => {
                let heartbeat = self.outcome(OutcomeKind::Heartbeat, now);
                reports.push(Report::heartbeat(with_progress(heartbeat, progress)));
            }
        }
    }

    fn report_holds(
        &self,
        holds: Vec<(Hold, Duration)>,
        now: Instant,
        reports: &mut Vec<Report<P>>,
    ) {
        for hold in holds {
            let heartbeat = self.outcome(OutcomeKind::Heartbeat, now);
            reports.push(Report::heartbeat(with_hold(heartbeat, Some(hold))));
        }
    }

    fn last_outcome(&self, answer: Answer, now: Instant) -> Option<Outcome> {
        match (self.stopped, answer) {
            (Some(StopReason::GivenUp), _) => None,
            (Some(StopReason::TimedOut), _) => Some(Outcome {
                error: format!("the attempt ran past {:?}", self.timeout.unwrap_or_default()),
                ..self.outcome(OutcomeKind::TimedOut, now)
            }),
            // A handler that was told to stop may have returned early, so not even its success counts.
            (Some(StopReason::DrainTimeout), _) => Some(self.outcome(OutcomeKind::Defer, now)),
            (None, Ok(output)) => Some(Outcome {
                output: output.body,
                content_type: output.format.content_type,
                properties: output.format.properties,
                ..self.outcome(OutcomeKind::Completed, now)
            }),
            (None, Err(failure)) => {
                let kind = match failure.kind() {
                    FailureKind::Retry => OutcomeKind::Retry,
                    FailureKind::Permanent => OutcomeKind::Failed,
                    FailureKind::Defer => OutcomeKind::Defer,
                };
                Some(Outcome {
                    error: truncate(failure.reason(), MAX_ERROR).into(),
                    delay_ms: failure.delay().map(whole_millis),
                    ..self.outcome(kind, now)
                })
            }
        }
    }

    fn outcome(&self, kind: OutcomeKind, now: Instant) -> Outcome {
        let run_us = now.duration_since(self.started).as_micros().try_into().ok();
        Outcome { run_us, ..Outcome::new(self.ticket, kind) }
    }
}

fn with_hold(mut outcome: Outcome, hold: Option<(Hold, Duration)>) -> Outcome {
    if let Some((what, time)) = hold {
        (outcome.hold, outcome.hold_ms) = (what.as_str().into(), Some(whole_millis(time)));
    }
    outcome
}

fn with_progress(mut outcome: Outcome, Progress { text, checkpoint }: Progress) -> Outcome {
    if !text.is_empty() {
        outcome.progress = text;
    }
    outcome.checkpoint = checkpoint.or(outcome.checkpoint);
    outcome
}

/// Rounded up, so that the task is never early.
fn whole_millis(delay: Duration) -> u64 {
    delay.as_nanos().div_ceil(1_000_000).min(MAX_DELAY_MS.into()) as u64
}
