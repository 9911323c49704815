//! Forwarding a task, up to the broker's confirm.

use rand::RngExt;
use tds_scheduler::{Micros, Pace, SECOND, micros};
use tds_wire::{
    Confirm, Name, header,
    record::{Task, Ticket},
    topology,
};

use super::{
    Forward, PACKED, PLAIN, Start, Workers, ahead,
    group::Group,
    messages,
    queue::{Recall, WorkerQueue},
};
use crate::{Operation, Output, WorkerQueueId, context::Context, keys::TaskKey, record::RunRecord};

/// A forward that no worker takes comes back after this, and the throttle-ahead.
pub(super) const FORWARD_LIFE: Micros = 5 * SECOND;
/// Choosing between groups takes a look at their workers that is at most this old.
const GROUPS_KNOWN_FOR: Micros = 2 * SECOND;

impl Workers {
    /// Whether enough is known of the workers to forward. A domain that has changed groups must
    /// also not start later tasks before those that it left in the old one.
    pub(crate) fn are_ready(&mut self, now: Micros) -> bool {
        self.is_regrouping = self.is_regrouping && self.groups.iter().any(Group::is_recalling);
        let since = if self.groups.len() > 1 { now.saturating_sub(GROUPS_KNOWN_FOR) } else { 0 };
        !self.is_regrouping && self.queues().all(|queue| queue.probe.knows(since))
    }

    pub(super) fn credit(&self, id: WorkerQueueId, cx: &Context) -> u64 {
        let settings = &cx.settings;
        self.queue(id).credit(cx.now, ahead(settings), self.round_trip(), settings.max_in_memory)
    }

    /// Works out how much each worker queue can take in this turn.
    pub(crate) fn open_queues(&mut self, cx: &Context) {
        for id in self.queue_ids() {
            let is_open = self.groups[id.group].serves(id.index) && !self.queue(id).awaits_journal;
            let credit = if is_open { self.credit(id, cx) } else { 0 };
            self.queue_mut(id).room = credit.saturating_sub(self.queue(id).in_flight.into());
        }
    }

    /// A queue with room for a task that is expected to take `time_in_pack`.
    pub(crate) fn choose_queue(
        &self,
        group: usize,
        is_limited: bool,
        time_in_pack: Option<Micros>,
        cx: &Context,
    ) -> Option<WorkerQueueId> {
        // Slots that nobody has announced are found by giving the workers all of their credit.
        let fits = |queue: &WorkerQueue| {
            time_in_pack
                .filter(|&time| Pace::is_long(time) && queue.has_announced_slots())
                .is_none_or(|time| {
                    let most = Pace::long_credit(
                        time,
                        queue.slots(),
                        ahead(&cx.settings),
                        self.round_trip(),
                    );
                    u64::from(queue.long_in_flight) < most
                })
        };
        Some(WorkerQueueId { group, index: self.groups[group].choose_queue(is_limited, fits)? })
    }

