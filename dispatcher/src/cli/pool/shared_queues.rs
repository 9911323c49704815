//! Bringing a pool's tasks from the queues that all pools share to its own inbox.
//!
//! They would get there by themselves, so it does no harm to stop halfway. Other pools' messages
//! are held only while one queue is read.

use tds_pool::{Drain, admission::Origin};
use tds_wire::{
    Message, Name,
    pack::{self, Packs},
    record::Inbound,
    topology::{self, DELAY_TIERS_MS},
};

use super::broker::BrokerAccess;
use crate::cli::{batch::PublishBatch, disk_sorter::DiskSorter, queue_scan::QueueScan};

pub(super) async fn run(
    broker: &BrokerAccess,
    pool: &Name,
    drain: &mut Drain,
) -> anyhow::Result<()> {
    let inbox = topology::inbox(pool).name;
    for tier in DELAY_TIERS_MS.map(topology::delay_tier) {
        let own =
            |message: &Message| (message.routing_key == inbox).then(|| vec![message.body.to_vec()]);
        move_to_inbox(broker, &tier.name, &inbox, own).await?;
    }
    for (queue, origin) in
        [(topology::router(), Origin::Exchange), (topology::expired(), Origin::Expired)]
    {
        let own = |message: &Message| {
            is_for(pool, message).then(|| {
                let mut packs = Packs::default();
                for record in drain.admit(message, origin) {
                    packs.push(&Inbound::from(record));
                }
                packs.finish().into_iter().map(Vec::from).collect()
            })
        };
        if is_unattended(broker, &queue.name).await? {
            move_to_inbox(broker, &queue.name, &inbox, own).await?;
        }
    }
    Ok(())
}

/// Whether tasks for the pool wait for a dispatcher to create it.
pub(super) async fn is_awaited(broker: &BrokerAccess, pool: &Name) -> anyhow::Result<bool> {
    let (router, mut found) = (topology::router().name, false);
    if is_unattended(broker, &router).await?
        && let Some(mut scan) = QueueScan::start(&broker.consuming, &router).await?
    {
        while let Some(delivery) = scan.next().await? {
            found |= is_for(pool, &delivery.message);
        }
        scan.finish().await?;
    }
    Ok(found)
}

/// A running dispatcher empties the router's queues into the inboxes itself.
async fn is_unattended(broker: &BrokerAccess, queue: &str) -> anyhow::Result<bool> {
    Ok(broker.channels.probe(queue).await?.is_some_and(|state| state.consumers == 0))
}

fn is_for(pool: &Name, message: &Message) -> bool {
    matches!(message.routing_key.split('.').collect::<Vec<_>>()[..], [_, named, _] if named == pool.as_str())
}

/// `own` gives the packs that replace a message, or `None` for another pool's.
async fn move_to_inbox(
    broker: &BrokerAccess,
    queue: &str,
    inbox: &str,
    mut own: impl FnMut(&Message) -> Option<Vec<Vec<u8>>>,
) -> anyhow::Result<()> {
    let Some(mut scan) = QueueScan::start(&broker.consuming, queue).await? else { return Ok(()) };
    let (mut packs, mut tags) = (DiskSorter::new()?, Vec::new());
    while let Some(delivery) = scan.next().await? {
        if let Some(bodies) = own(&delivery.message) {
            bodies.iter().try_for_each(|body| packs.push((), body))?;
            tags.push(delivery.tag);
        }
    }
    let mut batch = PublishBatch::new(&broker.publisher);
    for body in packs.into_sorted()? {
        batch.push((), vec![Message::to_queue(inbox, pack::properties(), body?.1)]);
        if batch.is_full() {
            batch.send().await?;
        }
    }
    batch.send().await?;
    scan.take(tags).await?;
    scan.finish().await
}
