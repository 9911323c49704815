//! Looking at the worker queues, to learn what waits in them and who reads them.

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::QueueState;

use super::{
    Workers, ahead,
    forwards::FORWARD_LIFE,
    queue::{QueuedMessage, Recall, WorkerKind},
};
use crate::{
    Output, ProbeTarget, WorkerQueueId,
    context::{Context, Event},
    probe::ROUTINE,
};

const EAGER: Micros = 10 * MILLISECOND;
const RELAXED: Micros = 100 * MILLISECOND;
/// A queue also looks deserted while it has no leader, so this is longer than an election.
const LOST_AFTER: Micros = 30 * SECOND;
/// A forward in a queue that has no worker is taken back after this, well before it would expire.
const RENEW_AFTER: Micros = FORWARD_LIFE - 2 * SECOND;

impl Workers {
    /// `has_work` says whether a group has tasks to start. With none, a look every `routine` is enough.
    pub(crate) fn look(
        &mut self,
        routine: Micros,
        has_work: impl Fn(usize) -> bool,
        cx: &mut Context,
    ) {
        for id in self.queue_ids() {
            let period = self.look_period(id, has_work(id.group), cx).unwrap_or(routine);
            let queue = self.queue_mut(id);
            let counts_all = !queue.is_passthrough() || queue.in_flight == 0;
            if queue.probe.due(period).is_some_and(|due| counts_all && cx.has_come(due)) {
                queue.ask_look(cx.now);
                let (target, ours) = (ProbeTarget::WorkerQueue(id), !queue.is_passthrough());
                cx.outputs.push(Output::Probe { target, queue: queue.name.clone(), ours });
            }
        }
    }

    /// How often to look at a queue on which a decision depends.
    fn look_period(&self, id: WorkerQueueId, has_work: bool, cx: &Context) -> Option<Micros> {
        let queue = self.queue(id);
        if !has_work && queue.line.is_empty() {
            return None;
        }
        let (unhurried, is_new) =
            ((cx.idle_period / 10).clamp(RELAXED, SECOND), queue.line_is_new(cx.now));
        Some(match &queue.workers {
            WorkerKind::Sdk { announced: 1.., .. } if queue.consumers == 0 => 3 * EAGER,
            _ if queue.consumers == 0 && self.has_workers(id.group) => ROUTINE.min(3 * unhurried),
            _ if queue.consumers == 0 => unhurried,
            WorkerKind::Passthrough(_) => EAGER,
            WorkerKind::Plain(it)
                if has_work && it.is_climbing() && is_new && !queue.has_announced_slots() =>
            {
                EAGER
            }
            // Timeouts and tokens count from the look that finds a task taken.
            WorkerKind::Plain(_) if is_new => 3 * EAGER,
            _ => RELAXED,
        })
    }

    /// Has every queue looked at anew.
    pub(crate) fn hasten_looks(&mut self) {
        self.queue_ids().for_each(|id| self.queue_mut(id).probe.hasten());
    }

    pub(crate) fn are_known_since(&self, moment: Micros) -> bool {
        self.queues().all(|queue| queue.probe.knows(moment) && !queue.doubted)
    }

    /// When a consumer was last seen to have left.
    pub(crate) fn last_departure(&self) -> Micros {
        self.queues().map(|queue| queue.counted.last_departure).max().unwrap_or(0)
    }

    /// `found` is `None` if the queue is missing.
    pub(crate) fn looked(
        &mut self,
        id: WorkerQueueId,
        found: Option<QueueState>,
        has_work: bool,
        cx: &mut Context,
    ) {
        if self.queue_mut(id).doubts(found.as_ref()) {
            return;
        }
        let (now, credit, round_trip) = (cx.now, self.credit(id, cx), self.round_trip());
        let (queue_had_workers, group_had_workers) =
            (self.queue(id).consumers > 0, self.has_workers(id.group));
        let mut state = found.clone().unwrap_or_default();
        // A queue that is slow to answer says that it has nothing at all.
        if state.consumers > 0 || state.ready > 0 {
            self.mark_taken(id, self.queue(id).taken_through(state.ready), cx);
        }
        let queue = self.queue_mut(id);
        if !queue.is_passthrough() {
            let is_announced = matches!(queue.workers, WorkerKind::Sdk { announced: 1.., .. });
            if is_announced || (queue.taken() > 0 && queue.recall == Recall::None) {
                queue.counted.heard();
            }
            let is_ignored = state.ready > 0 && queue.taken() == 0 && !is_announced;
            state.consumers = queue.counted.workers(now, state.consumers, is_ignored);
        }
        let known_slots = queue.capacity.found();
        let wanted_more = has_work && u64::from(queue.in_flight) * 10 >= credit * 9;
        queue.looked(now, found.and(Some(&state)), wanted_more, ahead(&cx.settings), round_trip);
        cx.changes.pool |= queue.capacity.found() != known_slots;
        // Workers acknowledged its tasks without a reply and left, or someone purged or deleted it.
        if queue.deserted_since.take_if(|since| now > *since + LOST_AFTER).is_some() {
            cx.emit(Event::WorkerQueueLost(id));
        }
        // Left to expire, a forward could be on its way back just as a worker comes for the next.
        let is_stale = |oldest: &QueuedMessage| now > oldest.sent + RENEW_AFTER;
        if state.consumers == 0 && state.ready > 0 && queue.line.front().is_some_and(is_stale) {
            queue.want_recall();
        }
        self.recall_cancelled(id, cx);
        if queue_had_workers != (state.consumers > 0) {
            let queues = self.groups.iter_mut().flat_map(|group| &mut group.queues);
            queues.filter(|queue| queue.consumers == 0).for_each(|queue| queue.want_recall());
        }
        if group_had_workers != self.has_workers(id.group) && self.groups.len() > 1 {
            cx.emit(Event::WorkersChanged);
        }
    }
}
