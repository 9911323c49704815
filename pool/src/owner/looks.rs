//! Finding out what is in the queues, and who reads them.

use std::sync::Arc;

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{amqp::QueueState, control::Presence, topology};

use super::{Owner, forwards::FORWARD_LIFE};
use crate::{
    OutletId, Output, Target,
    group::PACKED,
    outlet::{Forward, Workers},
    probe::Probe,
};

const EAGER: Micros = 10 * MILLISECOND;
const RELAXED: Micros = 100 * MILLISECOND;
const ROUTINE: Micros = 500 * MILLISECOND;
/// A queue also looks deserted while it has no leader, so this is longer than an election.
const LOST_AFTER: Micros = 30 * SECOND;
/// A forward in a queue that has no worker is taken back after this, well before it would expire.
const RENEW_AFTER: Micros = FORWARD_LIFE - 2 * SECOND;

/// The depth of a queue that matters only to the pool's status.
#[derive(Debug, Default)]
pub(super) struct Gauge {
    pub(super) probe: Probe,
    pub(super) ready: u64,
    ours: bool,
}

impl Owner {
    pub(super) fn watch_depths(&mut self) {
        let ours = [topology::intake, topology::flood, topology::dead_letters]
            .map(|it| it(&self.pool).name);
        let theirs = self.settings.queue_sources.iter().map(|source| (source.queue.clone(), false));
        let queues = ours.into_iter().map(|queue| (queue, true)).chain(theirs);
        let mut earlier = std::mem::take(&mut self.gauges);
        for (queue, ours) in queues {
            let gauge =
                earlier.remove(queue.as_str()).unwrap_or(Gauge { ours, ..Gauge::default() });
            self.gauges.insert(queue.into(), gauge);
        }
    }

    pub(super) fn look_around(&mut self) {
        let fresh_since = self.commands.fresh_since;
        let routine = if self.is_idle() { self.idle_period } else { ROUTINE };
        for id in self.outlet_ids() {
            let period = self.look_period(id).unwrap_or(routine);
            let outlet = self.outlet(id);
            let counts_all = !outlet.is_passthrough() || outlet.in_flight == 0;
            if outlet
                .probe
                .due(period, fresh_since)
                .is_some_and(|due| counts_all && self.has_come(due))
            {
                let now = self.now;
                let outlet = self.outlet(id);
                outlet.ask_look(now);
                let (queue, ours) = (outlet.queue.clone(), !outlet.is_passthrough());
                self.outputs.push(Output::Probe { target: Target::Outlet(id), queue, ours });
            }
        }
        for (queue, gauge) in &mut self.gauges {
            match gauge.probe.due(routine, fresh_since) {
                Some(due) if due <= self.now => {
                    gauge.probe.ask(self.now);
                    let target = Target::Depth(Arc::clone(queue));
                    self.outputs.push(Output::Probe {
                        target,
                        queue: queue.to_string(),
                        ours: gauge.ours,
                    });
                }
                Some(due) => self.wake = self.wake.min(due),
                None => {}
            }
        }
    }

    /// How often to look at an outlet on which a decision depends.
    fn look_period(&self, id: OutletId) -> Option<Micros> {
        let group = &self.groups[id.group];
        let outlet = &group.outlets[id.index];
        let has_work = !group.domains.is_empty() && !self.paused;
        if !has_work && outlet.line.is_empty() {
            return None;
        }
        let unhurried = (self.idle_period / 10).clamp(RELAXED, SECOND);
        Some(match &outlet.workers {
            Workers::Sdk { announced: 1.., .. } if outlet.consumers == 0 => 3 * EAGER,
            Workers::Passthrough(_) if outlet.consumers == 0 => unhurried,
            _ if outlet.consumers == 0 => {
                if group.is_live() {
                    ROUTINE.min(3 * unhurried)
                } else {
                    unhurried
                }
            }
            Workers::Passthrough(_) => EAGER,
            Workers::Plain(estimate)
                if has_work && estimate.is_climbing() && outlet.line_is_new(self.now) =>
            {
                EAGER
            }
            // Timeouts and tokens count from the look that finds a task taken.
            _ if outlet.line_is_new(self.now) && !outlet.is_packed() => 3 * EAGER,
            _ => RELAXED,
        })
    }

    pub(super) fn looked(&mut self, target: Target, found: Option<QueueState>) {
        let state = found.clone().unwrap_or_default();
        let id = match target {
            Target::Outlet(id) => id,
            Target::Depth(queue) => {
                if let Some(gauge) = self.gauges.get_mut(&queue) {
                    gauge.probe.answered();
                    gauge.ready = state.ready.into();
                }
                return;
            }
        };
        if self.outlet(id).doubts(found.as_ref()) {
            return;
        }
        let (now, ahead, credit) = (self.now, self.ahead(), self.credit(id));
        let (had_workers, was_live) =
            (self.outlet(id).consumers > 0, self.groups[id.group].is_live());
        // A queue that is slow to answer says that it has nothing at all.
        if state.consumers > 0 || state.ready > 0 {
            let taken = self.outlet(id).taken_through(state.ready);
            self.mark_taken(id, taken);
        }
        let has_work = !self.groups[id.group].domains.is_empty();
        let outlet = self.outlet(id);
        let wanted_more = has_work && u64::from(outlet.in_flight) * 10 >= credit * 9;
        outlet.looked(now, found.as_ref(), wanted_more, ahead);
        if outlet.deserted_since.is_some_and(|since| now > since + LOST_AFTER)
            && outlet.in_flight > 0
        {
            outlet.deserted_since = None;
            self.give_up_on(id);
        }
        // Left to expire, a forward could be on its way back just as a worker comes for the next.
        let is_stale = |oldest: &Forward| now > oldest.sent + RENEW_AFTER;
        if state.consumers == 0
            && state.ready > 0
            && self.outlet(id).line.front().is_some_and(is_stale)
        {
            self.recall(id);
        }
        if had_workers != (state.consumers > 0) {
            for id in self.outlet_ids() {
                if self.outlet(id).consumers == 0 {
                    self.recall(id);
                }
            }
        }
        if was_live != self.groups[id.group].is_live() && self.groups.len() > 1 {
            self.regroup();
        }
    }

    /// Nothing will ever be heard of the outlet's tasks: workers acknowledged them without a reply
    /// and left, or someone purged or deleted the queue.
    pub(super) fn give_up_on(&mut self, id: OutletId) {
        let last = self.outlet(id).confirmed_number;
        for key in
            self.find(|held| held.run().is_some_and(|run| run.outlet == id && run.number <= last))
        {
            match self.tasks[key].run().and_then(|run| run.start) {
                Some(_) => self.interrupt(key),
                None => self.take_back(key),
            }
        }
        self.mark_taken(id, last);
    }

    pub(super) fn hear(&mut self, presence: Presence) {
        let Some(group) = self.groups.iter_mut().find(|group| group.name == presence.group) else {
            return;
        };
        if group.hear(self.now, presence) {
            group.outlets.get_mut(PACKED).into_iter().for_each(|outlet| outlet.probe.hasten());
        }
    }
}
