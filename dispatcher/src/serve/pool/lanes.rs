//! Adding lanes, and counting them.
//!
//! If RabbitMQ dies before a new quorum queue has settled, the queue can come back without a leader,
//! and never elect one. It then looks like a queue that has lost its majority, which must not be
//! deleted. So a lane is marked until it has settled, and nothing counts as stored in it meanwhile.

use futures::{
    FutureExt,
    future::{OptionFuture, try_join_all},
};
use tds_amqp::{self as amqp, ChannelPool};
use tds_pool::FIRST_LANES;
use tds_wire::{
    Name,
    topology::{self, MAX_LANES, QUEUE_SETTLES},
};
use tokio::time::sleep;

use super::step::{Step, begin_after};
use crate::serve::connections::BrokerConnections;

/// The lanes that this owner has added, and that may still have their marks.
#[derive(Default)]
pub(super) struct NewLanes(Vec<NewLane>);

#[derive(Clone)]
pub(super) struct NewLane {
    name: String,
    /// Nothing may be sent to it, or asked of it, before this.
    pub(super) declared: Step,
    /// Nothing counts as stored in it before this.
    pub(super) settled: Step,
}

impl NewLanes {
    /// Lanes take each step in order, so that there is no gap and only the last ones have marks.
    pub(super) fn add(&mut self, channels: &ChannelPool, pool: &Name, number: usize) {
        let earlier = self.0.last().map(|it| (it.declared.clone(), it.settled.clone())).unzip();
        let (name, mark) = (topology::lane(pool, number).name, topology::lane_mark(pool, number));
        let (own, pool) = (channels.clone(), pool.clone());
        let declared = begin_after(earlier.0, async move { declare(&own, &pool, number).await });
        let channels = channels.clone();
        let settled = begin_after(Some(declared.clone()), async move {
            sleep(QUEUE_SETTLES).await;
            OptionFuture::from(earlier.1).await.transpose()?;
            channels.delete_exchange(&mark.name).await
        });
        self.0.push(NewLane { name, declared, settled });
    }

    /// The newest of them that `is_used` says is in use.
    pub(super) fn newest(&mut self, is_used: impl Fn(&str) -> bool) -> Option<NewLane> {
        self.0.retain(|lane| !matches!(lane.settled.clone().now_or_never(), Some(Ok(()))));
        self.0.iter().rfind(|lane| is_used(&lane.name)).cloned()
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
    let (mark, mut count) = (|number| topology::lane_mark(pool, number).name, FIRST_LANES);
    // One with only a mark was being replaced, and a later one may have tasks.
    while count < MAX_LANES
        && (channels.probe(&topology::lane(pool, count).name).await?.is_some()
            || channels.has_exchange(&mark(count)).await?)
    {
        count += 1;
    }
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
