//! The owner of a pool. This file has its state and its turn; each sibling has one of its duties.

mod arrivals;
mod attempts;
mod commands;
mod dispatch;
mod diversion;
mod domains;
mod endings;
mod forwards;
mod inputs;
mod journaling;
mod looks;
mod outcomes;
mod recall;
mod recovery;
mod refill;
mod spill;
mod status;
mod suspects;
mod tasks;
mod upkeep;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap},
    sync::Arc,
};

use rand::rngs::StdRng;
use slab::Slab;
use tds_config::PoolSettings;
use tds_scheduler::{Ahead, FairQueue, Mean, Micros, RunTimes, SECOND, micros};
use tds_wire::{
    Name,
    record::{Ticket, Uid},
    status::Observation,
};

pub use self::recovery::{Found, queues};
use crate::{
    Deposed, Fetch, Input, Operation, OutletId, Output, Receipt, Source,
    commit::{Commits, Sequel},
    domain::Domain,
    group::Group,
    held::{DomainKey, Held, TaskKey},
    holds::Holds,
    journal::Writer,
    lane::Lane,
    outbox::Outbox,
    outlet::Outlet,
    throttle::Throttle,
};

/// A pool that has had no task for this long is idle: it stops ticking, and looks around rarely.
const IDLE_AFTER: Micros = 5 * SECOND;

/// Give it every [`Input`] that is at hand, then call [`Self::turn`] and begin the outputs. Call
/// `turn` again after the next input, or at the time that it returned.
///
/// Time is microseconds since the Unix epoch, and must never step.
pub struct Owner {
    pool: Name,
    settings: Arc<PoolSettings>,
    random: StdRng,
    now: Micros,
    wake: Micros,
    phase: Phase,
    last_active: Micros,
    idle_period: Micros,

    tasks: Slab<Held>,
    tickets: HashMap<Ticket, TaskKey>,
    sleepers: BTreeSet<(Micros, TaskKey)>,
    /// The last arrival stamp or order given out.
    stamp: u64,
    /// Tasks found in the journal, by which to know a redelivered copy.
    recovered: HashMap<Uid, TaskKey>,

    /// Boxed, because one that stays keeps all the places before its own.
    domains: Slab<Box<Domain>>,
    domain_keys: HashMap<Name, DomainKey>,
    token_timers: BinaryHeap<Reverse<(Micros, DomainKey)>>,
    groups: Vec<Group>,
    group_queue: FairQueue,
    paused: bool,
    throttle: Throttle,
    cost: RunTimes,
    round_trip: Mean,
    suspects: suspects::Suspects,

    lanes: Vec<Lane>,
    memory: spill::Memory,
    inputs: inputs::Inputs,
    diversion: diversion::Diversion,
    gauges: BTreeMap<Arc<str>, looks::Gauge>,
    commands: commands::Pending,
    upkeep: upkeep::Timers,

    holds: Holds,
    journal: Writer,
    unwritten: journaling::Unwritten,
    outbox: Outbox,
    sequel: Sequel,
    commits: Commits,
    outputs: Vec<Output>,
    observations: Vec<Observation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// Nothing new is begun, and what is under way is awaited.
    Draining,
    /// The last batch is written. Whatever else is delivered is left for the next owner.
    Released,
}

