//! `{ from_file = "PATH" }` and `{ from_env = "NAME" }`, which stand for a secret.
//!
//! Any text could be a password, so a reference is a table. Its key is not plain `file`, because in
//! `options` that would spell a property such as `sasl.oauthbearer.assertion.file`.

use config::ValueKind;
use tds_wire::secret::Source;

use crate::{error::Result, reader::Field, secret_reader::SecretsOf};

const FROM_FILE: &str = "from_file";
const FROM_ENV: &str = "from_env";
/// It completes "must be text, or …".
pub(crate) const REFERENCE: &str = "{ from_file = \"PATH\" } or { from_env = \"NAME\" }";

impl Field<'_> {
    /// Only the file has references. What is stored, or comes from a tenant, never does.
    pub(crate) fn is_reference(&self) -> bool {
        self.secrets.is_some() && [FROM_FILE, FROM_ENV].iter().any(|key| self.entry(key).is_some())
    }

    /// `None` if it is no reference. No error quotes a value, which may be the secret itself.
    pub(crate) fn reference(&self) -> Result<Option<Source>> {
        if !self.is_reference() {
            return Ok(None);
        }
        let entries = Vec::from_iter(self.entries().unwrap_or_default());
        let [(key, field)] = &entries[..] else {
            return Err(self.error(format!("must be {REFERENCE}, with no other key")));
        };
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        match (*key, field.as_str().filter(|text| !text.is_empty())) {
            (FROM_FILE, Some(path)) => Ok(Some(Source::File(path.into()))),
            (FROM_FILE, None) => Err(field.error("must be the path of a file")),
            (_, Some(name)) if name.bytes().all(is_in_name) => {
                Ok(Some(Source::Variable(name.into())))
            }
            _ => Err(field.error("must be the name of a variable, with no $ before it")),
        }
    }

    /// Gives `read` this value, or the text that it refers to. It is `None` for a reference in a
    /// part of the file whose secrets are not wanted.
    pub(crate) fn secret<T>(
        &self,
        part: SecretsOf,
        read: impl FnOnce(&Field) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(source) = self.reference()? else { return read(self).map(Some) };
        let Some(secrets) = self.secrets.filter(|it| it.wants(part)) else { return Ok(None) };
        let text = secrets.read(&self.path, &source).map_err(|cause| self.error(cause))?;
        let value = ValueKind::String(text);
        let mut field = Field::root(&value, |_| None);
        field.path = format!("{}: {source}", self.path);
        read(&field).map(Some)
    }
}
