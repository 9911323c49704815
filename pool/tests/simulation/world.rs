//! Runs one seed to its end.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_pool::{FIRST_LANES, Input};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    Name,
    control::{Command, Presence},
    record::TaskResult,
};

use crate::{
    broker::{Broker, POOL},
    dispatcher::Dispatcher,
    scenario::{self, Plan, RESULTS},
    worker::{Start, Worker},
};

const EPOCH: Micros = 1_800_000_000 * SECOND;
const GIVE_UP: Micros = EPOCH + 400 * SECOND;
const MOST_FAULTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Faults {
    /// The owner is released, and another starts.
    HandOvers,
    /// The owner is killed, and so are workers.
    Crashes,
}

/// What could be seen from outside.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Log {
    pub(crate) submitted: Vec<Micros>,
    pub(crate) starts: Vec<Start>,
    /// Each task's statuses.
    pub(crate) results: Vec<Vec<String>>,
    pub(crate) crashes: Vec<Micros>,
    pub(crate) hand_overs: usize,
    pub(crate) lanes: usize,
}

pub(crate) struct World {
    pub(crate) settings: Arc<PoolSettings>,
    pub(crate) plans: Vec<Plan>,
    pub(crate) log: Log,
    random: StdRng,
    faults: Faults,
    /// A fault follows one call in this many.
    calls_per_fault: u32,
    broker: Broker,
    dispatcher: Dispatcher,
    workers: Vec<Worker>,
    traffic_began: Option<Micros>,
    first_paused: Option<usize>,
}

impl World {
    /// Panics if the tasks do not all end, or if anything is left over when they have.
    pub(crate) fn run(seed: u64, faults: Faults) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (settings, plans) =
            (Arc::new(scenario::settings(&mut random)), scenario::plans(&mut random));
        let kinds = [[false, false], [true, true], [false, true]][random.random_range(0..3)];
        let mut world = Self {
            log: Log { results: vec![Vec::new(); plans.len()], ..Log::default() },
            calls_per_fault: [60, 300, 1000][random.random_range(0..3)],
            broker: Broker::default(),
            dispatcher: Dispatcher::start(settings.clone(), FIRST_LANES, &mut random),
            workers: kinds.map(|packed| Worker::new(packed, random.random_range(1..=6))).into(),
            traffic_began: None,
            first_paused: (faults == Faults::Crashes && random.random()).then_some(22),
            settings,
            plans,
            random,
            faults,
        };
        world.broker.now = EPOCH;
        while !world.is_over() {
            world.step();
            let unfinished = || {
                world
                    .log
                    .results
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.is_empty())
                    .map(|(task, _)| task)
            };
            assert!(
                world.broker.now < GIVE_UP,
                "seed {seed} stalled: tasks {:?} have no result, and messages are left in {:?}",
                unfinished().collect::<Vec<_>>(),
                world.broker.leftovers()
            );
        }
        world.log.lanes = world.dispatcher.lanes;
        world
    }

    fn is_over(&mut self) -> bool {
        if self.log.results.iter().any(Vec::is_empty) || !self.broker.leftovers().is_empty() {
            return false;
        }
        let status = self.dispatcher.owner().map(|owner| owner.status(None));
        status.is_some_and(|status| status.waiting + status.in_flight == 0)
    }

    fn step(&mut self) {
        let longest = if self.dispatcher.has_calls() { MILLISECOND } else { 4 * MILLISECOND };
        self.broker.now += self.random.random_range(1..longest);
        self.broker.expire();
        self.act_as_client();
        self.act_as_workers();
        self.act_as_operator();
        self.dispatcher.step(&mut self.broker, &mut self.random);
        for _ in 0..self.random.random_range(0..40) {
            let consumers =
                |queue: &str| self.workers.iter().filter(|it| it.queue == queue).count() as u32;
            if !self.dispatcher.make_one_call(&mut self.broker, consumers, &mut self.random) {
                break;
            }
            if self.traffic_began.is_some() && self.random.random_ratio(1, self.calls_per_fault) {
                self.strike();
            }
        }
        if self.dispatcher.is_released() {
            self.log.hand_overs += 1;
            self.replace_dispatcher();
        }
    }

    fn strike(&mut self) {
        if self.log.crashes.len() + self.log.hand_overs >= MOST_FAULTS {
            return;
        }
        if self.faults == Faults::HandOvers || self.random.random_ratio(1, 5) {
            self.dispatcher.owner().into_iter().for_each(|owner| owner.release());
        } else if self.random.random_ratio(1, 5) {
            self.workers[0].die(&mut self.broker, &mut self.log.starts);
        } else {
            self.log.crashes.push(self.broker.now);
            self.replace_dispatcher();
        }
    }

    fn replace_dispatcher(&mut self) {
        self.dispatcher.die(&mut self.broker);
        self.dispatcher =
            Dispatcher::start(self.settings.clone(), self.dispatcher.lanes, &mut self.random);
    }

    fn act_as_client(&mut self) {
        if !self.broker.intake_is_bound {
            return;
        }
        let (now, submitted) = (self.broker.now, &mut self.log.submitted);
        let began = *self.traffic_began.get_or_insert(now);
        while let Some(plan) =
            self.plans.get(submitted.len()).filter(|plan| began + plan.submitted <= now)
        {
            self.broker.publish(plan.submission(submitted.len()));
            if plan.cancelled {
                self.broker.publish(plan.cancel(submitted.len()));
            }
            submitted.push(now);
        }
        while let Some(delivery) = self.broker.take(RESULTS) {
            for result in TaskResult::read(&delivery.message).unwrap() {
                self.log.results[result.id.parse::<usize>().unwrap()].push(result.status);
            }
            self.broker.ack(delivery.tag);
        }
    }

    /// In some runs with crashes, many domains stay paused until all the others are done. They
    /// share lanes with those, and must hold up none.
    fn act_as_operator(&mut self) {
        let Some(first_paused) = self.first_paused.filter(|_| self.random.random_ratio(1, 20))
        else {
            return;
        };
        let mut others = self.plans.iter().zip(&self.log.results);
        let pause = others.any(|(plan, results)| plan.domain < first_paused && results.is_empty());
        let Some(owner) = self.dispatcher.owner() else { return };
        for domain in owner.status(None).domains {
            if domain.paused != pause && domain.domain.parse::<usize>().unwrap() >= first_paused {
                let command = if pause { Command::Pause } else { Command::Resume };
                owner
                    .handle(self.broker.now, Input::Command(0, command, Some(domain.domain)))
                    .unwrap();
            }
        }
    }

    fn act_as_workers(&mut self) {
        for (number, worker) in self.workers.iter_mut().enumerate() {
            worker.step(&mut self.broker, &self.plans, &mut self.log.starts);
            if worker.is_packed()
                && self.random.random_ratio(1, 50)
                && let Some(owner) = self.dispatcher.owner()
            {
                let presence = Presence {
                    worker: number.to_string(),
                    host: String::new(),
                    pool: Name::new(POOL).unwrap(),
                    group: Name::shared_group(),
                    slots: worker.slots as u32,
                };
                owner.handle(self.broker.now, Input::Presence(presence)).unwrap();
            }
        }
    }
}
