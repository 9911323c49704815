//! The workers of one group, and the domains whose tasks go to them.

use std::collections::BTreeMap;

use tds_scheduler::{Account, Allowance, FairQueue, Micros, SlotEstimate, micros};
use tds_wire::{
    Name,
    control::{PRESENCE_EVERY, Presence},
    status::WorkerStatus,
    topology,
};

use crate::outlet::{Outlet, Workers};

/// Indexes of a group's outlets. A passthrough pool has only the first.
pub(crate) const PLAIN: usize = 0;
pub(crate) const PACKED: usize = 1;

const MAX_WORKERS: usize = 20_000;
const MAX_WORKER_SLOTS: u32 = 100_000;

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) name: Name,
    pub(crate) domains: FairQueue,
    /// Its standing among the groups, which matters when a limit of the whole pool binds.
    pub(crate) account: Account,
    pub(crate) outlets: Vec<Outlet>,
    pub(crate) sdk_workers: BTreeMap<String, WorkerStatus>,
}

impl Group {
    pub(crate) fn new(pool: &str, name: Name, passthrough_queue: Option<&str>) -> Self {
        let outlets = match passthrough_queue {
            Some(queue) => {
                vec![Outlet::new(queue.into(), Workers::Passthrough(Allowance::default()))]
            }
            None => vec![
                Outlet::new(
                    topology::work(pool, &name).name,
                    Workers::Plain(SlotEstimate::default()),
                ),
                Outlet::new(
                    topology::packs(pool, &name).name,
                    Workers::Sdk { slots: 0, announced: 0 },
                ),
            ],
        };
        Self {
            name,
            domains: FairQueue::default(),
            account: Account::new(1.0),
            outlets,
            sdk_workers: BTreeMap::new(),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.consumers > 0)
    }

    /// Whether the outlet should be given tasks. With no worker anywhere, one task waits for plain
    /// ones, who cannot announce themselves.
    pub(crate) fn serves(&self, index: usize) -> bool {
        self.outlets[index].consumers > 0 || (index == PLAIN && !self.is_live())
    }

    /// The outlet for the next task: the one whose slots are least taken. A token of a rate limit
    /// is not spent on a queue that nobody reads.
    pub(crate) fn choose_outlet(&self, is_limited: bool) -> Option<usize> {
        let is_open = |outlet: &Outlet| outlet.has_room() && (!is_limited || outlet.consumers > 0);
        let fill = |outlet: &Outlet| f64::from(outlet.in_flight) / f64::from(outlet.slots().max(1));
        let open = self.outlets.iter().enumerate().filter(|(_, outlet)| is_open(outlet));
        open.min_by(|(_, a), (_, b)| fill(a).total_cmp(&fill(b))).map(|(index, _)| index)
    }

    /// Returns whether the worker is new, or has changed its slots.
    pub(crate) fn hear(&mut self, now: Micros, presence: Presence) -> bool {
        let Presence { worker, host, slots, .. } = presence;
        let slots = slots.min(MAX_WORKER_SLOTS);
        let earlier = self.sdk_workers.remove(&worker).map_or(0, |known| known.slots);
        if slots > 0 && self.sdk_workers.len() < MAX_WORKERS {
            let status =
                WorkerStatus { worker: worker.clone(), host, slots, last_seen_unix_ms: now / 1000 };
            self.sdk_workers.insert(worker, status);
        }
        if earlier != slots {
            self.count_slots();
        }
        earlier != slots
    }

    /// During an alarm the broker takes no announcement, so a worker is forgotten only when the
    /// queue has too few consumers for all to be there.
    pub(crate) fn forget_silent_workers(&mut self, now: Micros) {
        let consumers = self.outlets.get(PACKED).map_or(0, |outlet| outlet.consumers as usize);
        if self.sdk_workers.len() > consumers {
            let heard_since = now.saturating_sub(3 * micros(PRESENCE_EVERY)) / 1000;
            self.sdk_workers.retain(|_, worker| worker.last_seen_unix_ms >= heard_since);
            self.count_slots();
        }
    }

    fn count_slots(&mut self) {
        let slots =
            self.sdk_workers.values().map(|worker| worker.slots).fold(0, u32::saturating_add);
        if let Some(outlet) = self.outlets.get_mut(PACKED) {
            outlet.workers = Workers::Sdk { slots, announced: self.sdk_workers.len() as u32 };
        }
    }
}
