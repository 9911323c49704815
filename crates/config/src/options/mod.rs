//! Settings that tds hands to another library as they are.

mod store;

use std::{collections::BTreeMap, fmt, ops::Deref};

use config::ValueKind;

use crate::{error::Result, reader::Field, secret_reader::SecretsOf};

const MAX_KEY_LEN: usize = 200;

/// An `options` table, for librdkafka or an object store. Any value may be a secret, so `Debug`
/// shows the keys alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub(crate) fn read(field: &Field, part: SecretsOf) -> Result<Self> {
        if field.is_reference() {
            return Err(field.error("must be a table. Each of its values can be a reference"));
        }
        let mut options = Self::default();
        options.add_all("", field, part)?;
        Ok(options)
    }

    fn add_all(&mut self, prefix: &str, table: &Field, part: SecretsOf) -> Result<()> {
        for (key, field) in table.entries().ok_or_else(|| table.error("must be a table"))? {
            let key = format!("{prefix}{key}");
            if key.len() > MAX_KEY_LEN {
                return Err(field.error(format!("is longer than {MAX_KEY_LEN} bytes")));
            }
            let value = match field.value {
                // TOML reads an unquoted `sasl.username` as a table within a table.
                ValueKind::Table(_) if !field.is_reference() => {
                    self.add_all(&format!("{key}."), &field, part)?;
                    continue;
                }
                ValueKind::Array(_) => {
                    return Err(field.error("must be text, a number, true or false"));
                }
                _ => field.secret(part, |field| Ok(field.value.to_string()))?,
            };
            if value.is_some_and(|value| self.0.insert(key, value).is_some()) {
                return Err(field.error("is set twice"));
            }
        }
        Ok(())
    }
}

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
