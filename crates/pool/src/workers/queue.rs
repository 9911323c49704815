//! One worker queue, and the owner's picture of what is in it.
//!
//! The queue is FIFO and tds is its only publisher. So the owner keeps a *line* of the messages
//! that no worker is known to have taken, and the queue's depth says where the line really begins.

use std::collections::VecDeque;

use tds_scheduler::{
    Ahead, Allowance, Capacity, Look, MILLISECOND, Micros, Pace, SlotEstimate, Sojourn, seconds,
};
use tds_wire::{
    Message, QueueState,
    pack::{self, Pack},
    record::{Assignment, Ticket},
};

use super::{consumers::Consumers, messages};
use crate::{keys::DomainKey, probe::Probe};

/// However short its tasks, no more than this waits in a worker queue.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const LINE_IS_NEW_FOR: Micros = 200 * MILLISECOND;

#[derive(Debug)]
pub(super) enum WorkerKind {
    Plain(SlotEstimate),
    /// The slots that they have announced, and how many they are.
    Sdk {
        slots: u32,
        announced: u32,
    },
    Passthrough(Allowance),
}

/// What plain workers have announced. They may take more tasks than they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Announced {
    pub(super) workers: u32,
    pub(super) consumers: u32,
    pub(super) slots: u32,
    /// The consumers of those that drain. The broker may count them while they hold a task.
    pub(super) leaving: u32,
}

/// Taking back all that waits in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recall {
    None,
    /// It begins once every forward is confirmed.
    Wanted,
    UnderWay,
}

/// One message in the line.
#[derive(Debug, Default)]
pub(super) struct QueuedMessage {
    pub(super) number: u64,
    pub(super) tickets: Vec<Ticket>,
    pub(super) bytes: usize,
    pub(super) sent: Micros,
    /// When a slot seemed to come free for it.
    pub(super) likely_start: Option<Micros>,
}

/// The pack that is being filled. It is the last message in the line.
#[derive(Debug)]
struct OpenPack {
    pack: Pack,
    run_time: Micros,
    time_to_live: Micros,
}

#[derive(Debug)]
pub(super) struct WorkerQueue {
    pub(super) name: String,
    pub(super) workers: WorkerKind,
    pub(super) announced: Announced,
    pub(super) pace: Pace,
    /// The consumers and the depth are those of the last look.
    pub(super) consumers: u32,
    pub(super) depth: u32,
    pub(super) in_flight: u32,
    /// How many of those are expected to run for long.
    pub(super) long_in_flight: u32,
    /// How many more tasks it may be given in this turn.
    pub(super) room: u64,
    pub(super) line: VecDeque<QueuedMessage>,
    pub(super) queued_tasks: u32,
    queued_bytes: usize,
    /// How many at the front of the line have a likely start.
    guessed: usize,
    pub(super) last_number: u64,
    pub(super) confirmed_number: u64,
    /// The tickets of each publish that awaits its confirm.
    unconfirmed: VecDeque<Vec<Ticket>>,
    open: Option<OpenPack>,
    unsent: Vec<Message>,
    /// Whether the unsent messages wait for the journal.
    pub(super) awaits_journal: bool,
    pub(super) recall: Recall,
    /// The number of the last message with a task that has been cancelled, and that task's domain.
    pub(super) cancelled: Option<(u64, DomainKey)>,
    pub(super) counted: Consumers,
    pub(super) capacity: Capacity,
    /// The name that a plain worker last gave.
    pub(super) worker_name: Option<String>,
    pub(super) probe: Probe,
    /// What was confirmed when the look under way was asked for.
    probed_number: u64,
    /// When the line was last seen to be waiting.
    seen_waiting: Micros,
    pub(super) doubted: bool,
    /// Since when the queue has had neither messages nor consumers, with tasks in flight.
    pub(super) deserted_since: Option<Micros>,
}

impl WorkerQueue {
    pub(super) fn new(name: String, workers: WorkerKind) -> Self {
        Self {
            name,
            workers,
            announced: Announced::default(),
            pace: Pace::default(),
            consumers: 0,
            depth: 0,
            in_flight: 0,
            long_in_flight: 0,
            room: 0,
            line: VecDeque::new(),
            queued_tasks: 0,
            queued_bytes: 0,
            guessed: 0,
            last_number: 0,
            confirmed_number: 0,
            unconfirmed: VecDeque::new(),
            open: None,
            unsent: Vec::new(),
            awaits_journal: false,
            recall: Recall::None,
            cancelled: None,
            counted: Consumers::default(),
            capacity: Capacity::default(),
            worker_name: None,
            probe: Probe::default(),
            probed_number: 0,
            seen_waiting: 0,
            doubted: false,
            deserted_since: None,
        }
    }

