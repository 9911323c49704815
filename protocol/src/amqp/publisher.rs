//! Publishing with confirms.

use std::sync::Arc;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};

use super::{Channel, Error, Result, guard::Sightings, in_time, start};
use crate::{Message, properties::short_string};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirm {
    /// Every queue that it was routed to has it.
    Stored,
    /// No queue took it, or another message with the same routing key that was sent beside it.
    Returned,
    /// A queue refused it, for instance because it is full.
    Refused,
}

/// A channel in confirm mode. Clones share it.
///
/// A message goes out when the method is called, not when its future is polled, so messages keep
/// the order of the calls. Await every future: lapin keeps a dropped one until the channel closes.
#[derive(Clone, Debug)]
pub struct Publisher {
    channel: Channel,
    sightings: Arc<Sightings>,
}

impl Publisher {
    pub(super) async fn new(channel: Channel, sightings: Arc<Sightings>) -> Result<Self> {
        let call = channel.inner.confirm_select(ConfirmSelectOptions::default());
        in_time("turning on confirms", call).await?;
        Ok(Self { channel, sightings })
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
        let (channel, sightings) = (self.channel.inner.clone(), self.sightings.clone());
        start(async move {
            let Message { exchange, routing_key, properties, body } = message;
            let returns = sightings.returns();
            let sent = channel.basic_publish(
                short_string("exchange name", exchange)?,
                short_string("routing key", &routing_key)?,
                BasicPublishOptions { mandatory: true, immediate: false },
                &body,
                properties.into_amqp()?,
            );
            let confirmation = sent.await?;
            drop(body);
            // lapin pins a return on whichever confirm comes next, so its own verdict is not used.
            Ok(match confirmation.await?.is_ack() {
                false => Confirm::Refused,
                true if sightings.returned_since(returns, channel.id(), &routing_key) => {
                    Confirm::Returned
                }
                true => Confirm::Stored,
            })
        })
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
