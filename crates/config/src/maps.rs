//! Working with persistent maps, whose clones share their memory.

use imbl::{OrdMap, ordmap::DiffItem};

/// Each key whose value differs, with its value before and after. It skips what the maps share.
pub(crate) fn differences<'a, K: Ord, V: PartialEq>(
    before: &'a OrdMap<K, V>,
    after: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    before.diff(after).map(|item| match item {
        DiffItem::Add(key, value) => (key, None, Some(value)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, value) => (key, Some(value), None),
    })
}

/// Adds to the key's total, and drops a total of 0.
pub(crate) fn add<K: Ord + Clone>(totals: &mut OrdMap<K, usize>, key: K, amount: isize) {
    match totals.get(&key).copied().unwrap_or(0).saturating_add_signed(amount) {
        0 => totals.remove(&key),
        total => totals.insert(key, total),
    };
}

/// Sets or removes the key, and returns the value that it had.
pub(crate) fn put<K: Ord + Clone, V: Clone>(
    map: &mut OrdMap<K, V>,
    key: &K,
    value: Option<V>,
) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}
