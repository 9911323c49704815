//! The workers of one group, and their queues.

use std::collections::BTreeMap;

use tds_scheduler::{Allowance, Micros, SlotEstimate};
use tds_wire::{
    Name,
    control::{PRESENCE_EVERY, Presence},
    status::WorkerStatus,
    topology,
};

use super::queue::{Announced, Recall, WorkerKind, WorkerQueue};

/// Indexes of a group's queues. A passthrough pool has only the first.
pub(super) const PLAIN: usize = 0;
pub(super) const PACKED: usize = 1;

/// An SDK worker that has not announced itself for this long is gone.
pub(super) const SILENCE: Micros = 3 * PRESENCE_EVERY.as_micros() as Micros;

const MAX_WORKERS: usize = 20_000;
const MAX_WORKER_SLOTS: u32 = 100_000;

#[derive(Debug)]
pub(super) struct Group {
    pub(super) name: Name,
    pub(super) queues: Vec<WorkerQueue>,
    pub(super) sdk_workers: BTreeMap<String, WorkerStatus>,
    /// These only finish what they have, so they add no slots.
    pub(super) draining_workers: BTreeMap<String, WorkerStatus>,
    /// Plain workers that have announced themselves, each with when that last was.
    plain_workers: BTreeMap<String, (Announced, Micros)>,
}

impl Group {
    pub(super) fn new(pool: &str, name: Name, passthrough_queue: Option<&str>) -> Self {
        let queues = match passthrough_queue {
            Some(queue) => {
                vec![WorkerQueue::new(queue.into(), WorkerKind::Passthrough(Allowance::default()))]
            }
            None => vec![
                WorkerQueue::new(
                    topology::work(pool, &name).name,
                    WorkerKind::Plain(SlotEstimate::default()),
                ),
                WorkerQueue::new(
                    topology::packs(pool, &name).name,
                    WorkerKind::Sdk { slots: 0, announced: 0 },
                ),
            ],
        };
        let (sdk_workers, draining_workers, plain_workers) = Default::default();
        Self { name, queues, sdk_workers, draining_workers, plain_workers }
    }

    pub(super) fn has_workers(&self) -> bool {
        self.queues.iter().any(|queue| queue.consumers > 0)
    }

    /// Its slots, if they are known exactly.
    pub(super) fn exact_slots(&self) -> Option<u32> {
        self.queues
            .iter()
            .try_fold(0, |sum: u32, queue| Some(sum.saturating_add(queue.exact_slots()?)))
    }

    /// What is being recalled is older than anything in a backlog, so the group has to wait for it.
    pub(super) fn is_recalling(&self) -> bool {
        self.queues.iter().any(|queue| queue.recall != Recall::None)
    }

    /// Whether the queue should be given tasks. With no worker anywhere, one task waits for plain
    /// ones, who cannot announce themselves.
    pub(super) fn serves(&self, index: usize) -> bool {
        self.queues[index].consumers > 0 || (index == PLAIN && !self.has_workers())
    }

    /// The queue for the next task: the one whose slots are least taken. A token of a rate limit
    /// is not spent on a queue that nobody reads.
    pub(super) fn choose_queue(
        &self,
        is_limited: bool,
        fits: impl Fn(&WorkerQueue) -> bool,
    ) -> Option<usize> {
        let is_open = |queue: &WorkerQueue| {
            queue.has_room() && (!is_limited || queue.consumers > 0) && fits(queue)
        };
        let fill =
            |queue: &WorkerQueue| f64::from(queue.in_flight) / f64::from(queue.slots().max(1));
        let open = self.queues.iter().enumerate().filter(|(_, queue)| is_open(queue));
        open.min_by(|(_, a), (_, b)| fill(a).total_cmp(&fill(b))).map(|(index, _)| index)
    }

    pub(super) fn hear(&mut self, now: Micros, presence: Presence) {
        let Presence { worker, host, slots, draining, plain, consumers, .. } = presence;
        let slots = slots.min(MAX_WORKER_SLOTS);
        if plain {
            let consumers = consumers.unwrap_or(1).clamp(1, MAX_WORKER_SLOTS);
            let announced = match slots {
                0 => draining.then_some(Announced { leaving: consumers, ..Announced::default() }),
                _ => Some(Announced { workers: 1, consumers, slots, leaving: 0 }),
            };
            return self.hear_plain(now, worker, announced);
        }
        let earlier = self.sdk_workers.remove(&worker).map_or(0, |known| known.slots);
        self.draining_workers.remove(&worker);
        let known = if slots > 0 { &mut self.sdk_workers } else { &mut self.draining_workers };
        if (slots > 0 || draining) && known.len() < MAX_WORKERS {
            let last_seen_unix_ms = now / 1000;
            known.insert(
                worker.clone(),
                WorkerStatus { worker, host, slots, draining, last_seen_unix_ms },
            );
        }
        if earlier != slots {
            self.count_slots();
            self.queues.get_mut(PACKED).into_iter().for_each(|queue| queue.probe.hasten());
        }
    }

    fn hear_plain(&mut self, now: Micros, worker: String, announced: Option<Announced>) {
        let earlier = self.plain_workers.remove(&worker).map(|(known, _)| known);
        if let Some(announced) = announced.filter(|_| self.plain_workers.len() < MAX_WORKERS) {
            self.plain_workers.insert(worker, (announced, now));
        }
        if earlier != announced {
            self.count_slots();
            self.queues[PLAIN].probe.hasten();
        }
    }

    /// During an alarm the broker takes no announcement. Unless it `has_listened` all the while, a
    /// worker is forgotten only when the queue has too few consumers for all to be there.
    pub(super) fn forget_silent_workers(&mut self, now: Micros, has_listened: bool) {
        let consumers = self.queues.get(PACKED).map_or(0, |queue| queue.consumers as usize);
        let heard_since = now.saturating_sub(SILENCE) / 1000;
        self.draining_workers.retain(|_, worker| worker.last_seen_unix_ms >= heard_since);
        if has_listened {
            self.plain_workers.retain(|_, (_, heard)| now <= *heard + SILENCE);
        }
        if has_listened || self.sdk_workers.len() > consumers {
            self.sdk_workers.retain(|_, worker| worker.last_seen_unix_ms >= heard_since);
            self.count_slots();
        }
    }

    fn count_slots(&mut self) {
        let sum =
            |count: fn(&Announced) -> u32| self.plain_workers.values().map(|it| count(&it.0)).sum();
        if !self.queues[PLAIN].is_passthrough() {
            self.queues[PLAIN].announced = Announced {
                workers: sum(|it| it.workers),
                consumers: sum(|it| it.consumers),
                slots: sum(|it| it.slots),
                leaving: sum(|it| it.leaving),
            };
        }
        let slots =
            self.sdk_workers.values().map(|worker| worker.slots).fold(0, u32::saturating_add);
        if let Some(queue) = self.queues.get_mut(PACKED) {
            queue.workers = WorkerKind::Sdk { slots, announced: self.sdk_workers.len() as u32 };
        }
    }
}
