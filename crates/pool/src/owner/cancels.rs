//! Cancels from clients, and pauses and purges from operators. docs/architecture.md has the rules
//! that keep a crash from undoing them.

use tds_scheduler::Micros;
use tds_wire::{
    DomainName,
    control::Whereabouts,
    record::{Cancel, Task, Uid},
    status::AttemptEnd,
};

use super::Owner;
use crate::{
    Source,
    backlogs::Backlogs,
    cancellations::MAX_CANCELS,
    context::Context,
    keys::{DomainKey, TaskKey},
    lifecycle::{Cancellation, Cause, News, Report},
    record::{CancelRecord, Scope},
    scheduling::PermitUse,
    tasks::{DeliveryId, State, Tasks},
};

/// The message that a record came in.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub(super) source: &'a Source,
    pub(super) delivery: DeliveryId,
    pub(super) priority: u8,
}

/// Whether a lane or a delay tier may still hold a task of the domain that is within `scope`.
pub(super) fn may_meet(
    scope: &Scope,
    domain: DomainKey,
    tasks: &Tasks,
    backlogs: &Backlogs,
    cx: &Context,
) -> bool {
    scope.delays_end >= tasks.back_from_tiers_by(domain, cx) || backlogs.may_hold(domain, scope)
}

impl Owner {
    pub(super) fn cancel(&mut self, Cancel { domain: name, id }: Cancel, arrival: Arrival<'_>) {
        let (Arrival { source, delivery, priority }, now) = (arrival, self.cx.now);
        let overtakes_below = if self.intake.may_have_queued(source, now) { priority } else { 0 };
        let may_add_domain = overtakes_below > 0
            && self.cancellations.has_room_for_new_domain(self.domains.len())
            && self.domains.has_room_for(&name);
        // No task has an id with a zero byte, and no dead letter could.
        if id.contains('\0') || !(may_add_domain || self.domains.find(&name).is_some()) {
            return;
        }
        let Some(domain) = self.domain_key(&name) else { return };
        // A forward that waits for the journal would reach a worker after its cancel.
        for key in self.tasks.with_id(domain, &id, now) {
            for unsent in self.workers.drop_unsent_with(key) {
                self.apply(unsent, News::Unstarted, "");
            }
        }
        let (stamp, covered) = (self.cx.next_stamp(), self.tasks.with_id(domain, &id, now));
        let is_away = self.has_tasks_in_broker(domain);
        let covers_any = is_away || !covered.is_empty();
        if !covers_any && overtakes_below == 0 {
            return;
        }
        let deliveries = covered.iter().filter_map(|&key| self.tasks.delivery(key)).collect();
        covered.into_iter().for_each(|key| self.cancel_task(key));
        self.tasks.acknowledge_before_cancel(domain, deliveries, delivery, &mut self.cx);
        if covers_any {
            self.tasks.acknowledge_after_other_sources(domain, source, delivery, now);
        }
        let scope = Scope { overtakes_below: overtakes_below.into(), ..self.scope(domain, stamp) };
        // When the pool is full of cancels, those that are only kept to be safe make way.
        if self.cancellations.has_room(domain)
            || (self.forget_cancels(domain, now) && self.cancellations.has_room(domain))
        {
            self.remember_cancel(domain, CancelRecord { domain: name, id, scope });
        } else if is_away {
            let task = Task { uid: Uid::from(u128::from(stamp)), given_id: id, ..Task::default() };
            let reason = format!(
                "this cancel for the domain {name} was refused: {MAX_CANCELS} are waiting for their tasks. Purge the backlog instead"
            );
            self.reject(task, reason, true);
        }
    }

    fn cancel_task(&mut self, key: TaskKey) {
        if self.workers.is_in_flight(key) {
            self.workers.abandon(key, &self.cx);
            if self.workers.progress(key, self.cx.now).is_some() {
                self.end_attempt(key, &Report::new(AttemptEnd::Cancelled, ""), "");
            } else {
                self.workers.recall_if_still_queued(key, self.tasks.domain(key));
                self.end_forward(key, PermitUse::Unknown);
            }
        }
        self.advance(key, Cause::Cancelled(Cancellation::Cancel));
    }

    pub(super) fn remember_cancel(&mut self, domain: DomainKey, cancel: CancelRecord) {
        if cancel.scope.overtakes_below > 0 {
            self.intake.follow_cancel(cancel.scope.before);
        }
        self.cancellations.remember(domain, cancel, &mut self.cx);
    }

    /// Forgets the domain's oldest cancels if they have had no task to meet since `idle_by`.
    pub(super) fn forget_cancels(&mut self, domain: DomainKey, idle_by: Micros) -> bool {
        self.cancellations.forget_cancels(domain, self.cx.now, idle_by, |scope| {
            may_meet(scope, domain, &self.tasks, &self.backlogs, &self.cx)
                || (scope.overtakes_below > 0 && scope.before > self.intake.flushed())
        })
    }

