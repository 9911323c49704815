//! The depths of the queues that hold no forward: the intakes, the dead letters, and clients' own.

use std::{collections::BTreeMap, sync::Arc};

use tds_scheduler::Micros;
use tds_wire::{QueueState, topology};

use crate::{Output, ProbeTarget, context::Context, probe::Probe};

#[derive(Debug, Default)]
pub(crate) struct Depths {
    queues: BTreeMap<Arc<str>, Depth>,
    /// No queue is due for a look before then.
    next_look: Micros,
}

#[derive(Debug, Default)]
pub(super) struct Depth {
    probe: Probe,
    ready: u64,
    consumers: u32,
    ours: bool,
}

impl Depth {
    pub(super) fn known(&self) -> Option<u64> {
        self.probe.knows(0).then_some(self.ready)
    }

    pub(super) fn has_consumers(&self) -> bool {
        self.consumers > 0
    }
}

impl Depths {
    pub(super) fn configure(&mut self, cx: &Context) {
        let ours = [topology::intake, topology::flood, topology::dead_letters];
        let theirs = cx.settings.queue_sources.iter().map(|source| (source.queue.clone(), false));
        let mut earlier = std::mem::take(self).queues;
        for (queue, ours) in
            ours.map(|queue| (queue(&cx.pool).name, true)).into_iter().chain(theirs)
        {
            let depth =
                earlier.remove(queue.as_str()).unwrap_or(Depth { ours, ..Depth::default() });
            self.queues.insert(queue.into(), depth);
        }
    }

    pub(super) fn get(&self, queue: &str) -> Option<&Depth> {
        self.queues.get(queue)
    }

    pub(crate) fn ready(&self, queue: &str) -> u64 {
        self.get(queue).map_or(0, |depth| depth.ready)
    }

    pub(crate) fn are_known_since(&self, moment: Micros) -> bool {
        self.queues.values().all(|depth| depth.probe.knows(moment))
    }

    pub(super) fn hasten(&mut self) {
        self.queues.values_mut().for_each(|depth| depth.probe.hasten());
        self.next_look = 0;
    }

    pub(super) fn look(&mut self, period: Micros, cx: &mut Context) {
        self.next_look = self.next_look.min(cx.now + period);
        if !cx.has_come(self.next_look) {
            return;
        }
        self.next_look = cx.now + period;
        for (queue, depth) in &mut self.queues {
            match depth.probe.due(period) {
                Some(due) if due <= cx.now => {
                    depth.probe.ask(cx.now);
                    let target = ProbeTarget::Depth(Arc::clone(queue));
                    cx.outputs.push(Output::Probe {
                        target,
                        queue: queue.to_string(),
                        ours: depth.ours,
                    });
                }
                Some(due) => self.next_look = self.next_look.min(due),
                None => {}
            }
        }
        cx.wake_at(self.next_look);
    }

    pub(super) fn looked(&mut self, queue: &str, state: &QueueState) {
        if let Some(depth) = self.queues.get_mut(queue) {
            depth.probe.answered();
            (depth.ready, depth.consumers) = (state.ready.into(), state.consumers);
            if depth.probe.is_hastened() {
                self.next_look = 0;
            }
        }
    }
}
