//! One worker queue, and the owner's picture of what is in it.
//!
//! The queue is FIFO and tds is its only publisher. So the owner keeps a *line* of the messages
//! that no worker is known to have taken, and the queue's depth says where the line really begins.

use std::collections::VecDeque;

use tds_scheduler::{Ahead, Allowance, Look, MILLISECOND, Micros, Pace, SlotEstimate};
use tds_wire::{
    Message,
    amqp::QueueState,
    pack::{self, Pack},
    record::{Assignment, Ticket},
};

use crate::{forward, probe::Probe};

/// However short its tasks, no more than this waits in a worker queue.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const LINE_IS_NEW_FOR: Micros = 200 * MILLISECOND;

#[derive(Debug)]
pub(crate) enum Workers {
    Plain(SlotEstimate),
    /// The slots that they have announced, and how many they are.
    Sdk {
        slots: u32,
        announced: u32,
    },
    Passthrough(Allowance),
}

/// One message in the line.
#[derive(Debug, Default)]
pub(crate) struct Forward {
    pub(crate) number: u64,
    pub(crate) tickets: Vec<Ticket>,
    pub(crate) bytes: usize,
    pub(crate) sent: Micros,
    /// When a slot seemed to come free for it.
    pub(crate) likely_start: Option<Micros>,
}

/// The pack that is being filled. It is the last message in the line.
#[derive(Debug)]
struct OpenPack {
    pack: Pack,
    run_time: Micros,
    time_to_live: Micros,
}

#[derive(Debug)]
pub(crate) struct Outlet {
    pub(crate) queue: String,
    pub(crate) workers: Workers,
    pub(crate) pace: Pace,
    /// These two as of the last look.
    pub(crate) consumers: u32,
    pub(crate) depth: u32,
    pub(crate) in_flight: u32,
    /// How many more tasks it may be given in this turn.
    pub(crate) room: u64,
    pub(crate) line: VecDeque<Forward>,
    pub(crate) queued_tasks: u32,
    queued_bytes: usize,
    /// How many at the front of the line have a likely start.
    guessed: usize,
    pub(crate) last_number: u64,
    pub(crate) confirmed_number: u64,
    /// The tickets of each publish that awaits its confirm.
    pub(crate) unconfirmed: VecDeque<Vec<Ticket>>,
    open: Option<OpenPack>,
    unsent: Vec<Message>,
    /// Whether the unsent messages wait for the journal.
    pub(crate) withheld: bool,
    pub(crate) recalling: bool,
    /// What was confirmed when the recall's last fetch was asked for.
    pub(crate) recall_covers: u64,
    pub(crate) probe: Probe,
    /// What was confirmed when the look under way was asked for.
    probed_number: u64,
    /// When the line was last seen to be waiting.
    seen_waiting: Micros,
    pub(crate) doubted: bool,
    /// Since when the queue has had neither messages nor consumers, with tasks in flight.
    pub(crate) deserted_since: Option<Micros>,
}

impl Outlet {
    pub(crate) fn new(queue: String, workers: Workers) -> Self {
        Self {
            queue,
            workers,
            pace: Pace::default(),
            consumers: 0,
            depth: 0,
            in_flight: 0,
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
            withheld: false,
            recalling: false,
            recall_covers: 0,
            probe: Probe::default(),
            probed_number: 0,
            seen_waiting: 0,
            doubted: false,
            deserted_since: None,
        }
    }

    pub(crate) fn is_packed(&self) -> bool {
        matches!(self.workers, Workers::Sdk { .. })
    }

    pub(crate) fn is_passthrough(&self) -> bool {
        matches!(self.workers, Workers::Passthrough(_))
    }

    pub(crate) fn slots(&self) -> u32 {
        match self.workers {
            Workers::Plain(ref estimate) => estimate.slots(),
            // A worker that has died is still announced, and one that has just come is not yet.
            Workers::Sdk { slots, announced } if announced > self.consumers => {
                (u64::from(slots) * u64::from(self.consumers) / u64::from(announced)) as u32
            }
            Workers::Sdk { slots, .. } => slots,
            Workers::Passthrough(_) => 0,
        }
    }

