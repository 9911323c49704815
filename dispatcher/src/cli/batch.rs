//! Publishing many messages, a bounded number at a time.

use tds_wire::{
    Message,
    amqp::{self, Confirm, Publisher},
};

const MOST_MESSAGES: usize = 512;
const MOST_BYTES: usize = 8 << 20;

/// Messages, and the receipts of the deliveries that they replace.
pub(super) struct Batch<R> {
    publisher: Publisher,
    stored: Vec<Message>,
    results: Vec<Message>,
    receipts: Vec<R>,
    bytes: usize,
}

impl<R> Batch<R> {
    pub(super) fn new(publisher: &Publisher) -> Self {
        let (stored, results, receipts) = Default::default();
        Self { publisher: publisher.clone(), stored, results, receipts, bytes: 0 }
    }

    /// `results` are dropped if their queue is gone; `stored` must reach one.
    pub(super) fn push(&mut self, receipt: R, stored: Vec<Message>, results: Vec<Message>) {
        self.bytes += stored.iter().chain(&results).map(|it| it.body.len()).sum::<usize>();
        self.stored.extend(stored);
        self.results.extend(results);
        self.receipts.push(receipt);
    }

    pub(super) fn is_full(&self) -> bool {
        self.receipts.len() >= MOST_MESSAGES || self.bytes >= MOST_BYTES
    }

    /// Returns the receipts once the broker has every message.
    pub(super) async fn send(&mut self) -> amqp::Result<Vec<R>> {
        let stored = self.publisher.store_all(std::mem::take(&mut self.stored));
        let publish =
            |result: Message| (result.routing_key.clone(), self.publisher.confirm(result));
        let results: Vec<_> = self.results.drain(..).map(publish).collect();
        amqp::in_time("confirming messages", stored).await?;
        for (queue, confirm) in results {
            if confirm.await? == Confirm::Refused {
                return Err(amqp::Error::Refused(queue));
            }
        }
        self.bytes = 0;
        Ok(std::mem::take(&mut self.receipts))
    }
}
