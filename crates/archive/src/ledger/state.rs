//! What the entries of the ledger add up to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tds_config::{Archive, ArchiveKind, ArchiveState};
use tds_wire::DomainName;

use crate::{Error, Result};

/// Past this many domains, further ones are archived without having their URI fixed.
const MAX_DOMAINS: usize = 500_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// A dispatcher took up a configuration with these targets.
    Configured(Vec<Target>),
    /// A store has records of these domains. A domain's first such entry counts.
    Used { kind: ArchiveKind, uri: Arc<str>, domains: Vec<DomainName> },
    /// An operator has copied the records, of one domain or of all.
    Relocated { domain: Option<DomainName>, from: String, to: Arc<str> },
    /// A stream has no end to find, so a reader writes one.
    Marker,
}

/// An archive target without its options, which may be secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    kind: ArchiveKind,
    domain: Option<DomainName>,
    pub(super) uri: Option<String>,
    pub(super) read: bool,
    has_queue: bool,
}

/// A queue, by its kind and by the domain that has it for itself.
pub(crate) type FeedId = (ArchiveKind, Option<DomainName>);

#[derive(Debug, Default)]
pub(crate) struct LedgerState {
    /// Each domain's URI, for each kind in the order of [`ArchiveKind::ALL`].
    fixed: [HashMap<DomainName, Arc<str>>; 2],
    /// Every queue that may hold records, with the last URI that it had.
    pub(crate) feeds: BTreeMap<FeedId, Option<String>>,
    configured: Vec<Target>,
    /// The URIs that one domain, or all, were moved away from.
    former: BTreeSet<(Option<DomainName>, String)>,
}

