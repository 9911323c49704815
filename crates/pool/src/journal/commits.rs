//! The order of effects that keeps tasks safe.
//!
//! What an owner does in one turn is a batch, and takes effect in three steps: its messages are
//! stored; then its journal entries are written; then its deliveries are acknowledged. Batches take
//! each step in order, and many are under way at once. Whichever step a crash interrupts, every task
//! is still in at least one place.

use std::collections::VecDeque;

use tds_wire::Message;

use crate::{
    Operation, Output,
    batch::{AfterCommit, Sender},
    keys::{DomainKey, KeyHash},
    outbox::Results,
};

/// Past either of these, the owner should be given no new tasks until the broker catches up.
const CONGESTED_BYTES: usize = 8 << 20;
const CONGESTED_BATCHES: usize = 4096;
/// Past either of these it forwards none either, since each would add a result to the pile.
const OVERFULL_BYTES: usize = 4 * CONGESTED_BYTES;
const OVERFULL_MESSAGES: usize = 2048;

#[derive(Debug)]
struct Batch {
    unconfirmed: usize,
    messages: usize,
    bytes: usize,
    results: Vec<Results>,
    entries: Vec<Message>,
    /// The number of the last journal entry of this or an earlier batch.
    last_entry: u64,
    after: AfterCommit,
}

#[derive(Debug, Default)]
pub(crate) struct Commits {
    batches: VecDeque<Batch>,
    first_id: u64,
    /// How many batches at the front have sent their entries.
    journaled: usize,
    messages: usize,
    bytes: usize,
    /// The senders of batches whose messages are stored.
    served: Vec<(Sender, usize)>,
}

impl Commits {
    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.bytes > CONGESTED_BYTES || self.batches.len() > CONGESTED_BATCHES
    }

    pub(crate) fn is_overfull(&self) -> bool {
        self.bytes > OVERFULL_BYTES || self.messages > OVERFULL_MESSAGES
    }

    pub(super) fn take_served(&mut self) -> Vec<(Sender, usize)> {
        std::mem::take(&mut self.served)
    }

    /// The messages of this sender that are not yet known to be stored.
    pub(crate) fn unconfirmed(&self, sender: Sender) -> usize {
        let senders = self.batches.iter().flat_map(|it| &it.after.senders).chain(&self.served);
        senders.filter(|(it, _)| *it == sender).map(|(_, messages)| messages).sum()
    }

    pub(crate) fn freed_keys(&self) -> impl Iterator<Item = (DomainKey, KeyHash)> {
        self.batches.iter().flat_map(|batch| batch.after.freed_keys.iter().copied())
    }

    pub(super) fn begin(
        &mut self,
        stored: Vec<Message>,
        results: Vec<Results>,
        (entries, last_entry): (Vec<Message>, u64),
        after: AfterCommit,
        outputs: &mut Vec<Output>,
    ) {
        if stored.is_empty() && results.is_empty() && entries.is_empty() && after.is_empty() {
            return;
        }
        let id = self.first_id + self.batches.len() as u64;
        let result_messages: Vec<Message> = results.iter().map(|it| it.message.clone()).collect();
        let bytes = stored.iter().chain(&result_messages).chain(&entries).map(Message::size).sum();
        let messages = stored.len() + results.len();
        (self.messages, self.bytes) = (self.messages + messages, self.bytes + bytes);
        self.batches.push_back(Batch {
            unconfirmed: 1,
            messages,
            bytes,
            results,
            entries,
            last_entry,
            after,
        });
        self.publish(Operation::Results(id), id, result_messages, outputs);
        self.store_too(id, stored, outputs);
        self.confirmed(id);
    }

    /// Adds to a batch that is still at its first step.
    pub(super) fn store_too(&mut self, id: u64, messages: Vec<Message>, outputs: &mut Vec<Output>) {
        self.publish(Operation::Store(id), id, messages, outputs);
    }

    fn publish(
        &mut self,
        operation: Operation,
        id: u64,
        messages: Vec<Message>,
        outputs: &mut Vec<Output>,
    ) {
        if let Some(batch) = self.batch(id).filter(|_| !messages.is_empty()) {
            batch.unconfirmed += 1;
            outputs.push(Output::Publish(operation, messages));
        }
    }

    pub(super) fn confirmed(&mut self, id: u64) {
        let Some(batch) = self.batch(id) else { return };
        batch.unconfirmed -= 1;
        if batch.unconfirmed == 0 {
            let (messages, senders) = (batch.messages, std::mem::take(&mut batch.after.senders));
            self.messages -= messages;
            self.served.extend(senders);
        }
    }

    pub(super) fn take_results(&mut self, id: u64) -> Vec<Results> {
        self.batch(id).map(|batch| std::mem::take(&mut batch.results)).unwrap_or_default()
    }

    /// Takes every step that can be taken, now that the journal has echoed entries up to `echoed`.
    pub(super) fn advance(&mut self, echoed: u64, outputs: &mut Vec<Output>) -> AfterCommit {
        while let Some(batch) =
            self.batches.get_mut(self.journaled).filter(|it| it.unconfirmed == 0)
        {
            if !batch.entries.is_empty() {
                outputs
                    .push(Output::Publish(Operation::Journal, std::mem::take(&mut batch.entries)));
            }
            self.journaled += 1;
        }
        let mut after = AfterCommit::default();
        while let Some(batch) =
            self.batches.pop_front_if(|it| self.journaled > 0 && it.last_entry <= echoed)
        {
            self.first_id += 1;
            self.journaled -= 1;
            self.bytes -= batch.bytes;
            after.append(batch.after);
        }
        after
    }

    fn batch(&mut self, id: u64) -> Option<&mut Batch> {
        self.batches.get_mut(usize::try_from(id.checked_sub(self.first_id)?).ok()?)
    }
}
