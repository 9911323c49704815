//! Bringing a pool's tasks from the queues that all pools share to its own inbox.
//!
//! They would get there by themselves, so it does no harm to stop halfway. Other pools' messages
//! are held only while one queue is read.

use tds_pool::{Evacuation, admission::Origin};
use tds_wire::{
    Message, Name,
    pack::{self, Packs},
    record::Inbound,
    topology::{self, DELAY_TIERS_MS},
};

use super::custody::Broker;
use crate::cli::{batch::Batch, spool::Spool, sweep::Sweep};

pub(super) async fn run(
    broker: &Broker,
    pool: &Name,
    evacuation: &mut Evacuation,
) -> anyhow::Result<()> {
    let inbox = topology::inbox(pool).name;
    for tier in DELAY_TIERS_MS.map(topology::delay_tier) {
        let own =
            |message: &Message| (message.routing_key == inbox).then(|| vec![message.body.to_vec()]);
        bring(broker, &tier.name, &inbox, own).await?;
    }
    for (queue, origin) in
        [(topology::router(), Origin::Exchange), (topology::expired(), Origin::Expired)]
    {
        let own = |message: &Message| {
            is_for(pool, message).then(|| {
                let mut packs = Packs::default();
                for record in evacuation.admit(message, origin) {
                    packs.push(&Inbound::from(record));
                }
                packs.finish().into_iter().map(Vec::from).collect()
            })
        };
        if is_unattended(broker, &queue.name).await? {
            bring(broker, &queue.name, &inbox, own).await?;
        }
    }
    Ok(())
}

/// Whether tasks for the pool wait for a dispatcher to create it.
pub(super) async fn is_awaited(broker: &Broker, pool: &Name) -> anyhow::Result<bool> {
    let (router, mut found) = (topology::router().name, false);
    if is_unattended(broker, &router).await?
        && let Some(mut sweep) = Sweep::start(&broker.consuming, &router).await?
    {
        while let Some(delivery) = sweep.next().await? {
            found |= is_for(pool, &delivery.message);
        }
        sweep.finish().await?;
    }
    Ok(found)
}

/// A running dispatcher empties the router's queues into the inboxes itself.
async fn is_unattended(broker: &Broker, queue: &str) -> anyhow::Result<bool> {
    Ok(broker.channels.probe(queue).await?.is_some_and(|state| state.consumers == 0))
}

fn is_for(pool: &Name, message: &Message) -> bool {
    matches!(message.routing_key.split('.').collect::<Vec<_>>()[..], [_, named, _] if named == pool.as_str())
}

/// `own` gives the packs that replace a message, or `None` for another pool's.
async fn bring(
    broker: &Broker,
    queue: &str,
    inbox: &str,
    mut own: impl FnMut(&Message) -> Option<Vec<Vec<u8>>>,
) -> anyhow::Result<()> {
    let Some(mut sweep) = Sweep::start(&broker.consuming, queue).await? else { return Ok(()) };
    let (mut packs, mut tags) = (Spool::new()?, Vec::new());
    while let Some(delivery) = sweep.next().await? {
        if let Some(bodies) = own(&delivery.message) {
            bodies.iter().try_for_each(|body| packs.push((), body))?;
            tags.push(delivery.tag);
        }
    }
    let mut batch = Batch::new(&broker.publisher);
    for body in packs.into_sorted()? {
        batch.push((), vec![Message::to_queue(inbox, pack::properties(), body?.1)], Vec::new());
        if batch.is_full() {
            batch.send().await?;
        }
    }
    batch.send().await?;
    sweep.take(tags).await?;
    sweep.finish().await
}
