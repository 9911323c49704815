//! Runs one scenario.

use std::{collections::VecDeque, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_pool::{FIRST_LANES, Input};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{control::Command, status::PoolStatus};

use crate::{
    broker::{Broker, RESULTS},
    dispatcher::Dispatcher,
    drain,
    log::{Log, Purge, TaskLog},
    scenario::{Event, Faults, Plan, Scenario, cancel, mix, submission},
    worker::Worker,
};

const EPOCH: Micros = 1_800_000_000 * SECOND;
const GIVE_UP: Micros = EPOCH + 600 * SECOND;
const MOST_FAULTS: usize = 8;

pub(crate) struct World {
    pub(crate) settings: Arc<PoolSettings>,
    pub(crate) plans: Vec<Plan>,
    pub(crate) log: Log,
    pub(crate) workers: Vec<Worker>,
    /// When the traffic began.
    pub(crate) began: Micros,
    seed: u64,
    random: StdRng,
    faults: Faults,
    events: VecDeque<(Micros, Event)>,
    /// Commands that wait for an owner.
    commands: VecDeque<Event>,
    pub(crate) broker: Broker,
    dispatcher: Dispatcher,
    first_paused: Option<usize>,
    /// The tasks before this one are over.
    first_unfinished: usize,
}

impl World {
    /// A pool that is ready for the scenario's first task.
    pub(crate) fn new(seed: u64, scenario: Scenario) -> Self {
        let Scenario { settings, workers, plans, mut events, faults } = scenario;
        let (settings, mut random) = (Arc::new(settings), StdRng::seed_from_u64(seed));
        events.sort_by_key(|(at, _)| *at);
        let mut world = Self {
            log: Log { tasks: vec![TaskLog::default(); plans.len()], ..Log::default() },
            broker: Broker::default(),
            dispatcher: Dispatcher::start(settings.clone(), FIRST_LANES, &mut random),
            events: VecDeque::new(),
            commands: VecDeque::new(),
            faults: Faults::None,
            first_paused: None,
            first_unfinished: 0,
            began: 0,
            settings,
            plans,
            workers,
            seed,
            random,
        };
        world.broker.now = EPOCH;
        while !world.broker.intake_is_bound {
            world.step();
        }
        (world.began, world.events, world.faults) = (world.broker.now, events.into(), faults);
        world
    }

    /// Panics if the tasks do not all end, or if anything is left over when they have.
    pub(crate) fn run_to_end(mut self) -> Self {
        while !self.is_over() {
            self.step();
            assert!(
                self.broker.now < GIVE_UP,
                "seed {} stalled: task {} is not over, and messages are left in {:?}",
                self.seed,
                self.first_unfinished,
                self.broker.leftovers()
            );
        }
        self.log.lanes = self.dispatcher.lanes;
        self
    }

    /// Runs until the traffic is this old.
    pub(crate) fn run_until(&mut self, age: Micros) {
        while self.broker.now < self.began + age {
            self.step();
        }
    }

    pub(crate) fn status(&mut self) -> PoolStatus {
        self.dispatcher.owner().expect("the pool has an owner").status(None)
    }

    /// The longest that any of these tasks has waited for its first start.
    pub(crate) fn longest_wait(&self, tasks: &[usize]) -> Micros {
        let wait = |&task: &usize| {
            let start = self.log.starts_of(task).next().map_or(self.broker.now, |it| it.from);
            Some(start - self.log.tasks[task].submitted?)
        };
        tasks.iter().filter_map(wait).max().expect("one of them was submitted")
    }

    /// How many attempts the domain began while the traffic had an age in `ages`.
    pub(crate) fn starts_in(&self, domain: usize, ages: std::ops::Range<Micros>) -> usize {
        let starts = self.log.starts.iter().filter(|start| self.plans[start.task].domain == domain);
        starts.filter(|start| ages.contains(&(start.from - self.began))).count()
    }

    /// The units of those attempts.
    pub(crate) fn units_in(&self, domain: usize, ages: std::ops::Range<Micros>) -> u64 {
        let starts =
            self.log.starts.iter().filter(|start| ages.contains(&(start.from - self.began)));
        starts
            .map(|start| &self.plans[start.task])
            .filter(|plan| plan.domain == domain)
            .map(Plan::units)
            .sum()
    }

    /// How many slots the domain's tasks take up now.
    pub(crate) fn running(&self, domain: usize) -> usize {
        let starts = self.log.starts.iter().filter(|start| self.plans[start.task].domain == domain);
        starts.filter(|start| (start.from..start.until).contains(&self.broker.now)).count()
    }

    fn is_done(&self, task: usize) -> bool {
        let log = &self.log.tasks[task];
        match self.settings.passthrough_queue {
            None => !log.results.is_empty(),
            // Its clients get no result from tds, and a cancel leaves no dead letter.
            Some(_) => {
                log.dead_letters > 0 || log.cancel_taken.is_some() || !log.forwards.is_empty()
            }
        }
    }

    fn is_over(&mut self) -> bool {
        while self.first_unfinished < self.plans.len() && self.is_done(self.first_unfinished) {
            self.first_unfinished += 1;
        }
        if self.first_unfinished < self.plans.len()
            || !self.events.is_empty()
            || !self.broker.leftovers().is_empty()
        {
            return false;
        }
        let status = self.dispatcher.owner().map(|owner| owner.status(None));
        status.is_some_and(|status| status.waiting + status.in_flight == 0)
    }

    fn step(&mut self) {
        let longest = if self.dispatcher.has_calls() { MILLISECOND } else { 4 * MILLISECOND };
        self.broker.now += self.random.random_range(1..longest);
        self.broker.expire();
        let age = self.broker.now - self.began;
        while let Some((_, event)) = self.events.pop_front_if(|(at, _)| *at <= age) {
            self.happen(event);
            // A message that a consumer has room for does not wait, and so cannot be overtaken.
            self.dispatcher.be_delivered_to(&mut self.broker);
        }
        for delivery in self.broker.take_all(RESULTS) {
            self.broker.ack(delivery.tag);
        }
        self.act_as_workers();
        if self.broker.now < self.dispatcher.since {
            return;
        }
        self.act_as_operator();
        self.act_as_index();
        self.dispatcher.step(&mut self.broker, &mut self.log, &mut self.random);
        self.make_calls();
        if self.dispatcher.is_released() {
            self.dispatcher.check_journal(&self.broker);
            self.log.hand_overs += 1;
            self.replace_dispatcher();
        }
    }

    fn make_calls(&mut self) {
        for _ in 0..self.random.random_range(0..40) {
            let now = self.broker.now;
            let consumers = |queue: &str| {
                self.workers.iter().filter(|it| it.consumes(queue, now)).count() as u32
            };
            if !self.dispatcher.make_one_call(
                &mut self.broker,
                consumers,
                &mut self.log,
                &mut self.random,
            ) {
                break;
            }
            if let Faults::HandOvers(calls) | Faults::Crashes(calls) = self.faults
                && self.random.random_ratio(1, calls)
                && self.log.crashes.len() + self.log.hand_overs < MOST_FAULTS
            {
                self.strike();
            }
        }
    }

    fn strike(&mut self) {
        let is_gentle =
            matches!(self.faults, Faults::HandOvers(_)) || self.random.random_ratio(1, 5);
        let event = match is_gentle {
            true => Event::HandOver,
            false if self.random.random_ratio(1, 5) => Event::KillWorker(0, 0),
            false => Event::Crash,
        };
        self.happen(event);
    }

    fn happen(&mut self, event: Event) {
        let now = self.broker.now;
        match event {
            Event::Submit(tasks) => {
                self.broker.publish(submission(&self.plans, &tasks, now));
                tasks.into_iter().for_each(|task| self.log.tasks[task].submitted = Some(now));
            }
            Event::SubmitMixed(packs) => {
                let own = packs.iter().map(|tasks| submission(&self.plans, tasks, now)).collect();
                for message in mix(own, |shard| self.broker.takes(shard)) {
                    self.broker.publish(message);
                }
                packs
                    .concat()
                    .into_iter()
                    .for_each(|task| self.log.tasks[task].submitted = Some(now));
            }
            Event::Cancel(task) => {
                self.broker.publish(cancel(self.plans[task].domain, task.to_string()))
            }
            Event::CancelUnknown(domain, id) => self.broker.publish(cancel(domain, id)),
            Event::Pause(_) | Event::Resume(_) | Event::Purge(_) => self.commands.push_back(event),
            Event::PauseFrom(domain) => self.first_paused = Some(domain),
            Event::Reload(settings) => {
                self.settings = settings.into();
                self.dispatcher.tell(now, Input::Settings(self.settings.clone()));
            }
            Event::RefuseResults(refuses) => self.broker.refuses_results = refuses,
            Event::KillWorker(worker, away) => {
                self.workers[worker].die(&mut self.broker, &mut self.log.starts, away);
            }
            Event::HandOver => {
                self.dispatcher.owner().into_iter().for_each(|owner| owner.release())
            }
            Event::Crash => {
                self.log.crashes.push(now);
                self.replace_dispatcher();
            }
            Event::Outage(time) => {
                self.happen(Event::Crash);
                self.dispatcher.since = now + time;
            }
            Event::Drain => {
                self.happen(Event::Crash);
                self.log.drains += 1;
                drain::drain(
                    &mut self.broker,
                    &self.settings,
                    self.dispatcher.lanes,
                    &mut self.log,
                );
            }
        }
    }

    fn replace_dispatcher(&mut self) {
        self.dispatcher.die(&mut self.broker);
        self.dispatcher =
            Dispatcher::start(self.settings.clone(), self.dispatcher.lanes, &mut self.random);
    }

    fn command(&mut self, token: usize, command: Command, domain: usize) {
        let domain = Some(domain.to_string().parse().unwrap());
        self.dispatcher.tell(self.broker.now, Input::Command(token as u64, command, domain));
    }

    fn act_as_operator(&mut self) {
        while !self.commands.is_empty() && self.dispatcher.owner().is_some() {
            match self.commands.pop_front() {
                Some(Event::Pause(domain)) => self.command(0, Command::Pause, domain),
                Some(Event::Resume(domain)) => self.command(0, Command::Resume, domain),
                Some(Event::Purge(domain)) => {
                    self.log.purges.push(Purge { domain, asked: self.broker.now, answered: None });
                    self.command(self.log.purges.len(), Command::Purge, domain);
                }
                other => unreachable!("{other:?}"),
            }
        }
        if let Some(first) = self.first_paused.filter(|_| self.random.random_ratio(1, 20)) {
            self.pause_until_others_are_done(first);
        }
    }

    fn act_as_index(&mut self) {
        let (requests, now) = (&mut self.dispatcher.index_requests, self.broker.now);
        let Some(index) = &mut self.log.index else { return requests.clear() };
        for input in index.step(requests, &self.plans, now) {
            self.dispatcher.tell(now, input);
        }
    }

    /// The paused domains share lanes with the others, and must hold up none.
    fn pause_until_others_are_done(&mut self, first_paused: usize) {
        let pause = (self.first_unfinished..self.plans.len())
            .any(|task| self.plans[task].domain < first_paused && !self.is_done(task));
        let Some(owner) = self.dispatcher.owner() else { return };
        for status in owner.status(None).domains {
            let domain = status.domain.parse().unwrap();
            if status.paused != pause && domain >= first_paused {
                self.command(0, if pause { Command::Pause } else { Command::Resume }, domain);
            }
        }
    }

    fn act_as_workers(&mut self) {
        for (number, worker) in self.workers.iter_mut().enumerate() {
            worker.step(&mut self.broker, &self.plans, &mut self.log.starts);
            if self.random.random_ratio(1, 50)
                && let Some(presence) = worker.presence(number, self.broker.now)
            {
                self.dispatcher.tell(self.broker.now, Input::Presence(presence));
            }
        }
    }
}
