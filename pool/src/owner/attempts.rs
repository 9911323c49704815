//! The end of an attempt: what it is charged, and whether its task runs again.

use rand::RngExt;
use tds_scheduler::{Micros, Sojourn, micros};
use tds_wire::{
    record::{Attempt, Status},
    status::{AttemptEnd, Observation},
};

use super::{Owner, dispatch::LEAST_CHARGE};
use crate::{
    OutletId,
    held::{Run, Start, State, TaskKey},
    outlet::Workers,
};

/// How an attempt ended, as far as anyone has said.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub(super) end: AttemptEnd,
    pub(super) error: &'a str,
    pub(super) worker: &'a str,
    pub(super) run_us: Option<Micros>,
}

impl<'a> Report<'a> {
    pub(super) fn of(end: AttemptEnd, error: &'a str) -> Self {
        Self { end, error, worker: "", run_us: None }
    }
}

impl Owner {
    pub(super) fn timeout_reason(&self) -> String {
        format!(
            "it ran for longer than the timeout of {:?}",
            self.settings.timeout.unwrap_or_default()
        )
    }

    /// Ends an attempt that failed or timed out, and applies the retry policy.
    pub(super) fn retry(&mut self, key: TaskKey, report: Report<'_>, delay: Option<Micros>) {
        self.end_attempt(key, report);
        let (policy, timed_out) = (self.settings.retry, report.end == AttemptEnd::TimedOut);
        let held = &mut self.tasks[key];
        if held.task.retries >= policy.count || (timed_out && !policy.on_timeout) {
            return self.end(
                key,
                if timed_out { Status::TimedOut } else { Status::Failed },
                report.error,
                true,
            );
        }
        let backoff = micros(policy.delay_after(held.task.retries));
        let jitter = self.random.random_range(0..=micros(policy.jitter));
        held.task.retries += 1;
        self.observations
            .push(Observation::Retried { domain: self.domains[held.domain].name.clone() });
        self.run_again_after(key, delay.unwrap_or(backoff.saturating_add(jitter)));
    }

    pub(super) fn run_again_after(&mut self, key: TaskKey, delay: Micros) {
        self.tasks[key].task.due_us = self.now.saturating_add(delay);
        self.schedule(key);
    }

    /// The worker died, or dropped the task, while it had it.
    pub(super) fn interrupt(&mut self, key: TaskKey) {
        let was_alone = self.is_suspect(&self.tasks[key]) || self.tickets.len() == 1;
        self.end_attempt(key, Report::of(AttemptEnd::Interrupted, "its worker went away"));
        let task = &mut self.tasks[key].task;
        task.interruptions = task.interruptions.saturating_add(1);
        if was_alone && task.interruptions >= self.settings.max_interruptions {
            let reason = format!(
                "its worker went away {} times, which is max_interruptions",
                task.interruptions
            );
            return self.end(key, Status::Failed, &reason, true);
        }
        task.due_us = self.now;
        self.requeue(key);
    }

    /// The task never started. It keeps its place and its attempt, and is not charged.
    pub(super) fn take_back(&mut self, key: TaskKey) {
        let Some(mut run) = self.stop_run(key) else { return };
        self.charge(key, &mut run, 0);
        self.tasks[key].returned = true;
        let domain = self.tasks[key].domain;
        if run.limited {
            self.throttle.refund(run.start_counted);
            self.domains[domain].throttle.refund(run.start_counted);
            // Its timer is for a later token than this one.
            self.domains[domain].awaits_token = false;
            self.journal_spends(domain);
        }
        self.requeue(key);
    }