    pub(super) fn is_packed(&self) -> bool {
        matches!(self.workers, WorkerKind::Sdk { .. })
    }

    pub(super) fn is_passthrough(&self) -> bool {
        matches!(self.workers, WorkerKind::Passthrough(_))
    }

    /// Whether its slots need not be estimated, because all its workers have said what they have.
    pub(super) fn has_announced_slots(&self) -> bool {
        self.is_packed()
            || self.announced.consumers + self.announced.leaving >= self.consumers.max(1)
    }

    /// A worker that has announced itself may have several consumers.
    pub(super) fn worker_count(&self) -> u32 {
        let Announced { workers, consumers, leaving, .. } = self.announced;
        self.share_of_announced(workers) + self.consumers.saturating_sub(consumers + leaving)
    }

    /// A worker that has died is still announced for a while.
    fn share_of_announced(&self, count: u32) -> u32 {
        let announced = u64::from(self.announced.consumers);
        (u64::from(count) * announced.min(self.consumers.into())).div_ceil(announced.max(1)) as u32
    }

    pub(super) fn slots(&self) -> u32 {
        match self.workers {
            WorkerKind::Plain(_) if self.has_announced_slots() => {
                self.share_of_announced(self.announced.slots)
            }
            WorkerKind::Plain(ref estimate) => estimate.slots().max(self.announced.slots),
            // A worker that has died is still announced, and one that has just come is not yet.
            WorkerKind::Sdk { slots, announced } if announced > self.consumers => {
                (u64::from(slots) * u64::from(self.consumers) / u64::from(announced)) as u32
            }
            WorkerKind::Sdk { slots, .. } => slots,
            WorkerKind::Passthrough(_) => 0,
        }
    }

    pub(super) fn exact_slots(&self) -> Option<u32> {
        match self.workers {
            WorkerKind::Plain(_) if self.consumers > 0 && !self.has_announced_slots() => {
                self.capacity.slots()
            }
            _ => Some(self.slots()),
        }
    }

    /// The tasks that workers are known to have taken.
    pub(super) fn taken(&self) -> u32 {
        self.in_flight.saturating_sub(self.queued_tasks)
    }

