//! A stream of deliveries.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt};
use lapin::options::BasicCancelOptions;
use tds_wire::{Delivery, Message, Properties, pack::compressed};
use tokio::{runtime::Handle, task::JoinSet};

use super::Channel;
use crate::{Error, Result, in_time};

/// Longer than a dispatcher's patience, because a worker that moves gives up its running tasks.
const CUT_OFF_AFTER: Duration = Duration::from_secs(20);

/// It keeps its channel open. It ends when either side cancels it, and yields an error when the
/// channel is lost.
#[derive(Debug)]
pub struct Consumer {
    inner: lapin::Consumer,
    channel: Channel,
    /// The task that watches for a node that is cut off, if there is one.
    cut_off: JoinSet<Error>,
    closes_channel: bool,
}

impl Consumer {
    pub(super) fn new(inner: lapin::Consumer, channel: Channel) -> Self {
        Self { inner, channel, cut_off: JoinSet::new(), closes_channel: false }
    }

    /// Makes a drop close the channel in place of cancelling. On a cancel the broker activates the
    /// next single active consumer at once, without the deliveries that this channel still holds.
    pub fn closing_its_channel(mut self) -> Self {
        self.closes_channel = true;
        self
    }

    /// Makes it also yield an error when its node is [cut off](crate::Connection::cut_off).
    pub fn watched(mut self) -> Self {
        let (connection, queue) = (self.channel.connection.clone(), self.inner.queue());
        self.cut_off.spawn(async move { connection.cut_off(queue.as_str(), CUT_OFF_AFTER).await });
        self
    }

    /// The next delivery, for a reader that does not expect an end. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Delivery> {
        self.next().await.unwrap_or(Err(Error::Cancelled))
    }

    /// The same, acknowledged at once. That suits a stream, which keeps its messages.
    pub async fn receive_and_ack(&mut self) -> Result<Delivery> {
        self.receive().await.inspect(|delivery| self.channel.ack(delivery.tag))
    }

    /// Asks for no more. Read on to the end of the stream: deliveries may be on their way.
    pub fn cancel(&self) -> impl Future<Output = Result<()>> + use<> {
        let (channel, tag) = (self.channel.inner.clone(), self.inner.tag());
        async move {
            let call = channel.basic_cancel(tag, BasicCancelOptions::default());
            in_time("cancelling a consumer", call).await
        }
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.inner.poll_next_unpin(cx);
        if next.is_pending()
            && let Poll::Ready(Some(Ok(error))) = self.cut_off.poll_join_next(cx)
        {
            return Poll::Ready(Some(Err(error)));
        }
        next.map(|next| next.map(|delivery| delivery.map(convert).map_err(Error::from)))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if self.closes_channel
            && let Ok(runtime) = Handle::try_current()
        {
            // lapin cancels a consumer when its last clone goes.
            let (channel, uncancelled) = (self.channel.clone(), self.inner.clone());
            runtime.spawn(async move {
                channel.close().await;
                drop(uncancelled);
            });
        }
    }
}

pub(super) fn convert(delivery: lapin::message::Delivery) -> Delivery {
    let mut message = Message {
        exchange: delivery.exchange.into(),
        routing_key: delivery.routing_key.into(),
        properties: Properties::from_amqp(&delivery.properties),
        body: delivery.data.into(),
    };
    tds_wire::restore_routing_key(&mut message);
    compressed::expand(&mut message);
    Delivery { tag: delivery.delivery_tag, redelivered: delivery.redelivered, message }
}
