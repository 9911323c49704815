//! The connections to the broker that all feeds share.

use tds_amqp::{self as amqp, ChannelPool, Connection, Publisher};
use tds_config::ArchiveKind;
use tds_wire::{BrokerUrls, DomainName, topology};
use tokio::sync::{Mutex, Semaphore};

use crate::ledger::Ledger;

const PROBE_CHANNELS: usize = 4;
/// Each holds some tens of megabytes at most.
const PARALLEL_MERGES: usize = 4;

/// What the feeds share while the broker stays connected.
pub(super) struct SharedBroker {
    pub(super) urls: BrokerUrls,
    pub(super) channels: ChannelPool,
    pub(super) publisher: Publisher,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) merges: Semaphore,
}

impl SharedBroker {
    /// `None` if the archive is disabled and always was.
    pub(super) async fn connect(urls: &BrokerUrls, is_wanted: bool) -> amqp::Result<Option<Self>> {
        let connection = Connection::open(urls, "tds archive").await?;
        let channels = ChannelPool::new(&connection, PROBE_CHANNELS);
        if is_wanted {
            channels.declare(&topology::archive_ledger()).await?;
        } else if channels.probe(topology::ARCHIVE_LEDGER).await?.is_none() {
            connection.close().await;
            return Ok(None);
        }
        let publishing = Connection::open(urls, "tds archive publisher").await?;
        let ledger = Ledger::read(connection.channel().await?, publishing).await?;
        Ok(Some(Self {
            urls: urls.clone(),
            channels,
            publisher: ledger.publisher.clone(),
            ledger: Mutex::new(ledger),
            merges: Semaphore::new(PARALLEL_MERGES),
        }))
    }

    /// Does nothing for a domain that has a URI already.
    pub(super) async fn fix_uri(
        &self,
        kind: ArchiveKind,
        uri: &str,
        domains: &[DomainName],
    ) -> amqp::Result<()> {
        let mut ledger = self.ledger.lock().await;
        match ledger.state.first_use(kind, uri, domains) {
            Some(entry) => ledger.append_or_assume(entry).await,
            None => Ok(()),
        }
    }
}
