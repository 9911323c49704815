//! `tds pool delete`
//!
//! A publish that races the deletion of its queue is confirmed and lost. So the ways into the pool
//! are closed first, and its queues go only if nothing has come for a while after that.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{bail, ensure};
use tds_observe::words::counted;
use tds_pool::MAX_LANES;
use tds_wire::{
    Name,
    control::Command,
    registry::{Entry, Registry},
    topology::{self, Queue},
};
use tokio::time::sleep;

use super::{
    custody::{Broker, Custody, entrances},
    inventory::{Held, Inventory},
};
use crate::cli::{Globals, owner};

/// Several times as long as a queue was seen to receive after it was unbound.
const QUIET: Duration = Duration::from_secs(1);

pub(super) async fn run(globals: &Globals, pool: &Name) -> anyhow::Result<()> {
    let broker = Broker::connect(globals, "pool delete").await?;
    // A pool that is plainly at work is not disturbed.
    if let Some(status) = owner::ask_if_there(&broker.consuming, Command::Status, pool).await {
        require_no_tasks(
            pool,
            owner::tasks(&status, &["unread", "waiting", "delayed", "in_flight"]),
        )?;
    }
    let mut custody = Custody::take(globals, &broker, pool).await?;
    let Inventory { tasks, mut held } = Inventory::take(&broker, &mut custody).await?;
    require_no_tasks(pool, tasks.len() as u64)?;
    require_unused(&broker, &custody).await?;
    close_entrances(&broker, &custody, &mut held).await?;

    let channel = broker.consuming.channel().await?;
    for queue in queues(&custody) {
        channel.delete(&queue.name).await?;
    }
    channel.delete_exchange(&topology::drain(pool).name).await?;
    held.release().await?;
    broker.close().await;
    Ok(writeln!(io::stdout(), "deleted the pool {pool}")?)
}

fn require_no_tasks(pool: &Name, tasks: u64) -> anyhow::Result<()> {
    ensure!(
        tasks == 0,
        "the pool {pool} has {}: wait, or move them with `tds pool drain {pool} --to QUEUE`",
        counted(tasks, "task")
    );
    Ok(())
}

async fn require_unused(
    broker: &Broker,
    Custody { pool, groups, .. }: &Custody,
) -> anyhow::Result<()> {
    let letters =
        broker.channels.probe(&topology::dead_letters(pool).name).await?.unwrap_or_default();
    ensure!(
        letters.consumers == 0,
        "the dead letters of the pool {pool} are being read: try again"
    );
    ensure!(
        letters.ready == 0,
        "the pool {pool} has {}: replay them, or remove them with `tds dead drop {pool}`",
        counted(letters.ready.into(), "dead letter")
    );
    for group in groups {
        let queue = broker.channels.probe(&topology::packs(pool, group).name).await?;
        ensure!(
            queue.is_none_or(|queue| queue.consumers == 0),
            "the pool {pool} has SDK workers, which would create it again: stop them first"
        );
    }
    Ok(())
}

/// Opens them again, and fails, if a task comes.
async fn close_entrances(
    broker: &Broker,
    custody: &Custody,
    held: &mut Held,
) -> anyhow::Result<()> {
    let pool = &custody.pool;
    let channel = broker.consuming.channel().await?;
    let mut bindings =
        vec![(topology::intake(pool), topology::POOLS, topology::intake_binding(pool))];
    for domain in custody.evacuation.diverted() {
        bindings.push((
            topology::flood(pool),
            topology::TASKS,
            topology::flood_binding(pool, domain),
        ));
    }
    for (queue, exchange, key) in &bindings {
        channel.unbind(&queue.name, exchange, key).await?;
    }
    sleep(QUIET).await;
    if held.arrivals(broker, pool).await? == 0 {
        // Until they have read this, routers write to the inbox.
        Entry::Deleted(pool.clone()).append(&broker.publisher).await?;
        sleep(QUIET).await;
        let registry = Registry::read(&broker.consuming, &broker.publisher).await?;
        if !registry.pools.contains(pool) && held.arrivals(broker, pool).await? == 0 {
            return Ok(());
        }
        Entry::Created(pool.clone()).append(&broker.publisher).await?;
    }
    for (queue, exchange, key) in &bindings {
        if broker.channels.probe(&queue.name).await?.is_some() {
            channel.bind(&queue.name, exchange, key).await?;
        }
    }
    bail!("the pool {pool} is still in use, and stays: stop its clients and workers first")
}

/// The entrances go first, as they were just seen empty. While the journal is there, a deletion that
/// was interrupted can be run again.
fn queues(Custody { pool, groups, .. }: &Custody) -> Vec<Queue> {
    let mut queues = Vec::from(entrances(pool));
    for group in groups {
        queues.extend([topology::work(pool, group), topology::packs(pool, group)]);
    }
    queues.extend((0..MAX_LANES).rev().map(|number| topology::lane(pool, number)));
    queues.extend([topology::dead_letters, topology::outcomes, topology::journal].map(|q| q(pool)));
    queues
}
