//! The workers, as far as the broker and their own messages show them. This part forwards tasks to
//! the worker queues, keeps each forward until its outcome, and finds out how many workers each
//! group has and how much they can be given. It decides neither who goes next nor what becomes of a task.

mod consumers;
mod forwards;
mod group;
mod looks;
mod messages;
mod outcomes;
mod queue;
mod recall;
mod status;

use std::collections::HashMap;

use tds_config::{DomainSettings, PoolSettings};
use tds_scheduler::{Ahead, Capacity, Mean, Micros, micros};
use tds_wire::{Name, control::Presence, record::Ticket};

use self::{
    group::{Group, PACKED, PLAIN, SILENCE},
    queue::WorkerQueue,
};
use crate::{
    WorkerQueueId,
    context::Context,
    keys::{Table, TaskKey},
    record::{PoolRecord, SlotsRecord},
};

#[derive(Debug, Default)]
pub(crate) struct Workers {
    groups: Vec<Group>,
    group_indexes: HashMap<Name, usize>,
    /// The forward of each task in flight.
    forwards: Table<Forward>,
    /// Nobody outside chooses these keys, so a fast hash is safe.
    tickets: foldhash::HashMap<Ticket, TaskKey>,
    round_trip: Mean,
    /// Attempts that SDK workers should be told to stop.
    stopped: Vec<Ticket>,
    /// New settings have recalled all forwards, and some are not back yet.
    is_regrouping: bool,
    /// When the broker was last away or in an alarm, so that no worker could report either.
    last_cut_off: Micros,
    next_reply_warning: Micros,
}

/// One forward of a task, until its outcome.
#[derive(Clone, Debug)]
struct Forward {
    ticket: Ticket,
    queue: WorkerQueueId,
    /// Its message's number in the worker queue, and its task's order in its backlog.
    number: u64,
    order: u64,
    forwarded: Micros,
    /// When its message expires, if no worker takes it. An earlier owner's is not known.
    expires: Option<Micros>,
    /// The tasks in flight through its queue just after the forward.
    in_flight_then: u32,
    /// A task whose run time is not known is neither.
    is_long: bool,
    is_short: bool,
    /// Only once the broker has confirmed the forward may the journal call it running, unless
    /// the task is at-most-once.
    is_confirmed: bool,
    is_at_most_once: bool,
    /// An earlier owner may have died before it sent this, and nothing has been heard of it since.
    may_be_unsent: bool,
    /// Whether a worker has sent a heartbeat for it, or may have sent one to an earlier owner.
    has_reported: bool,
    /// What its worker has said so far: the units that it has used, and that it is safe to repeat.
    units: Option<f64>,
    /// The last that its worker has reported. No successor learns of it.
    progress: Option<Box<str>>,
    may_repeat: bool,
    start: Option<Start>,
    last_sign: Micros,
    is_start_observed: bool,
}

#[derive(Clone, Copy, Debug)]
struct Start {
    /// The best guess, for charges and figures.
    likely: Micros,
    /// When a worker was known to have it, so that a timeout is never early.
    certain: Micros,
}

fn ahead(settings: &PoolSettings) -> Ahead {
    settings.throttle_ahead.map_or(Ahead::Auto, |time| Ahead::Fixed(micros(time)))
}

impl Workers {
    fn queue(&self, id: WorkerQueueId) -> &WorkerQueue {
        &self.groups[id.group].queues[id.index]
    }

    fn queue_mut(&mut self, id: WorkerQueueId) -> &mut WorkerQueue {
        &mut self.groups[id.group].queues[id.index]
    }

    fn queues(&self) -> impl Iterator<Item = &WorkerQueue> {
        self.groups.iter().flat_map(|group| &group.queues)
    }

    fn queue_ids(&self) -> impl Iterator<Item = WorkerQueueId> + use<> {
        let each = self.groups.first().map_or(0, |group| group.queues.len());
        (0..self.groups.len())
            .flat_map(move |group| (0..each).map(move |index| WorkerQueueId { group, index }))
    }

    /// Follows new settings. What was forwarded under the old ones has not started, and need not.
    pub(crate) fn configure(&mut self, cx: &Context) {
        cx.settings.groups().iter().for_each(|group| _ = self.group_index(group, cx));
        self.recall_all();
        self.is_regrouping = true;
    }

