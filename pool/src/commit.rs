//! The order of effects that keeps tasks safe.
//!
//! What an owner does in one turn is a batch, and takes effect in three steps: its messages are
//! stored; then its journal entries are written; then its deliveries are acknowledged. Batches take
//! each step in order, and many are under way at once. Whichever step a crash interrupts, every task
//! is still in at least one place.

use std::collections::VecDeque;

use tds_wire::Message;

use crate::{Operation, OutletId, Output, Receipt, outbox::Results};

/// Past either of these, the owner should be given no new tasks until the broker catches up.
const CONGESTED_BYTES: usize = 8 << 20;
const CONGESTED_BATCHES: usize = 4096;

/// What happens once a batch is safe.
#[derive(Debug, Default)]
pub(crate) struct Sequel {
    pub(crate) acks: Vec<Receipt>,
    /// Commands to answer, each with the number of tasks that it covered.
    pub(crate) answers: Vec<(u64, u64)>,
    /// Outlets whose forwards wait for the journal.
    pub(crate) outlets: Vec<OutletId>,
}

impl Sequel {
    fn is_empty(&self) -> bool {
        self.acks.is_empty() && self.answers.is_empty() && self.outlets.is_empty()
    }
}

#[derive(Debug)]
struct Batch {
    unconfirmed: usize,
    bytes: usize,
    results: Vec<Results>,
    entries: Vec<Message>,
    /// The number of the last journal entry of this or an earlier batch.
    last_entry: u64,
    sequel: Sequel,
}

#[derive(Debug, Default)]
pub(crate) struct Commits {
    batches: VecDeque<Batch>,
    first_id: u64,
    /// How many batches at the front have sent their entries.
    journaled: usize,
    bytes: usize,
}

impl Commits {
    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.bytes > CONGESTED_BYTES || self.batches.len() > CONGESTED_BATCHES
    }

    pub(crate) fn begin(
        &mut self,
        stored: Vec<Message>,
        results: Vec<Results>,
        (entries, last_entry): (Vec<Message>, u64),
        sequel: Sequel,
        outputs: &mut Vec<Output>,
    ) {
        if stored.is_empty() && results.is_empty() && entries.is_empty() && sequel.is_empty() {
            return;
        }
        let id = self.first_id + self.batches.len() as u64;
        let result_messages: Vec<Message> = results.iter().map(|it| it.message.clone()).collect();
        let messages = stored.iter().chain(&result_messages).chain(&entries);
        let bytes = messages.map(|message| message.body.len()).sum();
        self.bytes += bytes;
        self.batches.push_back(Batch {
            unconfirmed: 0,
            bytes,
            results,
            entries,
            last_entry,
            sequel,
        });
        self.publish(Operation::Results(id), id, result_messages, outputs);
        self.store_too(id, stored, outputs);
    }

    /// Adds to a batch that is still at its first step.
    pub(crate) fn store_too(&mut self, id: u64, messages: Vec<Message>, outputs: &mut Vec<Output>) {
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

    pub(crate) fn confirmed(&mut self, id: u64) {
        self.batch(id).into_iter().for_each(|batch| batch.unconfirmed -= 1);
    }

    pub(crate) fn take_results(&mut self, id: u64) -> Vec<Results> {
        self.batch(id).map(|batch| std::mem::take(&mut batch.results)).unwrap_or_default()
    }

    /// Takes every step that can be taken, now that the journal has echoed entries up to `echoed`.
    pub(crate) fn advance(&mut self, echoed: u64, outputs: &mut Vec<Output>) -> Sequel {
        while let Some(batch) =
            self.batches.get_mut(self.journaled).filter(|it| it.unconfirmed == 0)
        {
            if !batch.entries.is_empty() {
                outputs
                    .push(Output::Publish(Operation::Journal, std::mem::take(&mut batch.entries)));
            }
            self.journaled += 1;
        }
        let mut sequel = Sequel::default();
        while let Some(batch) =
            self.batches.pop_front_if(|it| self.journaled > 0 && it.last_entry <= echoed)
        {
            self.first_id += 1;
            self.journaled -= 1;
            self.bytes -= batch.bytes;
            sequel.acks.extend(batch.sequel.acks);
            sequel.answers.extend(batch.sequel.answers);
            sequel.outlets.extend(batch.sequel.outlets);
        }
        sequel
    }

    fn batch(&mut self, id: u64) -> Option<&mut Batch> {
        self.batches.get_mut(usize::try_from(id.checked_sub(self.first_id)?).ok()?)
    }
}
