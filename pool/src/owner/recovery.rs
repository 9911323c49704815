//! Becoming the owner: from a replayed journal to a working pool.

use std::sync::Arc;

use rand::{SeedableRng, rngs::StdRng};
use tds_config::PoolSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    Name,
    control::Signal,
    topology::{self, Queue},
};

use super::{Owner, Phase, diversion::Diversion, inputs::Inputs, upkeep::Timers};
use crate::{
    FIRST_LANES, Operation, OutletId, Output,
    group::{PACKED, PLAIN},
    held::{Home, Run, Start, State, TaskKey},
    journal::{CancelRecord, DomainRecord, Recovery, RunRecord, TaskRecord, Writer},
    lane::{Lane, Sweep},
    throttle::Throttle,
};

/// The queues that must exist before an owner gets these settings, apart from its journal.
pub fn queues(pool: &str, settings: &PoolSettings) -> Vec<Queue> {
    let own = [
        topology::intake,
        topology::flood,
        topology::inbox,
        topology::outcomes,
        topology::dead_letters,
    ];
    let mut queues = Vec::from(own.map(|queue| queue(pool)));
    if settings.passthrough_queue.is_none() {
        queues.extend(
            settings.groups().iter().flat_map(|group| topology::worker_queues(pool, group)),
        );
    }
    queues.extend((0..FIRST_LANES).map(|number| topology::lane(pool, number)));
    let mut feeds: Vec<&str> =
        settings.all_domains().flat_map(|it| &it.archive).map(|it| it.queue.as_str()).collect();
    feeds.sort_unstable();
    feeds.dedup();
    queues.extend(feeds.into_iter().map(Queue::quorum));
    queues
}

/// What declaring [`queues`] turned up.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Those that did not exist.
    pub missing: Vec<String>,
    /// How many lanes exist now.
    pub lanes: usize,
}

impl Owner {
    pub fn new(
        recovery: Recovery,
        settings: Arc<PoolSettings>,
        found: &Found,
        now: Micros,
    ) -> Self {
        let journal = Writer::new(&recovery);
        let Recovery { contents, pool, owner: seed, missing: noted, .. } = recovery;
        let is_missing = |queue: &str| {
            found.missing.iter().any(|it| it == queue) || noted.iter().any(|it| it == queue)
        };
        let opened = contents.pool.opened && !is_missing(&topology::intake(&pool).name);
        let spent = contents.pool.spent.unwrap_or_default().into();
        let mut owner = Self {
            random: StdRng::seed_from_u64(seed),
            now,
            wake: now,
            phase: Phase::Running,
            last_active: now,
            idle_period: SECOND,
            tasks: Default::default(),
            tickets: Default::default(),
            sleepers: Default::default(),
            stamp: contents.stamp,
            recovered: Default::default(),
            domains: Default::default(),
            domain_keys: Default::default(),
            token_timers: Default::default(),
            groups: Vec::new(),
            group_queue: Default::default(),
            paused: contents.pool.paused,
            throttle: Throttle::new(settings.rate_limit, spent, now),
            cost: Default::default(),
            round_trip: Default::default(),
            suspects: Default::default(),
            lanes: (0..found.lanes).map(|number| Lane::new(&pool, number)).collect(),
            memory: Default::default(),
            inputs: Inputs::new(now, opened),
            diversion: Diversion::restore(&contents.pool, now),
            gauges: Default::default(),
            commands: Default::default(),
            upkeep: Timers::new(now),
            holds: Default::default(),
            journal,
            unwritten: Default::default(),
            outbox: Default::default(),
            sequel: Default::default(),
            commits: Default::default(),
            outputs: vec![Output::Publish(
                Operation::Notice,
                vec![Signal::RollCall.to_message(&pool)],
            )],
            observations: Vec::new(),
            settings: settings.clone(),
            pool,
        };
        owner.configure(settings);
        contents
            .domains
            .into_values()
            .for_each(|record| owner.restore_domain(record, contents.released));
        contents.cancels.into_iter().for_each(|record| owner.restore_cancel(record));
        owner.restore_tasks(contents.tasks.into_values().collect());
        owner.regroup();
        for number in 0..owner.lanes.len() {
            // The count of lanes ends at the first one that is missing.
            let was_deleted = is_missing(&owner.lanes[number].queue) || number == found.lanes;
            if was_deleted && owner.lanes[number].tasks > 0 {
                owner.write_off(number);
            }
        }
        for (number, lane) in (0..).zip(&mut owner.lanes) {
            lane.unsure = !contents.released || lane.tasks == 0;
            lane.sweep = contents.pool.unswept_lanes.contains(&number).then(Sweep::default);
        }
        let outcomes_lost = is_missing(&topology::outcomes_name(&owner.pool));
        for id in owner.outlet_ids() {
            let outlet = owner.outlet(id);
            if outlet.is_passthrough() {
                continue;
            }
            if outcomes_lost || is_missing(&outlet.queue) {
                owner.give_up_on(id);
            }
            // Forwards that the journal missed would run beside their second copies.
            if !contents.released {
                owner.recall_blindly(id);
            }
        }
        owner
    }

