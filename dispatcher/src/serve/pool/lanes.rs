//! Adding lanes, and counting them.
//!
//! If RabbitMQ dies before a new quorum queue has settled, the queue can come back without a leader,
//! and never elect one. It then looks like a queue that has lost its majority, which must not be
//! deleted. So a lane is marked until it has settled, and nothing counts as stored in it meanwhile.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, Shared, try_join_all},
};
use tds_amqp::{self as amqp, ChannelPool};
use tds_pool::FIRST_LANES;
use tds_wire::{
    Message, Name,
    topology::{self, MAX_LANES, QUEUE_SETTLES},
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::serve::connections::BrokerConnections;

/// Ends when a lane has lost its mark.
pub(super) type Settling = Shared<BoxFuture<'static, amqp::Result<()>>>;

/// The lanes that this owner has added, and that may still have their marks.
#[derive(Default)]
pub(super) struct NewLanes(Vec<(String, Settling)>);

impl NewLanes {
    pub(super) async fn add(
        &mut self,
        channels: &ChannelPool,
        pool: &Name,
        number: usize,
    ) -> amqp::Result<()> {
        declare(channels, pool, number).await?;
        let (channels, mark) = (channels.clone(), topology::lane_mark(pool, number).name);
        // Marks go in order, so that only the last lanes can have one.
        let (earlier, settled) = (OptionFuture::from(self.last()), sleep(QUEUE_SETTLES));
        let unmarking = AbortOnDropHandle::new(tokio::spawn(async move {
            earlier.await.transpose()?;
            settled.await;
            channels.delete_exchange(&mark).await
        }));
        let settling = unmarking.map(|it| it.unwrap_or(Err(amqp::Error::Cancelled)));
        self.0.push((topology::lane(pool, number).name, settling.boxed().shared()));
        Ok(())
    }

    /// What has to end before these messages count as stored.
    pub(super) fn settling_for(&mut self, messages: &[Message]) -> Option<Settling> {
        self.0.retain(|(_, settling)| !matches!(settling.peek(), Some(Ok(()))));
        let is_written = |lane: &str| messages.iter().any(|it| it.routing_key == lane);
        self.0.iter().rfind(|(lane, _)| is_written(lane)).map(|(_, settling)| settling.clone())
    }

    pub(super) fn last(&self) -> Option<Settling> {
        self.0.last().map(|(_, settling)| settling.clone())
    }
}

/// A lane that is missing, or that has a mark and no tasks, is made anew and has a mark.
async fn declare(channels: &ChannelPool, pool: &Name, number: usize) -> amqp::Result<()> {
    let (lane, mark) = (topology::lane(pool, number), topology::lane_mark(pool, number));
    match channels.probe(&lane.name).await? {
        None => channels.declare_exchange(&mark).await?,
        // One with tasks has a leader. A dispatcher of tds 0.1 knows no marks, and may have used it.
        Some(found) if found.ready == 0 && channels.has_exchange(&mark.name).await? => {
            tracing::warn!(queue = lane.name, "replacing a new lane that had not settled");
            channels.delete(&lane.name).await?;
        }
        Some(_) => {}
    }
    channels.declare(&lane).await.map(drop)
}

/// Fails if a lane is unavailable, unless it is a marked one, which [`count`] replaces.
pub(super) async fn check_available(broker: &BrokerConnections, pool: &Name) -> amqp::Result<()> {
    for number in FIRST_LANES..MAX_LANES {
        let mark = || topology::lane_mark(pool, number).name;
        if let Err(error) =
            broker.consuming.check_available(&topology::lane(pool, number).name).await
            && !broker.declarations.has_exchange(&mark()).await?
        {
            return Err(error);
        }
    }
    Ok(())
}

/// All the lanes that it counts have settled when it returns.
pub(super) async fn count(channels: &ChannelPool, pool: &Name) -> amqp::Result<usize> {
    let mut count = FIRST_LANES;
    while count < MAX_LANES && channels.probe(&topology::lane(pool, count).name).await?.is_some() {
        count += 1;
    }
    let mark = |number| topology::lane_mark(pool, number).name;
    let mut settled = count;
    while settled > FIRST_LANES && channels.has_exchange(&mark(settled - 1)).await? {
        settled -= 1;
    }
    if settled < count {
        try_join_all((settled..count).map(|number| declare(channels, pool, number))).await?;
        sleep(QUEUE_SETTLES).await;
    }
    for number in settled..count {
        channels.delete_exchange(&mark(number)).await?;
    }
    Ok(count)
}
