//! Declaring what all pools share, and declaring it again in case someone has deleted a part.

use std::time::Duration;

use tds_wire::{
    amqp,
    topology::{self, Exchange, QUEUE_SETTLES, Queue},
};
use tokio::time::{Instant, sleep, timeout};

use super::link::Link;

const REPAIR_EVERY: Duration = Duration::from_secs(5);
const EXCHANGES_EVERY: Duration = Duration::from_secs(1);

/// Declares all but `tds.tasks`. Returns when that can follow, because the queues behind it are settled.
pub(super) async fn declare(link: &Link) -> amqp::Result<Instant> {
    let (mut any_is_new, mut failure) = (false, None);
    // One at a time, because a broker that is short of CPU fails to form several queues at once.
    for (exchange, queue) in topology::shared() {
        match declare_part(link, &exchange, queue.as_ref()).await {
            Ok(is_new) => any_is_new |= is_new,
            Err(error @ amqp::Error::Precondition(_)) => failure = failure.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    failure.map_or(Ok(()), Err)?;
    Ok(Instant::now() + if any_is_new { QUEUE_SETTLES } else { Duration::ZERO })
}

async fn declare_part(
    link: &Link,
    exchange: &Exchange,
    queue: Option<&Queue>,
) -> amqp::Result<bool> {
    link.declarations.declare_exchange(exchange).await?;
    let Some(queue) = queue else { return Ok(false) };
    let was_missing = link.ensure(queue).await?;
    link.declarations.bind(&queue.name, &exchange.name, "").await?;
    Ok(was_missing)
}

pub(super) async fn declare_entrance(link: &Link) -> amqp::Result<()> {
    link.declarations.declare_exchange(&topology::tasks()).await
}

/// Until this is done, the pool's new and delayed tasks come by way of the router.
pub(super) async fn bind_pool(link: &Link, pool: &str) -> amqp::Result<()> {
    let (intake, inbox) = (topology::intake(pool).name, topology::inbox(pool).name);
    link.declarations.bind(&intake, topology::POOLS, &topology::intake_binding(pool)).await?;
    link.declarations.bind(&inbox, topology::DUE, &inbox).await
}

pub(super) async fn bind_control(link: &Link, queue: &str) -> amqp::Result<()> {
    for exchange in [topology::COMMANDS, topology::PRESENCE, topology::PEERS] {
        link.declarations.bind(queue, exchange, "").await?;
    }
    Ok(())
}

/// Never returns. A lost connection is for others to notice.
pub(super) async fn keep_declared(link: &Link, control_queue: &str) {
    let mut last_error = None;
    loop {
        let _ = timeout(REPAIR_EVERY, async {
            tokio::select! { () = link.repair.notified() => {}, _ = keep_exchanges(link) => {} }
        })
        .await;
        // A part that cannot be declared must not keep the others missing.
        let repairs = [
            declare(link).await.map(drop),
            declare_entrance(link).await,
            bind_control(link, control_queue).await,
        ];
        let error = repairs.into_iter().find_map(Result::err).map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last_error && link.is_open()) {
            tracing::error!(error, "cannot declare the queues and exchanges of tds");
        }
        last_error = error;
    }
}

/// A dispatcher hears nothing of the loss of these, and they cost little to declare.
async fn keep_exchanges(link: &Link) -> amqp::Result<()> {
    let unbound = topology::shared().into_iter().filter(|(_, queue)| queue.is_none());
    let exchanges: Vec<_> = unbound.map(|(it, _)| it).chain([topology::tasks()]).collect();
    loop {
        sleep(EXCHANGES_EVERY).await;
        for exchange in &exchanges {
            link.declarations.declare_exchange(exchange).await?;
        }
    }
}
