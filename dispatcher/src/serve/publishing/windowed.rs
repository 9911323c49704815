//! Publishing to queues that have to take every message, however long that takes.
//!
//! They share one channel and take turns on it, so a flood for one is not ahead of the others.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tds_amqp::{self as amqp, Publisher, Window};
use tds_wire::{Confirm, Message};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{ConfirmProgress, ConfirmSender, confirm_channel, in_order, widening::Widening};

/// The most unconfirmed messages of a queue that is written in bulk. It leaves half the window free.
const BULK_SHARE: usize = 100;
/// A queue with this much unconfirmed gets no more. Sending copies a message, so a burst of large
/// ones would take twice its size in memory, and get there no sooner.
const BYTES_SHARE: usize = 8 << 20;

/// Messages for one queue or exchange go out in the order of the calls. Dropping the last clone
/// drops those that are still unsent.
#[derive(Clone)]
pub(in crate::serve) struct WindowedPublisher {
    unsent: mpsc::UnboundedSender<Unsent>,
    _task: Arc<AbortOnDropHandle<()>>,
}

struct Unsent {
    message: Message,
    answer: ConfirmSender,
    /// It waits while its destination has this many unconfirmed.
    share: usize,
}

/// What an unconfirmed message takes of its destination's shares.
struct Sent {
    destination: Arc<str>,
    bytes: usize,
}

impl WindowedPublisher {
    pub(in crate::serve) fn new(publisher: Publisher, progress: &ConfirmProgress) -> Self {
        Self::widening(publisher, progress, Widening::default())
    }

    pub(in crate::serve) fn widening(
        publisher: Publisher,
        progress: &ConfirmProgress,
        widening: Widening,
    ) -> Self {
        let (unsent, receiver) = mpsc::unbounded_channel();
        let task = crate::serve::spawn(deliver(
            Window::new(publisher),
            receiver,
            progress.clone(),
            widening,
        ));
        Self { unsent, _task: Arc::new(task) }
    }

