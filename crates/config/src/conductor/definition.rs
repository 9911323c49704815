//! The fields of one task definition, read as Conductor's server reads them.

use serde_json::{Map, Value};
use tds_wire::Name;

use crate::error::{Error, Result, closest, quoted};

/// How Conductor's own examples spell `isolationGroupId`.
pub(super) const MISSPELT_ISOLATION_GROUP: &str = "isolationgroupId";

const TRANSLATED: &[&str] = &[
    "name",
    "retryCount",
    "retryLogic",
    "retryDelaySeconds",
    "backoffScaleFactor",
    "maxRetryDelaySeconds",
    "backoffJitterMs",
    "timeoutSeconds",
    "responseTimeoutSeconds",
    "timeoutPolicy",
    "concurrentExecLimit",
    "rateLimitPerFrequency",
    "rateLimitFrequencyInSeconds",
    "isolationGroupId",
    "executionNameSpace",
];

/// These change nothing about how a task runs.
const DESCRIPTIVE: &[&str] = &[
    "inputKeys",
    "outputKeys",
    "description",
    "ownerEmail",
    "ownerApp",
    "createdBy",
    "updatedBy",
    "createTime",
    "updateTime",
];

const NO_SCHEMAS: &str = "has no equivalent; inputs and outputs are opaque bytes";
const UNTRANSLATED: &[(&str, &str)] = &[
    ("pollTimeoutSeconds", "has no equivalent; a client can set the header tds-deadline"),
    ("totalTimeoutSeconds", "has no equivalent; the header tds-deadline limits the last start"),
    ("inputTemplate", "has no equivalent; clients must send the whole input"),
    ("runtimeMetadata", "has no equivalent; give workers their secrets directly"),
    ("inputSchema", NO_SCHEMAS),
    ("outputSchema", NO_SCHEMAS),
    ("enforceSchema", NO_SCHEMAS),
    ("baseType", "has no equivalent"),
    ("taskStatusListenerEnabled", "has no equivalent; see the archive"),
];

pub(super) struct Definition<'a>(&'a Map<String, Value>);

impl<'a> Definition<'a> {
    pub(super) fn new(value: &'a Value) -> Result<Self> {
        value.as_object().map(Self).ok_or_else(|| Error::new("it is not a JSON object"))
    }

    /// `None` if absent or null, where Conductor has a field that may be either.
    pub(super) fn optional_number(&self, key: &str) -> Result<Option<i64>> {
        let number = match self.0.get(key) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text.trim().parse().ok(),
            Some(value) => value.as_i64().or_else(|| {
                value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64)
            }),
        };
        number.map(Some).ok_or_else(|| Error::at(key, "must be a whole number"))
    }

    /// Reads a field that cannot be null in Conductor, which takes a null for 0 and not for
    /// `default`.
    pub(super) fn number(&self, key: &str, default: i64) -> Result<i64> {
        Ok(self.optional_number(key)?.unwrap_or(if self.0.contains_key(key) { 0 } else { default }))
    }

    pub(super) fn count(&self, key: &str, default: i64) -> Result<u64> {
        u64::try_from(self.number(key, default)?).map_err(|_| Error::at(key, "must be 0 or more"))
    }

    /// `None` if absent, null or empty.
    fn text(&self, key: &str) -> Result<Option<&'a str>> {
        match self.0.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            Some(_) => Err(Error::at(key, "must be text")),
        }
    }

    pub(super) fn name(&self, key: &str) -> Result<Option<Name>> {
        self.text(key)?.map(Name::new).transpose().map_err(|error| Error::at(key, error))
    }

    /// The first of `words` is the default.
    pub(super) fn one_of<T: Copy>(&self, key: &str, words: [(&str, T); 3]) -> Result<T> {
        let text = self.text(key)?.unwrap_or(words[0].0);
        let found = words.iter().find(|(word, _)| *word == text);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let choices = words.map(|(word, _)| word).join(", ");
            Error::at(key, format!("must be one of {choices}, not {}", quoted(text)))
        })
    }

    pub(super) fn descriptive_fields(&self) -> impl Iterator<Item = &'static str> {
        DESCRIPTIVE.iter().copied().filter(|key| self.0.get(*key).is_some_and(is_in_use))
    }

    /// A note for each other field that is in use and does not reach the TOML.
    pub(super) fn notes_on_other_fields(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(key, value)| {
            let covered = [TRANSLATED, DESCRIPTIVE, &[MISSPELT_ISOLATION_GROUP]];
            if covered.iter().any(|keys| keys.contains(&key.as_str())) {
                return None;
            }
            if let Some((_, note)) = UNTRANSLATED.iter().find(|(known, _)| known == key) {
                return is_in_use(value).then(|| format!("{key} {note}"));
            }
            let hint = closest(key, TRANSLATED.iter().copied())
                .map_or_else(String::new, |meant| format!("; did you mean {meant}?"));
            Some(format!("{} is ignored, as Conductor ignores it{hint}", quoted(key)))
        })
    }
}

fn is_in_use(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}
