//! Forwarding tasks, for as long as scheduling gives permits and the workers have room.

use tds_wire::status::Observation;

use super::Owner;
use crate::{
    interruptions::TRIAL_RETRY,
    keys::{DomainKey, TaskKey},
    lifecycle::{self, Cause},
    load::load,
    scheduling::Funds,
    tasks::State,
};

impl Owner {
    pub(super) fn dispatch(&mut self) {
        self.scheduling.wake_due_domains(&mut self.cx);
        self.per_key.wake_due_keys(&mut self.cx);
        self.release_for_trial();
        self.route_events();
        if !self.may_dispatch() {
            return;
        }
        self.workers.open_queues(&self.cx);
        self.scheduling.open_groups(|group| self.workers.is_recalling(group));
        while let Some(group) = self.scheduling.next_group(&mut self.cx) {
            if self.dispatch_one(group).is_none() {
                self.scheduling.close_group(group);
            }
            self.route_events();
        }
        self.workers.send_all(&mut self.cx);
    }

    fn may_dispatch(&mut self) -> bool {
        let (cx, journal) = (&mut self.cx, &self.journal);
        let are_workers_ready = self.workers.are_ready(cx.now);
        cx.is_running()
            && !self.scheduling.is_paused(None)
            && cx.has_come(journal.writer().lease.starts())
            && journal.writer().may_dispatch(cx.now)
            && self.intake.has_caught_up(journal.commits().is_congested(), cx)
            && !journal.commits().is_overfull()
            && are_workers_ready
    }

    /// Forwards the group's next task, or moves it out of the way. `None` if the group can take no more.
    fn dispatch_one(&mut self, group: usize) -> Option<()> {
        // A task in a queue that nobody reads would take a place from the groups that can run one.
        if self.cx.settings.max_running.is_some() && self.workers.is_stranded(group) {
            return None;
        }
        let capacity = self.workers.capacity(group, &self.cx.settings);
        let domain = self.scheduling.next_domain(group, capacity, &self.cx)?;
        if self.revise(domain) {
            return Some(());
        }
        let heads = self.heads(domain);
        let rank = self.scheduling.next_rank(domain, heads)?;
        let (key, backlog) = self.next_task(domain, rank)?;
        let task = self.tasks.get(key);
        match self.scheduling.check_funds(domain, task.cost(), &mut self.cx) {
            Funds::Enough => {}
            Funds::PassedOver => return Some(()),
            Funds::NotYet => return None,
        }
        let is_limited = self.scheduling.is_limited(domain)
            || (task.key().is_some() && self.per_key.is_rate_limited(domain));
        let time_in_pack = self.scheduling.time_in_pack(domain);
        let queue = self.workers.choose_queue(group, is_limited, time_in_pack, &self.cx)?;
        let all_slots = || self.workers.all_slots();
        let permit =
            self.scheduling.draft_permit(domain, (rank, heads), task, all_slots, self.cx.now);
        self.backlogs.pop(backlog, &mut self.cx);
        self.per_key.count_turn(domain, backlog.key().is_some());
        self.tasks.loosen(key);
        self.take_key(key);
        let (cx, task) = (&mut self.cx, self.tasks.get(key));
        let needs_trial = lifecycle::is_on_last_chance(task, &cx.settings);
        if lifecycle::is_overdue(task, cx.now) {
            self.advance(key, Cause::Returned);
            return Some(());
        } else if needs_trial && self.interruptions.trial().is_some() {
            self.hold_for_trial(key, domain);
            return Some(());
        }

        let ticket = self.workers.forward((key, task), queue, time_in_pack, is_limited, cx);
        self.claims.set_in_flight(domain, task, true);
        if needs_trial {
            self.interruptions.begin_trial(task, ticket);
        }
        let (name, is_first) = (self.domains.name(domain), !self.tasks.was_forwarded(key));
        if is_first {
            let (domain, group) = (name.clone(), self.workers.group_name(group).clone());
            cx.observations.push(Observation::Dispatched { domain, group });
        }
        let has_slow_limit =
            self.scheduling.grant((key, task), permit, name, is_first && task.attempts == 0, cx)
                | self.per_key.grant(key, cx);
        // A successor must know that such a task may have started.
        cx.changes.tasks.extend(task.is_at_most_once().then_some(key));
        if has_slow_limit || task.is_at_most_once() {
            self.workers.await_journal(queue, cx);
        }
        self.tasks.set_state(key, State::Forwarded, cx);
        self.backlogs.count_forward();
        Some(())
    }

    fn hold_for_trial(&mut self, key: TaskKey, domain: DomainKey) {
        if self.interruptions.wait_for_trial(key, domain, load(self.tasks.get(key)), &self.cx) {
            return self.tasks.set_state(key, State::Interrupted, &mut self.cx);
        }
        self.scheduling.rest_until(domain, self.cx.now + TRIAL_RETRY, &mut self.cx);
        self.advance(key, Cause::Returned);
    }

    fn release_for_trial(&mut self) {
        let now = self.cx.now;
        let running_for = |ticket| {
            let progress = self.workers.progress(self.workers.task_with(ticket)?, now);
            Some(progress.map_or(0, |it| now.saturating_sub(it.taken_by)))
        };
        if let Some(key) = self.interruptions.next_for_trial(running_for, &mut self.cx) {
            self.advance(key, Cause::Returned);
        }
    }
}
