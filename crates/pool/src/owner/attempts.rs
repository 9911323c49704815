//! From what is heard of a forward to the end of its attempt.

use tds_scheduler::Micros;
use tds_wire::{
    Confirm, Delivery,
    status::{AttemptEnd, Observation},
};

use super::Owner;
use crate::{
    Receipt, Source, WorkerQueueId,
    interruptions::Interruption,
    keys::TaskKey,
    lifecycle::{self, Blame, Cause, News, Report},
    scheduling::PermitUse,
    tasks::State,
};

impl Owner {
    pub(super) fn forward_confirmed(&mut self, queue: WorkerQueueId, number: u64) {
        for key in self.workers.confirm(queue, number, &mut self.cx) {
            if let Some(delivery) =
                self.tasks.delivery(key).filter(|_| self.is_counted_by_a_limit(key))
            {
                self.tasks.journal_soon(delivery);
            }
        }
    }

    /// A successor must know of such an attempt to keep the limit, however soon the crash comes.
    fn is_counted_by_a_limit(&self, key: TaskKey) -> bool {
        let (pool, domain) = (&self.cx.settings, self.domains.settings(self.tasks.domain(key)));
        pool.max_running.or(domain.max_running).is_some()
            || [pool.cost_limit, domain.cost_limit].into_iter().flatten().any(|limit| !limit.shadow)
            || (domain.max_running_per_key.is_some() && self.tasks.get(key).key().is_some())
    }

    pub(super) fn passthrough_confirmed(
        &mut self,
        queue: WorkerQueueId,
        number: u64,
        confirms: &[Confirm],
    ) {
        for (key, is_stored) in self.workers.confirm_passthrough(queue, number, confirms) {
            if is_stored {
                self.observe_start(key, self.cx.now);
                self.end_forward(key, PermitUse::Unknown);
                self.advance(key, Cause::PassedThrough);
            } else {
                self.apply(key, News::Unstarted, "");
            }
        }
    }

    pub(super) fn read_outcomes(&mut self, Delivery { tag, message, .. }: &Delivery) {
        let cx = &mut self.cx;
        cx.after_commit.acks.push(Receipt { source: Source::Outcomes, tag: *tag });
        // It may be a successor's. With an entry in the batch, only the owner gets to acknowledge it.
        if !self.journal.writer().may_dispatch(cx.now) {
            (cx.changes.pool, cx.last_active) = (true, cx.now);
        }
        if let Some(returned) = self.workers.read_returned(message, cx) {
            return returned.into_iter().for_each(|(key, news)| self.apply(key, news, ""));
        }
        let worker = message.properties.app_id.as_deref().unwrap_or_default();
        for mut outcome in self.workers.read_reply(message, cx) {
            let Some(key) = self.workers.hear_from(worker, &outcome, &mut self.cx) else {
                self.cx.observations.push(Observation::UnknownOutcome);
                continue;
            };
            if let Some(checkpoint) = outcome.checkpoint.take() {
                self.tasks.set_checkpoint(key, checkpoint, &mut self.cx);
            }
            let unsent = outcome.hold().map(|hold| self.hold(key, hold)).unwrap_or_default();
            unsent.into_iter().for_each(|other| self.apply(other, News::Unstarted, ""));
            self.apply(key, News::of(outcome, &self.cx.settings), worker);
        }
    }

    pub(super) fn read_recalled(&mut self, queue: WorkerQueueId, deliveries: Vec<Delivery>) {
        for key in self.workers.read_recalled(queue, deliveries, &mut self.cx) {
            // Someone may have copied a message in the queue.
            if self.workers.is_in_flight(key) {
                self.apply(key, News::Unstarted, "");
            }
        }
    }

    pub(super) fn give_up_on(&mut self, queue: WorkerQueueId) {
        for key in self.tasks.in_order_of_arrival(self.workers.tasks_lost_with(queue)) {
            let was_taken = self.workers.progress(key, self.cx.now).is_some();
            let news = match self.tasks.get(key).is_at_most_once() {
                true => News::Ended(Report::in_doubt(
                    AttemptEnd::Interrupted,
                    "its worker queue was lost",
                )),
                false if was_taken => News::Interrupted,
                false => News::Unstarted,
            };
            self.apply(key, news, "");
        }
        self.workers.forget_lost_messages(queue, &mut self.cx);
    }

    pub(super) fn apply(&mut self, key: TaskKey, news: News, worker: &str) {
        match news {
            News::Heartbeat(run_us) => {
                let started = self.workers.hear_heartbeat(key, run_us, self.cx.now);
                self.count_start(key, started);
                if run_us.is_some() {
                    self.scheduling.note_still_running(key, self.cx.now.saturating_sub(started));
                }
            }
            News::Unstarted => {
                self.end_forward(key, PermitUse::Unstarted);
                self.advance(key, Cause::Returned);
            }
            News::Interrupted => self.interrupt(key),
            News::Ended(report) => {
                self.end_attempt(key, &report, worker);
                self.advance(key, Cause::Attempted(report));
            }
        }
    }

    fn count_start(&mut self, key: TaskKey, latest: Micros) {
        self.scheduling.count_start(key, latest, &mut self.cx);
        self.per_key.count_start(key, latest, &mut self.cx);
    }

