//! Cancels from clients, and pauses and purges from operators.

use std::collections::{BTreeMap, BTreeSet};

use tds_scheduler::Micros;
use tds_wire::{
    Name,
    control::{Command, Signal},
    record::{Cancel, Task, Ticket, Uid},
    status::AttemptEnd,
};

use super::{Owner, attempts::Report};
use crate::{
    Operation, Output,
    domain::Withdrawal,
    held::{DomainKey, TaskKey},
    journal::{CancelRecord, Change},
};

/// Once a pool remembers this many cancels, only domains with few of their own may add more.
const MAX_CANCEL_MARKS: usize = 200_000;
const FEW_CANCEL_MARKS: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Pending {
    /// This turn's cancels: for each domain and id, the stamp before which tasks are covered.
    cancels: BTreeMap<DomainKey, BTreeMap<String, u64>>,
    pub(super) cancel_marks: usize,
    /// Attempts that SDK workers should be told to stop.
    pub(super) stopped: Vec<Ticket>,
    /// Questions that wait for a look at every queue that is no older than `fresh_since`.
    pub(super) status: Vec<(u64, Option<Name>, Micros)>,
    pub(super) fresh_since: Micros,
}

impl Owner {
    /// Finding a task by id means looking at all, so a turn's cancels are applied together.
    pub(super) fn note_cancel(&mut self, Cancel { domain, id }: Cancel) {
        if let Some(&domain) = self.domain_keys.get(domain.as_str()) {
            let stamp = self.next_stamp();
            self.commands.cancels.entry(domain).or_default().insert(id, stamp);
        }
    }

    pub(super) fn apply_cancels(&mut self) {
        let cancels = std::mem::take(&mut self.commands.cancels);
        if cancels.is_empty() {
            return;
        }
        let covered = self.find(|held| {
            let stamp = cancels.get(&held.domain).and_then(|ids| ids.get(&held.task.id()));
            stamp.is_some_and(|&stamp| held.task.arrived_us < stamp)
        });
        self.withdraw_all(&covered, Withdrawal::Cancelled);
        for (domain, ids) in cancels {
            if self.domains[domain].has_tasks_away(self.now) {
                ids.into_iter().for_each(|(id, stamp)| self.remember_cancel(domain, id, stamp));
            }
        }
    }

    fn remember_cancel(&mut self, key: DomainKey, id: String, stamp: u64) {
        let domain = &mut self.domains[key];
        if self.commands.cancel_marks >= MAX_CANCEL_MARKS
            && domain.cancels.len() >= FEW_CANCEL_MARKS
        {
            let task = Task { uid: Uid::from(u128::from(stamp)), given_id: id, ..Task::default() };
            let reason = format!(
                "this cancel for the domain {} was refused: {MAX_CANCEL_MARKS} are waiting for their tasks. Purge the backlog instead",
                domain.name
            );
            return self.refuse(task, reason, true);
        }
        let mark = domain.mark(stamp);
        self.commands.cancel_marks +=
            usize::from(domain.cancels.insert(id.clone(), mark.clone()).is_none());
        self.unwritten.changes.push(Change::Cancel(CancelRecord {
            domain: domain.name.to_string(),
            id,
            mark,
        }));
    }

    fn withdraw_all(&mut self, keys: &[TaskKey], withdrawal: Withdrawal) {
        self.loosen(keys);
        for &key in keys {
            if let Some(mut run) = self.tasks[key].run().cloned() {
                self.abandon(key);
                if run.start.is_some() {
                    self.end_attempt(key, Report::of(AttemptEnd::Cancelled, ""));
                } else {
                    self.stop_run(key);
                    self.count_start(key, &mut run, self.now);
                    self.recall(run.outlet);
                }
            }
            self.withdraw(key, withdrawal);
        }
    }

    /// Tells the task's worker, if it is one that listens, that its attempt no longer counts.
    pub(super) fn abandon(&mut self, key: TaskKey) {
        let run = self.tasks[key].run();
        let packed =
            run.filter(|run| self.groups[run.outlet.group].outlets[run.outlet.index].is_packed());
        self.commands.stopped.extend(packed.map(|run| run.ticket));
    }

    pub(super) fn signal_stops(&mut self) {
        if !self.commands.stopped.is_empty() {
            let signal = Signal::Stop(std::mem::take(&mut self.commands.stopped));
            self.outputs
                .push(Output::Publish(Operation::Notice, vec![signal.to_message(&self.pool)]));
        }
    }

    pub(super) fn command(&mut self, token: u64, command: &Command, name: Option<Name>) {
        if *command == Command::Status {
            self.commands.fresh_since = self.now;
            return self.commands.status.push((token, name, self.now));
        }
        let domain = name.and_then(|name| self.domain_key(&name));
        let all = || self.domains.iter().map(|(key, _)| key).collect();
        let domains: BTreeSet<DomainKey> = domain.map_or_else(all, |key| [key].into());
        let tasks = domains.iter().map(|&key| self.backlog_of(key)).sum();
        match command {
            Command::Pause => self.set_paused(domain, true),
            Command::Resume => self.set_paused(domain, false),
            Command::Purge => self.purge(&domains),
            Command::Status | Command::ShowConfig | Command::Vacate(_) => {}
        }
        if *command != Command::Resume {
            self.outlet_ids().for_each(|outlet| self.recall(outlet));
        }
        self.last_active = self.now;
        self.sequel.answers.push((token, tasks));
    }

    fn set_paused(&mut self, domain: Option<DomainKey>, paused: bool) {
        let Some(key) = domain else {
            (self.paused, self.unwritten.pool) = (paused, true);
            return;
        };
        self.domains[key].paused = paused;
        self.unwritten.domains.insert(key);
        self.refresh(key);
    }

    /// Tasks that are forwarded and not started meet the purge's mark when they are recalled.
    fn purge(&mut self, domains: &BTreeSet<DomainKey>) {
        let stamp = self.next_stamp();
        for &key in domains {
            self.domains[key].purge = Some(self.domains[key].mark(stamp));
            self.unwritten.domains.insert(key);
            self.refresh(key);
        }
        let waiting = self.find(|held| held.run().is_none() && domains.contains(&held.domain));
        self.withdraw_all(&waiting, Withdrawal::Purged);
        // Read from the intake again after a crash, they would count as later than the purge.
        let forwarded = self.find(|held| domains.contains(&held.domain));
        self.unwritten.urgent.extend(forwarded);
    }
}
