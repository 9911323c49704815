//! Workers for every [`Way`].

use std::{pin::pin, time::Duration};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use tds_amqp as amqp;
use tds_amqp::{Acks, Channel, ChannelPool, Consumer, Publisher};
use tds_wire::{
    Delivery, Message, Name, Properties,
    pack::{self, Pack},
    topology::{self, Queue},
};
use tds_worker::{Failure, Worker};
use tokio::sync::Semaphore;

use super::{ALWAYS_FAILS, Log, Way};
use crate::trial::{Trial, wait_for};

const ACK_BATCH: usize = 1000;

/// The size of a worker.
#[derive(Clone, Copy, Debug)]
pub struct WorkerSize {
    pub slots: u16,
    /// Of a plain worker; 0 is unlimited.
    pub prefetch: u16,
}

impl WorkerSize {
    /// With the prefetch that tds asks of plain workers.
    pub fn of(slots: u16) -> Self {
        Self { slots, prefetch: slots }
    }

    /// Starts a worker, which runs until the trial ends.
    pub async fn start(self, trial: &Trial, way: Way, pool: &str, log: &Log) -> Result<()> {
        match way {
            Way::Sdk => self.start_sdk(trial, &[pool], log),
            _ => self.start_plain(trial, way, pool, &Name::shared_group(), log).await?,
        }
        Ok(())
    }

    /// Starts an SDK worker whose slots the pools share.
    pub fn start_sdk(self, trial: &Trial, pools: &[impl AsRef<str>], log: &Log) {
        let mut worker = Worker::new(trial.urls())
            .slots(self.slots.into())
            .drain_timeout(Duration::from_secs(1));
        for pool in pools {
            let log = log.clone();
            worker = worker.handle_raw(pool.as_ref(), move |input, _| {
                let log = log.clone();
                async move {
                    if input == ALWAYS_FAILS {
                        // The SDK logs each failure that gives a reason.
                        return Err(Failure::retry(""));
                    }
                    Ok(log.handle(input).await?)
                }
            });
        }
        trial.spawn_to_end(|over| async move { Ok(worker.run_until(over.cancelled()).await?) });
    }

    /// Starts a plain worker. Only the ways through tds have groups.
    pub async fn start_plain(
        self,
        trial: &Trial,
        way: Way,
        pool: &str,
        group: &str,
        log: &Log,
    ) -> Result<()> {
        let log = log.clone();
        let handler = move |input| {
            let log = log.clone();
            async move { log.handle(input).await }
        };
        self.start_plain_with(trial, way, pool, group, handler).await
    }

    /// The same, with a handler that turns an input into its output.
    pub(crate) async fn start_plain_with<F>(
        self,
        trial: &Trial,
        way: Way,
        pool: &str,
        group: &str,
        handler: impl Fn(Bytes) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let connection = trial.connect("worker").await?;
        let channel = connection.channel().await?;
        let queue = if way.uses_tds() {
            let queue = topology::work(pool, group).name;
            let probes = ChannelPool::new(&connection, 1);
            wait_for(&queue, async || Ok(probes.probe(&queue).await?.is_some())).await?;
            queue
        } else {
            channel.declare(&Queue::quorum(pool)).await?.name
        };
        let deliveries = channel.consume(&queue, self.prefetch).await?;
        let worker = PlainWorker {
            slots: Semaphore::new(self.slots.into()),
            publisher: trial.connect("replies").await?.publisher().await?,
            is_packed: way == Way::DirectPacked,
            handler,
        };
        trial.spawn(worker.run(channel, deliveries));
        Ok(())
    }
}

/// An ordinary RPC server. It knows nothing of tds, and reports no run time.
struct PlainWorker<H> {
    slots: Semaphore,
    publisher: Publisher,
    is_packed: bool,
    handler: H,
}

impl<H: Fn(Bytes) -> F, F: Future<Output = Result<Bytes>>> PlainWorker<H> {
    async fn run(self, channel: Channel, deliveries: Consumer) -> Result<()> {
        let mut acks = Acks::new(channel);
        // The prefetch is what bounds this.
        let served = deliveries.map(|delivery| self.serve(delivery)).buffer_unordered(usize::MAX);
        let mut batches = pin!(served.ready_chunks(ACK_BATCH));
        while let Some(tags) = batches.next().await {
            acks.send(&mut tags.into_iter().collect::<Result<_>>()?);
        }
        bail!("the worker queue was deleted")
    }

    /// Returns the delivery's tag once the reply is confirmed.
    async fn serve(&self, delivery: amqp::Result<Delivery>) -> Result<u64> {
        let Delivery { tag, message: Message { properties, body, .. }, .. } = delivery?;
        let output = {
            let _slot = self.slots.acquire().await?;
            if self.is_packed {
                self.handle_pack(body).await?
            } else {
                (self.handler)(body).await?
            }
        };
        let Properties { reply_to, correlation_id, .. } = properties;
        let properties = Properties { correlation_id, ..Properties::persistent() };
        let reply = Message::to_queue(reply_to.unwrap_or_default(), properties, output);
        self.publisher.store(reply).await?;
        Ok(tag)
    }

    async fn handle_pack(&self, body: Bytes) -> Result<Bytes> {
        let mut outputs = Pack::default();
        for input in pack::unpack(&body)? {
            outputs.push(&(self.handler)(input).await?);
        }
        Ok(outputs.finish())
    }
}
