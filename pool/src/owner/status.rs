//! The pool as an operator sees it.

use std::cmp::Reverse;

use tds_config::RateLimit;
use tds_scheduler::{Micros, SECOND, seconds};
use tds_wire::{
    Name,
    status::{DomainStatus, GroupStatus, PoolStatus, WaitReason},
    topology,
};

use super::Owner;
use crate::{
    OutletId, Output, Source,
    domain::Domain,
    group::{PACKED, PLAIN},
    outlet::{Outlet, Workers},
};

/// A plain delivery that is this old, and has taken this many usual run times, may never be answered.
const UNANSWERED_AFTER: Micros = 5 * SECOND;
const UNANSWERED_RUN_TIMES: u64 = 100;
/// More than this for each worker is more than is likely to be running.
const LIKELY_SLOTS: u32 = 4;

impl Owner {
    pub(super) fn answer_status(&mut self) {
        for (token, domain, asked) in std::mem::take(&mut self.commands.status) {
            let is_fresh =
                self.outlets().all(|outlet| outlet.probe.knows(asked) && !outlet.doubted)
                    && self.gauges.values().all(|gauge| gauge.probe.knows(asked));
            if is_fresh {
                self.outputs.push(Output::Status(token, Box::new(self.status(domain.as_ref()))));
            } else {
                self.commands.status.push((token, domain, asked));
            }
        }
    }

    /// The state as of the last turn. With a domain given, it lists only that one.
    pub fn status(&self, only: Option<&Name>) -> PoolStatus {
        let mut groups: Vec<GroupStatus> =
            (0..self.groups.len()).map(|index| self.group_status(index)).collect();
        let (mut waiting, mut runnable, mut delayed, mut oldest) = (0, 0, 0, self.now);
        let mut listed = Vec::new();
        for (_, domain) in &self.domains {
            let free = self.runnable(domain);
            waiting += domain.waiting();
            runnable += free;
            delayed += domain.delayed + domain.sleeping;
            oldest = oldest.min(self.oldest_due(domain));
            groups[domain.group].runnable += free;
            let preferred = domain
                .settings
                .groups
                .iter()
                .take_while(|name| **name != self.groups[domain.group].name);
            for name in preferred {
                groups
                    .iter_mut()
                    .filter(|group| group.group == *name)
                    .for_each(|group| group.diverted += free);
            }
            if domain.paused || domain.in_flight > 0 || domain.unstarted() > 0 {
                listed.push(&**domain);
            }
        }
        let pool_room = self.pool_room();
        for group in &mut groups {
            (group.runnable, group.diverted) =
                (group.runnable.min(pool_room), group.diverted.min(pool_room));
        }
        let domain_count = listed.len();
        listed.retain(|domain| only.is_none_or(|name| domain.name == *name));
        let size = |domain: &&Domain| Reverse(domain.unstarted() + u64::from(domain.in_flight));
        if listed.len() > PoolStatus::MAX_DOMAINS {
            listed.select_nth_unstable_by_key(PoolStatus::MAX_DOMAINS, size);
            listed.truncate(PoolStatus::MAX_DOMAINS);
        }
        listed.sort_by_key(size);
        let depth = |queue: &str| self.gauges.get(queue).map_or(0, |gauge| gauge.ready);
        let per_message = self.inputs.milli_tasks_per_message.get().unwrap_or(0).max(1000);
        let in_sources: u64 =
            self.settings.queue_sources.iter().map(|source| depth(&source.queue)).sum();
        let in_intakes =
            depth(&topology::intake(&self.pool).name) + depth(&topology::flood(&self.pool).name);
        let intake_window = self.inputs.windows().find(|(source, _)| **source == Source::Intake);
        PoolStatus {
            pool: self.pool.clone(),
            paused: self.paused,
            passthrough: self.settings.passthrough_queue.is_some(),
            unread: in_intakes * per_message / 1000,
            waiting: waiting + in_sources + self.suspects.sidelined.len() as u64,
            in_memory: self.memory.tasks as u64,
            runnable: runnable.min(pool_room),
            delayed,
            in_flight: self.tickets.len() as u64,
            dead_letters: depth(&topology::dead_letters(&self.pool).name),
            oldest_waiting_secs: seconds(self.now - oldest),
            lanes_in_use: self.lanes.iter().filter(|lane| lane.tasks > 0).count(),
            prefetch_count: intake_window.map_or(0, |(_, prefetch)| prefetch),
            throttle_ahead_secs: self.settings.throttle_ahead.map(|time| time.as_secs_f64()),
            max_running: self.settings.max_running,
            rate_limit_per_sec: self
                .settings
                .rate_limit
                .filter(|limit| !limit.shadow)
                .map(per_second),
            round_trip_secs: seconds(self.round_trip.get().unwrap_or(0)),
            groups,
            domain_count,
            domains: listed.into_iter().map(|domain| self.domain_status(domain)).collect(),
        }
    }

    fn pool_room(&self) -> u64 {
        if self.paused { 0 } else { self.pool_running_room().min(self.throttle.room(self.now)) }
    }

