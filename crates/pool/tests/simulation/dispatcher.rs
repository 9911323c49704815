//! A dispatcher process. Its calls reach the broker one at a time, and it can die between any two.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use rand::{RngExt, rngs::StdRng};
use tds_config::PoolSettings;
use tds_pool::{
    Candidate, DeclaredQueues, Input, Operation, Output, Owner, Source, index::Request,
    journal::Recovery,
};
use tds_scheduler::Micros;
use tds_wire::{Confirm, Delivery, Message, Name, QueueState, mixed, topology};

use crate::{
    broker::{Broker, FRAMEWORK, POOL, is_worker_queue},
    log::Log,
    worker::read_forward,
};

/// Calls keep their order on one wire, and wires keep no order between them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wire {
    Own,
    Results,
    Probes,
    Of(Source),
}

enum Call {
    /// With the operation that is confirmed, if it is the last message of its group.
    Publish(Box<Message>, Option<Operation>),
    Ack(u64),
    Other(Output),
}

enum Role {
    Candidate(Box<Candidate>),
    Owner(Box<Owner>),
}

#[derive(Default)]
struct Subscription {
    queue: String,
    prefetch: usize,
    held: BTreeSet<u64>,
}

pub(crate) struct Dispatcher {
    role: Option<Role>,
    settings: Arc<PoolSettings>,
    calls: BTreeMap<Wire, VecDeque<Call>>,
    answers: BTreeMap<Wire, VecDeque<Input>>,
    /// The confirms so far of the group that each wire is publishing.
    confirms: BTreeMap<Wire, Vec<Confirm>>,
    subscriptions: BTreeMap<Source, Subscription>,
    /// Every delivery that it was given.
    tags: Vec<u64>,
    pub(crate) index_requests: VecDeque<Request>,
    pub(crate) lanes: usize,
    /// When it would have begun to stand by.
    pub(crate) since: Micros,
    wake: Micros,
}

impl Dispatcher {
    pub(crate) fn start(settings: Arc<PoolSettings>, lanes: usize, random: &mut StdRng) -> Self {
        let (candidate, knock) = Candidate::new(Name::new(POOL).unwrap(), random.random());
        let (queue, prefetch) = (topology::journal(POOL).name, Candidate::PREFETCH.into());
        Self {
            role: Some(Role::Candidate(Box::new(candidate))),
            settings,
            calls: [(Wire::Own, [Call::Publish(knock.into(), None)].into())].into(),
            answers: BTreeMap::new(),
            confirms: BTreeMap::new(),
            index_requests: VecDeque::new(),
            subscriptions: [(
                Source::Journal,
                Subscription { queue, prefetch, ..Default::default() },
            )]
            .into(),
            tags: Vec::new(),
            lanes,
            since: 0,
            wake: 0,
        }
    }

    pub(crate) fn owner(&mut self) -> Option<&mut Owner> {
        self.wake = 0;
        match &mut self.role {
            Some(Role::Owner(owner)) => Some(owner),
            _ => None,
        }
    }

    /// Gives the owner an input, and returns whether there is one.
    pub(crate) fn tell(&mut self, now: Micros, input: Input) -> bool {
        if let Input::Settings(settings) = &input {
            self.settings = settings.clone();
        }
        self.owner().map(|owner| owner.handle(now, input).unwrap()).is_some()
    }

    pub(crate) fn check_journal(&mut self, broker: &Broker) {
        self.owner().unwrap().check_journal(&replay(broker));
    }

    pub(crate) fn is_released(&self) -> bool {
        matches!(&self.role, Some(Role::Owner(owner)) if owner.is_released()) && !self.has_calls()
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.calls.values().any(|calls| !calls.is_empty())
    }

    /// Its calls that have not reached the broker are lost.
    pub(crate) fn die(&mut self, broker: &mut Broker) {
        self.tags.drain(..).for_each(|tag| broker.give_back(tag));
    }

