//! Reading the outcomes queue: workers' replies, and what their queues dead-letter.

use bytes::Bytes;
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Delivery, MAX_BODY, Message, header, pack,
    record::{Assignment, Outcome, OutcomeKind, Status, Ticket},
    status::{AttemptEnd, Observation},
};

use super::{Owner, attempts::Report};
use crate::{
    Receipt, Source,
    held::{State, TaskKey},
};

impl Owner {
    pub(super) fn read_outcomes(&mut self, delivery: Delivery) {
        let message = &delivery.message;
        self.sequel.acks.push(Receipt { source: Source::Outcomes, tag: delivery.tag });
        // It may be a successor's. With an entry in the batch, only the owner gets to acknowledge it.
        if !self.journal.may_dispatch(self.now) {
            (self.unwritten.pool, self.last_active) = (true, self.now);
        }
        if let Some(reason) = self.death_reason(message) {
            for key in self.forwarded_in(message) {
                self.leave_line(key);
                match reason.as_str() {
                    "expired" => self.take_back(key),
                    "rejected" => self.retry(
                        key,
                        Report::of(AttemptEnd::Retry, "the worker rejected it"),
                        None,
                    ),
                    _ => self.interrupt(key),
                }
            }
            return;
        }
        let worker = message.properties.app_id.as_deref().unwrap_or_default();
        for outcome in Outcome::read(message).unwrap_or_else(|_| vec![Outcome::default()]) {
            match self.tickets.get(&outcome.ticket) {
                Some(&key) => self.apply(key, outcome, worker),
                None => self.observations.push(Observation::UnknownOutcome),
            }
        }
    }

    /// Why a worker queue dead-lettered this message, if one did.
    fn death_reason(&self, message: &Message) -> Option<String> {
        let headers = &message.properties.headers;
        let queue = headers.text(header::LAST_DEATH_QUEUE)?;
        self.outlets().find(|outlet| outlet.queue == queue)?;
        headers.text(header::LAST_DEATH_REASON).map(Into::into)
    }

    /// The tasks of a forward that are still in flight.
    pub(super) fn forwarded_in(&self, message: &Message) -> Vec<TaskKey> {
        let tickets: Vec<Ticket> = if pack::is_pack(&message.properties) {
            let assignments = pack::unpack::<Assignment>(&message.body).unwrap_or_default();
            assignments.iter().map(|assignment| assignment.ticket).collect()
        } else {
            vec![Outcome::ticket_of(message)]
        };
        let mut keys: Vec<TaskKey> =
            tickets.iter().filter_map(|it| self.tickets.get(it)).copied().collect();
        keys.sort_unstable_by_key(|&key| (self.tasks[key].task.order, key));
        keys.dedup();
        keys
    }

    fn apply(&mut self, key: TaskKey, mut outcome: Outcome, worker: &str) {
        self.leave_line(key);
        if outcome.output.len() > MAX_BODY {
            outcome.error =
                format!("the output has {} bytes, and may have {MAX_BODY}", outcome.output.len());
            (outcome.kind, outcome.output) = (OutcomeKind::Failed.into(), Bytes::new());
        }
        let (kind, delay) = (outcome.kind(), outcome.delay_ms.map(|millis| millis * MILLISECOND));
        let Outcome { error, output, content_type, run_us, .. } = outcome;
        let error = match kind {
            OutcomeKind::Completed => String::new(),
            _ if !error.is_empty() => error,
            OutcomeKind::Failed | OutcomeKind::Retry => "the worker gave no reason".into(),
            OutcomeKind::TimedOut => self.timeout_reason(),
            _ => error,
        };
        let report = |end| Report { end, error: &error, worker, run_us };
        match kind {
            OutcomeKind::Heartbeat => self.hear_heartbeat(key, run_us),
            OutcomeKind::Unstarted => self.take_back(key),
            OutcomeKind::Completed => {
                self.end_attempt(key, report(AttemptEnd::Completed));
                self.end_with(key, Status::Completed, error, output, content_type);
            }
            OutcomeKind::Failed => {
                self.end_attempt(key, report(AttemptEnd::Failed));
                self.end_with(key, Status::Failed, error, output, content_type);
            }
            OutcomeKind::Retry => self.retry(key, report(AttemptEnd::Retry), delay),
            OutcomeKind::TimedOut => self.retry(key, report(AttemptEnd::TimedOut), None),
            OutcomeKind::Defer => {
                self.end_attempt(key, report(AttemptEnd::Defer));
                self.run_again_after(key, delay.unwrap_or(0));
            }
        }
    }

    fn hear_heartbeat(&mut self, key: TaskKey, run_us: Option<Micros>) {
        let Some(mut run) = self.tasks[key].run().cloned() else { return };
        run.last_sign = self.now;
        let latest = self.now.saturating_sub(run_us.unwrap_or(0)).max(run.forwarded);
        self.count_start(key, &mut run, latest);
        if run_us.is_some() {
            self.domains[self.tasks[key].domain]
                .note_still_running(self.now.saturating_sub(latest));
        }
        self.tasks[key].state = State::Forwarded(run);
    }
}