    fn restore_domain(&mut self, mut record: DomainRecord, released: bool) {
        let Some(key) = self.domain_key(&record.name) else { return };

        for middle in &mut record.middles {
            middle.shaken |= !released;
            while self.lanes.len() <= middle.lane as usize {
                self.add_lane();
            }
            let lane = &mut self.lanes[middle.lane as usize];
            lane.tasks = lane.tasks.saturating_add(middle.write.abs_diff(middle.read));
            lane.backlogs += 1;
            self.memory.spilled_backlogs += 1;
        }
        self.domains[key].restore(record, self.now);
    }

    fn restore_cancel(&mut self, CancelRecord { domain, id, mark }: CancelRecord) {
        if let Some(key) = self.domain_key(&domain) {
            self.commands.cancel_marks +=
                usize::from(self.domains[key].cancels.insert(id, mark).is_none());
        }
    }

    fn restore_tasks(&mut self, mut records: Vec<TaskRecord>) {
        self.unwritten.last_key = records.iter().map(|record| record.key).max().unwrap_or(0);
        // Lines are rebuilt by number, and backlogs by order.
        records
            .sort_by_key(|record| (record.run.as_ref().map(|run| run.number), record.task.order));
        for TaskRecord { key: journal_key, task, run, .. } in records {
            let Some((task, domain)) = self.with_domain(task) else { continue };
            let (uid, is_due) = (task.uid, task.order != 0);
            self.stamp = self.stamp.max(task.order);
            let key = self.adopt(task, domain, Home::Journal(journal_key));
            self.recovered.insert(uid, key);
            let outlet = run.as_ref().and_then(|run| self.outlet_of(run));
            match run.zip(outlet) {
                Some((run, outlet)) => self.restore_run(key, &run, outlet),
                None if is_due => self.requeue(key),
                None => self.schedule(key),
            }
        }
    }

    fn outlet_of(&mut self, run: &RunRecord) -> Option<OutletId> {
        let group =
            Name::new(&run.group).ok().filter(|_| self.settings.passthrough_queue.is_none())?;
        Some(OutletId {
            group: self.group_index(&group),
            index: if run.packed { PACKED } else { PLAIN },
        })
    }

    fn restore_run(&mut self, key: TaskKey, record: &RunRecord, id: OutletId) {
        let RunRecord { ticket, number, forwarded_us, started_us, limited, .. } = *record;
        // The last owner's clock may have been ahead of this one.
        let (now, forwarded) = (self.now, forwarded_us.min(self.now));
        let outlet = self.outlet(id);
        (outlet.last_number, outlet.confirmed_number) = (number, number);
        match started_us {
            Some(_) => outlet.in_flight += 1,
            None => outlet.restore(number, ticket, forwarded),
        }
        let start =
            started_us.map(|started| Start { likely: started.min(now), certain: started.min(now) });
        let held = &mut self.tasks[key];
        held.state = State::Forwarded(Run {
            ticket,
            outlet: id,
            number,
            forwarded,
            load: 0,
            confirmed: true,
            start,
            last_sign: now,
            charged: start.map_or(0, |start| now - start.likely),
            limited,
            start_counted: false,
            start_reported: start.is_some(),
        });
        let domain = &mut self.domains[held.domain];
        domain.in_flight += 1;
        if limited {
            domain.throttle.expect_start(now);
            self.throttle.expect_start(now);
        }
        self.tickets.insert(ticket, key);
    }
}
