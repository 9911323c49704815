//! Finding out whether this client may send mixed packs, and compressed ones.
//!
//! Dispatchers declare the exchange for mixed packs only when all of them can read both kinds.

use std::time::Duration;

use bytes::Bytes;
use tds_amqp as amqp;
use tds_wire::{Confirm, Message, Properties, pack::compressed, topology};
use tokio::time::{Instant, sleep};

use super::Sender;
use crate::lock;

/// The pause after each failure doubles, since the broker logs every one.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A compressed pack takes the usual exchange, so nothing else tells that the other one is gone.
const ANSWER_HOLDS: Duration = Duration::from_secs(10);

impl Sender {
    /// Never returns. A client with one domain, as a confined one is, never asks.
    pub(super) async fn keep_asking_to_mix(&self) {
        let outbox = &self.shared.outbox;
        outbox.several_domains().await;
        let mut pause = FIRST_PAUSE;
        loop {
            match self.ask_to_mix().await {
                Ok(Confirm::Returned) => {
                    outbox.set_mixing(true);
                    self.mixing_ended.notified().await;
                }
                Err(amqp::Error::AccessRefused(_)) => pause = LONGEST_PAUSE,
                answer => tracing::debug!(?answer, "cannot send mixed packs yet"),
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Never returns. It asks only while there are large packs to send.
    pub(super) async fn keep_asking_to_compress(&self) {
        let mut pause = FIRST_PAUSE;
        loop {
            self.has_large_packs.notified().await;
            let asked = Instant::now();
            pause = match self.ask_to_mix().await {
                Ok(Confirm::Returned) => {
                    *lock(&self.may_compress_until) = asked + ANSWER_HOLDS;
                    ANSWER_HOLDS / 2
                }
                Err(amqp::Error::AccessRefused(_)) => LONGEST_PAUSE,
                _ => (2 * pause).min(LONGEST_PAUSE),
            };
            sleep(pause).await;
        }
    }

    pub(super) fn compress_if_allowed(&self, message: &mut Message) {
        if compressed::is_worth_trying(message) {
            self.has_large_packs.notify_one();
            if Instant::now() < *lock(&self.may_compress_until) {
                compressed::compress(message);
            }
        }
    }

    /// Sends a message that no queue takes. A refusal closes its channel, so it has its own.
    async fn ask_to_mix(&self) -> amqp::Result<Confirm> {
        let connection = lock(&self.health).connection.clone();
        let connection = connection.ok_or_else(|| amqp::Error::Lost("no connection".into()))?;
        let publisher = connection.publisher().await?;
        let question = Message::new(topology::MIXED, "", Properties::default(), Bytes::new());
        let answer = publisher.confirm(question).await;
        publisher.close().await;
        answer
    }

    /// Stops mixing if the error says that the exchange, or the permission for it, is gone.
    pub(super) fn stop_mixing_after(&self, error: &amqp::Error) -> bool {
        let (amqp::Error::AccessRefused(text) | amqp::Error::NotFound(text)) = error else {
            return false;
        };
        let is_about_mixing = text.contains(&format!("exchange '{}'", topology::MIXED));
        if is_about_mixing {
            self.shared.outbox.set_mixing(false);
            self.mixing_ended.notify_one();
        }
        is_about_mixing
    }
}
