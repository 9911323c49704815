//! Takes tasks back from a worker queue, so that a pause or a cancel reaches those already forwarded.

use tds_wire::Delivery;

use super::{Forward, Workers, queue::Recall};
use crate::{
    Output, Receipt, Source, WorkerQueueId,
    batch::AfterAcks,
    context::{Context, Event},
    keys::{DomainKey, TaskKey},
};

/// A recall keeps a group's workers from new tasks for about this many round trips.
const RECALL_ROUND_TRIPS: u64 = 6;

impl Workers {
    pub(crate) fn recall_all(&mut self) {
        (0..self.groups.len()).for_each(|group| self.recall_group(group));
    }

    pub(crate) fn recall_group(&mut self, group: usize) {
        self.groups[group].queues.iter_mut().for_each(|queue| queue.want_recall());
    }

    /// What is being recalled is older than anything in a backlog, so the group has to wait for it.
    pub(crate) fn is_recalling(&self, group: usize) -> bool {
        self.groups[group].is_recalling()
    }

    /// For a new owner. `was_deleted` says that of a worker queue, or of the outcomes that it led to.
    pub(crate) fn recover(
        &mut self,
        after_crash: bool,
        was_deleted: impl Fn(&str) -> bool,
        cx: &mut Context,
    ) {
        for id in
            self.queue_ids().filter(|_| cx.settings.passthrough_queue.is_none()).collect::<Vec<_>>()
        {
            if was_deleted(&self.queue(id).name) {
                cx.emit(Event::WorkerQueueLost(id));
            }
            // Forwards that the journal missed would run beside their second copies.
            if after_crash {
                self.queue_mut(id).recall = Recall::Wanted;
            }
        }
    }

    /// Most forwards go straight to a worker, so a look decides whether a cancelled one is still there.
    pub(crate) fn recall_if_still_queued(&mut self, task: TaskKey, domain: DomainKey) {
        let Forward { queue, number, .. } = self.forwards[task];
        let queue = self.queue_mut(queue);
        queue.cancelled = queue.cancelled.max(Some((number, domain)));
        queue.probe.hasten();
    }

    /// Call it after a look. The domain pays for the time that the recall costs all the others.
    pub(super) fn recall_cancelled(&mut self, id: WorkerQueueId, cx: &mut Context) {
        let (round_trip, queue) = (self.round_trip(), self.queue_mut(id));
        let Some((number, domain)) = queue.cancelled else { return };
        if queue.line.front().is_none_or(|first| first.number > number) {
            queue.cancelled = None;
        } else if !queue.was_looked_at_since(number) {
            queue.probe.hasten();
        } else {
            queue.cancelled = None;
            queue.want_recall();
            let cost = u64::from(queue.slots()) * RECALL_ROUND_TRIPS * round_trip;
            cx.emit(Event::RecallCaused(domain, cost));
        }
    }

    pub(crate) fn begin_recalls(&mut self, cx: &mut Context) {
        for id in self.queue_ids() {
            let queue = self.queue_mut(id);
            // A cancelled task must not be left for a successor, which knows nothing of it.
            if !cx.is_running() && queue.cancelled.take().is_some() {
                queue.want_recall();
            }
            if queue.recall == Recall::Wanted && queue.is_confirmed() && queue.probe.knows(0) {
                queue.recall = Recall::UnderWay;
                queue.counted.recalls += 1;
                cx.outputs.push(Output::Recall(id, queue.name.clone()));
            }
        }
    }

    /// Returns the tasks that have come back unstarted.
    pub(crate) fn read_recalled(
        &mut self,
        id: WorkerQueueId,
        deliveries: Vec<Delivery>,
        cx: &mut Context,
    ) -> Vec<TaskKey> {
        let mut tasks = Vec::new();
        for Delivery { tag, message, .. } in deliveries {
            tasks.extend(self.tasks_in(&message));
            cx.after_commit.acks.push(Receipt { source: Source::Fetches, tag });
        }
        cx.after_commit.after_acks.push(AfterAcks::Recalled(id));
        let queue = self.queue_mut(id);
        (queue.recall, queue.cancelled) = (Recall::None, None);
        self.mark_taken(id, self.queue(id).last_number, cx);
        tasks
    }

    pub(crate) fn forget_recall_consumer(&mut self, id: WorkerQueueId) {
        self.queue_mut(id).counted.recalls -= 1;
    }

    /// The tasks whose forwards to a lost queue were confirmed.
    pub(crate) fn tasks_lost_with(&self, id: WorkerQueueId) -> impl Iterator<Item = TaskKey> {
        let is_lost =
            move |run: &Forward| run.queue == id && run.number <= self.queue(id).confirmed_number;
        self.forwards.iter().filter(move |(_, run)| is_lost(run)).map(|(task, _)| task)
    }

    pub(crate) fn forget_lost_messages(&mut self, id: WorkerQueueId, cx: &mut Context) {
        self.mark_taken(id, self.queue(id).confirmed_number, cx);
    }
}
