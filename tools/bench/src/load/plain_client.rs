//! A well-tuned client of plain AMQP: confirms are pipelined and acknowledgements batched.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use tds_amqp::{Channel, Consumer, Publisher};
use tds_wire::{
    Message, Properties, header,
    topology::{self, Queue},
};
use tokio::sync::{Semaphore, oneshot};

use crate::trial::{Trial, lock};

/// Enough to hide the broker's round trip. With more, lapin spends its time scanning them.
const UNCONFIRMED: usize = 1000;
const PREFETCH: u16 = 2000;

type Waiters = Arc<Mutex<HashMap<String, oneshot::Sender<Message>>>>;

pub(crate) struct PlainClient {
    publisher: Publisher,
    window: Semaphore,
    reply_queue: String,
    waiters: Waiters,
}

impl PlainClient {
    pub(crate) async fn connect(trial: &Trial) -> Result<Self> {
        let reply_queue = topology::results(&trial.name("client").parse()?, None);
        let channel = trial.connect("results").await?.channel().await?;
        channel.declare(&Queue::quorum(&reply_queue)).await?;
        let replies = channel.consume(&reply_queue, PREFETCH).await?;
        let waiters = Waiters::default();
        trial.spawn(read_replies(channel, replies, waiters.clone()));
        let publisher = trial.connect("tasks").await?.publisher().await?;
        Ok(Self { publisher, window: Semaphore::new(UNCONFIRMED), reply_queue, waiters })
    }

    /// Returns once the request is confirmed, with the way to its reply's body.
    pub(crate) async fn request(
        &self,
        exchange: &str,
        routing_key: &str,
        id: u64,
        body: Bytes,
    ) -> Result<impl Future<Output = Result<Bytes>> + Send + use<>> {
        let (sender, reply) = oneshot::channel();
        lock(&self.waiters).insert(id.to_string(), sender);
        let properties = Properties {
            correlation_id: Some(id.to_string()),
            reply_to: Some(self.reply_queue.clone()),
            ..Properties::persistent()
        };
        let _place = self.window.acquire().await?;
        self.publisher.store(Message::new(exchange, routing_key, properties, body)).await?;
        Ok(async { output(reply.await?) })
    }
}

fn output(reply: Message) -> Result<Bytes> {
    let headers = &reply.properties.headers;
    if let Some(status) = headers.text(header::STATUS).filter(|status| status != "completed") {
        bail!("a task is {status}: {}", headers.text(header::ERROR).unwrap_or_default());
    }
    Ok(reply.body)
}

async fn read_replies(channel: Channel, replies: Consumer, waiters: Waiters) -> Result<()> {
    let mut batches = replies.ready_chunks(PREFETCH.into());
    while let Some(batch) = batches.next().await {
        let mut last_tag = 0;
        for delivery in batch {
            let delivery = delivery?;
            last_tag = delivery.tag;
            let id = delivery.message.properties.correlation_id.as_deref().unwrap_or_default();
            let waiter = lock(&waiters).remove(id).context("a result came twice")?;
            let _ = waiter.send(delivery.message);
        }
        channel.ack_through(last_tag);
    }
    bail!("the result queue was deleted")
}