    /// Lets the broker take one call, if there is any.
    pub(crate) fn make_one_call(
        &mut self,
        broker: &mut Broker,
        consumers: impl Fn(&str) -> u32,
        log: &mut Log,
        random: &mut StdRng,
    ) -> bool {
        self.calls.retain(|_, calls| !calls.is_empty());
        let chosen = random.random_range(0..self.calls.len().max(1));
        let Some((wire, calls)) = self.calls.iter_mut().nth(chosen) else { return false };
        let (wire, call) = (wire.clone(), calls.pop_front().unwrap());
        let answer = match call {
            Call::Publish(message, operation) => {
                let confirms = self.confirms.entry(wire.clone()).or_default();
                if wire == Wire::Results && broker.refuses_results {
                    confirms.push(Confirm::Refused);
                } else {
                    confirms.push(Confirm::Stored);
                    log.published(broker.now, &message);
                    broker.publish(*message);
                }
                operation.map(|operation| Input::Published(operation, std::mem::take(confirms)))
            }
            Call::Ack(tag) => {
                log.acknowledged(broker.now, &broker.ack(tag));
                self.subscriptions.values_mut().for_each(|it| _ = it.held.remove(&tag));
                None
            }
            Call::Other(output) => self.carry_out(output, broker, consumers),
        };
        self.answers.entry(wire).or_default().extend(answer);
        true
    }

    fn carry_out(
        &mut self,
        output: Output,
        broker: &mut Broker,
        consumers: impl Fn(&str) -> u32,
    ) -> Option<Input> {
        match output {
            Output::Subscribe(source, queue, prefetch) => {
                self.subscriptions.insert(
                    source,
                    Subscription { queue, prefetch: prefetch.into(), ..Default::default() },
                );
                None
            }
            Output::Unsubscribe(source) => {
                self.subscriptions.remove(&source);
                Some(Input::Unsubscribed(source))
            }
            Output::Fetch(fetch, queue) => {
                let delivery = broker.take(&queue);
                self.tags.extend(delivery.as_ref().map(|delivery| delivery.tag));
                Some(Input::Fetched(fetch, delivery))
            }
            Output::Recall(id, queue) => {
                let deliveries = broker.take_all(&queue);
                self.tags.extend(deliveries.iter().map(|delivery| delivery.tag));
                Some(Input::Recalled(id, deliveries))
            }
            Output::Probe { target, queue, .. } => {
                let (ready, consumers) = (broker.depth(&queue) as u32, consumers(&queue));
                Some(Input::Probed(target, Some(QueueState { name: queue, ready, consumers })))
            }
            Output::BindIntake { diverted } => {
                broker.mixed_bindings.extend(mixed::bindings(POOL, &diverted));
                broker.intake_is_bound = true;
                Some(Input::IntakeBound)
            }
            Output::Divert { domains, bound } => {
                let flooding = if bound { &domains[..] } else { &[] };
                broker.mixed_bindings = mixed::bindings(POOL, flooding).into_iter().collect();
                broker.diverted =
                    domains.iter().filter(|_| bound).map(|it| it.to_string()).collect();
                Some(Input::Diverted)
            }
            other => unreachable!("{other:?}"),
        }
    }

    /// The broker sends it all that its prefetches have room for.
    pub(crate) fn be_delivered_to(&mut self, broker: &mut Broker) {
        for (source, subscription) in &mut self.subscriptions {
            while subscription.held.len() < subscription.prefetch
                && let Some(delivery) = broker.take(&subscription.queue)
            {
                subscription.held.insert(delivery.tag);
                self.tags.push(delivery.tag);
                let input = Input::Delivered(source.clone(), delivery);
                self.answers.entry(Wire::Of(source.clone())).or_default().push_back(input);
            }
        }
    }

    /// Receives some of what the broker has for it, and takes a turn.
    pub(crate) fn step(&mut self, broker: &mut Broker, log: &mut Log, random: &mut StdRng) {
        self.be_delivered_to(broker);
        let mut inputs = Vec::new();
        for answers in self.answers.values_mut() {
            inputs.extend(
                answers.drain(..random.random_range(0..=2 * answers.len()).min(answers.len())),
            );
        }
        if inputs.is_empty() && broker.now < self.wake {
            return;
        }
        for input in inputs {
            if let Input::Delivered(Source::Intake | Source::Flood, delivery) = &input {
                log.read(broker.now, &delivery.message);
            }
            self.handle(broker.now, input);
        }
        if let Some(Role::Owner(owner)) = &mut self.role {
            self.wake = owner.turn(broker.now);
            let outputs = owner.take_outputs();
            log.trace.turn(self.wake, &outputs, &owner.take_observations());
            if broker.now.is_multiple_of(64) {
                log.trace.status(&owner.status(None));
            }
            // A recount of thousands of tasks in every turn would take minutes.
            if log.tasks.len() < 1000 || random.random_ratio(1, 100) {
                owner.check_invariants();
            }
            for output in outputs {
                note(&output, broker.now, log);
                self.queue_calls(output);
            }
            log.note_pile(self.calls.values().map(VecDeque::len).sum());
        }
    }

