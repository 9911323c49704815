//! What the journal has of keys.

use std::collections::BTreeMap;

use super::MiddleRecord;

/// The part of a key's side backlog that is in lanes.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SideRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(fixed64, tag = "2")]
    pub(crate) key: u64,
    #[prost(message, repeated, tag = "3")]
    pub(crate) middles: Vec<MiddleRecord>,
    /// Its tasks below this place are purged.
    #[prost(sint64, optional, tag = "4")]
    pub(crate) purged_below: Option<i64>,
}

/// When a key's rate limit has all its tokens again, and when its hold ends. 0 stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyMemory {
    pub(crate) full_at: u64,
    pub(crate) held_until: u64,
}

impl KeyMemory {
    pub(crate) fn of(full_at: u64, held_until: Option<&u64>) -> Self {
        Self { full_at, held_until: held_until.copied().unwrap_or(0) }
    }
}

/// The [`KeyMemory`] of all of a domain's keys. There can be a million, and few have a hold.
#[derive(Debug, Default)]
pub(crate) struct DomainKeys {
    /// It has every key.
    pub(crate) full_at: BTreeMap<u64, u64>,
    pub(crate) held_until: BTreeMap<u64, u64>,
}

impl DomainKeys {
    pub(crate) fn get(&self, key: u64) -> Option<KeyMemory> {
        Some(KeyMemory::of(*self.full_at.get(&key)?, self.held_until.get(&key)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, KeyMemory)> {
        self.full_at
            .iter()
            .map(|(key, &full_at)| (*key, KeyMemory::of(full_at, self.held_until.get(key))))
    }
}

/// The [`KeyMemory`] of some of a domain's keys, in columns.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct KeysRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(fixed64, repeated, tag = "2")]
    pub(crate) keys: Vec<u64>,
    #[prost(uint64, repeated, tag = "3")]
    full_at: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    held_until: Vec<u64>,
    /// An operator has ended the holds on all of the domain's keys, at this moment.
    #[prost(uint64, optional, tag = "5")]
    pub(crate) lifted_us: Option<u64>,
}

impl KeysRecord {
    pub(crate) fn new(domain: &str, entries: impl IntoIterator<Item = (u64, KeyMemory)>) -> Self {
        let columns = entries.into_iter().map(|(key, it)| (key, it.full_at, it.held_until));
        let (keys, full_at, held_until) = columns.collect();
        Self { domain: domain.to_owned(), keys, full_at, held_until, lifted_us: None }
    }

    pub(crate) fn lifting(domain: &str, now: u64) -> Self {
        Self { lifted_us: Some(now), ..Self::new(domain, []) }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (u64, KeyMemory)> {
        let memories = self.full_at.iter().zip(&self.held_until);
        let memories = memories.map(|(&full_at, &held_until)| KeyMemory { full_at, held_until });
        self.keys.iter().copied().zip(memories)
    }

    pub(crate) fn apply_to(&self, known: &mut DomainKeys) {
        for (key, KeyMemory { full_at, held_until }) in self.entries() {
            known.full_at.insert(key, full_at);
            match held_until {
                0 => known.held_until.remove(&key),
                until => known.held_until.insert(key, until),
            };
        }
        if let Some(lifted) = self.lifted_us {
            known.held_until.values_mut().for_each(|until| *until = lifted.min(*until));
        }
    }
}
