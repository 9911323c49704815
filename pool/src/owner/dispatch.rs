//! Choosing the next tasks, and forwarding them.

use std::collections::VecDeque;

use rand::RngExt;
use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::{
    amqp::Confirm,
    record::{Status, Ticket},
    status::Observation,
    topology,
};

use super::{Owner, Phase};
use crate::{
    Operation, OutletId, Output, forward,
    held::{DomainKey, Held, Run, State, TaskKey},
};

/// Until a pool has run anything, a task is charged this.
const FIRST_ESTIMATE: Micros = 10 * MILLISECOND;
/// Below this, differences in run time are noise beside the broker's cost for a task.
pub(super) const LEAST_CHARGE: Micros = 100;
/// A forward that no worker takes comes back after this, and the throttle-ahead.
pub(super) const FORWARD_LIFE: Micros = 5 * SECOND;
/// Choosing between groups takes a look at their workers that is at most this old.
pub(super) const GROUPS_KNOWN_FOR: Micros = 2 * SECOND;
/// A suspect that has run this long without killing its worker lets the next one start.
const PROBATION: Micros = SECOND;

/// Tasks that were interrupted more than once. They start one at a time, so that the one that kills
/// workers is told from those that only shared a worker with it.
#[derive(Debug, Default)]
pub(super) struct Suspects {
    pub(super) on_trial: Option<Ticket>,
    pub(super) sidelined: VecDeque<TaskKey>,
}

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
        let run_time = domain.cost.get().or(self.cost.get());
        let estimate = run_time.unwrap_or(FIRST_ESTIMATE).max(LEAST_CHARGE);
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
            self.forward(entry.key, OutletId { group, index }, run_time, estimate, limited);
            Step::Forwarded { estimate }
        };
        self.refresh(key);
        step
    }

    fn forward(
        &mut self,
        key: TaskKey,
        id: OutletId,
        run_time: Option<Micros>,
        charged: Micros,
        limited: bool,
    ) {
        let ticket = self.random.random::<Ticket>().max(1);
        let number = self.put_in_line(key, ticket, id, run_time, limited);
        let (now, load) = (self.now, self.outlet(id).in_flight);
        if self.is_suspect(&self.tasks[key]) {
            self.suspects.on_trial = Some(ticket);
        }
        let held = &mut self.tasks[key];
        held.state = State::Forwarded(Run {
            ticket,
            outlet: id,
            number,
            forwarded: now,
            load,
            confirmed: false,
            start: None,
            last_sign: now,
            charged,
            limited,
            start_counted: false,
            start_reported: false,
        });
        self.tickets.insert(ticket, key);
        self.memory.note_dispatch();
        let (domain, returned) = (held.domain, held.returned);
        self.domains[domain].in_flight += 1;
        if !returned {
            let (domain, group) =
                (self.domains[domain].name.clone(), self.groups[id.group].name.clone());
            self.observations.push(Observation::Dispatched { domain, group });
        }
        self.spend_tokens(key, domain, id);
    }

    fn put_in_line(
        &mut self,
        key: TaskKey,
        ticket: Ticket,
        id: OutletId,
        run_time: Option<Micros>,
        limited: bool,
    ) -> u64 {
        let task = &self.tasks[key].task;
        let life = FORWARD_LIFE + self.settings.throttle_ahead.map_or(0, micros);
        let life =
            task.deadline_us.map_or(life, |deadline| life.min(deadline.saturating_sub(self.now)));
        let outlet = &mut self.groups[id.group].outlets[id.index];
        if outlet.is_packed() {
            // One that may have killed its worker must not take others with it.
            let run_time = run_time.filter(|_| task.interruptions == 0);
            let assignment = forward::assignment(task, ticket, &self.settings, limited);
            return outlet.push_packed(self.now, &assignment, run_time, life);
        }
        let message = match outlet.is_passthrough() {
            true => forward::passthrough(task, &outlet.queue),
            false => forward::plain(
                task,
                ticket,
                &outlet.queue,
                &topology::outcomes_name(&self.pool),
                life,
            ),
        };
        outlet.push_message(self.now, ticket, message)
    }

    fn spend_tokens(&mut self, key: TaskKey, domain_key: DomainKey, id: OutletId) {
        let (held, domain) = (&mut self.tasks[key], &mut self.domains[domain_key]);
        let verdicts = [&mut domain.throttle, &mut self.throttle]
            .map(|it| it.pass(self.now, held.task.due_us));
        let strictest = verdicts
            .into_iter()
            .flatten()
            .max_by_key(|verdict| (verdict.throttled, !verdict.shadow));
        if let Some(verdict) = strictest.filter(|_| held.task.attempts == 0 && !held.judged) {
            held.judged = true;
            let (throttled, shadow) = (verdict.throttled, verdict.shadow);
            self.observations.push(Observation::Limiter {
                domain: domain.name.clone(),
                throttled,
                shadow,
            });
            if throttled && shadow {
                self.upkeep.note_shadow(&domain.name);
            }
        }
        if self.journal_spends(domain_key)
            && !std::mem::replace(&mut self.outlet(id).withheld, true)
        {
            self.sequel.outlets.push(id);
        }
    }

    /// Puts the state of slow rate limits in the present batch. Returns whether there are any.
    pub(super) fn journal_spends(&mut self, domain: DomainKey) -> bool {
        let of_domain = self.domains[domain].throttle.needs_journal();
        if of_domain {
            self.unwritten.domains.insert(domain);
        }
        self.unwritten.pool |= self.throttle.needs_journal();
        of_domain || self.throttle.needs_journal()
    }

    pub(super) fn send_forwards(&mut self, id: OutletId) {
        let outlet = self.outlet(id);
        let messages = outlet.take_unsent();
        let operation = match outlet.is_passthrough() {
            true => Operation::Passthrough(id, outlet.last_number),
            false => Operation::Forward(id, outlet.last_number),
        };
        if !messages.is_empty() {
            let tickets = outlet.last_tickets(messages.len());
            outlet.unconfirmed.push_back(tickets);
            self.outputs.push(Output::Publish(operation, messages));
        }
    }

    /// Confirms for one outlet must come in the order of the publishes.
    pub(super) fn forward_confirmed(&mut self, id: OutletId, number: u64) {
        let outlet = self.outlet(id);
        outlet.confirmed_number = number;
        let mut forwarded = None;
        for ticket in outlet.unconfirmed.pop_front().unwrap_or_default() {
            let Some(&key) = self.tickets.get(&ticket) else { continue };
            if let Some(run) = self.tasks[key].run_mut() {
                run.confirmed = true;
                forwarded = Some(run.forwarded);
            }
            // A successor must know of it to keep the limit, however soon the crash comes.
            let limits = [
                self.settings.max_running,
                self.domains[self.tasks[key].domain].settings.max_running,
            ];
            if limits.iter().any(Option::is_some) {
                self.unwritten.urgent.push(key);
            }
            self.touch(key);
        }
        if let Some(forwarded) = forwarded {
            self.round_trip.add(self.now.saturating_sub(forwarded).min(SECOND));
        }
    }

    /// The framework's queue has the task now, and that is the last that tds hears of it.
    pub(super) fn passthrough_confirmed(
        &mut self,
        id: OutletId,
        number: u64,
        confirms: &[Confirm],
    ) {
        let outlet = self.outlet(id);
        outlet.confirmed_number = number;
        while outlet.pop_through(number).is_some() {}
        let tickets = outlet.unconfirmed.pop_front().unwrap_or_default();
        for (ticket, confirm) in tickets.into_iter().zip(confirms) {
            let Some(&key) = self.tickets.get(&ticket) else { continue };
            if *confirm != Confirm::Stored {
                self.take_back(key);
                self.outlet(id).hold_until_next_look();
                continue;
            }
            self.stop_run(key)
                .into_iter()
                .for_each(|mut run| self.count_start(key, &mut run, self.now));
            let Held { task, domain, .. } = &mut self.tasks[key];
            task.attempts = task.attempts.saturating_add(1);
            let (domain, wait_us) = (*domain, self.now.saturating_sub(task.due_us));
            self.observations
                .push(Observation::Started { domain: self.domains[domain].name.clone(), wait_us });
            self.end(key, Status::Completed, "", false);
        }
    }

    pub(super) fn is_suspect(&self, held: &Held) -> bool {
        let enough = self.settings.max_interruptions.saturating_sub(1).clamp(1, 2);
        held.task.interruptions >= enough
    }

    fn admit_next_suspect(&mut self) {
        let key = self.suspects.on_trial.and_then(|ticket| self.tickets.get(&ticket));
        let on_trial = key.map(|&key| &self.tasks[key]).is_some_and(|held| {
            let is_last_chance =
                held.task.interruptions.saturating_add(1) >= self.settings.max_interruptions;
            let start = held.run().and_then(|run| run.start);
            is_last_chance || start.is_none_or(|start| self.now < start.certain + PROBATION)
        });
        if !on_trial {
            self.suspects.on_trial = None;
            if let Some(key) = self.suspects.sidelined.pop_front() {
                self.tasks[key].state = State::Loose;
                self.requeue(key);
            }
        }
    }
}