    /// A backlog that is left in a client's own queue waits like any other.
    fn waiting_with_sources(&self, domain: &Domain) -> u64 {
        let sources =
            self.settings.queue_sources.iter().filter(|source| source.domain == domain.name);
        let depths = sources.filter_map(|source| self.gauges.get(source.queue.as_str()));
        domain.waiting() + depths.map(|gauge| gauge.ready).sum::<u64>()
    }

    fn runnable(&self, domain: &Domain) -> u64 {
        let room = if domain.paused {
            0
        } else {
            domain.running_room().min(domain.throttle.room(self.now))
        };
        self.waiting_with_sources(domain).min(room)
    }

    fn oldest_due(&self, domain: &Domain) -> Micros {
        let dues = domain.backlogs().filter_map(|(_, backlog)| match backlog.first() {
            Some(key) => Some(self.tasks[key].task.due_us),
            None => (backlog.in_lane() > 0).then_some(backlog.middle.due_us),
        });
        dues.fold(self.now, Micros::min)
    }

    fn domain_status(&self, domain: &Domain) -> DomainStatus {
        let waiting = self.waiting_with_sources(domain);
        DomainStatus {
            domain: domain.name.clone(),
            weight: domain.settings.weight,
            group: self.groups[domain.group].name.clone(),
            waiting,
            runnable: self.runnable(domain).min(self.pool_room()),
            delayed: domain.delayed + domain.sleeping,
            in_flight: domain.in_flight.into(),
            oldest_waiting_secs: seconds(self.now - self.oldest_due(domain)),
            paused: domain.paused,
            max_running: domain.settings.max_running,
            rate_limit_per_sec: domain.settings.rate_limit.map(per_second),
            shadow: domain.settings.rate_limit.is_some_and(|limit| limit.shadow),
            waits_for: (waiting > 0).then(|| self.wait_reason(domain)),
        }
    }

    fn wait_reason(&self, domain: &Domain) -> WaitReason {
        match domain.blocker(self.now) {
            _ if self.paused => WaitReason::PoolPaused,
            Some(WaitReason::Paused) => WaitReason::Paused,
            _ if !self.groups[domain.group].is_live() => WaitReason::NoWorkers,
            Some(reason) => reason,
            None if self.pool_running_room() == 0 => WaitReason::PoolMaxRunning,
            // A fast limit has a token at most instants, and still sets the pace.
            None if domain.throttle.has_held_lately(self.now) => WaitReason::RateLimit,
            None if self.throttle.has_held_lately(self.now) => WaitReason::PoolRateLimit,
            None => WaitReason::FreeSlot,
        }
    }

    fn group_status(&self, index: usize) -> GroupStatus {
        let group = &self.groups[index];
        let plain = &group.outlets[PLAIN];
        let total = |count: fn(&Outlet) -> u32| {
            group.outlets.iter().map(|it| u64::from(count(it))).sum::<u64>()
        };
        let queued = total(|outlet| outlet.queued_tasks.min(outlet.in_flight));
        let credit = |outlet| self.credit(OutletId { group: index, index: outlet });
        let run_times = group.outlets.iter().filter_map(|outlet| outlet.pace.run_time());
        let sdk_consumers = group.outlets.get(PACKED).map_or(0, |outlet| outlet.consumers as usize);
        let mut sdk_workers: Vec<_> = group.sdk_workers.values().cloned().collect();
        if sdk_workers.len() > sdk_consumers {
            sdk_workers.sort_by_key(|worker| Reverse(worker.last_seen_unix_ms));
            sdk_workers.truncate(sdk_consumers);
        }
        GroupStatus {
            group: group.name.clone(),
            plain_workers: plain.consumers,
            plain_slots: plain.slots(),
            sdk_workers,
            queued: if plain.is_passthrough() { plain.depth.into() } else { queued },
            running: total(|outlet| outlet.in_flight) - queued,
            credit: (0..group.outlets.len())
                .filter(|&outlet| group.serves(outlet))
                .map(credit)
                .sum(),
            runnable: 0,
            diverted: 0,
            run_secs: run_times.max().map(seconds),
            unanswered: self.unanswered(OutletId { group: index, index: PLAIN }, plain),
        }
    }

    /// Workers that hold all they took soon stop taking. Those that ack and do not reply never do.
    fn unanswered(&self, id: OutletId, outlet: &Outlet) -> u64 {
        let Workers::Plain(estimate) = &outlet.workers else { return 0 };
        let likely_running = outlet.consumers * LIKELY_SLOTS;
        if outlet.in_flight <= likely_running || estimate.pushes_back() && outlet.queued_tasks > 0 {
            return 0;
        }
        let usual = outlet.pace.run_time().unwrap_or(0);
        let overdue = UNANSWERED_AFTER.max(usual.saturating_mul(UNANSWERED_RUN_TIMES));
        let runs = self.tickets.values().filter_map(|&key| self.tasks[key].run());
        let silent = runs.filter(|run| {
            run.outlet == id
                && run.start.is_some()
                && self.now.saturating_sub(run.last_sign) > overdue
        });
        Some(silent.count() as u64).filter(|&count| count > likely_running.into()).unwrap_or(0)
    }
}

fn per_second(limit: RateLimit) -> f64 {
    limit.count as f64 / limit.per.as_secs_f64()
}
