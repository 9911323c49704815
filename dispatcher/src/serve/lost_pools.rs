//! Pools that the registry has lost. It is a stream, and a stream confirms what is not yet on disk.

use tds_amqp::{self as amqp, registry::Entry};
use tds_wire::{Name, topology};

use super::connections::BrokerConnections;

/// Registers a pool that is not in the registry, if its journal shows that it exists. Returns
/// whether it did.
pub(super) async fn register(broker: &BrokerConnections, pool: &Name) -> amqp::Result<bool> {
    if pool.is_unrouted_pool() {
        return Ok(false);
    }
    // `tds pool delete` holds the journal from before the pool leaves the registry to the end.
    let journal = broker.probes.probe(&topology::journal(pool).name).await?;
    if journal.is_none_or(|journal| journal.consumers > 0) {
        return Ok(false);
    }
    Entry::Created(pool.clone()).append(&broker.publisher().await?).await?;
    tracing::warn!(%pool, "the registry had lost the pool, and has it again");
    Ok(true)
}
