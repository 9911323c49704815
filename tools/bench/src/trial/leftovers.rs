//! Being a good guest in a virtual host that belongs to someone else.

use std::{sync::Mutex, time::Duration};

use anyhow::{Result, ensure};
use futures::StreamExt;
use tds_amqp::{
    Channel, ChannelPool, Connection,
    registry::{Entry, Registry},
};
use tds_wire::{
    Name,
    topology::{self, Queue, Role},
};
use tokio::time::timeout;

use super::lock;

const PREFIX: &str = "tds-bench-";

/// The names that a trial has used.
#[derive(Default)]
pub(super) struct Names(Mutex<Vec<String>>);

impl Names {
    pub(super) fn next(&self, purpose: &str) -> String {
        let name = format!("{PREFIX}{purpose}-{:010x}", rand::random::<u64>() >> 24);
        self.add(name.clone());
        name
    }

    pub(super) fn add(&self, name: String) {
        lock(&self.0).push(name);
    }

    pub(super) async fn remove_results(&self, channel: &Channel) -> Result<()> {
        let names = lock(&self.0).clone();
        for name in names.iter().filter(|name| name.parse::<Name>().is_ok()) {
            channel.delete(&topology::results(&name.parse()?, None)).await?;
        }
        Ok(())
    }

    /// Deletes whatever has one of the names, be it a pool, a client or a queue.
    pub(super) async fn remove(&self, connection: &Connection) -> Result<()> {
        let names = lock(&self.0).clone();
        let (channel, probes) = (connection.channel().await?, ChannelPool::new(connection, 1));
        // A task that is left with the router would bring its pool back.
        if probes.probe(&topology::router().name).await?.is_some() {
            discard_routed(connection).await?;
        }
        self.remove_results(&channel).await?;
        for name in &names {
            channel.delete(name).await?;
            let Ok(name) = &name.parse::<Name>() else { continue };
            if probes.probe(&topology::intake(name).name).await?.is_none() {
                continue;
            }
            Entry::Deleted(name.clone()).append(&connection.publisher().await?).await?;
            for (_, queue) in topology::pool_queues(name, [&Name::shared_group()]) {
                channel.delete(&queue.name).await?;
            }
        }
        Ok(())
    }
}

async fn discard_routed(connection: &Connection) -> Result<()> {
    let (channel, router) = (connection.channel().await?, topology::router().name);
    let mut deliveries = channel.consume(&router, u16::MAX).await?;
    while let Ok(Some(delivery)) = timeout(Duration::from_millis(500), deliveries.next()).await {
        let delivery = delivery?;
        if delivery.message.routing_key.contains(PREFIX) {
            channel.ack(delivery.tag);
        }
    }
    channel.close_after_acks().await;
    Ok(())
}

/// A dispatcher serves every pool of its virtual host. A trial's would run other people's tasks
/// without their limits, so it must not start where there are any.
pub(super) async fn ensure_unused(connection: &Connection) -> Result<()> {
    const IN_USE: &str = "tds is in use in this virtual host";
    const REMEDY: &str = "name an empty virtual host in the broker URL, use a RabbitMQ user who \
                          may create one, or give no broker";
    let probes = ChannelPool::new(connection, 1);
    if probes.probe(&topology::registry().name).await?.is_none() {
        return Ok(());
    }
    let router = probes.probe(&topology::router().name).await?.unwrap_or_default();
    ensure!(router.consumers == 0, "{IN_USE} (a dispatcher runs): {REMEDY}");
    let registry = Registry::read(connection, &connection.publisher().await?).await?;
    for pool in registry.pools.iter().filter(|pool| !pool.starts_with(PREFIX)) {
        let mut queues = topology::pool_queues(pool, [&Name::shared_group()]);
        // These keep their messages when no task is left.
        queues.retain(|(role, _)| !matches!(role, Role::Journal | Role::DeadLetters | Role::Index));
        for (_, Queue { name: queue, .. }) in queues {
            let state = probes.probe(&queue).await?.unwrap_or_default();
            let is_unused = state.ready == 0 && state.consumers == 0;
            ensure!(is_unused, "{IN_USE} (see the queue {queue}): {REMEDY}");
        }
    }
    Ok(())
}