    pub(super) fn has_tasks_in_broker(&self, domain: DomainKey) -> bool {
        self.tasks.may_be_in_tiers(domain, self.cx.now) || self.backlogs.has_tasks_in_lanes(domain)
    }

    /// It covers each task of the domain that arrived before `stamp`.
    fn scope(&self, domain: DomainKey, stamp: u64) -> Scope {
        let (places, delays_end) =
            (self.backlogs.end_places(domain), self.tasks.delays_end(domain));
        Scope { before: stamp, places, delays_end, overtakes_below: 0 }
    }

    /// Where the tasks with an id are, for an operator who is about to cancel them.
    pub fn whereabouts(&mut self, domain: &DomainName, id: &str) -> Whereabouts {
        let mut found = Whereabouts::default();
        let Some(domain) = self.domains.find(domain) else { return found };
        found.may_be_in_broker = self.has_tasks_in_broker(domain);
        for key in self.tasks.with_id(domain, id, self.cx.now) {
            match self.workers.progress(key, self.cx.now) {
                None => found.waiting += 1,
                Some(progress) if progress.is_with_sdk_worker => found.with_sdk_workers += 1,
                Some(_) => found.with_plain_workers += 1,
            }
        }
        found
    }

    /// The domains that a command covers, and their unstarted tasks. With `recall`, the forwarded ones come back.
    fn covered(&mut self, name: Option<&DomainName>, recall: bool) -> (Vec<DomainKey>, u64) {
        let domains = match name {
            Some(name) => Vec::from_iter(self.domain_key(name)),
            None => Vec::from_iter(self.domains.keys()),
        };
        if recall && domains.iter().any(|&domain| self.scheduling.in_flight(domain) > 0) {
            for unsent in self.workers.drop_all_unsent() {
                self.apply(unsent, News::Unstarted, "");
            }
            self.workers.recall_all();
        }
        let tasks = domains.iter().map(|&domain| self.unstarted(domain)).sum();
        (domains, tasks)
    }

    pub(super) fn set_paused(&mut self, token: u64, name: Option<DomainName>, paused: bool) {
        let (domains, tasks) = self.covered(name.as_ref(), paused);
        if !paused {
            self.lift_holds(&domains);
        }
        if !paused && name.is_none() {
            self.scheduling.lift_hold(None, &mut self.cx);
        }
        self.scheduling.set_paused(name.and(domains.first().copied()), paused, &mut self.cx);
        self.cx.after_commit.answers.push((token, tasks));
    }

    /// A purge waits until no task that came before it can be delivered again, and look like a later one.
    pub(super) fn tend_purges(&mut self) {
        if self.cancellations.has_requested_purges()
            && self.intake.is_settled(&mut self.cx)
            && self.intake.has_caught_up(self.is_congested(), &mut self.cx)
        {
            for (token, name) in self.cancellations.take_requested_purges() {
                let ((domains, tasks), stamp) =
                    (self.covered(name.as_ref(), true), self.cx.next_stamp());
                domains.iter().for_each(|&domain| self.set_purge(domain, stamp, true));
                self.tasks.journal_older_than(Micros::MAX, &mut self.cx);
                self.cancellations.begin_purge((token, tasks), stamp, domains, &mut self.cx);
            }
        }
        self.cancellations.answer_purges(self.endings.put_off_and_sent().1, &mut self.cx);
    }

    fn set_purge(&mut self, domain: DomainKey, stamp: u64, is_pending: bool) {
        let scope = self.scope(domain, stamp);
        self.cancellations.set_purge(domain, &scope, is_pending, &mut self.cx);
        self.backlogs.set_purged(domain, &scope.places, &mut self.cx);
        self.backlogs.purge_sides(domain, &mut self.cx);
    }

    /// No crash can undo the purge any more, so its tasks can end. Those that are forwarded and not
    /// started meet it when they are recalled.
    pub(super) fn carry_out_purge(&mut self, stamp: u64) {
        // Tasks that it covers may have gone to a lane or a delay tier meanwhile.
        for domain in self.cancellations.take_purged_domains(stamp) {
            self.set_purge(domain, stamp, false);
        }
        let purged = self.tasks.iter().filter(|&(key, domain, state)| {
            state != State::Forwarded
                && self.cancellations.covering(domain, self.tasks.get(key)).is_some()
        });
        for key in self.tasks.in_order_of_arrival(purged.map(|(key, ..)| key)) {
            self.advance(key, Cause::Cancelled(Cancellation::Purge));
        }
        self.cancellations.end_purge(stamp, self.endings.put_off_and_sent().0);
    }
}
