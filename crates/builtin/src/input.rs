//! Reads a task's input as loosely as Conductor does. What cannot be read fails for good.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tds_worker::Failure;

/// A JSON object. A null counts as a missing key, and unknown keys are ignored.
pub(crate) struct Input<'a>(BTreeMap<String, Option<&'a RawValue>>);

impl<'a> Input<'a> {
    pub(crate) fn parse(json: &'a [u8]) -> Result<Self, Failure> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let fields = serde_json::from_slice(json);
        fields.map(Self).map_err(|cause| invalid("the input", "a JSON object", &cause))
    }

    /// The value as it was written, so that numbers keep every digit.
    pub(crate) fn raw(&self, key: &str) -> Option<&'a RawValue> {
        self.0.get(key).copied().flatten()
    }

    pub(crate) fn object(&self, key: &str) -> Result<Option<Self>, Failure> {
        let fields = self.raw(key).map(|raw| serde_json::from_str(raw.get()).map(Self));
        fields.transpose().map_err(|cause| invalid(key, "an object", &cause))
    }

    /// `expected` completes "the key must be …".
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>, Failure> {
        let value = self.raw(key).map(|raw| serde_json::from_str(raw.get()));
        value.transpose().map_err(|cause| invalid(key, expected, &cause))
    }

    pub(crate) fn required_text(&self, key: &str) -> Result<String, Failure> {
        self.get(key, "text")?.ok_or_else(|| missing(key))
    }

    /// A string without its quotes, and any other value as JSON.
    pub(crate) fn as_text(&self, key: &str) -> Result<Option<String>, Failure> {
        match self.raw(key).map(RawValue::get) {
            Some(json) if json.starts_with('"') => self.get(key, "valid Unicode"),
            other => Ok(other.map(str::to_owned)),
        }
    }

    /// The entries of `headers`, as text.
    pub(crate) fn headers(&self) -> Result<Vec<(String, String)>, Failure> {
        const MOST: usize = 200;
        let Some(headers) = self.object("headers")? else { return Ok(Vec::new()) };
        if headers.0.len() > MOST {
            return Err(Failure::permanent(format!("there are more than {MOST} headers")));
        }
        let entry = |name: &String| Ok(headers.as_text(name)?.map(|text| (name.clone(), text)));
        headers.0.keys().map(entry).filter_map(Result::transpose).collect()
    }
}

pub(crate) fn missing(key: &str) -> Failure {
    Failure::permanent(format!("the input has no {key}"))
}

/// The parser's message for a wrong type quotes the value, which may be a secret.
fn invalid(what: &str, expected: &str, cause: &serde_json::Error) -> Failure {
    match cause.is_data() {
        true => Failure::permanent(format!("{what} must be {expected}")),
        false => Failure::permanent(format!("{what} must be {expected}: {cause}")),
    }
}
