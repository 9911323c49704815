//! Choosing the next tasks.

use tds_scheduler::{MILLISECOND, Micros, SECOND};

use super::{Owner, Phase};
use crate::{OutletId, held::State};

/// Until a pool has run anything, a task is charged this.
const FIRST_ESTIMATE: Micros = 10 * MILLISECOND;
/// Below this, differences in run time are noise beside the broker's cost for a task.
pub(super) const LEAST_CHARGE: Micros = 100;
/// Choosing between groups takes a look at their workers that is at most this old.
const GROUPS_KNOWN_FOR: Micros = 2 * SECOND;

enum Step {
    Forwarded {
        estimate: Micros,
    },
    /// The task that was next could not go, and is out of the way.
    Skipped,
    Stalled,
}

impl Owner {
    pub(super) fn dispatch(&mut self) {
        self.wake_throttled();
        self.admit_next_suspect();
        if !self.may_dispatch() {
            return;
        }
        self.open_groups();
        while let Some(index) = self.group_queue.next().filter(|_| self.pool_has_room()) {
            match self.dispatch_to(index) {
                Step::Forwarded { estimate } => {
                    self.group_queue.serve(index, &mut self.groups[index].account, estimate)
                }
                Step::Skipped => {}
                Step::Stalled => self.group_queue.rest(&mut self.groups[index].account),
            }
        }
        // A token may have been spent whose successor needs a timer.
        self.wake_throttled();
        for outlet in self.outlet_ids() {
            if !self.outlet(outlet).withheld {
                self.send_forwards(outlet);
            }
        }
    }

    fn may_dispatch(&mut self) -> bool {
        let known_since =
            if self.groups.len() > 1 { self.now.saturating_sub(GROUPS_KNOWN_FOR) } else { 0 };
        self.phase == Phase::Running
            && !self.paused
            && self.has_come(self.journal.lease.starts())
            && self.journal.may_dispatch(self.now)
            // What is being recalled is older than anything in a backlog.
            && self.outlets().all(|outlet| !outlet.recalling && outlet.probe.knows(known_since))
    }

    pub(super) fn credit(&self, id: OutletId) -> u64 {
        let round_trip = self.round_trip.get().unwrap_or(0);
        let outlet = &self.groups[id.group].outlets[id.index];
        outlet.credit(self.now, self.ahead(), round_trip, self.settings.max_in_memory)
    }

    /// Works out how much each outlet can take in this turn.
    fn open_groups(&mut self) {
        for id in self.outlet_ids() {
            let (credit, serves) = (self.credit(id), self.groups[id.group].serves(id.index));
            let outlet = self.outlet(id);
            outlet.room = if serves && !outlet.withheld {
                credit.saturating_sub(outlet.in_flight.into())
            } else {
                0
            };
        }
        for (index, group) in self.groups.iter_mut().enumerate() {
            if group.domains.is_empty() {
                self.group_queue.rest(&mut group.account);
            } else {
                self.group_queue.set_weight(&mut group.account, group.domains.awake_weight());
                self.group_queue.wake(index, &mut group.account);
            }
        }
    }

    pub(super) fn pool_running_room(&self) -> u64 {
        let running = self.tickets.len() as u64;
        self.settings.max_running.map_or(u64::MAX, |most| u64::from(most).saturating_sub(running))
    }

    fn pool_has_room(&mut self) -> bool {
        if let Some(token) = self.throttle.holds_until(self.now) {
            self.throttle.note_hold(self.now);
            return self.has_come(token);
        }
        self.pool_running_room() > 0
    }

    fn dispatch_to(&mut self, group: usize) -> Step {
        let Some(key) = self.groups[group].domains.next() else { return Step::Stalled };
        // A task in a queue that nobody reads would take a place from the groups that can run one.
        if self.settings.max_running.is_some() && self.is_stranded(group) {
            return Step::Stalled;
        }
        let domain = &mut self.domains[key];
        let limited = domain.throttle.is_enforced() || self.throttle.is_enforced();
        let Some(index) = self.groups[group].choose_outlet(limited) else {
            return Step::Stalled;
        };
        let cost = if domain.cost.mean().is_some() { domain.cost } else { self.cost };
        let estimate = cost.mean().unwrap_or(FIRST_ESTIMATE).max(LEAST_CHARGE);
        let rank =
            domain.priorities.serve(domain.heads(), domain.settings.priority_weights, estimate);
        let Some(entry) = rank.and_then(|rank| domain.backlog(rank).pop()) else {
            return Step::Stalled;
        };
        self.memory.remove(entry.load);
        self.tasks[entry.key].state = State::Loose;
        let step = if self.tasks[entry.key].is_overdue(self.now) {
            self.expire(entry.key);
            Step::Skipped
        } else if self.is_suspect(&self.tasks[entry.key]) && self.suspects.on_trial.is_some() {
            self.tasks[entry.key].state = State::Sidelined;
            self.suspects.sidelined.push_back(entry.key);
            Step::Skipped
        } else {
            self.groups[group].domains.serve(key, &mut self.domains[key].account, estimate);
            self.forward(entry.key, OutletId { group, index }, cost.in_pack(), estimate, limited);
            Step::Forwarded { estimate }
        };
        self.refresh(key);
        step
    }
}