    /// `time_in_pack` is how long the task is expected to take. An SDK worker reports the start of
    /// a task that `is_limited`.
    pub(crate) fn forward(
        &mut self,
        (key, task): (TaskKey, &Task),
        id: WorkerQueueId,
        time_in_pack: Option<Micros>,
        is_limited: bool,
        cx: &mut Context,
    ) -> Ticket {
        let (ticket, now) = (cx.random.random::<Ticket>().max(1), cx.now);
        let life = FORWARD_LIFE + cx.settings.throttle_ahead.map_or(0, micros);
        let life = task.deadline_us.map_or(life, |deadline| life.min(deadline.saturating_sub(now)));
        let (queue, is_long) = (self.queue_mut(id), time_in_pack.is_some_and(Pace::is_long));
        queue.long_in_flight += u32::from(is_long);
        let number = if queue.is_packed() {
            // One that may have killed its worker must not take others with it.
            let time_in_pack = time_in_pack.filter(|_| task.interruptions == 0);
            let reports_start = is_limited || task.is_at_most_once();
            let assignment = messages::assignment(task, ticket, &cx.settings, reports_start);
            queue.push_packed(now, &assignment, time_in_pack, life)
        } else if queue.is_passthrough() {
            queue.push_message(now, ticket, messages::passthrough(task, &queue.name))
        } else {
            let outcomes = topology::outcomes_name(&cx.pool);
            let mut message = messages::plain(task, ticket, &queue.name, &outcomes, life);
            if queue.has_announced_slots() {
                let every = messages::heartbeat_ms(&cx.settings).cast_signed();
                message.properties.headers.set_integer(header::HEARTBEAT_MS, every);
            }
            queue.push_message(now, ticket, message)
        };
        let run = Forward {
            ticket,
            queue: id,
            number,
            order: task.order,
            forwarded: now,
            expires: Some(now + life),
            in_flight_then: queue.in_flight,
            is_long,
            is_short: time_in_pack.is_some() && !is_long,
            is_confirmed: false,
            is_at_most_once: task.is_at_most_once(),
            may_be_unsent: false,
            has_reported: false,
            units: None,
            progress: None,
            may_repeat: false,
            start: None,
            last_sign: now,
            is_start_observed: false,
        };
        *self.forwards.place(key) = Some(run);
        self.tickets.insert(ticket, key);
        cx.last_forward = now;
        ticket
    }

    /// Holds back the queue's unsent forwards until the present batch is journaled.
    pub(crate) fn await_journal(&mut self, id: WorkerQueueId, cx: &mut Context) {
        if !std::mem::replace(&mut self.queue_mut(id).awaits_journal, true) {
            cx.after_commit.forwards.push(id);
        }
    }

    /// If the task's forward is still held back, drops all that are. Returns their tasks, unstarted.
    pub(crate) fn drop_unsent_with(&mut self, task: TaskKey) -> Vec<TaskKey> {
        let Some(&Forward { queue, number, .. }) = self.forwards.get(task) else {
            return Vec::new();
        };
        let tickets = self.queue_mut(queue).drop_unsent_with(number);
        tickets.into_iter().filter_map(|ticket| self.task_with(ticket)).collect()
    }

    /// Drops every forward that is still held back. Returns their tasks, unstarted.
    pub(crate) fn drop_all_unsent(&mut self) -> Vec<TaskKey> {
        let queues = self.groups.iter_mut().flat_map(|group| &mut group.queues);
        let tickets = queues.flat_map(|queue| queue.drop_unsent_with(queue.last_number));
        tickets.filter_map(|ticket| self.tickets.get(&ticket).copied()).collect()
    }

    pub(crate) fn send_all(&mut self, cx: &mut Context) {
        for id in self.queue_ids() {
            if !self.queue(id).awaits_journal {
                self.send(id, cx);
            }
        }
    }

    pub(crate) fn send(&mut self, id: WorkerQueueId, cx: &mut Context) {
        let queue = self.queue_mut(id);
        queue.awaits_journal = false;
        let messages = queue.take_unsent();
        let operation = match queue.is_passthrough() {
            true => Operation::Passthrough(id, queue.last_number),
            false => Operation::Forward(id, queue.last_number),
        };
        if !messages.is_empty() {
            cx.outputs.push(Output::Publish(operation, messages));
        }
    }

    /// Returns the tasks that are still in flight. A queue's confirms must come in order.
    pub(crate) fn confirm(
        &mut self,
        id: WorkerQueueId,
        number: u64,
        cx: &mut Context,
    ) -> Vec<TaskKey> {
        let tickets = self.queue_mut(id).confirm(number);
        let tasks = Vec::from_iter(tickets.iter().filter_map(|it| self.tickets.get(it)).copied());
        tasks.iter().for_each(|&task| self.forwards[task].is_confirmed = true);
        cx.changes.tasks.extend(&tasks);
        if let Some(&last) = tasks.last() {
            self.round_trip.add(cx.now.saturating_sub(self.forwards[last].forwarded).min(SECOND));
        }
        tasks
    }

