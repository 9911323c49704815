//! Publishing many messages, a bounded number at a time.

use tds_amqp::{self as amqp, Publisher};
use tds_wire::Message;

const MOST_MESSAGES: usize = 512;
const MOST_BYTES: usize = 8 << 20;

/// Messages, and the receipts of the deliveries that they replace.
pub struct PublishBatch<R> {
    publisher: Publisher,
    stored: Vec<Message>,
    receipts: Vec<R>,
    bytes: usize,
}

impl<R> PublishBatch<R> {
    pub fn new(publisher: &Publisher) -> Self {
        Self { publisher: publisher.clone(), stored: Vec::new(), receipts: Vec::new(), bytes: 0 }
    }

    /// Each of the messages must reach a queue.
    pub fn push(&mut self, receipt: R, stored: Vec<Message>) {
        self.make_room_for(&stored);
        self.stored.extend(stored);
        self.receipts.push(receipt);
    }

    /// Counts messages toward its size that the caller sends beside it.
    pub fn make_room_for(&mut self, messages: &[Message]) {
        self.bytes += messages.iter().map(Message::size).sum::<usize>();
    }

    pub fn is_full(&self) -> bool {
        self.receipts.len() >= MOST_MESSAGES || self.bytes >= MOST_BYTES
    }

    /// Returns the receipts once the broker has every message.
    pub async fn send(&mut self) -> amqp::Result<Vec<R>> {
        let stored = self.publisher.store_all(std::mem::take(&mut self.stored));
        amqp::in_time("confirming messages", stored).await?;
        self.bytes = 0;
        Ok(std::mem::take(&mut self.receipts))
    }
}