    pub(crate) fn credit(
        &self,
        now: Micros,
        ahead: Ahead,
        round_trip: Micros,
        most_buffered: usize,
    ) -> u64 {
        match &self.workers {
            // A look must count every forward, so the two take turns.
            Workers::Passthrough(_) if self.probe.is_pending() || self.in_flight > 0 => 0,
            Workers::Passthrough(allowance) => allowance.available(),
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

    pub(crate) fn has_room(&self) -> bool {
        self.room > 0 && self.queued_bytes < MAX_QUEUED_BYTES
    }

    /// Adds a task in a message of its own. Returns the message's number.
    pub(crate) fn push_message(&mut self, now: Micros, ticket: Ticket, message: Message) -> u64 {
        if let Workers::Passthrough(allowance) = &mut self.workers {
            allowance.spend();
        }
        self.extend_line(now);
        self.count_in(ticket, message.body.len());
        self.unsent.push(message);
        self.last_number
    }

    /// Adds a task to the open pack if it fits there, else to a new one. Returns the pack's number.
    /// A task whose `run_time` is not given travels alone.
    pub(crate) fn push_packed(
        &mut self,
        now: Micros,
        assignment: &Assignment,
        run_time: Option<Micros>,
        time_to_live: Micros,
    ) -> u64 {
        let size = assignment.body.len() + assignment.properties.len();
        let run_time = run_time.unwrap_or(Micros::MAX);
        let fits = |open: &OpenPack| {
            open.time_to_live == time_to_live
                && open.pack.has_room_for(size)
                && !Pace::pack_is_full(open.pack.len(), open.run_time.saturating_add(run_time))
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

    /// Puts a task that an earlier owner forwarded back in the line. Call it in order of number.
    pub(crate) fn restore(&mut self, number: u64, ticket: Ticket, sent: Micros) {
        if self.line.back().is_none_or(|last| last.number != number) {
            self.line.push_back(Forward { number, sent, ..Forward::default() });
        }
        self.count_in(ticket, 0);
    }

    fn extend_line(&mut self, now: Micros) {
        self.last_number += 1;
        let has_slot = self.guessed == self.line.len() && self.in_flight < self.slots();
        self.guessed += usize::from(has_slot);
        let likely_start = has_slot.then_some(now);
        self.line.push_back(Forward {
            number: self.last_number,
            sent: now,
            likely_start,
            ..Forward::default()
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
            properties.expiration = forward::expiration(open.time_to_live);
            self.unsent.push(Message::to_queue(&self.queue, properties, open.pack.finish()));
        }
    }

    pub(crate) fn take_unsent(&mut self) -> Vec<Message> {
        self.close_pack();
        std::mem::take(&mut self.unsent)
    }

    /// The tickets in the last `messages` of the line, oldest first, as their confirms come.
    pub(crate) fn last_tickets(&self, messages: usize) -> Vec<Ticket> {
        let last = self.line.range(self.line.len().saturating_sub(messages)..);
        last.flat_map(|forward| &forward.tickets).copied().collect()
    }

    /// Whether a task has been forwarded lately, so that the queue's depth is likely to be moving.
    pub(crate) fn line_is_new(&self, now: Micros) -> bool {
        self.line.back().is_some_and(|last| now < last.sent + LINE_IS_NEW_FOR)
    }

    /// The framework's queue is missing or full.
    pub(crate) fn hold_until_next_look(&mut self) {
        if let Workers::Passthrough(allowance) = &mut self.workers {
            (*allowance, self.consumers) = (Allowance::default(), 0);
        }
    }

    /// A worker has finished a task, so the next in line starts now.
    pub(crate) fn slot_freed(&mut self, now: Micros) {
        if let Some(next) = self.line.get_mut(self.guessed) {
            next.likely_start = Some(now);
            self.guessed += 1;
        }
    }

    /// Takes the first message off the line if its number is at most `number`.
    pub(crate) fn pop_through(&mut self, number: u64) -> Option<Forward> {
        let mut forward = self.line.pop_front_if(|first| first.number <= number)?;
        forward.likely_start.get_or_insert(forward.sent.max(self.seen_waiting));
        self.guessed = self.guessed.saturating_sub(1);
        self.queued_tasks -= forward.tickets.len() as u32;
        self.queued_bytes -= forward.bytes;
        Some(forward)
    }

    pub(crate) fn ask_look(&mut self, now: Micros) {
        self.probe.ask(now);
        self.probed_number = self.confirmed_number;
    }

    /// The number of the last message that a queue of this depth can no longer hold.
    pub(crate) fn taken_through(&self, depth: u32) -> u64 {
        self.probed_number.saturating_sub(depth.into())
    }

    /// A queue that is slow to answer reports no messages and no consumers. So that its workers
    /// have all gone is believed only the second time.
    pub(crate) fn doubts(&mut self, state: Option<&QueueState>) -> bool {
        let is_blank = state.is_some_and(|state| state.ready == 0 && state.consumers == 0);
        self.doubted = is_blank && self.consumers > 0 && !self.doubted;
        if self.doubted {
            self.probe.answered();
            self.probe.hasten();
        }
        self.doubted
    }

    /// Learns from a look. The line must already be cut to [`Self::taken_through`].
    pub(crate) fn looked(
        &mut self,
        now: Micros,
        state: Option<&QueueState>,
        wanted_more: bool,
        ahead: Ahead,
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
        let taken = self.in_flight.saturating_sub(self.queued_tasks);
        let per_second = self.pace.per_second(now);
        match &mut self.workers {
            Workers::Plain(estimate) => {
                estimate.looked(now, Look { consumers, queued, taken, wanted_more, per_second });
            }
            Workers::Passthrough(allowance) => {
                allowance.looked(now, queued.into(), consumers, ahead)
            }
            Workers::Sdk { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tds_wire::Properties;

    use super::*;

    fn outlet() -> Outlet {
        Outlet::new("queue".into(), Workers::Plain(SlotEstimate::default()))
    }

    fn forward(outlet: &mut Outlet, ticket: Ticket) {
        let message = Message::to_queue("queue", Properties::default(), Vec::<u8>::new());
        outlet.push_message(0, ticket, message);
    }

    #[test]
    fn tickets_are_in_the_order_of_their_messages() {
        let mut outlet = outlet();
        (1..=4).for_each(|ticket| forward(&mut outlet, ticket));
        assert_eq!(outlet.last_tickets(3), [2, 3, 4]);
    }

    #[test]
    fn a_queue_is_deserted_only_from_when_tasks_are_missing() {
        let (mut outlet, empty) = (outlet(), QueueState::default());
        outlet.looked(1, Some(&empty), false, Ahead::Auto);
        forward(&mut outlet, 1);
        outlet.looked(2, Some(&empty), false, Ahead::Auto);
        assert_eq!(outlet.deserted_since, Some(2));
    }
}
