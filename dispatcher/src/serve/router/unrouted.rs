//! Ending the rejections that were put off, a few at a time, and offering their results again.

use futures::FutureExt;
use tds_amqp::{self as amqp, Backoff, Channel};
use tds_pool::unrouted::{Unrouted, UnroutedKind, reject_unrouted};
use tds_wire::{Message, Name, pack, topology};
use tokio::time::{Instant, sleep_until};

use super::{Router, Shared, endings::Batch};
use crate::serve::clock::utc_now;

const PREFETCH: u16 = 32;
/// The most unconfirmed endings. With more, the broker would be slow for everyone else.
const TASKS_AT_ONCE: usize = 128;
const BYTES_AT_ONCE: usize = 1 << 20;

pub(super) async fn keep_ending(shared: &Shared) {
    let mut backoff = Backoff::default();
    while !shared.stop.is_cancelled() {
        if let Err(error) = end_until_stopped(shared).await {
            shared.pause_after(&error, &topology::unrouted_inbox().name, &mut backoff).await;
        }
    }
}

async fn end_until_stopped(shared: &Shared) -> amqp::Result<()> {
    let (broker, queue) = (&shared.broker, topology::unrouted_inbox());
    broker.declarations.declare(&queue).await?;
    broker.declarations.bind(&queue.name, topology::DUE, &queue.name).await?;
    let (router, channel) = (Router::open(shared).await?, broker.routing.channel().await?);
    let mut packs = channel.consume(&queue.name, PREFETCH).await?.closing_its_channel();
    let mut batcher = RejectionBatcher::new(router, channel.clone());
    while !shared.stop.is_cancelled() {
        // What is at hand joins the batch, which never waits to be filled.
        let mut delivery = packs.receive().now_or_never();
        if delivery.is_none() {
            batcher.flush().await?;
            delivery = shared.stop.run_until_cancelled(packs.receive()).await;
        }
        let Some(delivery) = delivery.transpose()? else { break };
        batcher.read(&delivery.message).await?;
        batcher.read_through = Some(delivery.tag);
    }
    batcher.flush().await?;
    if batcher.has_acked {
        channel.close_after_acks().await;
    }
    Ok(())
}

struct RejectionBatcher<'a> {
    router: Router<'a>,
    channel: Channel,
    batch: Batch,
    bytes: usize,
    /// The last pack whose records are all in this batch or an earlier one.
    read_through: Option<u64>,
    settled: Instant,
    has_acked: bool,
}

impl<'a> RejectionBatcher<'a> {
    fn new(router: Router<'a>, channel: Channel) -> Self {
        let (batch, settled) = (Batch::default(), Instant::now());
        Self { router, channel, batch, bytes: 0, read_through: None, settled, has_acked: false }
    }

    async fn read(&mut self, message: &Message) -> amqp::Result<()> {
        let settings = self.router.settings(&Name::unrouted_pool());
        let records = pack::unpack::<Unrouted>(&message.body).unwrap_or_else(|error| {
            let reason = format!("it was in the inbox of _unrouted, and {error}");
            let whole = Message { properties: Default::default(), ..message.clone() };
            let rejections =
                reject_unrouted(&whole, &reason, &settings, utc_now(), &mut self.router.random);
            let kinds = rejections.into_iter().map(|it| UnroutedKind::Rejected(it.into()));
            kinds.map(|kind| Unrouted { kind: Some(kind) }).collect()
        });
        for kind in records.into_iter().filter_map(|record| record.kind) {
            let rejections = match kind {
                UnroutedKind::Refused(it) => it.into_rejections(&settings, &mut self.router.random),
                UnroutedKind::Rejected(rejection) => vec![*rejection],
                UnroutedKind::Unarchived(finished) => {
                    self.make_room_for(pack::size_of(&*finished)).await?;
                    self.router.archive(&finished, &mut self.batch).await?;
                    continue;
                }
                UnroutedKind::ParkedResult(parked) => {
                    self.make_room_for(pack::size_of(&parked)).await?;
                    self.batch.offer_again(parked);
                    continue;
                }
            };
            for rejection in rejections {
                self.make_room_for(pack::size_of(&rejection)).await?;
                self.router.end(rejection, &mut self.batch).await?;
            }
        }
        Ok(())
    }

    async fn make_room_for(&mut self, bytes: usize) -> amqp::Result<()> {
        if self.batch.tasks() >= TASKS_AT_ONCE || self.bytes >= BYTES_AT_ONCE {
            self.flush().await?;
        }
        self.bytes += bytes;
        Ok(())
    }

    /// Sends the batch, awaits its confirms, and acknowledges the packs that are then over.
    async fn flush(&mut self) -> amqp::Result<()> {
        let write = self.router.send(std::mem::take(&mut self.batch));
        (self.bytes, self.settled) = (0, self.settled.max(write.settled));
        write.confirmed.await?;
        if let Some(tag) = self.read_through.take() {
            sleep_until(self.settled).await;
            self.channel.ack_through(tag);
            self.has_acked = true;
        }
        Ok(())
    }
}
