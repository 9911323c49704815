//! Becoming the owner: from a replayed journal to a working pool.

use std::sync::Arc;

use tds_config::PoolSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    control::Signal,
    status::AttemptEnd,
    topology::{self, Queue},
};

use super::Owner;
use crate::{
    FIRST_LANES,
    backlogs::Backlogs,
    cancellations::Cancellations,
    clock::Clock,
    context::{Context, SURELY_BACK},
    copies::Copies,
    early_starts::EarlyStarts,
    endings::Endings,
    index::IndexWriter,
    intake::Intake,
    journal::{Contents, Journal, Recovery},
    lifecycle::{Cause, Report},
    record::{DomainRecord, TaskRecord},
    schedules::Schedules,
    scheduling::Scheduling,
    tasks::{LONGEST_TIER, State},
    timers::Timers,
};

/// A candidate that has waited for this long was there when the last owner went.
const A_STANDBY_WAITS: Micros = SECOND;
/// After a longer time with no owner, an intake may hold many messages of any size.
const A_RESTART_TAKES: Micros = 10 * SECOND;

/// The queues that must exist before an owner gets these settings, apart from its journal.
pub fn queues(pool: &str, settings: &PoolSettings) -> Vec<Queue> {
    let own = [
        topology::intake,
        topology::flood,
        topology::inbox,
        topology::outcomes,
        topology::endings,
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
pub struct DeclaredQueues {
    /// Those that did not exist.
    pub missing: Vec<String>,
    /// How many lanes exist now.
    pub lanes: usize,
}

impl Owner {
    pub fn new(
        mut recovery: Recovery,
        settings: Arc<PoolSettings>,
        found: &DeclaredQueues,
        utc: Micros,
    ) -> Self {
        let clock =
            Clock::new(utc, recovery.contents.pool.clock_offset_us, recovery.contents.stamp);
        let now = clock.pool_time(utc);
        let present_since =
            clock.utc(clock.pool_time(recovery.received)).saturating_sub(recovery.stood_by);
        recovery.received = clock.pool_time(recovery.received);
        let journal = Journal::new(&recovery);
        let Recovery { contents, pool: name, owner: seed, missing: noted, stood_by, .. } = recovery;
        let Contents {
            tasks,
            domains,
            mut cancels,
            sides,
            keys,
            taken,
            claims,
            ticks,
            unacked,
            crashes,
            early_starts,
            pool,
            stamp,
            released,
            ..
        } = contents;
        let was_deleted = |queue: &str| {
            found.missing.iter().any(|it| it == queue) || noted.iter().any(|it| it == queue)
        };
        let is_open = pool.opened && !was_deleted(&topology::intake(&name).name);
        let are_outcomes_lost = was_deleted(&topology::outcomes_name(&name));
        let uncounted_until =
            if released { pool.uncounted_until } else { now + LONGEST_TIER + SURELY_BACK };
        let mut cx = Context::new(name, settings.clone(), seed, clock, now);
        (cx.stamp, cx.index) = (stamp, IndexWriter::new(stamp.max(now)));
        let mut owner = Self {
            intake: Intake::new(&pool, is_open, journal.writer().lease.starts(), now),
            domains: Default::default(),
            tasks: Default::default(),
            copies: Copies::new(crashes, if released { Default::default() } else { unacked }),
            claims: Default::default(),
            schedules: Schedules::new(present_since),
            per_key: Default::default(),
            backlogs: Backlogs::new(&cx.pool, found.lanes, &pool),
            scheduling: Scheduling::new(&pool, &cx),
            workers: Default::default(),
            interruptions: Default::default(),
            cancellations: Cancellations::new(uncounted_until),
            endings: Endings::new(&cx.pool),
            questions: Default::default(),
            early_starts: EarlyStarts::restore(early_starts),
            journal,
            timers: Timers::new(now),
            traces: None,
            cx,
        };
        if stood_by > A_STANDBY_WAITS || (!released && now < stamp.saturating_add(A_RESTART_TAKES))
        {
            owner.intake.inherit_windows(&pool);
        }
        owner.cx.send_notice(Signal::RollCall.to_message(&owner.cx.pool));
        owner.configure(settings.clone());
        let lease = owner.cx.clock.utc(owner.journal.writer().lease.starts());
        for schedule in settings.schedules.iter() {
            let record = ticks.get(&(schedule.id.domain.to_string(), schedule.id.name.to_string()));
            owner.schedules.restore(schedule, record, lease, &mut owner.cx);
            // Only a visit to its domain would show that its last task is lost.
            if owner.schedules.has_unfinished(&schedule.id.domain) {
                owner.domain_key(&schedule.id.domain);
            }
        }
        for (name, claims) in claims {
            let Some(domain) = owner.domain_key(&name) else { continue };
            owner.claims.restore(domain, claims);
        }
        domains.values().for_each(|record| owner.restore_domain(record, !released));
        for side in sides.values() {
            let Some(domain) = owner.domain_key(&side.domain) else { continue };
            owner.backlogs.restore_side(domain, side, !released, &mut owner.cx);
        }
        for (name, keys) in keys {
            let Some(domain) = owner.domain_key(&name) else { continue };
            owner.per_key.add_domain(domain, owner.domains.settings(domain));
            owner.per_key.restore(domain, keys, now);
        }
        for (name, ids) in &taken {
            owner
                .domain_key(name)
                .into_iter()
                .for_each(|domain| owner.copies.restore(domain, ids, now));
        }
        cancels.sort_by_key(|record| record.scope.before);
        for mut cancel in cancels {
            let Some(domain) = owner.domain_key(&cancel.domain) else { continue };
            cancel.scope.places = owner.backlogs.restore_places(domain, &cancel.scope.places);
            owner.remember_cancel(domain, cancel);
        }
        // Worker queues are rebuilt by number, and backlogs by order.
        let mut tasks = Vec::from_iter(tasks.into_values());
        tasks.sort_by_key(|record| (record.run.as_ref().map(|run| run.number), record.task.order));
        tasks.into_iter().for_each(|record| owner.restore_task(record));
        owner.workers.restore_slots(&pool);
        owner.domains.outdate_all(now);
        // The count of lanes ends at the first one that is missing.
        let is_lane_lost = |number, queue: &str| was_deleted(queue) || number == found.lanes;
        owner.backlogs.restore_lanes(&pool, !released, is_lane_lost, &mut owner.cx);
        owner.workers.recover(
            !released,
            |queue| are_outcomes_lost || was_deleted(queue),
            &mut owner.cx,
        );
        owner.route_events();
        owner
    }

    fn restore_domain(&mut self, record: &DomainRecord, after_crash: bool) {
        let Some(domain) = self.domain_key(&record.name) else { return };
        self.tasks.restore_domain(domain, record);
        self.backlogs.restore_domain(domain, record, after_crash, &mut self.cx);
        self.scheduling.restore_domain(domain, record, &mut self.cx);
        if let Some(purge) = &record.purge {
            self.cancellations.set_purge(domain, purge, false, &mut self.cx);
        }
    }

    fn restore_task(&mut self, TaskRecord { key, task, run, .. }: TaskRecord) {
        let Some((task, domain)) = self.with_domain(task) else { return };
        let (cx, has_place) = (&mut self.cx, task.order != 0);
        let key = self.tasks.restore(key, task, domain, cx);
        let group =
            run.as_ref().and_then(|run| self.workers.restore((key, self.tasks.get(key)), run, cx));
        let was_forwarded = run.is_some();
        let Some((run, group)) = run.zip(group) else {
            let cause = if was_forwarded && self.tasks.get(key).is_at_most_once() {
                Cause::Attempted(Report::in_doubt(
                    AttemptEnd::Interrupted,
                    "a dispatcher stopped while it forwarded it",
                ))
            } else if has_place {
                Cause::Returned
            } else {
                Cause::Arrived
            };
            return self.advance(key, cause);
        };
        // The settings may no longer name its group.
        self.scheduling.configure(self.workers.group_count(), cx);
        let so_far = self.workers.progress(key, cx.now).map_or(0, |progress| progress.age);
        self.scheduling.restore_permit(
            (key, self.tasks.get(key)),
            (domain, group),
            run.limited,
            so_far,
            cx,
        );
        self.take_key(key);
        self.claims.set_in_flight(domain, self.tasks.get(key), true);
        if run.limited {
            self.per_key.expect_start(key, self.cx.now);
        }
        self.tasks.set_state(key, State::Forwarded, &mut self.cx);
    }
}