    /// Gives back the task's ticket and its permit, and leaves it loose. Returns its group.
    pub(super) fn end_forward(&mut self, key: TaskKey, usage: PermitUse) -> usize {
        self.tasks.loosen(key);
        self.claims.set_in_flight(self.tasks.domain(key), self.tasks.get(key), false);
        if self.workers.may_repeat(key) {
            self.tasks.get_mut(key).terms.iter_mut().for_each(|terms| terms.at_most_once = false);
        }
        match usage {
            PermitUse::Unstarted => self.per_key.refund(key, &mut self.cx),
            PermitUse::Unknown => self.per_key.count_start(key, self.cx.now, &mut self.cx),
            PermitUse::Ran(_, timing, _) => {
                self.per_key.count_start(key, timing.latest_start, &mut self.cx)
            }
        }
        self.scheduling.give_back(key, usage, &mut self.cx);
        self.workers.finish(key, usage.whole_run_time(), self.cx.now)
    }

    pub(super) fn end_attempt(&mut self, key: TaskKey, report: &Report, worker: &str) {
        let (now, end, domain) = (self.cx.now, report.end, self.tasks.domain(key));
        let timing = self.workers.timing(key, report.run_us, now);
        let (started, run_us) = (now - timing.run_us, timing.run_us);
        self.observe_start(key, started);
        let units = self.workers.reported_units(key).unwrap_or(self.tasks.get(key).cost());
        let group = self.end_forward(key, PermitUse::Ran(end, timing, units));
        let is_archived = !self.domains.settings(domain).archive.is_empty();
        lifecycle::record_attempt(
            self.tasks.get_mut(key),
            report,
            worker,
            (started, now),
            units,
            is_archived,
        );
        let (domain, group) =
            (self.domains.name(domain).clone(), self.workers.group_name(group).clone());
        if let Some(traces) = &mut self.traces {
            traces.end_attempt(self.tasks.get(key), report, (&group, worker), started, &self.cx);
        }
        self.cx.observations.push(Observation::AttemptEnded { domain, group, end, run_us, units });
    }

    pub(super) fn observe_start(&mut self, key: TaskKey, started: Micros) {
        if self.workers.take_start(key) {
            let domain = self.domains.name(self.tasks.domain(key)).clone();
            let wait_us = started.saturating_sub(self.tasks.get(key).due_us);
            self.cx.observations.push(Observation::Started { domain, wait_us });
            if let Some(traces) = &mut self.traces {
                traces.end_wait(self.tasks.get(key), started, &self.cx);
            }
        }
    }

    fn interrupt(&mut self, key: TaskKey) {
        let (ticket, age) = self.workers.ticket_and_age(key, self.cx.now);
        let is_death = self.workers.note_interruption(key);
        let reports_start = self.tasks.get(key).terms.as_ref().is_some_and(|it| it.reports_start);
        let never_started = reports_start && self.workers.is_unreported(key);
        let report = Report::in_doubt(AttemptEnd::Interrupted, "its worker went away");
        self.end_attempt(key, &report, "");
        let is_last = self.tasks.get(key).is_at_most_once() && !never_started;
        let (earlier, domain) = (self.tasks.get(key).interruptions, self.tasks.domain(key));
        // Whoever is to blame, a first interruption has the same verdict.
        let awaits_blame = !is_last && (earlier > 0 || self.cx.settings.max_interruptions == 1);
        let interruption = Interruption {
            task: awaits_blame.then_some(key),
            domain,
            age,
            earlier,
            is_notorious: self.scheduling.breaker(domain).is_tripped(),
            is_suspected: self.scheduling.breaker(domain).is_suspected(),
            was_on_trial: self.interruptions.trial() == Some(ticket),
            had_company: self.workers.in_flight() > 0,
            is_death,
        };
        self.interruptions.add(interruption, self.cx.now);
        match awaits_blame {
            true => self.tasks.set_state(key, State::Interrupted, &mut self.cx),
            false if is_last => self.advance(key, Cause::Attempted(report)),
            false => self.advance(key, Cause::Interrupted(Blame::Suspect)),
        }
    }

    pub(super) fn judge_interruptions(&mut self) {
        if !self.interruptions.is_ready(&mut self.cx) {
            return;
        }
        let judgement = self.interruptions.judge(self.workers.last_departure());
        if let Some((domain, age)) = judgement.killer {
            self.scheduling.count_killing(domain, age, &mut self.cx);
        }
        for (key, blame) in judgement.tasks {
            self.advance(key, Cause::Interrupted(blame));
        }
    }

    /// Charges the running tasks, ends those that have timed out, and keeps the reserve free.
    pub(super) fn watch_running(&mut self) {
        let now = self.cx.now;
        for (key, progress) in Vec::from_iter(self.workers.all_progress(now)) {
            let Some(progress) = progress else { continue };
            self.scheduling.charge_so_far(key, progress.age);
            if progress.has_surely_started {
                self.observe_start(key, now - progress.age);
            }
            // An SDK worker says when it starts. A plain one is taken to start what it has.
            if !progress.is_with_sdk_worker {
                self.count_start(key, progress.taken_by);
                if progress.has_surely_started {
                    self.scheduling.note_still_running(key, progress.age);
                }
            }
            if let Some(report) = self.workers.timeout(key, &self.cx) {
                self.workers.abandon(key, &self.cx);
                self.apply(key, News::Ended(report), "");
            }
        }
        let settings = self.cx.settings.clone();
        let ages = self.workers.all_progress(now).map(|(key, it)| (key, it.map(|it| it.age)));
        let survey = self.scheduling.survey(
            ages,
            |group| self.workers.capacity(group, &settings),
            &mut self.cx,
        );
        self.route_events();
        let capacity = |group| self.workers.capacity(group, &settings);
        for group in self.scheduling.groups_past_reserve(&survey, capacity, &self.cx) {
            self.workers.recall_group(group);
        }
    }
}
