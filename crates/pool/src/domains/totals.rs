//! The domains added up: how much waits, and how much of that more workers could run.

use std::{cmp::Reverse, collections::BinaryHeap};

use tds_scheduler::Micros;
use tds_wire::{DomainName, status::PoolStatus};

#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// When the counting began.
    pub(crate) began: Micros,
    pub(crate) waiting: u64,
    pub(crate) delayed: u64,
    pub(crate) oldest_due: Micros,
    pub(crate) groups: Vec<Demand>,
    /// How many domains have a task or a pause.
    pub(crate) domains: usize,
    largest: BinaryHeap<Reverse<(u64, DomainName)>>,
}

/// What the domains ask of one group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub(crate) runnable: u64,
    /// Runnable tasks that prefer this group, and go to another because it has no worker.
    pub(crate) diverted: u64,
    pub(crate) usable_slots: u64,
    /// Of the tasks that run or could, those with an expected run time, and the sum of that.
    timed: u64,
    work: f64,
}

impl Totals {
    pub(crate) fn new(now: Micros) -> Self {
        Self { began: now, oldest_due: now, ..Self::default() }
    }

    pub(crate) fn add_domain(&mut self, name: &DomainName, tasks: u64) {
        self.domains += 1;
        let is_full = self.largest.len() >= PoolStatus::MAX_DOMAINS;
        if !is_full || self.largest.peek().is_some_and(|Reverse((least, _))| tasks > *least) {
            self.largest.push(Reverse((tasks, name.clone())));
            if is_full {
                self.largest.pop();
            }
        }
    }

    /// The domains with the most tasks, in no order.
    pub(crate) fn largest(&self) -> impl Iterator<Item = &DomainName> {
        self.largest.iter().map(|Reverse((_, name))| name)
    }

    pub(crate) fn group(&mut self, index: usize) -> &mut Demand {
        self.groups.resize(self.groups.len().max(index + 1), Demand::default());
        &mut self.groups[index]
    }
}

impl Demand {
    pub(crate) fn run_time(&self) -> Option<Micros> {
        (self.timed > 0).then(|| (self.work / self.timed as f64) as Micros)
    }

    pub(crate) fn add(&mut self, tasks: u64, usable_slots: u64, run_time: Option<Micros>) {
        self.usable_slots += tasks.min(usable_slots);
        if let Some(run_time) = run_time {
            self.timed += tasks;
            self.work += tasks as f64 * run_time as f64;
        }
    }
}
