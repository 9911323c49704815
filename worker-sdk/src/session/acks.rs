//! Acknowledging packs, at once or later.

use std::sync::{Arc, Mutex};

use tds_amqp::Channel;

use crate::lock;

/// The acknowledgements of one consumer.
pub(super) struct ConsumerAcks {
    pub(super) channel: Channel,
    pub(super) prefetch: u16,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Deliveries whose acknowledgement has not been sent.
    unacked: usize,
    /// The acknowledgements that are due, while they are paused.
    paused: Option<Vec<u64>>,
}

impl ConsumerAcks {
    pub(super) fn new(channel: Channel, prefetch: u16) -> Arc<Self> {
        Arc::new(Self { channel, prefetch, state: Mutex::default() })
    }

    pub(super) fn delivered(&self) {
        lock(&self.state).unacked += 1;
    }

    pub(super) fn ack(&self, tag: u64) {
        let mut state = lock(&self.state);
        match &mut state.paused {
            Some(due) => due.push(tag),
            None => {
                state.unacked -= 1;
                self.channel.ack(tag);
            }
        }
    }

    /// Lets the consumer fill its prefetch. Once it has, no pack is on its way, and none will be
    /// until [`Self::resume`]. Says whether it has.
    pub(super) fn pause_until_full(&self) -> bool {
        let mut state = lock(&self.state);
        state.paused.get_or_insert_default();
        state.unacked >= self.prefetch.into()
    }

    pub(super) fn is_paused(&self) -> bool {
        lock(&self.state).paused.is_some()
    }

    pub(super) fn resume(&self) {
        let due = lock(&self.state).paused.take();
        due.into_iter().flatten().for_each(|tag| self.ack(tag));
    }
}

/// The acknowledgements of packs that a busy worker handed back. Each would bring another pack to
/// hand back, so they wait for a free slot.
#[derive(Default)]
pub(super) struct HeldAcks(Mutex<Vec<(Arc<ConsumerAcks>, u64)>>);

impl HeldAcks {
    pub(super) fn hold(&self, acks: Arc<ConsumerAcks>, tag: u64) {
        lock(&self.0).push((acks, tag));
    }

    pub(super) fn release(&self) {
        lock(&self.0).drain(..).for_each(|(acks, tag)| acks.ack(tag));
    }
}
