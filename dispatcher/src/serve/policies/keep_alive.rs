//! Keeping queues that have no consumer in use, so that an `expires` policy does not delete them.
//! To RabbitMQ, neither a publish nor a declare is a use of a quorum queue.

use std::{collections::BTreeSet, time::Duration};

use tds_amqp as amqp;
use tds_pool::FIRST_LANES;
use tds_wire::{Name, topology, topology::MAX_LANES};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::findings::Findings;
use crate::serve::{Process, connections::BrokerConnections};

/// Where policies cannot be read. A probe finds any `expires` that is shorter.
pub(super) const UNKNOWN_PERIOD: Duration = Duration::from_secs(300);
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
const SHORTEST_PERIOD: Duration = Duration::from_millis(250);
/// A probe finds its queue deleted up to some seconds after it has expired.
const USES_PER_EXPIRY: u32 = 8;

/// Never returns.
pub(super) async fn run(
    process: &Process,
    broker: &BrokerConnections,
    pools: &watch::Receiver<BTreeSet<Name>>,
) {
    let mut last = None::<Instant>;
    loop {
        sleep(SHORTEST_PERIOD).await;
        let period = process.policies.verdict.borrow().as_ref().and_then(|it| period(&it.findings));
        if period.is_some_and(|period| last.is_none_or(|last| last.elapsed() >= period)) {
            last = Some(Instant::now());
            let pools = pools.borrow().clone();
            if let Err(error) = touch_all(process, broker, &pools).await {
                tracing::debug!(%error, "cannot keep the queues in use");
            }
        }
    }
}

fn period(findings: &Findings) -> Option<Duration> {
    let known = findings.expires.map(|expires| (expires / USES_PER_EXPIRY).min(LONGEST_PERIOD));
    known.or(findings.limits.is_none().then_some(UNKNOWN_PERIOD))
}

async fn touch_all(
    process: &Process,
    broker: &BrokerConnections,
    pools: &BTreeSet<Name>,
) -> amqp::Result<()> {
    for pool in pools {
        let settings = process.settings(pool);
        for queue in tds_pool::queues(pool, &settings) {
            // A worker queue takes a returned message for an interrupted task.
            let only_if_empty = queue.arguments.integer("x-delivery-limit") == Some(0);
            touch_if_unused(broker, &queue.name, only_if_empty).await?;
        }
        touch_if_unused(broker, &topology::journal(pool).name, true).await?;
        for lane in (FIRST_LANES..MAX_LANES).map(|number| topology::lane(pool, number)) {
            if !touch_if_unused(broker, &lane.name, false).await? {
                break;
            }
        }
    }
    let tiers = topology::DELAY_TIERS_MS.map(topology::delay_tier);
    let others = [topology::dead_letters(&Name::unrouted_pool()), topology::clients()];
    let names = tiers.iter().chain(&others).map(|queue| queue.name.as_str());
    for queue in names.chain([topology::ARCHIVE_UNREADABLE]) {
        touch_if_unused(broker, queue, false).await?;
    }
    Ok(())
}

/// Returns whether the queue exists.
async fn touch_if_unused(
    broker: &BrokerConnections,
    queue: &str,
    only_if_empty: bool,
) -> amqp::Result<bool> {
    let Some(state) = broker.probes.probe(queue).await? else { return Ok(false) };
    if state.consumers == 0 && !(only_if_empty && state.ready > 0) {
        touch(broker, queue).await?;
    }
    Ok(true)
}

/// Takes the first message. Closing the channel puts it back at the front.
pub(super) async fn touch(broker: &BrokerConnections, queue: &str) -> amqp::Result<()> {
    let channel = broker.consuming.channel().await?;
    let taken = channel.get(queue).await;
    channel.close().await;
    taken.map(drop)
}
