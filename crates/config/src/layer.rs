//! Turns one declaration for each setting into its parsing, its layering and its description.
//!
//! A [`Layer`] holds what one table of the file sets. Layers are laid over each other key by key,
//! and the result is applied to the defaults.

use std::{collections::BTreeMap, sync::Arc};

use config::ValueKind;
use serde_json::{Map, Value};

use crate::{
    error::Result,
    forms::Form,
    reader::{Field, Table},
};

/// Declares a struct of settings. Each field is `name: type = default, keys;`, where `keys` is the
/// [`Form`] of one key with the field's name, or a list of [`Key`]s. A field that no key sets has
/// neither.
macro_rules! settings {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr $(, $keys:expr)?;)*
    }) => {
        $(#[$meta])*
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $crate::layer::Settings for $name {
            fn keys() -> &'static [Key<Self>] {
                static KEYS: std::sync::LazyLock<Vec<Key<$name>>> = std::sync::LazyLock::new(|| {
                    let mut all = Vec::new();
                    $($(for key in $crate::layer::IntoKeys::into_keys($keys, stringify!($field)) {
                        all.push(key.of_field(|it: &$name| &it.$field, |it| &mut it.$field));
                    })?)*
                    all
                });
                &KEYS
            }
        }
    };
}
pub(crate) use settings;

type Assignment<S> = Arc<dyn Fn(&mut S) + Send + Sync>;
type Read<S> = Arc<dyn Fn(&Field) -> Result<Assignment<S>> + Send + Sync>;

/// One key of the file, and what it does to settings of the type `S`.
#[derive(Clone)]
pub(crate) struct Key<S> {
    name: &'static str,
    /// If `name` is a table, this is the key in it, such as `count` in `retry`.
    inner_name: Option<&'static str>,
    is_for_passthrough: bool,
    read: Read<S>,
    /// A null leaves the key out of the description.
    show: Arc<dyn Fn(&S) -> Value + Send + Sync>,
}

impl<S: 'static> Key<S> {
    pub(crate) fn new<T: Clone + Send + Sync + 'static>(
        name: &'static str,
        Form { read, show }: Form<T>,
        get: impl Fn(&S) -> Option<T> + Send + Sync + 'static,
        set: impl Fn(&mut S, T) + Copy + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            inner_name: None,
            is_for_passthrough: true,
            read: Arc::new(move |field| {
                let value = read(field)?;
                Ok(Arc::new(move |settings| set(settings, value.clone())))
            }),
            show: Arc::new(move |settings| get(settings).map_or(Value::Null, |it| show(&it))),
        }
    }

    /// The same key, for the settings that have `S` as a field.
    pub(crate) fn of_field<Outer: 'static>(
        self,
        get: fn(&Outer) -> &S,
        get_mut: fn(&mut Outer) -> &mut S,
    ) -> Key<Outer> {
        let Self { name, inner_name, is_for_passthrough, read, show } = self;
        let read: Read<Outer> = Arc::new(move |field| {
            let assign = read(field)?;
            Ok(Arc::new(move |outer| assign(get_mut(outer))))
        });
        let show = Arc::new(move |outer: &Outer| show(get(outer)));
        Key { name, inner_name, is_for_passthrough, read, show }
    }

    /// As in `weight` or `priority_weights.high`.
    fn path(&self) -> String {
        self.inner_name.map_or(self.name.into(), |inner_name| format!("{}.{inner_name}", self.name))
    }

    fn assignment(&self, field: &Field) -> Result<Arc<Written<S>>> {
        Ok(Written { assign: (self.read)(field)?, value: field.value.clone() }.into())
    }

    /// The key's value in `table`, if it has one.
    fn find<'a>(&self, table: &Field<'a>) -> Option<Field<'a>> {
        let field = table.entry(self.name)?;
        self.inner_name.map_or(Some(field.clone()), |inner_name| field.entry(inner_name))
    }
}

/// What may follow a field's default in [`settings`].
pub(crate) trait IntoKeys<T> {
    fn into_keys(self, field: &'static str) -> Vec<Key<T>>;
}

impl<T: Clone + Send + Sync + 'static> IntoKeys<T> for Form<T> {
    fn into_keys(self, field: &'static str) -> Vec<Key<T>> {
        vec![Key::new(field, self, |value: &T| Some(value.clone()), |value, new| *value = new)]
    }
}

impl<T> IntoKeys<T> for Vec<Key<T>> {
    fn into_keys(self, _: &'static str) -> Self {
        self
    }
}

/// Puts the keys into a table that has the field's name.
pub(crate) struct InTable<T>(pub(crate) Vec<Key<T>>);

impl<T> IntoKeys<T> for InTable<T> {
    fn into_keys(self, field: &'static str) -> Vec<Key<T>> {
        let nest = |key: Key<T>| Key { name: field, inner_name: Some(key.name), ..key };
        self.0.into_iter().map(nest).collect()
    }
}

