//! Strict access to the file's values: no type is converted, and every error has its key's path.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, str::FromStr};

use config::ValueKind;
use serde_json::Value;
use tds_wire::{DomainName, Name};

use crate::{
    error::{Error, Result, closest, quoted},
    secret_reader::SecretReader,
};

/// Says in which tables a key belongs, if it is known at all.
type HomeOf = fn(&str) -> Option<&'static str>;

/// One value, and where it stands in the file.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) path: String,
    pub(crate) value: &'a ValueKind,
    home_of: HomeOf,
    /// Only a value of the configuration file has one.
    pub(crate) secrets: Option<&'a SecretReader>,
}

/// A table that has no unknown key.
pub(crate) struct Table<'a> {
    path: String,
    fields: BTreeMap<&'a str, Field<'a>>,
}

/// Reads JSON as if it were a table of the file.
pub(crate) fn read_json<T>(json: &Value, read: impl FnOnce(&Field) -> T) -> T {
    read(&Field::root(&to_tree(json), |_| None))
}

/// The library's own conversion fails as a whole on one number that is too large.
fn to_tree(json: &Value) -> ValueKind {
    let inner = |json| config::Value::new(None, to_tree(json));
    match json {
        Value::Null => ValueKind::Nil,
        Value::Bool(flag) => ValueKind::Boolean(*flag),
        Value::Number(number) => {
            let whole = number.as_i64().map(ValueKind::I64);
            whole.or_else(|| number.as_f64().map(ValueKind::Float)).unwrap_or_default()
        }
        Value::String(text) => ValueKind::String(text.clone()),
        Value::Array(items) => ValueKind::Array(items.iter().map(inner).collect()),
        Value::Object(table) => {
            ValueKind::Table(table.iter().map(|(key, it)| (key.clone(), inner(it))).collect())
        }
    }
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a ValueKind, home_of: HomeOf) -> Self {
        Self { path: String::new(), value, home_of, secrets: None }
    }

    pub(crate) fn error(&self, problem: impl Display) -> Error {
        Error::at(&self.path, problem)
    }

    /// Quotes the value, so it is not for one that may be a secret.
    pub(crate) fn expected(&self, what: impl Display) -> Error {
        self.error(format!("must be {what}, not {}", self.shown()))
    }

    pub(crate) fn shown(&self) -> String {
        match self.value {
            ValueKind::String(text) => quoted(text),
            ValueKind::Float(number) => format!("{number:?}"),
            ValueKind::Table(_) => "a table".to_owned(),
            ValueKind::Array(items) if items.is_empty() => "an empty list".to_owned(),
            ValueKind::Array(_) => "a list".to_owned(),
            other => other.to_string(),
        }
    }

    pub(crate) fn as_str(&self) -> Option<&'a str> {
        match self.value {
            ValueKind::String(text) => Some(text),
            _ => None,
        }
    }

    /// Text that `parse` accepts; `what` describes such text.
    pub(crate) fn parsed<T>(
        &self,
        what: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        self.as_str().and_then(parse).ok_or_else(|| self.expected(what))
    }

    pub(crate) fn boolean(&self) -> Result<bool> {
        match self.value {
            ValueKind::Boolean(value) => Ok(*value),
            _ => Err(self.expected("true or false")),
        }
    }

    pub(crate) fn integer<T>(&self, range: RangeInclusive<T>) -> Result<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let number = match self.value {
            ValueKind::I64(number) => T::try_from(*number).ok(),
            _ => None,
        };
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.expected(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub(crate) fn name(&self) -> Result<Name> {
        self.parsed(NAME, |text| Name::new(text).ok())
    }

    pub(crate) fn domain(&self) -> Result<DomainName> {
        self.parsed(DOMAIN, |text| DomainName::new(text).ok())
    }

    pub(crate) fn one_of<T: Copy>(&self, words: &[(&str, T)]) -> Result<T> {
        let choices: Vec<_> = words.iter().map(|(word, _)| format!("{word:?}")).collect();
        self.parsed(format!("one of {}", choices.join(", ")), |text| {
            words.iter().find(|(word, _)| *word == text).map(|(_, meaning)| *meaning)
        })
    }

    /// `None` for `word`, such as `"auto"`; otherwise whatever `read` accepts.
    pub(crate) fn word_or<T>(
        &self,
        word: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.as_str() == Some(word) {
            return Ok(None);
        }
        read(self).map(Some).map_err(|error| Error::new(format!("{error} (or write {word:?})")))
    }

    /// The items of a list, counted from 1 in their paths.
    pub(crate) fn items(&self) -> Option<Vec<Self>> {
        let ValueKind::Array(items) = self.value else { return None };
        let item = |(item, position): (&'a config::Value, usize)| Self {
            path: format!("{}[{position}]", self.path),
            value: &item.kind,
            ..*self
        };
        Some(items.iter().zip(1..).map(item).collect())
    }

    /// A list with at least one item.
    pub(crate) fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        match self.items() {
            Some(items) if !items.is_empty() => items.iter().map(read).collect(),
            _ => Err(self.expected("a list with at least one entry, in [ ]")),
        }
    }

    pub(crate) fn entry(&self, key: &str) -> Option<Self> {
        let ValueKind::Table(table) = self.value else { return None };
        let value = &table.get(key)?.kind;
        Some(Self { path: child_path(&self.path, key), value, ..*self })
    }

    pub(crate) fn entries(&self) -> Option<BTreeMap<&'a str, Self>> {
        let ValueKind::Table(table) = self.value else { return None };
        table.keys().map(|key| Some((key.as_str(), self.entry(key)?))).collect()
    }

    pub(crate) fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        let fields = self.entries().ok_or_else(|| self.expected("a table"))?;
        let Some((key, field)) = fields.iter().find(|(key, _)| !known.contains(key)) else {
            return Ok(Table { path: self.path.clone(), fields });
        };
        let mut problem = match ((self.home_of)(key), closest(key, known.iter().copied())) {
            (Some(home), _) => format!("is in the wrong table; it belongs {home}"),
            (None, Some(meant)) => format!("unknown key; did you mean {meant}?"),
            (None, None) => format!("unknown key; this table takes {}", known.join(", ")),
        };
        let is_domain = known.contains(&"weight") && !self.path.ends_with("each_domain");
        if is_domain && matches!(field.value, ValueKind::Table(_)) {
            problem += ". A domain with a dot needs quotes, as in [domains.\"shop.example\"]";
        }
        Err(field.error(problem))
    }

    /// A table whose keys are names, as in `[pools.NAME]`.
    pub(crate) fn by_name<T>(
        &self,
        read: impl FnMut(&Name, &Self) -> Result<T>,
    ) -> Result<BTreeMap<Name, T>> {
        self.by_key(NAME, read)
    }

    /// A table whose keys are domains, as in `[domains.NAME]`.
    pub(crate) fn by_domain<T>(
        &self,
        read: impl FnMut(&DomainName, &Self) -> Result<T>,
    ) -> Result<BTreeMap<DomainName, T>> {
        self.by_key(DOMAIN, read)
    }

    fn by_key<K: FromStr + Ord, T>(
        &self,
        what: &str,
        mut read: impl FnMut(&K, &Self) -> Result<T>,
    ) -> Result<BTreeMap<K, T>> {
        let entries = self.entries().ok_or_else(|| self.expected("a table"))?;
        let entry = |(key, field): (&str, Self)| {
            let name = key.parse().map_err(|_| field.error(format!("must be {what}")))?;
            if !matches!(field.value, ValueKind::Table(_)) {
                return Err(field.error(format!("belongs in a table such as [{}.NAME]", self.path)));
            }
            let value = read(&name, &field)?;
            Ok((name, value))
        };
        entries.into_iter().map(entry).collect()
    }
}