    fn handle(&mut self, now: Micros, input: Input) {
        self.role = Some(match (self.role.take().unwrap(), input) {
            (Role::Owner(mut owner), input) => {
                owner.handle(now, input).unwrap();
                Role::Owner(owner)
            }
            (Role::Candidate(mut candidate), Input::Delivered(_, delivery)) => {
                let claim = candidate.read(now, &delivery).unwrap();
                self.calls
                    .entry(Wire::Own)
                    .or_default()
                    .extend(claim.map(|claim| Call::Publish(claim.into(), None)));
                if candidate.is_at_end() {
                    let found = DeclaredQueues { missing: Vec::new(), lanes: self.lanes };
                    let mut recovery = candidate.recover();
                    recovery.stood_by = recovery.received - self.since;
                    Role::Owner(Box::new(Owner::new(recovery, self.settings.clone(), &found, now)))
                } else {
                    Role::Candidate(candidate)
                }
            }
            (Role::Candidate(_), input) => unreachable!("{input:?}"),
        });
    }

    fn queue_calls(&mut self, output: Output) {
        let mut call = |wire, call| self.calls.entry(wire).or_default().push_back(call);
        match output {
            Output::Publish(operation, mut messages) => {
                let wire = if matches!(operation, Operation::Results(_)) {
                    Wire::Results
                } else {
                    Wire::Own
                };
                let last = messages.pop().unwrap();
                messages
                    .into_iter()
                    .for_each(|message| call(wire.clone(), Call::Publish(message.into(), None)));
                call(wire, Call::Publish(last.into(), Some(operation)));
            }
            Output::Ack(receipts) => {
                receipts.into_iter().for_each(|it| call(Wire::Of(it.source), Call::Ack(it.tag)))
            }
            Output::Subscribe(ref source, ..) | Output::Unsubscribe(ref source) => {
                call(Wire::Of(source.clone()), Call::Other(output));
            }
            Output::Fetch(..) | Output::Recall(..) => {
                call(Wire::Of(Source::Fetches), Call::Other(output))
            }
            Output::Probe { .. } | Output::BindIntake { .. } | Output::Divert { .. } => {
                call(Wire::Probes, Call::Other(output))
            }
            Output::DeclareLane(number) => self.lanes = self.lanes.max(number + 1),
            Output::Index(request) => self.index_requests.push_back(request),
            Output::Done(..) | Output::Status(..) | Output::LookedUp(..) => {}
        }
    }
}

/// A forward counts from when the owner decides on it, however long it then takes to reach the broker.
fn note(output: &Output, now: Micros, log: &mut Log) {
    match output {
        Output::Publish(_, messages) => {
            let is_forward =
                |it: &&Message| is_worker_queue(&it.routing_key) || it.routing_key == FRAMEWORK;
            let ids = messages
                .iter()
                .filter(is_forward)
                .filter_map(|it| it.properties.message_id.clone());
            log.ticks.extend(ids.filter(|id| id.contains('@')));
            for (_, task, _) in messages.iter().filter(is_forward).flat_map(read_forward) {
                log.tasks[task].forwards.push(now);
            }
        }
        Output::LookedUp(token, answer) => {
            log.index.as_mut().unwrap().questions[*token as usize].answer = Some(answer.clone());
        }
        Output::Done(token, _) => log.answered(now, *token),
        _ => {}
    }
}

/// What a new owner would start from now.
pub(crate) fn replay(broker: &Broker) -> Recovery {
    let (mut candidate, knock) = Candidate::new(Name::new(POOL).unwrap(), broker.now);
    let mut messages = VecDeque::from(broker.journal());
    messages.push_back(knock);
    while let Some(message) = messages.pop_front() {
        let delivery = Delivery { tag: 0, redelivered: true, message };
        messages.extend(candidate.read(broker.now, &delivery).unwrap());
    }
    candidate.recover()
}
