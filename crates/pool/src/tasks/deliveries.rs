//! Deliveries that stay unacknowledged because a task in them has no other home yet.

use std::collections::BTreeMap;

use tds_scheduler::Micros;

use crate::{Receipt, Source, keys::TaskKey};

/// Rises with time, so the smallest is the oldest.
pub(crate) type DeliveryId = u64;

#[derive(Debug)]
pub(super) struct Unacked {
    pub(super) receipt: Receipt,
    since: Micros,
    /// Tasks that still rely on it, and one more while it is being read.
    users: usize,
    /// Every task that ever relied on it. A key may have passed to another task since.
    pub(super) tasks: Vec<TaskKey>,
    /// Whether it must be acknowledged only after all that came before it, on any channel.
    pub(super) goes_last: bool,
}

#[derive(Debug, Default)]
pub(super) struct UnackedDeliveries {
    open: BTreeMap<DeliveryId, Unacked>,
    by_source: BTreeMap<Source, usize>,
    last: DeliveryId,
}

impl UnackedDeliveries {
    /// The reader is its first user.
    pub(super) fn open(&mut self, receipt: Receipt, now: Micros) -> DeliveryId {
        self.last += 1;
        *self.by_source.entry(receipt.source.clone()).or_default() += 1;
        self.open.insert(
            self.last,
            Unacked { receipt, since: now, users: 1, tasks: Vec::new(), goes_last: false },
        );
        self.last
    }

    pub(super) fn attach(&mut self, id: DeliveryId, task: TaskKey) {
        if let Some(delivery) = self.open.get_mut(&id) {
            delivery.users += 1;
            delivery.tasks.push(task);
        }
    }

    pub(super) fn acknowledge_last(&mut self, id: DeliveryId) {
        self.open.entry(id).and_modify(|delivery| delivery.goes_last = true);
    }

    /// Returns the delivery once the last user has let go.
    pub(super) fn release(&mut self, id: DeliveryId) -> Option<Unacked> {
        let delivery = self.open.get_mut(&id)?;
        delivery.users -= 1;
        if delivery.users > 0 {
            return None;
        }
        self.close(id)
    }

    pub(super) fn close(&mut self, id: DeliveryId) -> Option<Unacked> {
        let delivery = self.open.remove(&id)?;
        self.by_source.entry(delivery.receipt.source.clone()).and_modify(|count| *count -= 1);
        Some(delivery)
    }

    pub(super) fn is_open(&self, id: DeliveryId) -> bool {
        self.open.contains_key(&id)
    }

    /// The oldest delivery, and when it was opened.
    pub(super) fn oldest(&self) -> Option<(DeliveryId, Micros)> {
        self.open.first_key_value().map(|(&id, delivery)| (id, delivery.since))
    }

    /// The delivery's last task, and when it was opened.
    pub(super) fn last_task(&self, id: DeliveryId) -> Option<(TaskKey, Micros)> {
        let delivery = self.open.get(&id)?;
        Some((*delivery.tasks.last()?, delivery.since))
    }

    pub(super) fn count(&self, source: &Source) -> usize {
        self.by_source.get(source).copied().unwrap_or(0)
    }

    pub(super) fn oldest_from(&self, source: &Source, count: usize) -> Vec<DeliveryId> {
        let from_source =
            self.open.iter().filter(|(_, delivery)| delivery.receipt.source == *source);
        from_source.map(|(&id, _)| id).take(count).collect()
    }
}
