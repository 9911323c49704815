//! From journal entries, in any order, to what they say.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tds_wire::{pack::BrokenPack, record::Mark};

use crate::record::{
    CancelRecord, Change, Crashes, DomainClaims, DomainKeys, DomainRecord, EarlyStart, Entry,
    PoolRecord, SideRecord, TaskRecord, TickRecord,
};

/// Entries by owner and number.
pub(super) type Entries = BTreeMap<(u64, u64), EncodedEntry>;

/// An entry that waits for its turn in the replay. Decoded, it would be several times as large.
#[derive(Debug)]
pub(super) struct EncodedEntry {
    pub(super) epoch: u64,
    pub(super) snapshot_from: Option<u64>,
    body: Bytes,
}

impl EncodedEntry {
    pub(super) fn read(body: &Bytes) -> Result<Option<Self>, BrokenPack> {
        let entry = Entry::from_body(body)?.pop();
        Ok(entry.map(|Entry { epoch, snapshot_from, .. }| Self {
            epoch,
            snapshot_from,
            body: body.clone(),
        }))
    }

    fn decode(self) -> Option<Entry> {
        Entry::from_body(&self.body).ok()?.pop()
    }
}

/// What the last owner left.
#[derive(Debug, Default)]
pub struct Contents {
    pub(crate) tasks: BTreeMap<u64, TaskRecord>,
    pub(crate) domains: BTreeMap<String, DomainRecord>,
    pub(crate) cancels: Vec<CancelRecord>,
    /// These four are by domain, and the first two then by key.
    pub(crate) sides: BTreeMap<(String, u64), SideRecord>,
    pub(crate) keys: BTreeMap<String, DomainKeys>,
    pub(crate) taken: BTreeMap<String, Vec<u64>>,
    pub(crate) claims: BTreeMap<String, DomainClaims>,
    /// By domain and name.
    pub(crate) ticks: BTreeMap<(String, String), TickRecord>,
    /// The stamp of each fingerprint whose delivery may come again.
    pub(crate) unacked: BTreeMap<u64, u64>,
    acknowledged: u64,
    pub(crate) crashes: Crashes,
    pub(crate) early_starts: Vec<EarlyStart>,
    pub(crate) pool: PoolRecord,
    pub(crate) stamp: u64,
    /// Whether nobody can still be dispatching.
    pub released: bool,
}

impl Contents {
    /// Follows the latest owner that wrote a whole snapshot, up to the first entry that is missing.
    /// An owner acts only on what has come back to it in order, so nothing else had any effect.
    /// `claimants` are all who may have become an owner since.
    pub(super) fn replay(mut entries: Entries, mut claimants: BTreeSet<u64>) -> Self {
        let last_entries = entries.iter().filter(|(_, entry)| entry.snapshot_from.is_some());
        last_entries.for_each(|((owner, _), _)| _ = claimants.remove(owner));
        let snapshots = entries.iter().filter_map(|(&(owner, last), entry)| {
            let first = entry.snapshot_from.filter(|&first| first <= last)?;
            let found = entries.range((owner, first)..=(owner, last)).count() as u64;
            (found - 1 == last - first).then_some((entry.epoch, owner, first))
        });
        let mut contents = match snapshots.max() {
            Some((_, owner, first)) => Self::follow(&mut entries, owner, first),
            None => Self { released: entries.is_empty(), ..Self::default() },
        };
        contents.unacked.retain(|_, stamp| *stamp > contents.acknowledged);
        claimants.into_iter().for_each(|owner| contents.crashes.add(Mark { owner, stamp: 0 }));
        contents
    }

    fn follow(entries: &mut Entries, owner: u64, first: u64) -> Self {
        let (mut contents, mut batch) = (Self::default(), Vec::new());
        for entry in
            (first..=u64::MAX).map_while(|number| entries.remove(&(owner, number))?.decode())
        {
            batch.extend(entry.changes.into_iter().filter_map(|record| record.change));
            if !entry.is_continued {
                (contents.stamp, contents.released) = (entry.stamp, entry.released);
                batch.drain(..).for_each(|change| contents.apply(change));
            }
        }
        // Entries beyond a gap show that the broker has dropped one, which may well have had effects.
        if entries.range((owner, first)..=(owner, u64::MAX)).next().is_some() {
            batch.into_iter().for_each(|change| contents.apply(change));
        } else if !contents.released {
            contents.crashes.add(Mark { owner, stamp: contents.stamp });
        }
        contents
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Task(mut record) => {
                if record.update {
                    let Some(earlier) = self.tasks.remove(&record.key) else { return };
                    record.task.body = earlier.task.body;
                    record.task.properties = earlier.task.properties;
                }
                self.tasks.insert(record.key, *record);
            }
            Change::Gone(key) => drop(self.tasks.remove(&key)),
            Change::Domain(record) if record.is_blank() => drop(self.domains.remove(&record.name)),
            Change::Domain(record) => drop(self.domains.insert(record.name.clone(), record)),
            Change::Cancel(record) => self.cancels.push(record),
            Change::Pool(record) => self.pool = record,
            Change::Side(record) if record.middles.is_empty() => {
                self.sides.remove(&(record.domain, record.key));
            }
            Change::Side(record) => {
                drop(self.sides.insert((record.domain.clone(), record.key), record))
            }
            Change::Keys(record) => {
                record.apply_to(self.keys.entry(record.domain.clone()).or_default());
            }
            Change::Taken(record) if record.is_whole => {
                drop(self.taken.insert(record.domain, record.ids))
            }
            Change::Taken(record) => {
                self.taken.entry(record.domain).or_default().extend(record.ids)
            }
            Change::Claims(record) => {
                let known = self.claims.entry(record.domain.clone()).or_default();
                record.apply_to(known);
            }
            Change::Tick(record) if record.done_until == 0 => {
                drop(self.ticks.remove(&(record.domain, record.name)))
            }
            Change::Tick(record) => {
                drop(self.ticks.insert((record.domain.clone(), record.name.clone()), record))
            }
            Change::EarlyStart(record) => self.early_starts.push(record),
            Change::Unacked(record) => {
                self.unacked.extend(record.ids.into_iter().zip(record.stamps));
                self.acknowledged = self.acknowledged.max(record.acknowledged);
            }
            Change::Crashes(crashes) => self.crashes = crashes,
        }
    }
}
