//! What to do with each queue, given the configuration and the ledger.

use std::collections::{BTreeMap, BTreeSet};

use tds_config::{Archive, ArchiveKind, ArchiveState, Options};
use tds_wire::{DomainName, topology};

use crate::ledger::{FeedId, LedgerState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FeedSettings {
    pub(super) kind: ArchiveKind,
    /// `None` for the queue that domains share.
    pub(super) domain: Option<DomainName>,
    /// Records that were made before the archive was disabled are still written.
    pub(super) state: ArchiveState,
    pub(super) uri: Option<String>,
    pub(super) options: Options,
    /// Domains that got a queue of their own while records of theirs waited in this one. Those
    /// move over, so that this queue depends on one store alone.
    pub(super) moved_out: BTreeSet<DomainName>,
}

impl FeedSettings {
    /// Covers every queue that may hold records. `earlier` has the options of stores that the
    /// configuration no longer names.
    pub(super) fn for_all(
        archive: &Archive,
        state: &LedgerState,
        earlier: &BTreeMap<String, Options>,
    ) -> BTreeMap<FeedId, Self> {
        let settings = |(kind, domain): &FeedId, last_uri: &Option<String>| {
            // No domain has the empty name, so that finds the general target.
            let target = archive.target(*kind, domain.as_deref().unwrap_or_default());
            let (uri, options) = match &target.uri {
                Some(uri) => (Some(uri.clone()), target.options.clone()),
                None => {
                    let options = last_uri.as_ref().and_then(|uri| earlier.get(uri));
                    (last_uri.clone(), options.cloned().unwrap_or_default())
                }
            };
            let moved_out = match domain {
                Some(_) => BTreeSet::new(),
                None => archive
                    .targets()
                    .filter(|own| own.kind == *kind)
                    .filter(|own| state.feeds.contains_key(&(own.kind, own.domain.clone())))
                    .filter_map(|own| own.domain.clone())
                    .collect(),
            };
            Self {
                kind: *kind,
                domain: domain.clone(),
                state: target.state,
                uri,
                options,
                moved_out,
            }
        };
        state.feeds.iter().map(|(id, last_uri)| (id.clone(), settings(id, last_uri))).collect()
    }

    pub(super) fn queue(&self) -> String {
        topology::archive(self.kind.as_str(), self.domain.as_ref())
    }

    /// Where records are written now. `None` while they wait.
    pub(super) fn destination(&self) -> Option<&str> {
        self.uri.as_deref().filter(|_| self.state != ArchiveState::Paused)
    }
}