    /// Returns the tasks that are still in flight, and whether the framework's queue has stored each.
    pub(crate) fn confirm_passthrough(
        &mut self,
        id: WorkerQueueId,
        number: u64,
        confirms: &[Confirm],
    ) -> Vec<(TaskKey, bool)> {
        let queue = self.queue_mut(id);
        while queue.pop_through(number).is_some() {}
        let answers = queue.confirm(number).into_iter().zip(confirms);
        let tasks = answers.filter_map(|(it, confirm)| {
            Some((*self.tickets.get(&it)?, *confirm == Confirm::Stored))
        });
        let tasks = Vec::from_iter(tasks);
        if tasks.iter().any(|(_, is_stored)| !is_stored) {
            self.queue_mut(id).hold_until_next_look();
        }
        tasks
    }

    /// Whether no forward awaits its confirm, and no recall is wanted or under way.
    pub(crate) fn are_settled(&self) -> bool {
        self.queues().all(|it| it.recall == Recall::None && it.is_confirmed())
    }

    pub(crate) fn is_in_flight(&self, task: TaskKey) -> bool {
        self.forwards.get(task).is_some()
    }

    /// Whether the task is in flight, and is expected to take a few milliseconds at most.
    pub(crate) fn ends_soon(&self, task: TaskKey) -> bool {
        self.forwards.get(task).is_some_and(|run| run.is_short)
    }

    /// The tasks that no worker is known to have taken.
    pub(crate) fn untaken(&self) -> impl Iterator<Item = TaskKey> {
        let tickets = self.queues().flat_map(|queue| &queue.line).flat_map(|it| &it.tickets);
        tickets.filter_map(|&ticket| self.task_with(ticket))
    }

    /// The task's forward, if the journal may know of it.
    pub(crate) fn record(&self, task: TaskKey) -> Option<RunRecord> {
        let run = self.forwards.get(task).filter(|run| run.is_confirmed || run.is_at_most_once)?;
        Some(RunRecord {
            ticket: run.ticket,
            group: self.group_name(run.queue.group).to_string(),
            packed: self.queue(run.queue).is_packed(),
            number: run.number,
            forwarded_us: run.forwarded,
            started_us: run.start.map(|start| start.certain),
            limited: false,
            is_unconfirmed: !run.is_confirmed || run.may_be_unsent,
        })
    }

    /// Takes over an earlier owner's forward, and returns its group. Call it in order of number.
    pub(crate) fn restore(
        &mut self,
        (key, task): (TaskKey, &Task),
        record: &RunRecord,
        cx: &Context,
    ) -> Option<usize> {
        let RunRecord { ticket, number, forwarded_us, started_us, packed, .. } = *record;
        let group =
            Name::new(&record.group).ok().filter(|_| cx.settings.passthrough_queue.is_none())?;
        let id = WorkerQueueId {
            group: self.group_index(&group, cx),
            index: if packed { PACKED } else { PLAIN },
        };
        // The last owner's clock may have been ahead of this one.
        let (forwarded, started) = (forwarded_us.min(cx.now), started_us.map(|it| it.min(cx.now)));
        self.queue_mut(id).restore(number, started.is_none().then_some(ticket), forwarded);
        let run = Forward {
            ticket,
            queue: id,
            number,
            order: task.order,
            forwarded,
            expires: None,
            in_flight_then: 0,
            is_long: false,
            is_short: false,
            is_confirmed: true,
            is_at_most_once: task.is_at_most_once(),
            may_be_unsent: record.is_unconfirmed,
            has_reported: true,
            units: None,
            progress: None,
            may_repeat: false,
            start: started.map(|it| Start { likely: it, certain: it }),
            last_sign: cx.now,
            is_start_observed: started.is_some(),
        };
        *self.forwards.place(key) = Some(run);
        self.tickets.insert(ticket, key);
        Some(id.group)
    }
}