    /// The broker's answer for each.
    pub(in crate::serve) fn confirm_each(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<Vec<Confirm>>> + use<> {
        in_order(messages.into_iter().map(|it| self.publish(it, usize::MAX)).collect())
    }

    /// Fails unless queues have all the messages.
    pub(in crate::serve) fn store_all(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<()>> + use<> {
        self.store(messages, usize::MAX)
    }

    /// The same for messages that can wait, such as dead letters: others go out at once beside them.
    pub(in crate::serve) fn store_in_bulk(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<()>> + use<> {
        self.store(messages, BULK_SHARE)
    }

    fn store(
        &self,
        messages: Vec<Message>,
        share: usize,
    ) -> impl Future<Output = amqp::Result<()>> + use<> {
        let send = |message: Message| (message.routing_key.clone(), self.publish(message, share));
        amqp::all_stored(messages.into_iter().map(send).collect())
    }

    fn publish(
        &self,
        message: Message,
        share: usize,
    ) -> impl Future<Output = amqp::Result<Confirm>> + use<> {
        let (answer, answered) = confirm_channel();
        let _ = self.unsent.send(Unsent { message, answer, share });
        answered
    }
}

async fn deliver(
    mut window: Window<(Sent, ConfirmSender, Instant)>,
    mut unsent: mpsc::UnboundedReceiver<Unsent>,
    progress: ConfirmProgress,
    mut widening: Widening,
) {
    let mut turns = RoundRobin::default();
    loop {
        tokio::select! {
            biased;
            ((message, answer, sent), confirm) = window.confirmed() => {
                if matches!(confirm, Ok(Confirm::Stored)) {
                    // Results travel on the shared connection, which another says nothing about.
                    if widening.is_shared() {
                        progress.note_confirmed(sent);
                    }
                    widening.note_confirm(sent.elapsed());
                }
                turns.confirmed(message);
                let _ = answer.send(confirm);
            }
            () = widening.connected() => {}
            next = unsent.recv() => match next {
                Some(next) => turns.push(next),
                None => return,
            }
        }
        std::iter::from_fn(|| unsent.try_recv().ok()).for_each(|next| turns.push(next));
        if !widening.prepare(&mut window) {
            continue;
        }
        while window.has_room()
            && let Some((sent, next)) = turns.pop()
        {
            window.send(next.message, (sent, next.answer, Instant::now()));
        }
        if !turns.order.is_empty() {
            widening.note_full_window();
        }
    }
}

/// The unsent messages, by destination.
#[derive(Default)]
struct RoundRobin {
    destinations: HashMap<Arc<str>, Destination>,
    /// Exactly the destinations that may send.
    order: VecDeque<Arc<str>>,
}

#[derive(Default)]
struct Destination {
    waiting: VecDeque<Unsent>,
    unconfirmed: usize,
    unconfirmed_bytes: usize,
}

impl Destination {
    fn may_send(&self) -> bool {
        self.unconfirmed_bytes < BYTES_SHARE
            && self.waiting.front().is_some_and(|next| self.unconfirmed < next.share)
    }
}

impl RoundRobin {
    fn push(&mut self, next: Unsent) {
        let Message { exchange, routing_key, .. } = &next.message;
        let destination: Arc<str> =
            if exchange.is_empty() { routing_key } else { exchange }.as_str().into();
        let state = self.destinations.entry(destination.clone()).or_default();
        let had_turn = state.may_send();
        state.waiting.push_back(next);
        self.order.extend((!had_turn && state.may_send()).then_some(destination));
    }

    fn pop(&mut self) -> Option<(Sent, Unsent)> {
        let destination = self.order.pop_front()?;
        let state = self.destinations.get_mut(&destination)?;
        let next = state.waiting.pop_front()?;
        let bytes = next.message.body.len();
        state.unconfirmed += 1;
        state.unconfirmed_bytes += bytes;
        self.order.extend(state.may_send().then(|| destination.clone()));
        Some((Sent { destination, bytes }, next))
    }

    fn confirmed(&mut self, Sent { destination, bytes }: Sent) {
        let Some(state) = self.destinations.get_mut(&destination) else { return };
        let had_turn = state.may_send();
        state.unconfirmed -= 1;
        state.unconfirmed_bytes -= bytes;
        self.order.extend((!had_turn && state.may_send()).then(|| destination.clone()));
        if state.unconfirmed == 0 && state.waiting.is_empty() {
            self.destinations.remove(&destination);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(turns: &mut RoundRobin, queue: &str, count: usize, share: usize) {
        for number in 0..count {
            let message = Message::to_queue(queue, Default::default(), format!("{queue}{number}"));
            turns.push(Unsent { message, answer: confirm_channel().0, share });
        }
    }

    fn confirm(turns: &mut RoundRobin, queue: &str) {
        turns.confirmed(Sent { destination: queue.into(), bytes: queue.len() + 1 });
    }

    fn pop_all(turns: &mut RoundRobin) -> Vec<String> {
        let unsent = std::iter::from_fn(|| turns.pop());
        unsent.map(|(_, it)| String::from_utf8_lossy(&it.message.body).into()).collect()
    }

    #[test]
    fn queues_take_turns_and_each_keeps_its_order() {
        let mut turns = RoundRobin::default();
        push(&mut turns, "a", 4, usize::MAX);
        push(&mut turns, "b", 2, usize::MAX);
        assert_eq!(pop_all(&mut turns), ["a0", "b0", "a1", "b1", "a2", "a3"]);
    }

    #[test]
    fn a_large_message_holds_back_only_its_own_queue_until_it_is_confirmed() {
        let mut turns = RoundRobin::default();
        let message = Message::to_queue("lane", Default::default(), vec![0; BYTES_SHARE]);
        turns.push(Unsent { message, answer: confirm_channel().0, share: usize::MAX });
        ["lane", "work"].into_iter().for_each(|queue| push(&mut turns, queue, 1, usize::MAX));
        let (large, _) = turns.pop().unwrap();
        assert_eq!(pop_all(&mut turns), ["work0"]);
        turns.confirmed(large);
        assert_eq!(pop_all(&mut turns), ["lane0"]);
    }

    #[test]
    fn a_queue_at_its_share_waits_for_a_confirm_and_the_others_do_not() {
        let mut turns = RoundRobin::default();
        push(&mut turns, "dead", 3, 2);
        assert_eq!(pop_all(&mut turns), ["dead0", "dead1"]);
        push(&mut turns, "work", 1, usize::MAX);
        assert_eq!(pop_all(&mut turns), ["work0"]);
        confirm(&mut turns, "dead");
        assert_eq!(pop_all(&mut turns), ["dead2"]);
        ["dead", "dead", "work"].into_iter().for_each(|queue| confirm(&mut turns, queue));
        assert!(turns.destinations.is_empty());
    }
}
