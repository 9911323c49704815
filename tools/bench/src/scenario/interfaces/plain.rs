//! The least that a well-tuned program on plain AMQP does to fill, read or empty a queue.

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tds_amqp::Channel;
use tds_wire::{Delivery, Message, topology::Queue};

use crate::trial::Trial;

const UNCONFIRMED: usize = 1000;
const PREFETCH: u16 = 2000;

/// Declares a quorum queue, which the trial's end removes.
pub(super) async fn new_queue(trial: &Trial) -> Result<String> {
    let queue = Queue::quorum(trial.name("queue"));
    Ok(channel(trial).await?.declare(&queue).await?.name)
}

pub(super) async fn channel(trial: &Trial) -> Result<Channel> {
    Ok(trial.connect("plain").await?.channel().await?)
}

/// Returns once the broker has confirmed them all.
pub(super) async fn publish(trial: &Trial, messages: impl Iterator<Item = Message>) -> Result<()> {
    let publisher = trial.connect("publisher").await?.publisher().await?;
    let confirms = stream::iter(messages).map(|message| publisher.store(message));
    Ok(confirms.buffered(UNCONFIRMED).try_collect().await?)
}

/// Takes that many messages, and acknowledges them.
pub(super) async fn consume(trial: &Trial, queue: &str, count: usize) -> Result<()> {
    let channel = channel(trial).await?;
    let deliveries = channel.consume(queue, PREFETCH).await?.take(count);
    acknowledge(&channel, deliveries.map(|delivery| Ok(delivery?.tag))).await
}

/// Moves that many messages, and acknowledges each once its copy is confirmed.
pub(super) async fn shovel(trial: &Trial, from: &str, to: &str, count: usize) -> Result<()> {
    let channel = channel(trial).await?;
    let publisher = trial.connect("publisher").await?.publisher().await?;
    let copy = async |delivery: tds_amqp::Result<Delivery>| {
        let Delivery { tag, message, .. } = delivery?;
        publisher.store(Message::to_queue(to, message.properties, message.body)).await?;
        Ok(tag)
    };
    let deliveries = channel.consume(from, PREFETCH).await?.take(count);
    acknowledge(&channel, deliveries.map(copy).buffered(UNCONFIRMED)).await
}

/// Holds that many messages, and puts them back. RabbitMQ has no other way to browse.
pub(super) async fn browse(trial: &Trial, queue: &str, count: usize) -> Result<()> {
    let (channel, mut consumers, mut left) = (channel(trial).await?, Vec::new(), count);
    while left > 0 {
        let prefetch = left.try_into().unwrap_or(u16::MAX);
        let consumer = consumers.push_mut(channel.consume(queue, prefetch).await?);
        for _ in 0..prefetch {
            consumer.receive().await?;
        }
        left -= usize::from(prefetch);
    }
    channel.close().await;
    Ok(())
}

/// Fails unless the queue has that many messages ready.
pub(super) async fn expect_depth(trial: &Trial, queue: &str, count: usize) -> Result<()> {
    let channel = channel(trial).await?;
    let depth = async || anyhow::Ok(channel.probe(queue).await?.unwrap_or_default().ready as usize);
    let what = format!("{count} messages in {queue}");
    crate::trial::wait_for(&what, async || Ok(depth().await? >= count)).await?;
    ensure!(depth().await? <= count, "there are more than {what}");
    Ok(())
}

async fn acknowledge(channel: &Channel, tags: impl Stream<Item = Result<u64>>) -> Result<()> {
    let mut batches = std::pin::pin!(tags.ready_chunks(PREFETCH.into()));
    while let Some(tags) = batches.next().await {
        channel.ack_through(tags.into_iter().try_fold(0, |_, tag| tag)?);
    }
    channel.close_after_acks().await;
    Ok(())
}
