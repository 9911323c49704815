//! Gives the ledger back what a power cut took from it.
//!
//! RabbitMQ confirms an entry of a stream before it is on disk. The store still shows which domains
//! have records in it.

use super::{broker::SharedBroker, feed_settings::FeedSettings};
use crate::{DomainArchive, Result};

/// Fixes the feed's URI for each domain that has records in one of `archives` but no URI yet.
pub(super) async fn restore_uris(
    archives: &[DomainArchive],
    settings: &FeedSettings,
    broker: &SharedBroker,
) -> Result<()> {
    let Some(uri) = settings.destination() else { return Ok(()) };
    let unknown = {
        let ledger = broker.ledger.lock().await;
        let Some(known) = ledger.state.fixed_domains(settings.kind) else { return Ok(()) };
        DomainArchive::without(archives, known.chain(&settings.moved_out))
    };
    for archive in unknown {
        if let Some(domain) = archive.domain().await? {
            broker.fix_uri(settings.kind, uri, &[domain]).await?;
        }
    }
    Ok(())
}
