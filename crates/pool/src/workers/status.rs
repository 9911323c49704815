//! A group's workers as an operator sees them.

use std::cmp::Reverse;

use tds_scheduler::{Micros, SECOND};
use tds_wire::status::GroupStatus;

use super::{
    PACKED, PLAIN, Workers,
    queue::{WorkerKind, WorkerQueue},
};
use crate::{WorkerQueueId, context::Context};

/// A plain delivery that is this old, and has taken this many usual run times, may never be answered.
const UNANSWERED_AFTER: Micros = 5 * SECOND;
const UNANSWERED_RUN_TIMES: u64 = 100;
/// More than this for each worker is more than is likely to be running.
const LIKELY_SLOTS: u32 = 4;

impl Workers {
    pub(crate) fn has_free_slot(&self, group: usize, cx: &Context) -> bool {
        let in_flight: u32 = self.groups[group].queues.iter().map(|queue| queue.in_flight).sum();
        self.capacity(group, &cx.settings).is_some_and(|slots| in_flight < slots)
    }

    /// How long the group's tasks have lately taken.
    pub(crate) fn run_time(&self, group: usize) -> Option<Micros> {
        self.groups[group].queues.iter().filter_map(|queue| queue.pace.run_time()).max()
    }

    /// The figures about waiting tasks, run times and the reserve are left at nothing.
    pub(crate) fn status(&self, index: usize, cx: &Context) -> GroupStatus {
        let (group, id) =
            (&self.groups[index], |queue| WorkerQueueId { group: index, index: queue });
        let plain = &group.queues[PLAIN];
        let total =
            |count: fn(&WorkerQueue) -> u32| group.queues.iter().map(count).map(u64::from).sum();
        // What such a worker has taken beyond its slots only waits there.
        let is_prefetching = !plain.is_passthrough() && plain.has_announced_slots();
        let prefetched = plain.taken().saturating_sub(plain.slots()) * u32::from(is_prefetching);
        let running: u64 = total(WorkerQueue::taken);
        let running = running - u64::from(prefetched);
        let sdk_consumers = group.queues.get(PACKED).map_or(0, |queue| queue.consumers as usize);
        let mut sdk_workers: Vec<_> = group.sdk_workers.values().cloned().collect();
        if sdk_workers.len() > sdk_consumers {
            sdk_workers.sort_by_key(|worker| Reverse(worker.last_seen_unix_ms));
            sdk_workers.truncate(sdk_consumers);
        }
        sdk_workers.extend(group.draining_workers.values().cloned());
        for worker in &mut sdk_workers {
            worker.last_seen_unix_ms = cx.clock.utc(worker.last_seen_unix_ms * 1000) / 1000;
        }
        let hoarded = match &plain.workers {
            WorkerKind::Plain(it) if !is_prefetching => {
                it.hoarded(plain.taken(), plain.pace.per_second(cx.now))
            }
            _ => 0,
        };
        let serving = (0..group.queues.len()).filter(|&queue| group.serves(queue));
        GroupStatus {
            group: group.name.clone(),
            plain_workers: plain.worker_count(),
            plain_slots: plain.exact_slots().unwrap_or(0).max(plain.slots()),
            sdk_workers,
            queued: if plain.is_passthrough() {
                plain.depth.into()
            } else {
                total(|it| it.in_flight) - running
            },
            running,
            credit: serving.map(|queue| self.credit(id(queue), cx)).sum(),
            run_secs: None,
            hoarded: hoarded.into(),
            plain_worker_name: plain.worker_name.clone(),
            unanswered: self.unanswered(id(PLAIN), cx.now),
            runnable: 0,
            diverted: 0,
            lasting: 0,
            usable_slots: None,
            reserve: 0,
        }
    }

    /// Workers that hold all they took soon stop taking. Those that ack and do not reply never do.
    fn unanswered(&self, id: WorkerQueueId, now: Micros) -> u64 {
        let queue = self.queue(id);
        let WorkerKind::Plain(estimate) = &queue.workers else { return 0 };
        let likely_running = queue.consumers * LIKELY_SLOTS;
        if queue.has_announced_slots()
            || queue.in_flight <= likely_running
            || estimate.pushes_back() && queue.queued_tasks > 0
        {
            return 0;
        }
        let usual = queue.pace.run_time().unwrap_or(0);
        let overdue = UNANSWERED_AFTER.max(usual.saturating_mul(UNANSWERED_RUN_TIMES));
        let silent = self.tickets.values().map(|&task| &self.forwards[task]).filter(|run| {
            run.queue == id && run.start.is_some() && now.saturating_sub(run.last_sign) > overdue
        });
        Some(silent.count() as u64).filter(|&count| count > likely_running.into()).unwrap_or(0)
    }
}