impl<'a> Table<'a> {
    pub(crate) fn field(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.get(key)
    }

    pub(crate) fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map(read).transpose()
    }

    pub(crate) fn or_default<T: Default>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<T> {
        Ok(self.get(key, read)?.unwrap_or_default())
    }

    pub(crate) fn require<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| self.error(key, "is missing, and has no default"))
    }

    pub(crate) fn error(&self, key: &str, problem: impl Display) -> Error {
        Error::at(child_path(&self.path, key), problem)
    }
}

const NAME: &str = "a name of 1 to 64 of the characters A-Z a-z 0-9 _ : @ -";
const DOMAIN: &str = "a name of 1 to 128 bytes without control characters";

pub(crate) fn is_bare_key(key: &str) -> bool {
    (1..=80).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// The path of `key` in the table at `parent`, as TOML spells it.
pub(crate) fn child_path(parent: &str, key: &str) -> String {
    // A domain can be a URL, and one with no user or query holds no password.
    let is_open_url =
        key.contains("://") && !key.contains(['@', '?']) && DomainName::new(key).is_ok();
    let key = match key {
        _ if is_bare_key(key) => key.to_owned(),
        _ if is_open_url => format!("{key:?}"),
        _ => quoted(key),
    };
    if parent.is_empty() { key } else { format!("{parent}.{key}") }
}
