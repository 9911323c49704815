//! `[archive]` and `[domains.NAME.archive]`, resolved for each kind of record and each domain.

use std::collections::BTreeMap;

use tds_wire::Name;

use crate::{ArchiveFeed, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ArchiveKind {
    History,
    Visibility,
}

impl ArchiveKind {
    pub const ALL: [Self; 2] = [Self::History, Self::Visibility];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::History => "history",
            Self::Visibility => "visibility",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveState {
    Enabled,
    Paused,
    Disabled,
}

/// What becomes of one kind of record, for one domain or for all the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveTarget {
    pub kind: ArchiveKind,
    /// `None` stands for every domain that has no archive table of its own.
    pub domain: Option<Name>,
    pub state: ArchiveState,
    /// Always there while enabled. It has a known scheme and holds no password.
    pub uri: Option<String>,
    pub options: Options,
    pub read: bool,
    /// Never set for visibility records.
    pub payloads: bool,
}

impl ArchiveTarget {
    fn disabled(kind: ArchiveKind) -> Self {
        Self {
            kind,
            domain: None,
            state: ArchiveState::Disabled,
            uri: None,
            options: Options::default(),
            read: true,
            payloads: false,
        }
    }

    /// The queue in which these records wait for their store.
    pub fn queue(&self) -> String {
        match &self.domain {
            Some(domain) => format!("tds.archive.{}.{domain}", self.kind.as_str()),
            None => format!("tds.archive.{}", self.kind.as_str()),
        }
    }

    /// `None` while disabled.
    pub fn feed(&self) -> Option<ArchiveFeed> {
        (self.state != ArchiveState::Disabled)
            .then(|| ArchiveFeed { queue: self.queue(), payloads: self.payloads })
    }
}

/// Every archive target. The arrays are in the order of [`ArchiveKind::ALL`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    general: [ArchiveTarget; 2],
    domains: BTreeMap<Name, [ArchiveTarget; 2]>,
}

impl Archive {
    /// The target of any domain, whether or not it has an archive table of its own.
    pub fn target(&self, kind: ArchiveKind, domain: &str) -> &ArchiveTarget {
        &self.domains.get(domain).unwrap_or(&self.general)[kind as usize]
    }

    /// All targets, disabled ones too. Each has a queue of its own.
    pub fn targets(&self) -> impl Iterator<Item = &ArchiveTarget> {
        self.general.iter().chain(self.domains.values().flatten())
    }
}

impl Default for Archive {
    fn default() -> Self {
        Self { general: ArchiveKind::ALL.map(ArchiveTarget::disabled), domains: BTreeMap::new() }
    }
}
