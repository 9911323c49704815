//! Asking the lifecycle what becomes of a task, and moving it there.

use tds_config::ScheduleId;
use tds_wire::{
    DomainName,
    record::{Status, Task},
    status::Observation,
};

use super::Owner;
use crate::{
    backlogs::{Entry, Readiness, Spill},
    claims::Ruling,
    keys::{BacklogId, DomainKey, TaskKey},
    lifecycle::{self, Cause, Ended, Ending, Facts, Verdict},
    load::load,
    record::{Change, ClaimsRecord},
    tasks::State,
};

impl Owner {
    /// Finds or creates the domain. `None` only for a name that tds would never have stored.
    pub(super) fn domain_key(&mut self, name: &str) -> Option<DomainKey> {
        if let Some(key) = self.domains.find(name) {
            return Some(key);
        }
        let key = self.domains.add(DomainName::new(name).ok()?, &self.cx.settings);
        let settings = self.domains.settings(key);
        self.scheduling.add_domain(key, settings, self.workers.choose_group(settings), self.cx.now);
        self.tasks.add_domain(key, self.cx.now);
        Some(key)
    }

    /// A stored task whose domain is no name is damaged, and becomes a dead letter.
    pub(super) fn with_domain(&mut self, task: Task) -> Option<(Task, DomainKey)> {
        if let Some(domain) = self.domain_key(&task.domain) {
            return Some((task, domain));
        }
        let reason = DomainName::new(&task.domain).err().map(|error| format!("the domain {error}"));
        self.reject(task, reason.unwrap_or_default(), true);
        None
    }

    /// Has the domain follow new settings, or move to another group. Returns whether it had to.
    pub(super) fn revise(&mut self, domain: DomainKey) -> bool {
        let was_outdated = self.domains.revise(domain, &self.cx.settings);
        if was_outdated {
            let settings = self.domains.settings(domain);
            let group = self.workers.choose_group(settings);
            self.scheduling.configure_domain(domain, settings, group, &mut self.cx);
            self.per_key.configure(domain, settings, &mut self.cx);
        }
        was_outdated
    }

    /// What `max_backlog` limits and a purge covers. With no worker, a forwarded task still waits.
    pub(super) fn unstarted(&self, domain: DomainKey) -> u64 {
        let has_workers = self.workers.has_workers(self.scheduling.group_of(domain));
        let untaken = if has_workers { 0 } else { self.scheduling.in_flight(domain) };
        self.backlogs.waiting(domain) + self.tasks.delayed(domain) + untaken
    }

    /// Whether each of the domain's keys runs its tasks one at a time, in order.
    fn runs_keys_in_order(&self, domain: DomainKey) -> bool {
        self.domains.settings(domain).max_running_per_key == Some(1)
    }

    /// Whether a crash must not leave the task in two places.
    pub(super) fn must_be_single(&self, domain: DomainKey, task: &Task) -> bool {
        task.is_at_most_once()
            || task.is_unique()
            || (task.key().is_some() && self.runs_keys_in_order(domain))
    }

    /// Moves on a task that is not in flight.
    pub(super) fn advance(&mut self, key: TaskKey, cause: Cause) {
        let verdict = self.judge(key, cause);
        self.carry_out(key, verdict);
    }

    /// Takes the task out of whatever list it waits in, and leaves it loose.
    pub(super) fn judge(&mut self, key: TaskKey, cause: Cause) -> Verdict {
        let domain = self.tasks.domain(key);
        let keeps_key = self.tasks.get(key).key().is_some() && self.runs_keys_in_order(domain);
        let cx = &mut self.cx;
        match self.tasks.loosen(key) {
            State::Waiting => {
                self.backlogs.remove(self.tasks.backlog(key), key, self.tasks.get(key).order, cx)
            }
            State::Interrupted => self.interruptions.forget(key),
            _ => {}
        }
        let task = self.tasks.get_mut(key);
        let (retries, cancellation) = (task.retries, self.cancellations.covering(domain, task));
        let facts = Facts {
            settings: &cx.settings,
            now: cx.now,
            cancellation,
            keeps_key,
            random: &mut cx.random,
        };
        let verdict = lifecycle::judge(task, cause, facts);
        if task.retries > retries {
            cx.observations
                .push(Observation::Retried { domain: self.domains.name(domain).clone() });
        }
        match verdict {
            Verdict::Queue if task.terms.as_ref().is_some_and(|it| it.is_settling) => {
                self.settle(key)
            }
            verdict => verdict,
        }
    }

    /// A debounced task has fallen due.
    fn settle(&mut self, key: TaskKey) -> Verdict {
        let domain = self.tasks.domain(key);
        let (task, is_withdrawn) =
            (self.tasks.get_mut(key), |it: &_| self.cancellations.may_cover(domain, it));
        match self.claims.settle(domain, task, is_withdrawn, &mut self.cx) {
            Ruling::Duplicate(newer) => Verdict::End(Ending::duplicate(newer.uid, newer.id())),
            Ruling::WaitsUntil(moment) => {
                task.due_us = moment;
                self.judge(key, Cause::Arrived)
            }
            Ruling::GoesOn | Ruling::Unclaimed => Verdict::Queue,
        }
    }

