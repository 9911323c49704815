//! The keys of a file as they were written, to say what a reload changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::reader::Field;

const MAX_LISTED: usize = 50;
/// Whatever is at or under one of these keys may hold a password.
const SECRET_KEYS: [&str; 6] = ["body", "broker", "headers", "options", "proxy", "signing_secrets"];

/// Every value, by the path of its key.
#[derive(Clone)]
pub(crate) struct WrittenKeys(BTreeMap<String, Value>);

#[derive(Clone, PartialEq)]
struct Value {
    text: String,
    is_secret: bool,
}

impl WrittenKeys {
    pub(crate) fn of(root: &Field) -> Self {
        let mut written = Self(BTreeMap::new());
        written.add(root, false);
        written
    }

    /// Adds what the references stood for, by the paths of their keys.
    pub(crate) fn add_secrets(&mut self, secrets: BTreeMap<String, String>) {
        let hidden = |(path, text)| (path, Value { text, is_secret: true });
        self.0.extend(secrets.into_iter().map(hidden));
    }

    fn add(&mut self, field: &Field, is_secret: bool) {
        let text = match (field.entries(), field.items()) {
            // An empty table counts: `[pools.NAME]` alone creates a pool.
            (Some(entries), _) if entries.is_empty() && !field.path.is_empty() => "{}".to_owned(),
            (Some(entries), _) => {
                for (key, entry) in entries {
                    self.add(&entry, is_secret || SECRET_KEYS.contains(&key));
                }
                return;
            }
            (_, Some(items)) if items.iter().any(|item| item.as_str().is_none()) => {
                return items.iter().for_each(|item| self.add(item, is_secret));
            }
            (_, Some(items)) => {
                format!("{:?}", items.iter().filter_map(Field::as_str).collect::<Vec<_>>())
            }
            _ => field.as_str().map_or_else(|| field.shown(), |text| format!("{text:?}")),
        };
        self.0.insert(field.path.clone(), Value { text, is_secret });
    }

    pub(crate) fn changes(&self, old: &Self) -> Vec<String> {
        let paths: BTreeSet<&String> = old.0.keys().chain(self.0.keys()).collect();
        let mut changes = paths.into_iter().filter_map(|path| {
            let (before, after) = (old.0.get(path), self.0.get(path));
            let [from, to] = [before, after].map(|value| value.map_or("unset", Value::shown));
            (before != after).then(|| format!("{path}: {from} -> {to}"))
        });
        let mut listed: Vec<String> = changes.by_ref().take(MAX_LISTED).collect();
        if let more @ 1.. = changes.count() {
            listed.push(format!("and {more} more"));
        }
        listed
    }
}

impl Value {
    fn shown(&self) -> &str {
        if self.is_secret { "(hidden)" } else { &self.text }
    }
}

impl fmt::Debug for WrittenKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(path, value)| (path, value.shown()))).finish()
    }
}
