//! Where a domain's records are. The ledger decides that, whatever a configuration says.

use std::time::Duration;

use tds_amqp as amqp;
use tds_config::{Archive, ArchiveKind, ArchiveState, ArchiveTarget, Options};
use tds_wire::{BrokerUrls, DomainName};
use tokio::time::timeout;

use super::{Entry, Ledger, LedgerState, state::same_store};
use crate::{Error, Result, store};

/// Neither a reload nor a command must hang on a broker that is away.
const DEADLINE: Duration = Duration::from_secs(10);

/// The state is empty if the archive was never used.
async fn read_state(urls: &BrokerUrls) -> amqp::Result<LedgerState> {
    let read = timeout(DEADLINE, Ledger::read_once(urls)).await;
    let ledger = read.map_err(|_| amqp::Error::Timeout("reading the archive's ledger"))??;
    Ok(ledger.map(|ledger| ledger.state).unwrap_or_default())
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
    read_state(urls).await.map_or(Ok(()), |state| state.allow_all(archive))
}

/// Where a domain's records of one kind are.
#[derive(Clone, Debug)]
pub struct Location {
    pub uri: String,
    pub options: Options,
    /// Whether the configuration lets them be read.
    pub read: bool,
    pub warning: Option<UriWarning>,
    /// Whether the ledger knows that dispatchers have written records of the domain there.
    pub was_written: bool,
    pub others: Vec<OtherStore>,
}

/// A further store that may have records of the domain, and that an erasure has to look at.
#[derive(Clone, Debug)]
pub struct OtherStore {
    pub uri: String,
    pub options: Options,
    /// Whether dispatchers write there. If not, it may have a copy from a move.
    pub is_in_use: bool,
}

/// Why the configuration's URI is not to be relied on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UriWarning {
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
    domain: &DomainName,
) -> Result<Location> {
    let target = archive.target(kind, domain);
    let (state, mut warning) = match read_state(urls).await {
        Ok(state) => (state, None),
        Err(error) if target.uri.is_some() => {
            (LedgerState::default(), Some(UriWarning::Unconfirmed(error)))
        }
        Err(error) => return Err(error.into()),
    };
    let (named, fixed) = (target.uri.as_deref(), state.fixed_uri(kind, domain));
    let in_force = state.target(kind, domain);
    let uri_in_force = in_force.and_then(|it| it.uri.as_deref());
    let uri = fixed.or(named).or(uri_in_force);
    let uri = uri.ok_or_else(|| Error::NoStore { kind, domain: domain.clone() })?;
    if let Some(named) = named.filter(|named| !same_store(named, uri)) {
        warning = Some(UriWarning::Overruled(named.to_owned()));
    }
    let options_for = |uri: &str| {
        let names_it =
            |it: &&ArchiveTarget| it.uri.as_deref().is_some_and(|it| same_store(it, uri));
        let closest = [target].into_iter().chain(archive.targets()).find(names_it);
        closest.unwrap_or(target).options_for(uri)
    };

    let in_use = uri_in_force.filter(|_| fixed.is_none()).map(|uri| (uri, true));
    let copies = named.into_iter().chain(state.former_uris(domain)).map(|uri| (uri, false));
    let mut others = Vec::<OtherStore>::new();
    for (other, is_in_use) in in_use.into_iter().chain(copies) {
        if !same_store(other, uri) && !others.iter().any(|known| same_store(&known.uri, other)) {
            others.push(OtherStore { uri: other.into(), options: options_for(other), is_in_use });
        }
    }
    Ok(Location {
        uri: uri.to_owned(),
        options: options_for(uri),
        read: target.read && (named.is_some() || in_force.is_none_or(|it| it.read)),
        warning,
        // A move may have left all the records behind.
        was_written: fixed.is_some() && state.former_uris(domain).next().is_none(),
        others,
    })
}

/// Declares that the records at `from`, of one domain or of all, are now at `to`.
pub async fn relocate(
    urls: &BrokerUrls,
    domain: Option<DomainName>,
    from: &str,
    to: &str,
) -> Result<()> {
    match Ledger::read_once(urls).await? {
        Some(mut ledger) if ledger.state.uses(from, domain.as_ref()) => {
            Ok(ledger.append(Entry::Relocated { domain, from: from.into(), to: to.into() }).await?)
        }
        _ => Err(Error::NothingToRelocate(from.to_owned())),
    }
}
