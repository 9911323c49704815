//! What each of a pool's domains has used, counted exactly, to bill from.

use std::time::Duration;

use indexmap::IndexMap;

use crate::report::{DomainUsage, Usage, UsageReport};

const MAX_DOMAINS: usize = 200_000;
/// A full table forgets the domains that have been silent for this long.
const SILENT_FOR: Duration = Duration::from_secs(3600);
/// Looking for those visits every domain.
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// Some attempts, added up.
#[derive(Clone, Copy, Default)]
pub(super) struct Used {
    pub(super) attempts: u64,
    pub(super) run_us: u64,
    pub(super) units: f64,
}

impl Used {
    pub(super) fn add(&mut self, more: Self) {
        self.attempts += more.attempts;
        self.run_us = self.run_us.saturating_add(more.run_us);
        self.units += more.units;
    }

    fn since(self, since_unix_ms: u64) -> Usage {
        let Self { attempts, run_us, units } = self;
        Usage { attempts, worker_secs: run_us as f64 / 1e6, units, since_unix_ms }
    }
}

struct Account {
    /// Accounts are in this order, so a reader can go on where it stopped.
    number: u64,
    used: Used,
    opened_unix_ms: u64,
    last_use_secs: u64,
}

/// Times are counted from the moment the pool was taken over.
pub(crate) struct UsageTable {
    began_unix_ms: u64,
    total: Used,
    /// Tenants choose these names, and there are many, so the hash is one that resists them.
    accounts: IndexMap<Box<str>, Account>,
    next_number: u64,
    /// What was used by domains that found the table full.
    other: Used,
    next_sweep: Duration,
}

impl UsageTable {
    pub(super) fn new(began_unix_ms: u64) -> Self {
        Self {
            began_unix_ms,
            total: Used::default(),
            accounts: IndexMap::new(),
            next_number: 0,
            other: Used::default(),
            next_sweep: Duration::ZERO,
        }
    }

    pub(super) fn add(&mut self, domain: &str, used: Used, now: Duration) {
        self.total.add(used);
        if let Some(account) = self.accounts.get_mut(domain) {
            account.used.add(used);
            account.last_use_secs = now.as_secs();
        } else if self.make_room(now) {
            let account = Account {
                number: self.next_number,
                used,
                opened_unix_ms: self.began_unix_ms + now.as_millis() as u64,
                last_use_secs: now.as_secs(),
            };
            self.accounts.insert(domain.into(), account);
            self.next_number += 1;
        } else {
            self.other.add(used);
        }
    }

    fn make_room(&mut self, now: Duration) -> bool {
        if self.accounts.len() >= MAX_DOMAINS && now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY;
            let active_since = now.saturating_sub(SILENT_FOR).as_secs();
            self.accounts.retain(|_, account| account.last_use_secs >= active_since);
        }
        self.accounts.len() < MAX_DOMAINS
    }

    pub(super) fn of(&self, domain: &str) -> Option<Usage> {
        self.accounts.get(domain).map(|account| account.used.since(account.opened_unix_ms))
    }

    /// Lists up to `most` domains. `from` is 0, or the `next` of the page before.
    pub(crate) fn page(&self, from: u64, most: usize) -> UsageReport {
        let first = self.accounts.partition_point(|_, account| account.number < from);
        let mut rest = self.accounts[first..].iter();
        let listed = rest.by_ref().take(most).map(|(domain, account)| DomainUsage {
            domain: domain.to_string(),
            usage: account.used.since(account.opened_unix_ms),
        });
        UsageReport {
            total: self.total.since(self.began_unix_ms),
            domains: listed.collect(),
            other: (self.other.attempts > 0).then(|| self.other.since(self.began_unix_ms)),
            next: rest.next().map(|(_, account)| account.number),
        }
    }

    /// A last page that lists no other domain.
    pub(super) fn page_of(&self, domain: &str) -> UsageReport {
        let listed = self.of(domain).map(|usage| DomainUsage { domain: domain.into(), usage });
        UsageReport { domains: listed.into_iter().collect(), next: None, ..self.page(0, 0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Used = Used { attempts: 1, run_us: 500_000, units: 2.0 };

    #[test]
    fn a_full_table_counts_newcomers_together_until_others_have_been_silent_for_an_hour() {
        let (mut table, at) = (UsageTable::new(1000), Duration::from_secs);
        (0..MAX_DOMAINS).for_each(|domain| table.add(&format!("d{domain}"), ONE, at(0)));
        let first_page = table.page(0, 5);
        table.add("late", ONE, at(60));
        table.add("d7", ONE, at(600));
        assert_eq!((table.of("late"), table.page(0, 0).other), (None, Some(ONE.since(1000))));

        table.add("late", ONE, at(4000));
        let rest = table.page(first_page.next.unwrap(), 5);
        let listed = rest.domains.iter().map(|it| (&*it.domain, it.usage.units));
        assert_eq!((Vec::from_iter(listed), rest.next), (vec![("d7", 4.0), ("late", 2.0)], None));
        assert_eq!(table.of("late"), Some(ONE.since(4_001_000)));
        assert_eq!(rest.total.worker_secs, (MAX_DOMAINS + 3) as f64 / 2.0);
    }
}
