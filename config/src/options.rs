//! Settings that tds hands to another library as they are.

use std::{collections::BTreeMap, fmt, ops::Deref};

/// An `options` table, for librdkafka or an object store. Any value may be a secret, so `Debug`
/// shows the keys alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options(pub BTreeMap<String, String>);

impl Deref for Options {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys()).finish()
    }
}
