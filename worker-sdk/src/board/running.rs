//! One attempt that holds a slot: its clock, and its outcome.

use std::{sync::Arc, time::Duration};

use tds_wire::{
    MAX_DELAY_MS,
    record::{Assignment, MAX_ERROR, Outcome, OutcomeKind, Ticket},
    truncate,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Report;
use crate::{FailureKind, handlers::Answer};

/// Tells the dispatcher that the task has started, and when. Shorter tasks never cost one.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);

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
    /// Counted from `started`.
    next_heartbeat: Duration,
    stop: CancellationToken,
    stopped: Option<StopReason>,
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
            stop: CancellationToken::new(),
            stopped: None,
        }
    }

    pub(super) fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// The first reason stands.
    pub(super) fn stop(&mut self, reason: StopReason) {
        self.stopped.get_or_insert(reason);
        self.stop.cancel();
    }

    /// Enforces the timeout, and gives a heartbeat if one is due.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Outcome> {
        let ran = now.duration_since(self.started);
        if self.timeout.is_some_and(|timeout| ran >= timeout) {
            self.stop(StopReason::TimedOut);
        }
        if self.stopped.is_some() || ran < self.next_heartbeat {
            return None;
        }
        self.next_heartbeat = ran.saturating_add(self.heartbeat_every);
        Some(self.outcome(OutcomeKind::Heartbeat, now))
    }

    pub(super) fn into_report(self, answer: Answer, now: Instant) -> Report<P> {
        let outcome = match (self.stopped, answer) {
            (Some(StopReason::GivenUp), _) => None,
            (Some(StopReason::TimedOut), _) => Some(Outcome {
                error: format!("the attempt ran past {:?}", self.timeout.unwrap_or_default()),
                ..self.outcome(OutcomeKind::TimedOut, now)
            }),
            // A handler that was told to stop may have returned early, so not even its success counts.
            (Some(StopReason::DrainTimeout), _) => Some(self.outcome(OutcomeKind::Defer, now)),
            (None, Ok(output)) => Some(Outcome {
                output: output.body,
                content_type: output
                    .content_type
                    .filter(|text| text.len() < 256)
                    .unwrap_or_default(),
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
        };
        Report { outcome, settles: Some(self.pack) }
    }

    fn outcome(&self, kind: OutcomeKind, now: Instant) -> Outcome {
        let run_us = now.duration_since(self.started).as_micros().try_into().ok();
        Outcome { run_us, ..Outcome::new(self.ticket, kind) }
    }
}

/// Rounded up, so that the task is never early.
fn whole_millis(delay: Duration) -> u64 {
    delay.as_nanos().div_ceil(1_000_000).min(MAX_DELAY_MS.into()) as u64
}
