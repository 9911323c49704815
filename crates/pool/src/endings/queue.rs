//! Pacing the tasks that end with no worker: rejected, expired, cancelled or purged.
//!
//! Each costs the broker a dead letter and a result, and nothing limits how fast they come. So a
//! domain may end only a few at once. The rest go in packs to the pool's queue of endings, and are
//! sent from there with only a few unconfirmed at a time.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    Message,
    record::{Inbound, InboundKind},
    topology,
};

use crate::{Receipt, pack_writer::PackWriter};

/// Allowances go by a hash of the domain, since a rejection must not make the pool remember one.
const ALLOWANCES: usize = 512;
/// The time that a message takes from a domain's allowance, and from the pool's.
const DOMAIN_INTERVAL: Micros = 5 * MILLISECOND;
const POOL_INTERVAL: Micros = MILLISECOND;
/// How far ahead of the clock either may run.
const BURST: Micros = SECOND / 2;
/// A crash repeats one pack.
const PACK_RECORDS: usize = 500;

#[derive(Debug)]
pub(super) struct EndingQueue {
    pub(super) name: String,
    spent_until: Vec<Micros>,
    pool_spent_until: Micros,
    writer: PackWriter,
    /// Records that were put in the queue by this owner, and records that were taken out.
    pub(super) put: u64,
    pub(super) taken: u64,
    reading: Reading,
    pub(super) may_hold_more: bool,
}

#[derive(Debug)]
enum Reading {
    Nothing,
    Fetching,
    Pack(Receipt, VecDeque<InboundKind>),
}

impl EndingQueue {
    pub(super) fn new(pool: &str) -> Self {
        Self {
            name: topology::endings(pool).name,
            spent_until: Vec::new(),
            pool_spent_until: 0,
            writer: PackWriter::default(),
            put: 0,
            taken: 0,
            reading: Reading::Nothing,
            may_hold_more: true,
        }
    }

    /// Whether the domain may send this many messages at once. If so, they are charged to it.
    pub(super) fn allows(&mut self, now: Micros, domain: &str, messages: usize) -> bool {
        if messages == 0 {
            return true;
        }
        self.spent_until.resize(ALLOWANCES, 0);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(domain);
        let own = &mut self.spent_until[hash as usize % ALLOWANCES];
        // Several floods use up the pool's allowance, but not the part for those who seldom ask.
        let pool_burst = if *own <= now { 2 * BURST } else { BURST };
        let is_allowed = *own < now + BURST && self.pool_spent_until < now + pool_burst;
        if is_allowed {
            *own = now.max(*own) + messages as u64 * DOMAIN_INTERVAL;
            self.pool_spent_until =
                now.max(self.pool_spent_until) + messages as u64 * POOL_INTERVAL;
        } else {
            *own = (*own).max(now + BURST / 10);
        }
        is_allowed
    }

    /// Adds a record to the messages of the present batch.
    pub(super) fn put(&mut self, record: InboundKind) {
        self.writer.push(&Inbound::from(record), 1, PACK_RECORDS);
        self.put += 1;
    }

    pub(super) fn take_written(&mut self) -> Vec<Message> {
        self.writer.take(&self.name)
    }

    /// Whether to fetch a message now.
    pub(super) fn begin_fetch(&mut self) -> bool {
        let fetches = self.may_hold_more && matches!(self.reading, Reading::Nothing);
        if fetches {
            (self.reading, self.may_hold_more) = (Reading::Fetching, false);
        }
        fetches
    }

    pub(super) fn is_fetching(&self) -> bool {
        matches!(self.reading, Reading::Fetching)
    }

    pub(super) fn fetched(&mut self, found: Option<(Receipt, Vec<InboundKind>)>) {
        self.may_hold_more |= found.is_some();
        self.reading =
            found.map_or(Reading::Nothing, |(receipt, it)| Reading::Pack(receipt, it.into()));
    }

    pub(super) fn take(&mut self) -> Option<InboundKind> {
        let Reading::Pack(_, records) = &mut self.reading else { return None };
        let record = records.pop_front()?;
        self.taken = self.put.min(self.taken + 1);
        Some(record)
    }

    /// The delivery of a pack whose records have all been taken.
    pub(super) fn take_receipt(&mut self) -> Option<Receipt> {
        let Reading::Pack(receipt, records) = &self.reading else { return None };
        let receipt = records.is_empty().then(|| receipt.clone())?;
        self.reading = Reading::Nothing;
        Some(receipt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn a_flood_uses_up_only_its_own_allowance() {
        let mut endings = EndingQueue::new("pool");
        let allowed = (0..100_000).filter(|_| endings.allows(SECOND, "flood", 2)).count();
        assert_eq!(allowed, 50);
        assert!(endings.allows(SECOND, "quiet", 2));
        assert!(endings.allows(SECOND + 2 * DOMAIN_INTERVAL, "flood", 2));
    }

    #[test]
    fn many_floods_leave_room_for_a_domain_that_seldom_asks() {
        let mut endings = EndingQueue::new("pool");
        for now in (SECOND..5 * SECOND).step_by(500) {
            (0..20).for_each(|flood| _ = endings.allows(now, &format!("flood{flood}"), 2));
            assert!(now % (SECOND / 5) != 0 || endings.allows(now, "quiet", 2));
        }
    }

    #[test]
    fn a_write_that_is_confirmed_during_an_empty_fetch_is_still_read() {
        let mut endings = EndingQueue::new("pool");
        assert!(endings.begin_fetch());
        endings.may_hold_more = true;
        endings.fetched(None);
        assert!(endings.begin_fetch());

        let receipt = Receipt { source: Source::Fetches, tag: 1 };
        endings.fetched(Some((receipt.clone(), vec![InboundKind::Rebind(true)])));
        assert_eq!(endings.take_receipt(), None);
        assert!(endings.take().is_some());
        assert_eq!(endings.take_receipt(), Some(receipt));
        assert!(endings.begin_fetch());
        endings.fetched(None);
        assert!(!endings.begin_fetch());
    }
}
