//! `tds pool delete`
//!
//! A publish that races the deletion of its queue is confirmed and lost. So the ways into the pool
//! are closed first, and its queues go only if nothing has come for a while after that.

use std::time::Duration;

use anyhow::{bail, ensure};
use tds_amqp::registry::{Entry, Registry};
use tds_observe::words::counted;
use tds_wire::{
    Name,
    control::{Answer, Command},
    mixed, topology,
};
use tokio::time::sleep;

use super::{
    broker::BrokerAccess,
    contents::{PoolContents, UnackedMessages},
    takeover::PoolTakeover,
};
use crate::{
    cli::{Globals, owner, print_line},
    serve::read_stored,
};

/// This is several times as long as a queue was seen to receive after it was unbound.
const QUIET: Duration = Duration::from_secs(1);

pub(super) async fn run(globals: &Globals, pool: &Name) -> anyhow::Result<()> {
    let broker = BrokerAccess::connect(globals, "pool delete").await?;
    let stored = read_stored(&broker.consuming, &broker.publisher).await?;
    ensure!(
        !stored.pools_with_schedules().any(|it| it == pool),
        "the pool {pool} has stored schedules, which would create it again: remove them with `tds schedule delete`"
    );
    // A pool that is plainly at work is not disturbed.
    if let Some(Answer::Status(report)) =
        owner::ask_if_there(&broker.consuming, Command::Status, pool).await
    {
        let status = &report.status;
        require_no_tasks(pool, report.input() + status.delayed + status.in_flight + status.ending)?;
    }
    let mut takeover = PoolTakeover::take(globals, &broker, pool).await?;
    let PoolContents { tasks, mut unacked } = PoolContents::take(&broker, &mut takeover).await?;
    require_no_tasks(pool, tasks.len() as u64)?;
    require_unused(&broker, &takeover).await?;
    unbind_inputs(&broker, &takeover, &mut unacked).await?;

    let channel = broker.consuming.channel().await?;
    for (_, queue) in topology::pool_queues(pool, &takeover.groups) {
        channel.delete(&queue.name).await?;
    }
    let marks = (0..topology::MAX_LANES).map(|number| topology::lane_mark(pool, number));
    for exchange in marks.chain([topology::drain(pool)]) {
        channel.delete_exchange(&exchange.name).await?;
    }
    unacked.release().await?;
    broker.close().await;
    print_line(format!("deleted the pool {pool}"))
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
    broker: &BrokerAccess,
    PoolTakeover { pool, groups, .. }: &PoolTakeover,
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
async fn unbind_inputs(
    broker: &BrokerAccess,
    takeover: &PoolTakeover,
    unacked: &mut UnackedMessages,
) -> anyhow::Result<()> {
    let pool = &takeover.pool;
    let channel = broker.consuming.channel().await?;
    let mut bindings =
        vec![(topology::intake(pool), topology::POOLS, topology::intake_binding(pool))];
    for domain in takeover.drain.diverted() {
        bindings.push((
            topology::flood(pool),
            topology::TASKS,
            topology::flood_binding(pool, &domain),
        ));
    }
    for (queue, exchange, key) in &bindings {
        channel.unbind(&queue.name, exchange, key).await?;
    }
    // If the pool stays, its next owner binds these again. Until then clients send no mixed packs.
    for key in mixed::all_bindings(pool) {
        channel.unbind(&topology::intake(pool).name, topology::MIXED_POOLS, &key).await?;
    }
    sleep(QUIET).await;
    if unacked.arrivals(broker, pool).await? == 0 {
        // Until they have read this, routers write to the inbox.
        Entry::Deleted(pool.clone()).append(&broker.publisher).await?;
        sleep(QUIET).await;
        let registry = Registry::read(&broker.consuming, &broker.publisher).await?;
        if !registry.pools.contains(pool) && unacked.arrivals(broker, pool).await? == 0 {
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