/// A slash at the end makes no other store.
pub(super) fn same_store(a: &str, b: &str) -> bool {
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

impl LedgerState {
    pub(super) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Configured(targets) => {
                for target in targets.iter().filter(|target| target.has_queue) {
                    let uri = self.feeds.entry((target.kind, target.domain.clone())).or_default();
                    *uri = target.uri.clone().or(uri.take());
                }
                self.configured = targets;
            }
            Entry::Used { kind, uri, domains } => {
                let fixed = &mut self.fixed[kind as usize];
                for domain in domains.into_iter().take(MAX_DOMAINS.saturating_sub(fixed.len())) {
                    fixed.entry(domain).or_insert_with(|| uri.clone());
                }
            }
            Entry::Relocated { domain, from, to } => {
                for (name, uri) in self.fixed.iter_mut().flatten() {
                    if domain.as_ref().is_none_or(|only| only == name) && same_store(uri, &from) {
                        *uri = to.clone();
                    }
                }
                self.former.insert((domain, from));
            }
            Entry::Marker => {}
        }
    }

    /// The entry that tells of this configuration, unless it is the latest already.
    pub(crate) fn entry_for(&self, archive: &Archive) -> Option<Entry> {
        let targets = archive.targets().map(|target| Target {
            kind: target.kind,
            domain: target.domain.clone(),
            uri: target.uri.clone(),
            read: target.read,
            has_queue: target.state != ArchiveState::Disabled,
        });
        let targets: Vec<_> = targets.collect();
        (targets != self.configured).then_some(Entry::Configured(targets))
    }

    /// The entry that fixes `uri` for those of `domains` that have none yet.
    pub(crate) fn first_use(
        &self,
        kind: ArchiveKind,
        uri: &str,
        domains: &[DomainName],
    ) -> Option<Entry> {
        let fixed = &self.fixed[kind as usize];
        let new = domains.iter().filter(|domain| !fixed.contains_key(*domain)).cloned();
        let domains: Vec<_> = new.take(MAX_DOMAINS.saturating_sub(fixed.len())).collect();
        (!domains.is_empty()).then(|| Entry::Used { kind, uri: uri.into(), domains })
    }

    pub(super) fn fixed_uri(&self, kind: ArchiveKind, domain: &DomainName) -> Option<&str> {
        self.fixed[kind as usize].get(domain).map(Arc::as_ref)
    }

    /// `None` once there is no room for another.
    pub(crate) fn fixed_domains(
        &self,
        kind: ArchiveKind,
    ) -> Option<impl Iterator<Item = &DomainName>> {
        let fixed = &self.fixed[kind as usize];
        (fixed.len() < MAX_DOMAINS).then(|| fixed.keys())
    }

    pub(super) fn former_uris(&self, domain: &DomainName) -> impl Iterator<Item = &str> {
        let moves = self.former.iter();
        let moves = moves.filter(move |(only, _)| only.as_ref().is_none_or(|only| only == domain));
        moves.map(|(_, uri)| uri.as_str())
    }

    /// The target that the latest configuration has for a domain.
    pub(super) fn target(&self, kind: ArchiveKind, domain: &DomainName) -> Option<&Target> {
        let of_kind = || self.configured.iter().filter(|target| target.kind == kind);
        let own = of_kind().find(|target| target.domain.as_ref() == Some(domain));
        own.or_else(|| of_kind().find(|target| target.domain.is_none()))
    }

    /// Whether any domain, or the given one, has records at `uri`.
    pub(super) fn uses(&self, uri: &str, domain: Option<&DomainName>) -> bool {
        let mut fixed = self.fixed.iter().flatten();
        fixed.any(|(name, fixed)| domain.is_none_or(|only| only == name) && same_store(fixed, uri))
    }

    /// Where the domain's records are, if that is not `uri`.
    fn fixed_elsewhere(&self, kind: ArchiveKind, domain: &DomainName, uri: &str) -> Option<&str> {
        self.fixed_uri(kind, domain).filter(|fixed| !same_store(fixed, uri))
    }

    /// Fails if the domain's records are somewhere else than `wanted`.
    pub(crate) fn allow(&self, kind: ArchiveKind, domain: &DomainName, wanted: &str) -> Result<()> {
        let Some(fixed) = self.fixed_elsewhere(kind, domain, wanted) else { return Ok(()) };
        let (domain, fixed, wanted) = (domain.clone(), fixed.into(), wanted.into());
        Err(Error::UriIsFixed { kind, domain, fixed, wanted })
    }

    /// Fails if the configuration would orphan any domain's records.
    pub(super) fn allow_all(&self, archive: &Archive) -> Result<()> {
        for kind in ArchiveKind::ALL {
            for domain in self.fixed[kind as usize].keys() {
                if let Some(wanted) = &archive.target(kind, domain).uri {
                    self.allow(kind, domain, wanted)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tds_config::Config;

    use super::*;

    fn used(uri: &str, domain: &str) -> Entry {
        let domains = vec![domain.parse().unwrap()];
        Entry::Used { kind: ArchiveKind::History, uri: uri.into(), domains }
    }

    fn allows(state: &LedgerState, config: &str) -> bool {
        state.allow_all(&Config::parse(config).unwrap().archive).is_ok()
    }

    #[test]
    fn only_a_change_that_orphans_records_is_refused() {
        let mut state = LedgerState::default();
        state.apply(used("file:///a", "acme"));
        state.apply(used("file:///b", "acme"));
        for (config, is_allowed) in [
            ("", true),
            ("archive.uri = 'file:///a/'", true),
            ("archive.uri = 'file:///b'", false),
            ("archive.uri = 'file:///a'\ndomains.acme.archive.uri = 'file:///b'", false),
            ("archive.uri = 'file:///a'\ndomains.Acme.archive.uri = 'file:///b'", true),
            ("archive.uri = 'file:///b'\ndomains.acme.archive.uri = 'file:///a'", true),
            ("archive = { uri = 'file:///a', visibility.uri = 'file:///b' }", true),
        ] {
            assert_eq!(allows(&state, config), is_allowed, "{config}");
        }
    }

    #[test]
    fn a_relocation_covers_only_the_domain_that_it_names() {
        let mut state = LedgerState::default();
        state.apply(used("file:///a", "acme"));
        state.apply(used("file:///a", "other"));
        let (from, to) = ("file:///a".into(), "file:///b".into());
        state.apply(Entry::Relocated { domain: "acme".parse().ok(), from, to });
        assert!(allows(
            &state,
            "archive.uri = 'file:///a'\ndomains.acme.archive.uri = 'file:///b'"
        ));
        assert!(!allows(&state, "archive.uri = 'file:///a'"));
        assert!(!allows(&state, "archive.uri = 'file:///b'"));
    }
}
