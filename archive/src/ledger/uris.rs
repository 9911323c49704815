//! Where a domain's records are. The ledger decides that, whatever a configuration says.

use std::time::Duration;

use tds_config::{Archive, ArchiveKind, ArchiveState, Options};
use tds_wire::{
    Name,
    amqp::{self, BrokerUrls},
};
use tokio::time::timeout;

use super::{Book, Entry, Ledger};
use crate::{Error, Result, store};

/// Neither a reload nor a command must hang on a broker that is away.
const DEADLINE: Duration = Duration::from_secs(10);

/// Empty if the archive was never used.
async fn read_book(urls: &BrokerUrls) -> amqp::Result<Book> {
    let visit = timeout(DEADLINE, Ledger::visit(urls)).await;
    let ledger = visit.map_err(|_| amqp::Error::Timeout("reading the archive's ledger"))??;
    Ok(ledger.map(|ledger| ledger.book).unwrap_or_default())
}

/// Fails if a configuration must be refused: a store cannot be set up, or a domain would lose
/// sight of its records.
///
/// It passes if the broker gives no answer. That is safe, since each write checks the URI again.
pub async fn check(urls: &BrokerUrls, archive: &Archive) -> Result<()> {
    let mut checked = Vec::new();
    for target in archive.targets().filter(|target| target.state != ArchiveState::Disabled) {
        if let Some(uri) = &target.uri
            && !checked.contains(&(uri, &target.options))
        {
            store::open(uri, &target.options)?;
            checked.push((uri, &target.options));
        }
    }
    if archive.targets().all(|target| target.uri.is_none()) {
        return Ok(());
    }
    read_book(urls).await.map_or(Ok(()), |book| book.allow_all(archive))
}

/// Where a domain's records of one kind are.
#[derive(Clone, Debug)]
pub struct Location {
    pub uri: String,
    pub options: Options,
    /// Whether the configuration lets them be read.
    pub read: bool,
    pub doubt: Option<Doubt>,
}

/// Why the configuration's URI is not to be relied on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Doubt {
    #[error("they are there, though the file names {0}")]
    Overruled(String),
    #[error("the broker cannot confirm that they are there: {0}")]
    Unconfirmed(amqp::Error),
}

/// The URI that the domain's first record fixed, else that of `archive`, else that of the
/// dispatchers. It does without the broker only if `archive` names a store.
pub async fn locate(
    urls: &BrokerUrls,
    archive: &Archive,
    kind: ArchiveKind,
    domain: &Name,
) -> Result<Location> {
    let target = archive.target(kind, domain);
    let (options, book) = (target.options.clone(), read_book(urls).await);
    let Some(named) = &target.uri else {
        let book = book?;
        let in_force = book.target(kind, domain);
        let uri = book.fixed_uri(kind, domain).or(in_force.and_then(|it| it.uri.as_deref()));
        let uri = uri.ok_or_else(|| Error::NoStore { kind, domain: domain.clone() })?.to_owned();
        let read = target.read && in_force.is_none_or(|it| it.read);
        return Ok(Location { uri, options, read, doubt: None });
    };
    let mut location = Location { uri: named.clone(), options, read: target.read, doubt: None };
    match book.as_ref().map(|book| book.fixed_elsewhere(kind, domain, named)) {
        Ok(None) => {}
        Ok(Some(fixed)) => {
            location.uri = fixed.to_owned();
            location.options = target.options_for(fixed);
            location.doubt = Some(Doubt::Overruled(named.clone()));
        }
        Err(error) => location.doubt = Some(Doubt::Unconfirmed(error.clone())),
    }
    Ok(location)
}

/// Declares that the records at `from`, of one domain or of all, are now at `to`.
pub async fn relocate(urls: &BrokerUrls, domain: Option<Name>, from: &str, to: &str) -> Result<()> {
    match Ledger::visit(urls).await? {
        Some(mut ledger) if ledger.book.uses(from, domain.as_ref()) => {
            Ok(ledger.append(Entry::Relocated { domain, from: from.into(), to: to.into() }).await?)
        }
        _ => Err(Error::NothingToRelocate(from.to_owned())),
    }
}
