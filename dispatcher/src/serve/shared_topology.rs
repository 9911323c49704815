//! Declaring what all pools share, and declaring it again in case someone has deleted a part.

use std::time::Duration;

use futures::future::try_join_all;
use tds_amqp as amqp;
use tds_wire::topology::{self, Exchange, QUEUE_SETTLES, Queue};
use tds_wire::{DomainName, mixed};
use tokio::time::{Instant, sleep, timeout};

use super::connections::BrokerConnections;

const REPAIR_EVERY: Duration = Duration::from_secs(5);
const EXCHANGES_EVERY: Duration = Duration::from_secs(1);

/// The first stream, which shows whether the broker has streams at all.
pub(super) async fn declare_registry(broker: &BrokerConnections) -> amqp::Result<()> {
    match broker.declarations.declare(&topology::registry()).await {
        Err(amqp::Error::Precondition(cause)) if !cause.contains("inequivalent arg") => {
            Err(amqp::Error::Precondition(format!(
                "tds needs a RabbitMQ with streams, which some hosted brokers lack, and this one \
                 has refused to declare a stream: {cause}"
            )))
        }
        declared => declared.map(drop),
    }
}

/// Declares all but `tds.tasks`. Returns the moment from which the queues behind that can be
/// relied on.
pub(super) async fn declare(broker: &BrokerConnections) -> amqp::Result<Instant> {
    let (mut any_is_new, mut failure) = (false, None);
    // One at a time, because a broker that is short of CPU fails to form several queues at once.
    for (exchange, queue) in topology::shared() {
        match declare_part(broker, &exchange, queue.as_ref()).await {
            Ok(is_new) => any_is_new |= is_new,
            Err(error @ amqp::Error::Precondition(_)) => failure = failure.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    failure.map_or(Ok(()), Err)?;
    Ok(Instant::now() + if any_is_new { QUEUE_SETTLES } else { Duration::ZERO })
}

async fn declare_part(
    broker: &BrokerConnections,
    exchange: &Exchange,
    queue: Option<&Queue>,
) -> amqp::Result<bool> {
    broker.declarations.declare_exchange(exchange).await?;
    let Some(queue) = queue else { return Ok(false) };
    let was_missing = broker.ensure(queue).await?;
    broker.declarations.bind(&queue.name, &exchange.name, "").await?;
    Ok(was_missing)
}

pub(super) async fn declare_tasks_exchange(broker: &BrokerConnections) -> amqp::Result<()> {
    broker.declarations.declare_exchange(&topology::tasks()).await
}

/// Until this is done, the pool's new and delayed tasks come by way of the router.
pub(super) async fn bind_pool(
    broker: &BrokerConnections,
    pool: &str,
    flooding: &[DomainName],
) -> amqp::Result<()> {
    let (intake, inbox) = (topology::intake(pool).name, topology::inbox(pool).name);
    broker.declarations.bind(&intake, topology::POOLS, &topology::intake_binding(pool)).await?;
    broker.declarations.bind(&inbox, topology::DUE, &inbox).await?;
    open_shards(broker, pool, flooding).await
}

/// Leads these domains to the second intake. They are all that flood.
pub(super) async fn divert(
    broker: &BrokerConnections,
    pool: &str,
    flooding: &[DomainName],
) -> amqp::Result<()> {
    // No mixed pack may take a domain's task past those in the second intake.
    close_shards(broker, pool, flooding).await?;
    for key in flooding.iter().map(|domain| topology::flood_binding(pool, domain)) {
        broker.declarations.bind(&topology::flood(pool).name, topology::TASKS, &key).await?;
    }
    open_shards(broker, pool, flooding).await
}

/// Leads all the domains that have flooded back to the first intake.
pub(super) async fn end_diversion(
    broker: &BrokerConnections,
    pool: &str,
    calm: &[DomainName],
) -> amqp::Result<()> {
    for key in calm.iter().map(|domain| topology::flood_binding(pool, domain)) {
        broker.declarations.unbind(&topology::flood(pool).name, topology::TASKS, &key).await?;
    }
    open_shards(broker, pool, &[]).await
}

async fn open_shards(
    broker: &BrokerConnections,
    pool: &str,
    flooding: &[DomainName],
) -> amqp::Result<()> {
    let (intake, keys) = (topology::intake(pool).name, mixed::bindings(pool, flooding));
    let each = keys.iter().map(|key| broker.declarations.bind(&intake, topology::MIXED_POOLS, key));
    try_join_all(each).await.map(drop)
}

async fn close_shards(
    broker: &BrokerConnections,
    pool: &str,
    flooding: &[DomainName],
) -> amqp::Result<()> {
    let (intake, open) = (topology::intake(pool).name, mixed::bindings(pool, flooding));
    let mut keys = mixed::all_bindings(pool);
    keys.retain(|key| !open.contains(key));
    // All at once, because the flood fills the intake meanwhile.
    let each =
        keys.iter().map(|key| broker.declarations.unbind(&intake, topology::MIXED_POOLS, key));
    try_join_all(each).await.map(drop)
}

pub(super) async fn bind_control(broker: &BrokerConnections, queue: &str) -> amqp::Result<()> {
    for exchange in [topology::COMMANDS, topology::PRESENCE, topology::PEERS] {
        broker.declarations.bind(queue, exchange, "").await?;
    }
    Ok(())
}

/// Never returns. A lost connection is for others to notice.
pub(super) async fn keep_declared(broker: &BrokerConnections, control_queue: &str) {
    let mut last_error = None;
    loop {
        let _ = timeout(REPAIR_EVERY, async {
            tokio::select! { () = broker.repair.notified() => {}, _ = keep_exchanges(broker) => {} }
        })
        .await;
        // A part that cannot be declared must not keep the others missing.
        let repairs = [
            declare(broker).await.map(drop),
            declare_tasks_exchange(broker).await,
            bind_control(broker, control_queue).await,
        ];
        let error = repairs.into_iter().find_map(Result::err).map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last_error && broker.is_open()) {
            tracing::error!(error, "cannot declare the queues and exchanges of tds");
        }
        last_error = error;
    }
}

/// A dispatcher hears nothing of the loss of these, and they cost little to declare.
async fn keep_exchanges(broker: &BrokerConnections) -> amqp::Result<()> {
    let unbound = topology::shared().into_iter().filter(|(_, queue)| queue.is_none());
    let exchanges: Vec<_> = unbound.map(|(it, _)| it).chain([topology::tasks()]).collect();
    loop {
        sleep(EXCHANGES_EVERY).await;
        for exchange in &exchanges {
            broker.declarations.declare_exchange(exchange).await?;
        }
    }
}
