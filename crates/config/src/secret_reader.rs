//! Fetches the secrets that a file refers to, and remembers them so that a change can be noticed.

use std::{cell::RefCell, collections::BTreeMap};

use tds_wire::secret::{self, Source};

/// A part of the file that can have secrets. Programs share one file, and each reads only the
/// secrets that it uses. In a [`Config`](crate::Config), the other references count as unset keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretsOf {
    Archive,
    Builtins,
    KafkaSources,
    Schedules,
}

impl SecretsOf {
    pub const ALL: [Self; 4] = [Self::Archive, Self::Builtins, Self::KafkaSources, Self::Schedules];
}

/// What each source held, or why it held nothing.
pub(crate) type Readings = BTreeMap<Source, Result<String, secret::Error>>;

#[derive(Default)]
pub(crate) struct SecretReader {
    wanted: Vec<SecretsOf>,
    /// These sources are not read again: the watcher has seen them settle.
    settled: Readings,
    pub(crate) used: RefCell<Readings>,
    /// Each secret, by the path of its key.
    pub(crate) by_key: RefCell<BTreeMap<String, String>>,
}

impl SecretReader {
    pub(crate) fn new(wanted: &[SecretsOf], settled: Readings) -> Self {
        Self { wanted: wanted.into(), settled, ..Self::default() }
    }

    pub(crate) fn wants(&self, part: SecretsOf) -> bool {
        self.wanted.contains(&part)
    }

    pub(crate) fn read(&self, key: &str, source: &Source) -> Result<String, secret::Error> {
        let first_time = || self.settled.get(source).cloned().unwrap_or_else(|| source.read());
        let text =
            self.used.borrow_mut().entry(source.clone()).or_insert_with(first_time).clone()?;
        self.by_key.borrow_mut().insert(key.to_owned(), text.clone());
        Ok(text)
    }
}