    pub(super) fn credit(
        &self,
        now: Micros,
        ahead: Ahead,
        round_trip: Micros,
        most_buffered: usize,
    ) -> u64 {
        match &self.workers {
            // A look must count every forward, so the two take turns.
            WorkerKind::Passthrough(_) if self.probe.is_pending() || self.in_flight > 0 => 0,
            WorkerKind::Passthrough(allowance) => allowance.available(),
            _ => {
                let slots = self.slots();
                let least = if self.is_packed() { self.pace.small_packs(slots) } else { 0 };
                self.pace
                    .credit(now, slots, ahead, round_trip)
                    .max(least)
                    .min(u64::from(slots) + most_buffered as u64)
            }
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.room > 0 && self.queued_bytes < MAX_QUEUED_BYTES
    }

    /// Adds a task in a message of its own. Returns the message's number.
    pub(super) fn push_message(&mut self, now: Micros, ticket: Ticket, message: Message) -> u64 {
        if let WorkerKind::Passthrough(allowance) = &mut self.workers {
            allowance.spend();
        }
        self.extend_line(now);
        self.count_in(ticket, message.body.len());
        self.unsent.push(message);
        self.last_number
    }

    /// Adds a task to the open pack if it fits there, else to a new one. Returns the pack's number.
    /// A task whose `run_time` is not given travels alone.
    pub(super) fn push_packed(
        &mut self,
        now: Micros,
        assignment: &Assignment,
        run_time: Option<Micros>,
        time_to_live: Micros,
    ) -> u64 {
        let size = assignment.body.len() + assignment.properties.len();
        let run_time = run_time.unwrap_or(Micros::MAX);
        let slots_each = self.slots() / self.consumers.max(1);
        let fits = |open: &OpenPack| {
            open.time_to_live == time_to_live
                && open.pack.has_room_for(size)
                && !Pace::pack_is_full(
                    open.pack.len(),
                    open.run_time.saturating_add(run_time),
                    slots_each,
                )
        };
        if !self.open.as_ref().is_some_and(fits) {
            self.close_pack();
            self.extend_line(now);
        }
        let open =
            self.open.get_or_insert(OpenPack { pack: Pack::default(), run_time: 0, time_to_live });
        open.pack.push(assignment);
        open.run_time = open.run_time.saturating_add(run_time);
        self.count_in(assignment.ticket, size);
        self.last_number
    }

    /// Counts a task that an earlier owner forwarded. With a ticket, it is still in the line. Call it
    /// in order of number.
    pub(super) fn restore(&mut self, number: u64, ticket: Option<Ticket>, sent: Micros) {
        (self.last_number, self.confirmed_number) = (number, number);
        let Some(ticket) = ticket else { return self.in_flight += 1 };
        if self.line.back().is_none_or(|last| last.number != number) {
            self.line.push_back(QueuedMessage { number, sent, ..QueuedMessage::default() });
        }
        self.count_in(ticket, 0);
    }

    fn extend_line(&mut self, now: Micros) {
        self.last_number += 1;
        let has_slot = self.guessed == self.line.len() && self.in_flight < self.slots();
        self.guessed += usize::from(has_slot);
        let likely_start = has_slot.then_some(now);
        self.line.push_back(QueuedMessage {
            number: self.last_number,
            sent: now,
            likely_start,
            ..QueuedMessage::default()
        });
    }

    fn count_in(&mut self, ticket: Ticket, bytes: usize) {
        if let Some(forward) = self.line.back_mut() {
            forward.tickets.push(ticket);
            forward.bytes += bytes;
        }
        self.queued_tasks += 1;
        self.queued_bytes += bytes;
        self.in_flight += 1;
        self.room = self.room.saturating_sub(1);
    }

    fn close_pack(&mut self) {
        if let Some(mut open) = self.open.take() {
            let mut properties = pack::properties();
            properties.expiration = messages::expiration(open.time_to_live);
            self.unsent.push(Message::to_queue(&self.name, properties, open.pack.finish()));
        }
    }

    pub(super) fn take_unsent(&mut self) -> Vec<Message> {
        self.close_pack();
        if !self.unsent.is_empty() {
            let last = self.line.range(self.line.len().saturating_sub(self.unsent.len())..);
            self.unconfirmed
                .push_back(last.flat_map(|forward| &forward.tickets).copied().collect());
        }
        std::mem::take(&mut self.unsent)
    }

    /// Drops the unsent messages, if the one with this number is among them. Returns their tickets.
    pub(super) fn drop_unsent_with(&mut self, number: u64) -> Vec<Ticket> {
        let count = self.unsent.len() + usize::from(self.open.is_some());
        if number + count as u64 <= self.last_number {
            return Vec::new();
        }
        (self.unsent, self.open) = Default::default();
        self.last_number -= count as u64;
        let dropped = self.line.split_off(self.line.len().saturating_sub(count));
        self.guessed = self.guessed.min(self.line.len());
        self.queued_bytes -= dropped.iter().map(|forward| forward.bytes).sum::<usize>();
        let tickets = Vec::from_iter(dropped.into_iter().flat_map(|forward| forward.tickets));
        self.queued_tasks -= tickets.len() as u32;
        tickets
    }

    /// The oldest publish, which ended with this number, is confirmed. Returns its tickets in order.
    pub(super) fn confirm(&mut self, number: u64) -> Vec<Ticket> {
        self.confirmed_number = number;
        self.unconfirmed.pop_front().unwrap_or_default()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.confirmed_number == self.last_number
    }

    /// Has all that waits in the queue taken back, if anything might wait there.
    pub(super) fn want_recall(&mut self) {
        if !self.line.is_empty() && self.recall == Recall::None && !self.is_passthrough() {
            self.recall = Recall::Wanted;
        }
    }

    /// Whether a task has been forwarded lately, so that the queue's depth is likely to be moving.
    pub(super) fn line_is_new(&self, now: Micros) -> bool {
        self.line.back().is_some_and(|last| now < last.sent + LINE_IS_NEW_FOR)
    }

    /// The framework's queue is missing or full.
    pub(super) fn hold_until_next_look(&mut self) {
        if let WorkerKind::Passthrough(allowance) = &mut self.workers {
            (*allowance, self.consumers) = (Allowance::default(), 0);
        }
    }

    /// A worker has sent an outcome, with this `app_id`.
    pub(super) fn hear_from(&mut self, name: &str) {
        self.counted.heard();
        if !self.is_packed() && !name.is_empty() && self.worker_name.as_deref() != Some(name) {
            self.worker_name = Some(name.to_owned());
        }
    }

    /// A task has run to its end. `load` is what was in flight just after it was `forwarded`.
    pub(super) fn count_finished(
        &mut self,
        now: Micros,
        run_us: Micros,
        forwarded: Micros,
        load: u32,
    ) {
        self.pace.finished(now, run_us);
        let WorkerKind::Plain(estimate) = &mut self.workers else { return };
        estimate.finished(now, Sojourn { forwarded, load });
        // Its slot is free, so the next in line starts now.
        if let Some(next) = self.line.get_mut(self.guessed) {
            next.likely_start = Some(now);
            self.guessed += 1;
        }
    }

    /// Takes the first message off the line if its number is at most `number`.
    pub(super) fn pop_through(&mut self, number: u64) -> Option<QueuedMessage> {
        let mut forward = self.line.pop_front_if(|first| first.number <= number)?;
        forward.likely_start.get_or_insert(forward.sent.max(self.seen_waiting));
        self.guessed = self.guessed.saturating_sub(1);
        self.queued_tasks -= forward.tickets.len() as u32;
        self.queued_bytes -= forward.bytes;
        Some(forward)
    }

    pub(super) fn ask_look(&mut self, now: Micros) {
        self.probe.ask(now);
        self.probed_number = self.confirmed_number;
    }

    /// Whether the last look was asked for after the broker had confirmed this message.
    pub(super) fn was_looked_at_since(&self, number: u64) -> bool {
        self.probed_number >= number
    }

    /// The number of the last message that a queue of this depth can no longer hold.
    pub(super) fn taken_through(&self, depth: u32) -> u64 {
        self.probed_number.saturating_sub(depth.into())
    }

    /// A queue that is slow to answer reports no messages and no consumers. So that its workers
    /// have all gone is believed only the second time.
    pub(super) fn doubts(&mut self, state: Option<&QueueState>) -> bool {
        let is_blank = state.is_some_and(|state| state.ready == 0 && state.consumers == 0);
        self.doubted = is_blank && self.consumers > 0 && !self.doubted;
        if self.doubted {
            self.probe.answered();
            self.probe.hasten();
        }
        self.doubted
    }

    /// Learns from a look. The line must already be cut to [`Self::taken_through`].
    pub(super) fn looked(
        &mut self,
        now: Micros,
        state: Option<&QueueState>,
        wanted_more: bool,
        ahead: Ahead,
        round_trip: Micros,
    ) {
        self.probe.answered();
        let Some(state) = state else { return self.hold_until_next_look() };
        (self.consumers, self.depth) = (state.consumers, state.ready);
        let deserted = state.consumers == 0 && state.ready == 0 && self.in_flight > 0;
        self.deserted_since = self.deserted_since.or(Some(now)).filter(|_| deserted);
        if state.ready > 0 && self.probed_number == self.confirmed_number {
            self.line.iter_mut().take(self.guessed).for_each(|forward| forward.likely_start = None);
            (self.guessed, self.seen_waiting) = (0, now);
        }
        let (consumers, queued) = (state.consumers, state.ready);
        let taken = self.taken();
        let per_second = self.pace.per_second(now);
        match &mut self.workers {
            WorkerKind::Plain(estimate) => {
                estimate.looked(now, Look { consumers, queued, taken, wanted_more, per_second });
                let over = per_second * seconds(round_trip / 2);
                self.capacity.looked(now, consumers, (queued > 0).then_some((taken, over)));
            }
            WorkerKind::Passthrough(allowance) => {
                allowance.looked(now, queued.into(), consumers, ahead)
            }
            WorkerKind::Sdk { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tds_wire::Properties;

    use super::*;

    fn queue() -> WorkerQueue {
        WorkerQueue::new("queue".into(), WorkerKind::Plain(SlotEstimate::default()))
    }

    fn forward(queue: &mut WorkerQueue, ticket: Ticket) {
        let message = Message::to_queue("queue", Properties::default(), Vec::<u8>::new());
        queue.push_message(0, ticket, message);
    }

    #[test]
    fn tickets_are_in_the_order_of_their_messages() {
        let mut queue = queue();
        for tickets in [1..=1, 2..=4] {
            tickets.for_each(|ticket| forward(&mut queue, ticket));
            queue.take_unsent();
        }
        assert_eq!([queue.confirm(1), queue.confirm(4)], [vec![1], vec![2, 3, 4]]);
    }

    #[test]
    fn a_queue_is_deserted_only_from_when_tasks_are_missing() {
        let (mut queue, empty) = (queue(), QueueState::default());
        queue.looked(1, Some(&empty), false, Ahead::Auto, 0);
        forward(&mut queue, 1);
        queue.looked(2, Some(&empty), false, Ahead::Auto, 0);
        assert_eq!(queue.deserted_since, Some(2));
    }
}