    /// Nothing must wait for a task that will never end: no unique text, and no schedule.
    pub(super) fn give_up_on_lost_tasks(&mut self, domain: DomainKey) {
        let name = self.domains.name(domain);
        if self.claims.void_unfinished(domain) {
            self.cx.changes.records.push(Change::Claims(ClaimsRecord::voiding(name)));
        }
        self.schedules.give_up_on_unfinished(name, &mut self.cx);
    }

    pub(super) fn carry_out(&mut self, key: TaskKey, verdict: Verdict) {
        let domain = self.tasks.domain(key);
        self.per_key.release(key, matches!(verdict, Verdict::End(_)), &mut self.cx);
        match verdict {
            Verdict::Queue => {
                self.tasks.get_mut(key).terms.iter_mut().for_each(|terms| terms.is_aside = false);
                self.tasks.get_mut(key).order = self.cx.next_stamp();
                let domain = self.domains.name(domain).clone();
                self.cx.observations.push(Observation::Queued { domain });
                self.enqueue(key);
            }
            Verdict::Requeue => self.enqueue(key),
            Verdict::Delay(until) => {
                let mark =
                    self.must_be_single(domain, self.tasks.get(key)).then(|| self.cx.next_mark());
                self.tasks.get_mut(key).terms.iter_mut().for_each(|terms| terms.mark = mark);
                self.tasks.delay(key, until, &mut self.cx);
            }
            Verdict::End(ending) => {
                let (status, task) = (ending.status, self.tasks.remove(key, &mut self.cx));
                let ended = self.close(task, ending);
                if matches!(status, Status::Cancelled | Status::Expired | Status::Duplicate) {
                    return self.endings.send_paced(ended, &mut self.cx);
                }
                let (name, dead_letter) =
                    (Some(self.domains.name(domain).clone()), ended.dead_letter);
                self.cx.observations.push(Observation::Finished {
                    domain: name,
                    status,
                    dead_letter,
                });
                self.endings.send(ended, domain, &mut self.cx);
            }
        }
    }

    /// Ends a task that was never taken into memory.
    pub(super) fn reject(&mut self, task: Task, reason: String, dead_letter: bool) {
        self.end_at_once(task, Ending::new(Status::Rejected, reason, dead_letter));
    }

    pub(super) fn end_at_once(&mut self, task: Task, ending: Ending) {
        let ended = self.close(task, ending);
        self.endings.send_paced(ended, &mut self.cx);
    }

    fn close(&mut self, mut task: Task, ending: Ending) -> Ended {
        if let Some(traces) = &mut self.traces {
            traces.end_task(&task, &ending, &self.cx);
        }
        if task.is_unique()
            && let Some(domain) = self.domains.find(&task.domain)
        {
            self.claims.release(
                domain,
                &mut task,
                ending.status == Status::Completed,
                &mut self.cx,
            );
        }
        if let Some(terms) = task.terms.as_ref().filter(|terms| !terms.schedule.is_empty())
            && let (Ok(domain), Ok(name)) = (task.domain.parse(), terms.schedule.parse())
        {
            self.schedules.finish(
                &ScheduleId { domain, name },
                task.uid,
                ending.status,
                &mut self.cx,
            );
        }
        self.cx.clock.task_to_utc(&mut task);
        ending.close(task, &self.cx.pool, self.cx.clock.utc(self.cx.now))
    }

    pub(super) fn enqueue(&mut self, key: TaskKey) {
        self.tasks.set_state(key, State::Waiting, &mut self.cx);
        let (task, domain) = (self.tasks.get(key), self.tasks.domain(key));
        if task.key().is_some() {
            self.per_key.add_domain(domain, self.domains.settings(domain));
        }
        // One task without a mark would cost the whole backlog its order after a crash.
        let needs_mark = self.must_be_single(domain, task) || self.runs_keys_in_order(domain);
        let entry =
            Entry { key, order: task.order, load: load(task), due_us: task.due_us, needs_mark };
        let spill = self.backlogs.insert(self.tasks.backlog(key), entry, &mut self.cx);
        self.write_to_lanes(spill);
    }

    pub(super) fn write_to_lanes(&mut self, spills: impl IntoIterator<Item = Spill>) {
        for spill in spills {
            self.backlogs.write(spill, |key, cx| self.tasks.remove(key, cx), &mut self.cx);
        }
    }

    /// It goes by way of the tasks, which are bounded, while the domains are not.
    pub(super) fn backlogs_in_memory(&self) -> Vec<(BacklogId, Readiness)> {
        let waiting = self.tasks.iter().filter(|&(.., state)| state == State::Waiting);
        let mut backlogs = Vec::from_iter(waiting.map(|(key, ..)| self.tasks.backlog(key)));
        backlogs.dedup();
        backlogs.sort_unstable();
        backlogs.dedup();
        backlogs.into_iter().map(|id| (id, self.readiness_of(id))).collect()
    }
}
