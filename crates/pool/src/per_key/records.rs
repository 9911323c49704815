//! Keeping keys' spent tokens and holds in the journal.

use tds_scheduler::Micros;

use super::PerKey;
use crate::{
    context::Context,
    keys::{DomainKey, KeyHash},
    record::{DomainKeys, KeyMemory, KeysRecord},
};

pub(crate) const KEYS_PER_RECORD: usize = 8192;

impl PerKey {
    fn set_memory(&mut self, domain: DomainKey, hash: KeyHash, memory: KeyMemory, now: Micros) {
        let own = &mut self.domains[domain].memory;
        self.remembered -= own.len();
        own.set(hash, memory, now);
        self.remembered += own.len();
    }

    /// Brings what is remembered of an active key up to date.
    pub(super) fn remember(&mut self, domain: DomainKey, hash: KeyHash, now: Micros) {
        let memory = self.domains[domain].active[&hash].memory(now);
        self.set_memory(domain, hash, memory, now);
    }

    pub(super) fn journal(&mut self, domain: DomainKey, hash: KeyHash, cx: &mut Context) {
        self.remember(domain, hash, cx.now);
        cx.changes.keys.entry(domain).or_default().push(hash);
    }

    /// Tells the journal of the tokens of fast limits too, because the next owner starts at once.
    pub(crate) fn journal_all_limits(&mut self, cx: &mut Context) {
        let limited = self.domains.iter().filter(|(_, keys)| keys.limits.rate.is_some());
        for domain in Vec::from_iter(limited.map(|(domain, _)| domain)) {
            for hash in Vec::from_iter(self.domains[domain].active.keys().copied()) {
                self.remember(domain, hash, cx.now);
            }
            let owing = self.domains[domain].memory.from(0).filter(|(_, it)| it.full_at >= cx.now);
            cx.changes.keys.entry(domain).or_default().extend(owing.map(|(hash, _)| hash));
        }
    }

    pub(crate) fn describe(&self, domain: DomainKey, name: &str, hashes: &[KeyHash]) -> KeysRecord {
        let memory = |hash| self.domains.get(domain).and_then(|keys| keys.memory.get(hash));
        KeysRecord::new(name, hashes.iter().map(|&it| (it, memory(it).unwrap_or_default())))
    }

    /// A record of the domain's keys from `first` on, and the key to go on from if there are more.
    pub(crate) fn describe_from(
        &self,
        domain: DomainKey,
        name: &str,
        first: KeyHash,
    ) -> Option<(KeysRecord, Option<KeyHash>)> {
        let mut entries = self.domains.get(domain)?.memory.from(first);
        let record = KeysRecord::new(name, entries.by_ref().take(KEYS_PER_RECORD));
        (!record.keys.is_empty()).then(|| (record, entries.next().map(|(hash, _)| hash)))
    }

    pub(crate) fn restore(&mut self, domain: DomainKey, keys: DomainKeys, now: Micros) {
        let own = &mut self.domains[domain].memory;
        self.remembered -= own.len();
        own.restore(keys, now);
        self.remembered += own.len();
    }
}
