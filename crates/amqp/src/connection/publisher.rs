//! Publishing with confirms.

use std::sync::Arc;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use tds_wire::{Confirm, Message, short_string, topology};

use super::{Channel, Consumer};
use crate::{Error, Result, frame_filter::FrameNotes, in_time, start};

/// A channel in confirm mode. Clones share it.
///
/// A message goes out when the method is called, not when its future is polled, so messages keep
/// the order of the calls. Await every future: lapin keeps a dropped one until the channel closes.
#[derive(Clone, Debug)]
pub struct Publisher {
    channel: Channel,
    notes: Arc<FrameNotes>,
}

impl Publisher {
    pub(super) async fn new(channel: Channel, notes: Arc<FrameNotes>) -> Result<Self> {
        let call = channel.inner.confirm_select(ConfirmSelectOptions::default());
        in_time("turning on confirms", call).await?;
        Ok(Self { channel, notes })
    }

    /// Fails unless a queue has the message, within the usual deadline.
    pub fn store(&self, message: Message) -> impl Future<Output = Result<()>> + Send + use<> {
        in_time("confirming a message", self.store_all(vec![message]))
    }

    /// Fails unless queues have all the messages. The caller must have a deadline of its own.
    pub fn store_all(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        all_stored(
            messages.into_iter().map(|it| (it.routing_key.clone(), self.publish(it))).collect(),
        )
    }

    /// The broker's answer, within the usual deadline.
    pub fn confirm(
        &self,
        message: Message,
    ) -> impl Future<Output = Result<Confirm>> + Send + use<> {
        in_time("confirming a message", self.publish(message))
    }

    /// The broker's answer, however long it takes. The caller must have a deadline of its own.
    pub fn publish(
        &self,
        message: Message,
    ) -> impl Future<Output = Result<Confirm>> + Send + use<> {
        let (channel, notes) = (self.channel.inner.clone(), self.notes.clone());
        start(async move {
            let Message { exchange, routing_key, properties, body } = message;
            let returns = notes.returns();
            // Before 4.2, RabbitMQ returns a mandatory direct reply although it delivers it.
            let mandatory = !topology::is_direct_reply(&routing_key);
            let sent = channel.basic_publish(
                short_string("exchange name", exchange)?,
                short_string("routing key", &routing_key)?,
                BasicPublishOptions { mandatory, immediate: false },
                &body,
                properties.into_amqp()?,
            );
            let confirmation = sent.await?;
            drop(body);
            // lapin pins a return on whichever confirm comes next, so its own verdict is not used.
            Ok(match confirmation.await?.is_ack() {
                false => Confirm::Refused,
                true if notes.returned_since(returns, channel.id(), &routing_key) => {
                    Confirm::Returned
                }
                true => Confirm::Stored,
            })
        })
    }

    /// Receives the answers to what it publishes with [`topology::DIRECT_REPLY`] as the `reply_to`.
    pub async fn direct_replies(&self) -> Result<Consumer> {
        self.channel.listen(topology::DIRECT_REPLY).await.map(Consumer::closing_its_channel)
    }

    pub fn is_open(&self) -> bool {
        self.channel.is_open()
    }

    pub async fn close(&self) {
        self.channel.close().await;
    }
}

/// Fails unless queues have all these messages, each of which is given by its routing key.
pub async fn all_stored(sent: Vec<(String, impl Future<Output = Result<Confirm>>)>) -> Result<()> {
    for (key, confirm) in sent {
        match confirm.await? {
            Confirm::Stored => {}
            Confirm::Returned => return Err(Error::Unroutable(key)),
            Confirm::Refused => return Err(Error::Refused(key)),
        }
    }
    Ok(())
}
