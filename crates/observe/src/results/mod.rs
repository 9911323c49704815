//! How far each client has read its results.
//!
//! Clients take results straight from the broker, so no dispatcher sees it happen. What was taken
//! is what all dispatchers sent to a queue, less what it still holds.

mod counts;
mod sent;

use std::{collections::BTreeMap, time::Duration};

use tds_amqp::{self as amqp, Channel, Connection};

pub(crate) use self::{counts::ResultCounts, sent::ResultsByQueue};

/// A queue that is gone, or is exclusive to its client, costs a channel and a line in the broker's
/// log with each look. So it is left alone for this long.
const RETRY_UNREADABLE: Duration = Duration::from_secs(300);

/// The ready messages of each queue. `None` is for one that cannot be looked at.
pub(crate) async fn depths(
    connection: &Connection,
    queues: Vec<String>,
) -> amqp::Result<BTreeMap<String, Option<u32>>> {
    let mut depths = BTreeMap::new();
    let mut open: Option<Channel> = None;
    for queue in queues {
        let channel = match open.take() {
            Some(channel) => channel,
            None => connection.channel().await?,
        };
        let depth = match channel.probe(&queue).await {
            Ok(state) => state.map(|state| state.ready),
            Err(amqp::Error::Locked(_) | amqp::Error::AccessRefused(_)) => None,
            Err(error) => return Err(error),
        };
        open = depth.map(|_| channel);
        depths.insert(queue, depth);
    }
    if let Some(channel) = open {
        channel.close().await;
    }
    Ok(depths)
}