/// Marks keys that rest on outcomes or on tds's own worker queues. A passthrough pool has neither,
/// so it refuses them, and ignores those that it inherits.
pub(crate) struct NotForPassthrough<K>(pub(crate) K);

impl<T, K: IntoKeys<T>> IntoKeys<T> for NotForPassthrough<K> {
    fn into_keys(self, field: &'static str) -> Vec<Key<T>> {
        let keys = self.0.into_keys(field).into_iter();
        keys.map(|key| Key { is_for_passthrough: false, ..key }).collect()
    }
}

pub(crate) trait Settings: Sized + 'static {
    /// They are applied in this order, so one may refine what an earlier one has set.
    fn keys() -> &'static [Key<Self>];

    fn key_names() -> Vec<&'static str> {
        let mut names = Vec::new();
        for key in Self::keys() {
            names.extend((!names.contains(&key.name)).then_some(key.name));
        }
        names
    }

    fn key_paths() -> Vec<String> {
        let mut paths = Vec::new();
        for path in Self::keys().iter().map(Key::path) {
            paths.extend((!paths.contains(&path)).then_some(path));
        }
        paths
    }

    fn names_not_for_passthrough() -> impl Iterator<Item = &'static str> {
        Self::keys().iter().filter(|key| !key.is_for_passthrough).map(|key| key.name)
    }

    /// The table that would give these settings.
    fn to_table(&self, is_passthrough: bool) -> Value {
        let mut table = Value::Object(Map::new());
        for key in Self::keys().iter().filter(|key| key.is_for_passthrough || !is_passthrough) {
            match ((key.show)(self), key.inner_name) {
                (Value::Null, _) => {}
                (value, None) => table[key.name] = value,
                (value, Some(inner_name)) => table[key.name][inner_name] = value,
            }
        }
        table
    }
}

/// The values of a table by their paths, with those of the tables in it.
pub fn flatten(table: &Value) -> BTreeMap<String, &Value> {
    let mut values = BTreeMap::new();
    for (key, value) in table.as_object().into_iter().flatten() {
        match value.as_object().filter(|inner| !inner.is_empty()) {
            Some(inner) => {
                values.extend(inner.iter().map(|(it, value)| (format!("{key}.{it}"), value)))
            }
            None => _ = values.insert(key.clone(), value),
        }
    }
    values
}

/// The keys that one table sets, each under its position in [`Settings::keys`].
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layer<S>(BTreeMap<usize, Arc<Written<S>>>);

struct Written<S> {
    value: ValueKind,
    assign: Assignment<S>,
}

impl<S> PartialEq for Written<S> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<S: Settings> Layer<S> {
    pub(crate) fn read(table: &Table) -> Result<Self> {
        let mut assignments = BTreeMap::new();
        for (position, key) in S::keys().iter().enumerate() {
            let Some(field) = table.field(key.name) else { continue };
            let assignment = match key.inner_name {
                None => Some(key.assignment(field)?),
                Some(inner_name) => {
                    let siblings = S::keys().iter().filter(|other| other.name == key.name);
                    let known: Vec<_> = siblings.filter_map(|other| other.inner_name).collect();
                    field.table(&known)?.get(inner_name, |field| key.assignment(field))?
                }
            };
            assignments.extend(assignment.map(|assignment| (position, assignment)));
        }
        Ok(Self(assignments))
    }

    /// Skips what it cannot read, since another version may have written the table.
    pub(crate) fn read_valid(table: &Field) -> Self {
        let read =
            |(at, key): (usize, &Key<S>)| Some((at, key.assignment(&key.find(table)?).ok()?));
        Self(S::keys().iter().enumerate().filter_map(read).collect())
    }

    /// Takes from `base` each key that this layer does not set.
    pub(crate) fn over(&self, base: &Self) -> Self {
        let mut assignments = base.0.clone();
        assignments.extend(self.0.clone());
        Self(assignments)
    }

    pub(crate) fn apply(&self, mut settings: S, is_passthrough: bool) -> S {
        for (&position, written) in &self.0 {
            if S::keys()[position].is_for_passthrough || !is_passthrough {
                (written.assign)(&mut settings);
            }
        }
        settings
    }

    /// The value of a key, if that is text.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let (_, written) =
            self.0.iter().find(|&(&position, _)| S::keys()[position].name == name)?;
        if let ValueKind::String(text) = &written.value { Some(text) } else { None }
    }

    pub(crate) fn sets_path(&self, path: &str) -> bool {
        self.0.keys().any(|&position| S::keys()[position].path() == path)
    }

    /// Whether it sets a key of this name, be it in an inner table or not.
    pub(crate) fn sets(&self, name: &str) -> bool {
        let mut keys = self.0.keys().map(|&position| &S::keys()[position]);
        keys.any(|key| key.inner_name.unwrap_or(key.name) == name)
    }
}
