//! Forwarding a chosen task, up to the broker's confirm.

use rand::RngExt;
use tds_scheduler::{Micros, SECOND, micros};
use tds_wire::{
    amqp::Confirm,
    record::{Status, Ticket},
    status::Observation,
    topology,
};

use super::Owner;
use crate::{
    Operation, OutletId, Output, forward,
    held::{DomainKey, Held, Run, State, TaskKey},
};

/// A forward that no worker takes comes back after this, and the throttle-ahead.
pub(super) const FORWARD_LIFE: Micros = 5 * SECOND;

impl Owner {
    pub(super) fn forward(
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
            self.observations.push(Observation::Limiter {
                domain: domain.name.clone(),
                throttled: verdict.throttled,
                shadow: verdict.throttled && verdict.shadow,
            });
            let shadows = verdicts.map(|it| it.filter(|it| it.shadow).map(|it| it.throttled));
            for (throttled, whose) in shadows.into_iter().zip([Some(&domain.name), None]) {
                let observe = |throttled| Observation::Shadow { domain: whose.cloned(), throttled };
                self.observations.extend(throttled.map(observe));
            }
            if shadows.contains(&Some(true)) {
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
}
