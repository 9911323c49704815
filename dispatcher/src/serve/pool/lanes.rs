//! Adding lanes, and counting them.
//!
//! If RabbitMQ dies while it declares a quorum queue, the queue can come back without a leader, and
//! never elect one. It then looks like a queue that has lost its majority, which must not be deleted.
//! So a lane is marked until its declaration is answered, and nothing is written to it meanwhile.

use tds_amqp::{self as amqp, ChannelPool};
use tds_pool::FIRST_LANES;
use tds_wire::{
    Name,
    topology::{self, MAX_LANES},
};

use crate::serve::connections::BrokerConnections;

/// Returns the lane's name.
pub(super) async fn add(
    channels: &ChannelPool,
    pool: &Name,
    number: usize,
) -> amqp::Result<String> {
    let (lane, mark) = (topology::lane(pool, number), topology::lane_mark(pool, number));
    // One that is there already, behind a gap, may hold tasks.
    if channels.probe(&lane.name).await?.is_none() {
        channels.declare_exchange(&mark).await?;
    }
    channels.declare(&lane).await?;
    channels.delete_exchange(&mark.name).await?;
    Ok(lane.name)
}

/// Fails if a lane is unavailable, unless it is an unfinished one, which [`count`] deletes.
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

/// Lanes are added one at a time, so only the last can be unfinished. That one is deleted.
pub(super) async fn count(channels: &ChannelPool, pool: &Name) -> amqp::Result<usize> {
    let mut last = None;
    for number in FIRST_LANES..MAX_LANES {
        let Some(state) = channels.probe(&topology::lane(pool, number).name).await? else { break };
        last = Some((number, state));
    }
    let Some((number, lane)) = last else { return Ok(FIRST_LANES) };
    let mark = topology::lane_mark(pool, number).name;
    if !channels.has_exchange(&mark).await? {
        return Ok(number + 1);
    }
    // A dispatcher of tds 0.1 knows no marks, and may have used the lane since.
    let is_used = lane.ready > 0;
    if !is_used {
        tracing::warn!(queue = lane.name, "deleting a new lane whose declaration was cut short");
        channels.delete(&lane.name).await?;
    }
    channels.delete_exchange(&mark).await?;
    Ok(number + usize::from(is_used))
}