impl Owner {
    pub fn handle(&mut self, now: Micros, input: Input) -> Result<(), Deposed> {
        self.now = now;
        match input {
            Input::Delivered(Source::Journal, delivery) => {
                let tags = self.journal.read(now, &delivery)?;
                let receipts = tags.into_iter().map(|tag| Receipt { source: Source::Journal, tag });
                self.acknowledge(receipts.collect());
            }
            Input::Published(Operation::Store(batch), _) => self.commits.confirmed(batch),
            Input::Published(Operation::Results(batch), confirms) => {
                self.results_confirmed(batch, &confirms)
            }
            Input::Published(Operation::Tick(sent), _) => self.journal.tick_confirmed(now, sent),
            Input::Published(Operation::Journal | Operation::Notice, _) => {}
            _ if self.phase == Phase::Released => {}
            Input::Published(Operation::Forward(outlet, number), _) => {
                self.forward_confirmed(outlet, number)
            }
            Input::Published(Operation::Passthrough(outlet, number), confirms) => {
                self.passthrough_confirmed(outlet, number, &confirms);
            }
            Input::Delivered(Source::Outcomes, delivery) => self.read_outcomes(delivery),
            Input::Delivered(source, delivery) => self.read_arrivals(source, delivery),
            Input::Unsubscribed(source) => self.unsubscribed(&source),
            Input::Fetched(Fetch::Lane(lane), delivery) => self.read_lane(lane, delivery),
            Input::Fetched(Fetch::Recall(outlet), delivery) => self.read_recalled(outlet, delivery),
            Input::Probed(target, state) => {
                // This came on the journal's connection, so a stalled process has caught up.
                self.journal.check_echo(now)?;
                self.looked(target, state);
            }
            Input::IntakeBound => self.intake_bound(),
            Input::Diverted => self.diverted(),
            Input::Presence(presence) => self.hear(presence),
            Input::Command(token, command, domain) => self.command(token, &command, domain),
            Input::Settings(settings) => self.configure(settings),
        }
        Ok(())
    }

    /// Does all that can be done now, and returns when there will be more.
    pub fn turn(&mut self, now: Micros) -> Micros {
        (self.now, self.wake) = (now, Micros::MAX);
        if self.phase != Phase::Released {
            self.apply_cancels();
            self.keep_time();
            self.dispatch();
            self.refill();
            self.rehome_deliveries();
            self.tend_inputs();
            self.look_around();
            self.answer_status();
            self.tick();
            self.set_alarms();
            self.begin_batch();
        }
        let sequel = self.commits.advance(self.journal.echoed(), &mut self.outputs);
        self.follow(sequel);
        self.wake
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    /// Whether new tasks should be kept from it for now, because the broker is behind.
    pub fn is_congested(&self) -> bool {
        self.commits.is_congested()
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.now > self.last_active + IDLE_AFTER
    }

    /// How often to look at the queues while idle. The more pools a process has, the longer.
    pub fn set_idle_period(&mut self, period: Micros) {
        self.idle_period = period;
    }

    /// Begins to put everything in the journal, so that the next owner repeats nothing.
    pub fn release(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Draining;
        }
    }

    /// Whether it has been released, and has no more to do.
    pub fn is_released(&self) -> bool {
        self.phase == Phase::Released && self.commits.is_empty()
    }

    fn follow(&mut self, Sequel { acks, answers, outlets }: Sequel) {
        self.acknowledge(acks);
        self.outputs.extend(answers.into_iter().map(|(token, tasks)| Output::Done(token, tasks)));
        for outlet in outlets {
            self.outlet(outlet).withheld = false;
            self.send_forwards(outlet);
        }
    }

    fn acknowledge(&mut self, receipts: Vec<Receipt>) {
        if !receipts.is_empty() {
            self.outputs.push(Output::Ack(receipts));
        }
    }

    /// Whether `moment` has come. If not, the next turn is no later than that.
    fn has_come(&mut self, moment: Micros) -> bool {
        if moment > self.now {
            self.wake = self.wake.min(moment);
        }
        moment <= self.now
    }

    fn next_stamp(&mut self) -> u64 {
        self.stamp = self.now.max(self.stamp.saturating_add(1));
        self.stamp
    }

    fn outlet(&mut self, id: OutletId) -> &mut Outlet {
        &mut self.groups[id.group].outlets[id.index]
    }

    fn outlets(&self) -> impl Iterator<Item = &Outlet> {
        self.groups.iter().flat_map(|group| &group.outlets)
    }

    fn outlet_ids(&self) -> impl Iterator<Item = OutletId> + use<> {
        let each = self.groups.first().map_or(0, |group| group.outlets.len());
        (0..self.groups.len())
            .flat_map(move |group| (0..each).map(move |index| OutletId { group, index }))
    }

    fn ahead(&self) -> Ahead {
        self.settings.throttle_ahead.map_or(Ahead::Auto, |time| Ahead::Fixed(micros(time)))
    }
}