    /// Finds or creates the group. One that the settings no longer name stays, with no domains.
    fn group_index(&mut self, name: &Name, cx: &Context) -> usize {
        *self.group_indexes.entry(name.clone()).or_insert_with(|| {
            let passthrough = cx.settings.passthrough_queue.as_deref();
            self.groups.push(Group::new(&cx.pool, name.clone(), passthrough));
            self.groups.len() - 1
        })
    }

    pub(crate) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn group_name(&self, group: usize) -> &Name {
        &self.groups[group].name
    }

    /// The groups that a domain with these settings may use, the best first.
    pub(crate) fn groups_for(&self, settings: &DomainSettings) -> impl Iterator<Item = usize> {
        settings.groups.iter().filter_map(|name| self.group_indexes.get(name).copied())
    }

    /// The first of those that has a worker, else the last.
    pub(crate) fn choose_group(&self, settings: &DomainSettings) -> usize {
        let live = self.groups_for(settings).find(|&group| self.has_workers(group));
        live.or_else(|| self.groups_for(settings).last()).unwrap_or(0)
    }

    pub(crate) fn has_workers(&self, group: usize) -> bool {
        self.groups[group].has_workers()
    }

    /// Whether the group has no worker, while another has.
    pub(crate) fn is_stranded(&self, group: usize) -> bool {
        !self.has_workers(group) && self.groups.iter().any(Group::has_workers)
    }

    /// The most tasks that the group can run at once, if that is known.
    pub(crate) fn capacity(&self, group: usize, settings: &PoolSettings) -> Option<u32> {
        let (group, most) = (&self.groups[group], settings.max_running);
        let slots = group.exact_slots().filter(|_| settings.passthrough_queue.is_none());
        let estimate = || group.queues.iter().map(WorkerQueue::slots).fold(0, u32::saturating_add);
        // A limit that the workers are known to reach is as good as knowing their slots.
        let slots = slots.or_else(|| most.filter(|&most| most <= estimate().saturating_add(1)))?;
        Some(slots.min(most.unwrap_or(u32::MAX)))
    }

    pub(crate) fn all_slots(&self) -> u64 {
        self.queues().map(WorkerQueue::slots).map(u64::from).sum()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.tickets.len()
    }

    pub(crate) fn round_trip(&self) -> Micros {
        self.round_trip.get().unwrap_or(0)
    }

    pub(crate) fn hear_presence(&mut self, presence: Presence, now: Micros) {
        if let Some(&index) = self.group_indexes.get(&presence.group) {
            self.groups[index].hear(now, presence);
        }
    }

    pub(crate) fn note_cut_off(&mut self, now: Micros) {
        self.last_cut_off = now;
    }

    pub(crate) fn tidy(&mut self, is_idle: bool, now: Micros) {
        let has_listened = is_idle || now > self.last_cut_off + SILENCE;
        self.groups.iter_mut().for_each(|group| group.forget_silent_workers(now, has_listened));
        if is_idle {
            self.tickets.shrink_to_fit();
            self.forwards.shrink();
        }
    }

    pub(crate) fn describe_pool(&self, record: &mut PoolRecord) {
        record.plain_slots.extend(self.groups.iter().filter_map(|group| {
            let (consumers, slots) = group.queues[PLAIN].capacity.found()?;
            Some(SlotsRecord { group: group.name.to_string(), consumers, slots })
        }));
    }

    pub(crate) fn restore_slots(&mut self, record: &PoolRecord) {
        for SlotsRecord { group, consumers, slots } in &record.plain_slots {
            if let Some(&group) = self.group_indexes.get(group.as_str()) {
                self.groups[group].queues[PLAIN].capacity = Capacity::known(*consumers, *slots);
            }
        }
    }

    /// Returns the tasks in flight.
    pub(crate) fn check(&self) -> Vec<TaskKey> {
        for id in self.queue_ids() {
            let forwards = self.forwards.iter().filter(|(_, run)| run.queue == id);
            let (long, short): (Vec<_>, Vec<_>) = forwards.partition(|(_, run)| run.is_long);
            assert_eq!(self.queue(id).in_flight as usize, long.len() + short.len());
            assert_eq!(self.queue(id).long_in_flight as usize, long.len());
        }
        assert!(
            self.forwards.iter().all(|(task, run)| self.tickets.get(&run.ticket) == Some(&task))
        );
        assert_eq!(self.forwards.iter().count(), self.tickets.len());
        self.forwards.iter().map(|(task, _)| task).collect()
    }
}

#[cfg(test)]
mod tests;
