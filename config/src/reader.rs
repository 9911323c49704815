//! Strict access to the file's values: no type is converted, and every error has its key's path.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive};

use config::ValueKind;
use tds_wire::Name;

use crate::{
    error::{Error, Result, quoted},
    keys,
};

/// One value, and where it stands in the file.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) path: String,
    pub(crate) value: &'a ValueKind,
}

/// A table that has no unknown key.
pub(crate) struct Table<'a> {
    path: String,
    fields: BTreeMap<&'a str, Field<'a>>,
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a ValueKind) -> Self {
        Self { path: String::new(), value }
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

    pub(crate) fn entries(&self) -> Option<BTreeMap<&'a str, Self>> {
        let ValueKind::Table(table) = self.value else { return None };
        let entry = |(key, value): (&'a String, &'a config::Value)| {
            (key.as_str(), Self { path: child_path(&self.path, key), value: &value.kind })
        };
        Some(table.iter().map(entry).collect())
    }

    pub(crate) fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        let fields = self.entries().ok_or_else(|| self.expected("a table"))?;
        match fields.iter().find(|(key, _)| !known.contains(key)) {
            Some((key, field)) => Err(field.error(keys::explain_unknown(key, known))),
            None => Ok(Table { path: self.path.clone(), fields }),
        }
    }

    /// A table whose keys are names, as in `[pools.NAME]`.
    pub(crate) fn by_name<T>(
        &self,
        mut read: impl FnMut(&Name, &Self) -> Result<T>,
    ) -> Result<BTreeMap<Name, T>> {
        let entries = self.entries().ok_or_else(|| self.expected("a table"))?;
        let entry = |(key, field): (&str, Self)| {
            let name = Name::new(key).map_err(|_| field.error(format!("must be {NAME}")))?;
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

pub(crate) fn is_bare_key(key: &str) -> bool {
    (1..=80).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// The path of `key` in the table at `parent`, as TOML spells it.
pub(crate) fn child_path(parent: &str, key: &str) -> String {
    let key = if is_bare_key(key) { key.to_owned() } else { quoted(key) };
    if parent.is_empty() { key } else { format!("{parent}.{key}") }
}
