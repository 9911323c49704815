//! `[archive]` and `[domains.NAME.archive]`, resolved for each kind of record and each domain.

use std::collections::BTreeMap;

use tds_wire::{DomainName, topology};

use crate::{
    ArchiveFeed, Options, SecretsOf,
    error::Result,
    reader::{Field, Table},
};

const TARGET_KEYS: &[&str] = &["state", "uri", "options", "read", "payloads"];
const SCHEMES: [&str; 5] = ["file", "s3", "gs", "az", "kafka"];
const STATES: &[(&str, ArchiveState)] = &[
    ("enabled", ArchiveState::Enabled),
    ("paused", ArchiveState::Paused),
    ("disabled", ArchiveState::Disabled),
];

tds_wire::words! {
    pub enum ArchiveKind {
        History = "history",
        Visibility = "visibility",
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
    pub domain: Option<DomainName>,
    pub state: ArchiveState,
    /// An enabled target always has one. It has a known scheme and holds no password.
    pub uri: Option<String>,
    pub options: Options,
    pub read: bool,
    /// It is never set for visibility records.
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

    /// Overrides each setting that `table` has.
    fn apply(&mut self, table: &Table) -> Result<()> {
        if let Some(uri) = table.get("uri", read_uri)? {
            self.options = self.options_for(&uri);
            self.uri = Some(uri);
        }
        let inherited = std::mem::take(&mut self.options);
        let own = table.or_default("options", |it| Options::read(it, SecretsOf::Archive))?;
        self.options = own.over(inherited);
        self.state = table.get("state", |field| field.one_of(STATES))?.unwrap_or(self.state);
        self.read = table.get("read", Field::boolean)?.unwrap_or(self.read);
        self.payloads = table.get("payloads", Field::boolean)?.unwrap_or(self.payloads)
            && self.kind == ArchiveKind::History;
        Ok(())
    }

    /// The options to use with another URI. Those of one kind of store mean nothing to another.
    pub fn options_for(&self, uri: &str) -> Options {
        match self.uri.as_deref().is_none_or(|own| scheme(own) == scheme(uri)) {
            true => self.options.clone(),
            false => Options::default(),
        }
    }

    /// `None` while disabled.
    pub fn feed(&self) -> Option<ArchiveFeed> {
        (self.state != ArchiveState::Disabled).then(|| ArchiveFeed {
            queue: topology::archive(self.kind.as_str(), self.domain.as_ref()),
            payloads: self.payloads,
        })
    }
}

/// Every archive target. The arrays are in the order of [`ArchiveKind::ALL`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    general: [ArchiveTarget; 2],
    domains: BTreeMap<DomainName, [ArchiveTarget; 2]>,
}

impl Archive {
    /// Reads `[archive]`.
    pub(crate) fn read(field: &Field) -> Result<Self> {
        let general = read_targets(field, Self::default().general)?;
        Ok(Self { general, domains: BTreeMap::new() })
    }

    /// Reads `[domains.NAME.archive]`.
    pub(crate) fn read_domain(&mut self, name: &DomainName, field: &Field) -> Result<()> {
        let inherited = self
            .general
            .clone()
            .map(|target| ArchiveTarget { domain: Some(name.clone()), ..target });
        self.domains.insert(name.clone(), read_targets(field, inherited)?);
        Ok(())
    }

    pub(crate) fn feeds(&self, domain: Option<&DomainName>) -> Vec<ArchiveFeed> {
        let targets = domain.and_then(|name| self.domains.get(name)).unwrap_or(&self.general);
        targets.iter().filter_map(ArchiveTarget::feed).collect()
    }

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

/// Lays an archive table, and then its table for each kind, over `targets`.
fn read_targets(field: &Field, mut targets: [ArchiveTarget; 2]) -> Result<[ArchiveTarget; 2]> {
    let table = field.table(&[TARGET_KEYS, &ArchiveKind::ALL.map(ArchiveKind::as_str)].concat())?;
    for target in &mut targets {
        let kind = target.kind.as_str();
        target.apply(&table)?;
        if let Some(own) = table.get(kind, |field| field.table(TARGET_KEYS))? {
            target.apply(&own)?;
            if own.get("payloads", Field::boolean)? == Some(true) && !target.payloads {
                return Err(own.error("payloads", "only history records can carry payloads"));
            }
        }
        if target.state == ArchiveState::Enabled && target.uri.is_none() {
            let problem = format!(
                "is missing, though {kind} records are enabled; write one such as \
                 \"file:///var/lib/tds\""
            );
            return Err(table.error("uri", problem));
        }
    }
    Ok(targets)
}

fn scheme(uri: &str) -> Option<&str> {
    uri.split_once("://").map(|(scheme, _)| scheme)
}

fn read_uri(field: &Field) -> Result<String> {
    let uri = field.as_str().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://").filter(|(scheme, _)| SCHEMES.contains(scheme))
    else {
        return Err(field.error(format!("must start with one of {}://", SCHEMES.join("://, "))));
    };
    let problem = if rest.contains(char::is_control) {
        "must have no control character"
    } else if scheme == "file" && !rest.starts_with('/') {
        "must have an absolute path, as in \"file:///var/lib/tds\""
    } else if scheme != "file" && (rest.is_empty() || rest.starts_with('/')) {
        "must have a bucket or a server after ://"
    } else if rest.contains('?') || (scheme != "file" && rest.contains('@')) {
        "must have no user, password or query: those go in options"
    } else {
        return Ok(uri.to_owned());
    };
    Err(field.error(problem))
}