    /// Counts an attempt that has started as over, and leaves its task loose.
    pub(super) fn end_attempt(&mut self, key: TaskKey, report: Report<'_>) {
        let Some(mut run) = self.stop_run(key) else { return };
        let now = self.now;
        let guess = || now.saturating_sub(run.start.map_or(run.forwarded, |start| start.likely));
        // A worker's clock cannot make a task older than its forward.
        let run_us = report.run_us.unwrap_or_else(guess).min(now.saturating_sub(run.forwarded));
        self.charge(key, &mut run, run_us.max(LEAST_CHARGE));
        self.report_start(key, &mut run, now - run_us);
        let taken = run.start.filter(|_| !self.outlet(run.outlet).is_packed());
        let latest = report.run_us.map(|_| now - run_us).or(taken.map(|start| start.certain));
        self.count_start(key, &mut run, latest.unwrap_or(now));
        if report.end != AttemptEnd::Interrupted && report.end != AttemptEnd::Cancelled {
            self.measure(key, &run, run_us);
        }
        let held = &mut self.tasks[key];
        let domain = &self.domains[held.domain];
        (held.task.attempts, held.returned) = (held.task.attempts.saturating_add(1), false);
        if report.end != AttemptEnd::Completed || !domain.settings.archive.is_empty() {
            held.task.remember(Attempt {
                number: held.task.attempts,
                worker: report.worker.to_owned(),
                started_us: now - run_us,
                ended_us: now,
                outcome: report.end.as_str().to_owned(),
                error: report.error.to_owned(),
            });
        }
        let (domain, group) = (domain.name.clone(), self.groups[run.outlet.group].name.clone());
        self.observations.push(Observation::AttemptEnded {
            domain,
            group,
            end: report.end,
            run_us,
        });
    }

    fn measure(&mut self, key: TaskKey, run: &Run, run_us: Micros) {
        let now = self.now;
        self.cost.add(run_us);
        self.domains[self.tasks[key].domain].cost.add(run_us);
        let outlet = self.outlet(run.outlet);
        outlet.pace.finished(now, run_us);
        if let Workers::Plain(estimate) = &mut outlet.workers {
            estimate.finished(now, Sojourn { forwarded: run.forwarded, load: run.load });
            outlet.slot_freed(now);
        }
    }

    /// Tells the rate limits that the run started no later than `latest`.
    pub(super) fn count_start(&mut self, key: TaskKey, run: &mut Run, latest: Micros) {
        if run.limited && !std::mem::replace(&mut run.start_counted, true) {
            self.touch(key);
            let domain = self.tasks[key].domain;
            self.throttle.count_start(latest);
            self.domains[domain].throttle.count_start(latest);
            self.unwritten.pool |= self.throttle.is_bunched(self.now);
            if self.domains[domain].throttle.is_bunched(self.now) {
                self.unwritten.domains.insert(domain);
            }
        }
    }

    pub(super) fn report_start(&mut self, key: TaskKey, run: &mut Run, started: Micros) {
        if !std::mem::replace(&mut run.start_reported, true) {
            let held = &self.tasks[key];
            let (domain, wait_us) =
                (self.domains[held.domain].name.clone(), started.saturating_sub(held.task.due_us));
            self.observations.push(Observation::Started { domain, wait_us });
        }
    }

    /// Brings what the task's domain was charged for this run to `total`.
    pub(super) fn charge(&mut self, key: TaskKey, run: &mut Run, total: Micros) {
        let change = total.cast_signed() - std::mem::replace(&mut run.charged, total).cast_signed();
        let held = &self.tasks[key];
        let domain = &mut self.domains[held.domain];
        if change != 0 && domain.group == run.outlet.group {
            self.groups[domain.group].domains.charge(held.domain, &mut domain.account, change);
            domain.priorities.charge(held.rank(), domain.settings.priority_weights, change);
        }
    }

    /// Gives up the task's ticket and its slots, and leaves it loose.
    pub(super) fn stop_run(&mut self, key: TaskKey) -> Option<Run> {
        let held = &mut self.tasks[key];
        let run = held.run()?.clone();
        held.state = State::Loose;
        let domain = held.domain;
        self.tickets.remove(&run.ticket);
        self.outlet(run.outlet).in_flight -= 1;
        self.domains[domain].in_flight -= 1;
        if self.domains[domain].settings.max_running.is_some() {
            self.refresh(domain);
        }
        Some(run)
    }

    /// Something was heard of this task, so it and all before it have left their queue.
    pub(super) fn leave_line(&mut self, key: TaskKey) {
        if let Some(run) = self.tasks[key].run().filter(|run| run.start.is_none()) {
            self.mark_taken(run.outlet, run.number);
        }
    }

    /// The outlet's messages up to this number have left its queue.
    pub(super) fn mark_taken(&mut self, id: OutletId, number: u64) {
        while let Some(forward) = self.outlet(id).pop_through(number) {
            let start =
                Start { likely: forward.likely_start.unwrap_or(self.now), certain: self.now };
            for ticket in forward.tickets {
                let Some(&key) = self.tickets.get(&ticket) else { continue };
                let Some(run) = self.tasks[key].run_mut() else { continue };
                (run.start, run.last_sign) = (Some(start), self.now);
                self.touch(key);
            }
        }
    }
}
