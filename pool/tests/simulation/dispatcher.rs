//! A dispatcher process. Its calls reach the broker one at a time, and it can die between any two.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use rand::{RngExt, rngs::StdRng};
use tds_config::PoolSettings;
use tds_pool::{Candidate, Found, Input, Operation, Output, Owner, Source};
use tds_scheduler::Micros;
use tds_wire::{
    Message, Name,
    amqp::{Confirm, QueueState},
    topology,
};

use crate::broker::{Broker, POOL};

/// Calls keep their order on one wire, and wires keep no order between them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wire {
    Own,
    Results,
    Probes,
    Of(Source),
}

enum Call {
    /// With the confirm that follows, if it is the last message of its group.
    Publish(Box<Message>, Option<Box<Input>>),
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
    subscriptions: BTreeMap<Source, Subscription>,
    /// Every delivery that it was given.
    tags: Vec<u64>,
    pub(crate) lanes: usize,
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
            subscriptions: [(
                Source::Journal,
                Subscription { queue, prefetch, ..Default::default() },
            )]
            .into(),
            tags: Vec::new(),
            lanes,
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
        random: &mut StdRng,
    ) -> bool {
        self.calls.retain(|_, calls| !calls.is_empty());
        let chosen = random.random_range(0..self.calls.len().max(1));
        let Some((wire, calls)) = self.calls.iter_mut().nth(chosen) else { return false };
        let (wire, call) = (wire.clone(), calls.pop_front().unwrap());
        let answer = match call {
            Call::Publish(message, confirm) => {
                broker.publish(*message);
                confirm.map(|confirm| *confirm)
            }
            Call::Ack(tag) => {
                broker.ack(tag);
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
            Output::Probe { target, queue, .. } => {
                let (ready, consumers) = (broker.depth(&queue) as u32, consumers(&queue));
                Some(Input::Probed(target, Some(QueueState { name: queue, ready, consumers })))
            }
            Output::BindIntake => {
                broker.intake_is_bound = true;
                Some(Input::IntakeBound)
            }
            Output::Divert { domains, bound } => {
                broker.diverted = if bound { domains } else { Vec::new() };
                Some(Input::Diverted)
            }
            other => unreachable!("{other:?}"),
        }
    }

    /// Receives some of what the broker has for it, and takes a turn.
    pub(crate) fn step(&mut self, broker: &mut Broker, random: &mut StdRng) {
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
        let mut inputs = Vec::new();
        for answers in self.answers.values_mut() {
            inputs.extend(
                answers.drain(..random.random_range(0..=2 * answers.len()).min(answers.len())),
            );
        }
        if inputs.is_empty() && broker.now < self.wake {
            return;
        }
        inputs.into_iter().for_each(|input| self.handle(broker.now, input));
        if let Some(Role::Owner(owner)) = &mut self.role {
            self.wake = owner.turn(broker.now);
            owner.take_observations();
            owner.take_outputs().into_iter().for_each(|output| self.queue_calls(output));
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
                    let found = Found { missing: Vec::new(), lanes: self.lanes };
                    Role::Owner(Box::new(Owner::new(
                        candidate.recover(),
                        self.settings.clone(),
                        &found,
                        now,
                    )))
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
                let confirm = Input::Published(operation, vec![Confirm::Stored; messages.len()]);
                let last = messages.pop().unwrap();
                messages
                    .into_iter()
                    .for_each(|message| call(wire.clone(), Call::Publish(message.into(), None)));
                call(wire, Call::Publish(last.into(), Some(confirm.into())));
            }
            Output::Ack(receipts) => {
                receipts.into_iter().for_each(|it| call(Wire::Of(it.source), Call::Ack(it.tag)))
            }
            Output::Subscribe(ref source, ..) | Output::Unsubscribe(ref source) => {
                call(Wire::Of(source.clone()), Call::Other(output));
            }
            Output::Fetch(..) => call(Wire::Of(Source::Fetches), Call::Other(output)),
            Output::Probe { .. } | Output::BindIntake | Output::Divert { .. } => {
                call(Wire::Probes, Call::Other(output))
            }
            Output::DeclareLane(number) => self.lanes = self.lanes.max(number + 1),
            Output::Done(..) | Output::Status(..) => {}
        }
    }
}
