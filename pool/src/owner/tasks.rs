//! Moving a task between its states and its homes.

use std::collections::{BTreeSet, HashSet};

use tds_scheduler::Micros;
use tds_wire::{
    record::{InboundKind, Status, Task},
    status::Observation,
};

use super::Owner;
use crate::{
    backlog::Entry,
    domain::Withdrawal,
    held::{DomainKey, EXPIRED, Held, Home, State, TaskKey},
    holds::HoldId,
    journal::Change,
    outbox::SHORTEST_TIER,
};

impl Owner {
    /// Takes a task into memory, loose.
    pub(super) fn adopt(&mut self, task: Task, domain: DomainKey, home: Home) -> TaskKey {
        let held = Held { task, domain, home, state: State::Loose, returned: false, judged: false };
        let key = self.tasks.insert(held);
        if let Home::Delivery(hold) = home {
            self.holds.attach(hold, key);
        }
        let domain = &mut self.domains[domain];
        (domain.held, domain.last_active) = (domain.held + 1, self.now);
        self.last_active = self.now;
        key
    }

    /// Drops a loose task from memory. The present batch must store whatever becomes of it.
    pub(super) fn let_go(&mut self, key: TaskKey) -> Task {
        let held = self.tasks.remove(key);
        match held.home {
            Home::Delivery(hold) => self.release_hold(hold),
            Home::Journal(key) => self.unwritten.changes.push(Change::Gone(key)),
        }
        let domain = &mut self.domains[held.domain];
        (domain.held, domain.last_active) = (domain.held - 1, self.now);
        self.last_active = self.now;
        held.task
    }

    pub(super) fn release_hold(&mut self, hold: HoldId) {
        self.sequel.acks.extend(self.holds.release(hold));
    }

    /// Sends a loose task on toward its next attempt: to the end of its backlog once it is due.
    pub(super) fn schedule(&mut self, key: TaskKey) {
        if self.end_if_unwanted(key) {
            return;
        }
        let Held { task, domain, .. } = &mut self.tasks[key];
        let domain = *domain;
        task.order = 0;
        let wake = wake_time(task);
        let wait = wake.saturating_sub(self.now);
        if wait == 0 {
            self.tasks[key].task.order = self.next_stamp();
            self.observations
                .push(Observation::Queued { domain: self.domains[domain].name.clone() });
            self.enqueue(key);
        } else if wait < SHORTEST_TIER && self.sleepers.len() < self.settings.max_in_memory {
            self.tasks[key].state = State::Sleeping;
            self.sleepers.insert((wake, key));
            self.domains[domain].sleeping += 1;
            self.touch(key);
        } else {
            let task = self.let_go(key);
            self.domains[domain].note_delay(self.now, wake);
            self.unwritten.domains.insert(domain);
            self.outbox.delay(InboundKind::Delayed(task), wait);
        }
    }

    /// Puts a loose task in its backlog, at the place that it has had.
    pub(super) fn requeue(&mut self, key: TaskKey) {
        if !self.end_if_unwanted(key) {
            self.enqueue(key);
        }
    }

    fn enqueue(&mut self, key: TaskKey) {
        let held = &mut self.tasks[key];
        held.state = State::Waiting;
        let (domain, rank, load) = (held.domain, held.rank(), held.load());
        self.domains[domain].backlog(rank).insert(Entry { key, order: held.task.order, load });
        self.upkeep.note_deadline(held.task.deadline_us);
        self.memory.add(load);
        self.touch(key);
        self.spill_full_tail(domain, rank);
        self.refresh(domain);
    }

    /// Ends a loose task that has expired, or that a cancel or a purge covers.
    fn end_if_unwanted(&mut self, key: TaskKey) -> bool {
        let held = &self.tasks[key];
        match self.domains[held.domain].withdrawal(&held.task) {
            Some(withdrawal) => self.withdraw(key, withdrawal),
            None if held.is_overdue(self.now) => self.expire(key),
            None => return false,
        }
        true
    }

    pub(super) fn withdraw(&mut self, key: TaskKey, withdrawal: Withdrawal) {
        let (reason, keep) = withdrawal.ending();
        self.end(key, Status::Cancelled, reason, keep);
    }

    pub(super) fn expire(&mut self, key: TaskKey) {
        self.end(key, Status::Expired, EXPIRED, true);
    }

    pub(super) fn wake_sleepers(&mut self) {
        while let Some(&(_, key)) = self.sleepers.first().filter(|(wake, _)| *wake <= self.now) {
            self.loosen(&[key]);
            self.schedule(key);
        }
    }

    /// Takes tasks out of the lists that they wait in. Forwarded ones are left as they are.
    pub(super) fn loosen(&mut self, keys: &[TaskKey]) {
        let mut backlogs = BTreeSet::new();
        for &key in keys {
            let held = &mut self.tasks[key];
            match held.state {
                State::Loose | State::Forwarded(_) => continue,
                State::Waiting => {
                    self.memory.remove(held.load());
                    backlogs.insert((held.domain, held.rank()));
                }
                State::Sleeping => {
                    self.sleepers.remove(&(wake_time(&held.task), key));
                    self.domains[held.domain].sleeping -= 1;
                }
                State::Sidelined => self.suspects.sidelined.retain(|&other| other != key),
            }
            held.state = State::Loose;
        }
        if !backlogs.is_empty() {
            let keys: HashSet<TaskKey> = keys.iter().copied().collect();
            for (domain, rank) in backlogs {
                self.domains[domain].backlog(rank).remove(|key| keys.contains(&key));
                self.refresh(domain);
            }
        }
    }

    /// The tasks in memory that `matches`, in the order of their arrival.
    pub(super) fn find(&self, matches: impl Fn(&Held) -> bool) -> Vec<TaskKey> {
        let found = self.tasks.iter().filter(|(_, held)| matches(held));
        let mut keys: Vec<TaskKey> = found.map(|(key, _)| key).collect();
        keys.sort_unstable_by_key(|&key| self.tasks[key].task.arrived_us);
        keys
    }
}

/// When a task that is not yet due needs attention: to start, or to expire.
fn wake_time(task: &Task) -> Micros {
    task.deadline_us.map_or(task.due_us, |deadline| task.due_us.min(deadline.saturating_add(1)))
}
