//! The pool as an operator sees it, put together from the parts.

use std::cmp::Reverse;

use tds_config::RateLimit;
use tds_scheduler::seconds;
use tds_wire::{
    DomainName,
    status::{DomainStatus, GroupStatus, KeyStatus, PoolStatus, WaitReason},
    topology,
};

use super::Owner;
use crate::{
    Output, Source,
    domains::{Demand, Totals, VISITS_PER_TURN},
    keys::DomainKey,
};

impl Owner {
    /// A question is answered once every queue has been looked at since it was asked.
    pub(super) fn answer_status(&mut self) {
        let is_known = |asked| {
            self.workers.are_known_since(asked) && self.intake.depths().are_known_since(asked)
        };
        for (token, domain) in self.domains.take_answerable(is_known) {
            self.cx.outputs.push(Output::Status(token, Box::new(self.status(domain.as_ref()))));
        }
    }

    /// The state as of the last turn, or with many domains the last round of them. With a domain
    /// given, it lists only that one.
    pub fn status(&self, only: Option<&DomainName>) -> PoolStatus {
        let (cx, settings, depths) = (&self.cx, &self.cx.settings, self.intake.depths());
        let fresh = (self.domains.key_limit() <= VISITS_PER_TURN).then(|| {
            let mut totals = Totals::new(cx.now);
            self.domains.keys().for_each(|domain| self.add_to_totals(domain, &mut totals));
            totals
        });
        let totals = fresh.as_ref().unwrap_or(self.domains.totals());
        let names = only.map_or_else(|| totals.largest().collect(), |name| vec![name]);
        let listed = names.into_iter().filter_map(|name| self.domains.find(name));
        let mut listed = Vec::from_iter(listed.filter_map(|it| Some((it, self.size(it)?))));
        listed.sort_by_key(|&(domain, size)| (Reverse(size), self.domains.name(domain)));
        let room = self.scheduling.pool_room(cx);
        let demand = |group| totals.groups.get(group).copied().unwrap_or_default();
        let in_sources: u64 = settings.queue_sources.iter().map(|it| depths.ready(&it.queue)).sum();
        let (put_off, sent) = self.endings.put_off_and_sent();
        PoolStatus {
            pool: cx.pool.clone(),
            paused: self.scheduling.is_paused(None),
            passthrough: settings.passthrough_queue.is_some(),
            unread: self.intake.unread(&cx.pool),
            waiting: totals.waiting + in_sources + self.interruptions.tasks().count() as u64,
            in_memory: self.backlogs.in_memory() as u64,
            runnable: room.min(totals.groups.iter().map(|demand| demand.runnable).sum()),
            delayed: totals.delayed,
            in_flight: self.workers.in_flight() as u64,
            dead_letters: depths.ready(&topology::dead_letters(&cx.pool).name),
            ending: put_off - sent,
            missing: self.backlogs.missing(),
            oldest_waiting_secs: if totals.waiting > 0 {
                seconds(cx.now - totals.oldest_due)
            } else {
                0.0
            },
            lanes_in_use: self.backlogs.lanes_in_use(),
            prefetch_count: self.intake.prefetch(&Source::Intake).unwrap_or(0),
            throttle_ahead_secs: settings.throttle_ahead.map(|time| time.as_secs_f64()),
            max_running: settings.max_running,
            rate_limit_per_sec: settings.rate_limit.filter(|limit| !limit.shadow).map(per_second),
            cost_limit_per_sec: settings.cost_limit.filter(|limit| !limit.shadow).map(per_second),
            held_secs: self.scheduling.held_for(None, cx.now).map(seconds),
            round_trip_secs: seconds(self.workers.round_trip()),
            groups: (0..self.workers.group_count())
                .map(|it| self.group_status(it, demand(it), room))
                .collect(),
            domain_count: totals.domains,
            domains: listed
                .into_iter()
                .map(|(domain, _)| self.domain_status(domain, room))
                .collect(),
        }
    }

    /// The domain's unfinished tasks, unless it has none of those, and no pause or hold to show.
    pub(super) fn size(&self, domain: DomainKey) -> Option<u64> {
        let size = self.backlogs.waiting(domain)
            + self.tasks.delayed(domain)
            + self.scheduling.in_flight(domain);
        let is_held = self.scheduling.held_for(Some(domain), self.cx.now).is_some();
        (size > 0 || is_held || self.scheduling.is_paused(Some(domain))).then_some(size)
    }

    /// A backlog that is left in a client's own queue waits like any other.
    fn waiting_with_sources(&self, domain: DomainKey) -> u64 {
        self.backlogs.waiting(domain) + self.intake.unread_of(self.domains.name(domain))
    }

    /// Those of them that no key is known to block.
    fn free_of_keys(&self, domain: DomainKey) -> u64 {
        self.per_key
            .runnable(domain, self.waiting_with_sources(domain) - self.backlogs.aside(domain))
    }

    pub(super) fn add_to_totals(&self, domain: DomainKey, totals: &mut Totals) {
        let (Some(size), now) = (self.size(domain), self.cx.now) else { return };
        totals.add_domain(self.domains.name(domain), size);
        totals.waiting += self.backlogs.waiting(domain);
        totals.delayed += self.tasks.delayed(domain);
        totals.oldest_due = totals.oldest_due.min(self.backlogs.oldest_due(domain, now));
        let runnable = self.scheduling.runnable(domain, self.free_of_keys(domain), now);
        let (limits, group) =
            (self.scheduling.domain_limits(domain, now), self.scheduling.group_of(domain));
        let (slots, own) = (limits.usable_slots(now), totals.group(group));
        own.runnable += runnable;
        own.add(runnable + self.scheduling.in_flight(domain), slots, limits.run_time);
        for preferred in
            self.workers.groups_for(self.domains.settings(domain)).take_while(|&it| it != group)
        {
            totals.group(preferred).diverted += runnable;
            totals.group(preferred).add(runnable, slots, limits.run_time);
        }
    }

    /// `room` is how many more tasks the pool's own limits would let start.
    fn domain_status(&self, domain: DomainKey, room: u64) -> DomainStatus {
        let (cx, settings) = (&self.cx, self.domains.settings(domain));
        let (waiting, group) =
            (self.waiting_with_sources(domain), self.scheduling.group_of(domain));
        DomainStatus {
            domain: self.domains.name(domain).clone(),
            weight: settings.weight,
            group: self.workers.group_name(group).clone(),
            waiting,
            runnable: self.scheduling.runnable(domain, self.free_of_keys(domain), cx.now).min(room),
            delayed: self.tasks.delayed(domain),
            in_flight: self.scheduling.in_flight(domain),
            oldest_waiting_secs: seconds(cx.now - self.backlogs.oldest_due(domain, cx.now)),
            paused: self.scheduling.is_paused(Some(domain)),
            max_running: settings.max_running,
            rate_limit_per_sec: settings.rate_limit.map(per_second),
            cost_limit_per_sec: settings.cost_limit.map(per_second),
            held_secs: self.scheduling.held_for(Some(domain), cx.now).map(seconds),
            keys: KeyStatus {
                max_running: settings.max_running_per_key,
                rate_limit_per_sec: settings.rate_limit_per_key.map(per_second),
                waiting: self.backlogs.aside(domain),
                ..self.per_key.status(domain)
            },
            shadow: settings.rate_limit.or(settings.cost_limit).is_some_and(|limit| limit.shadow),
            waits_for: self.waits_for(domain),
        }
    }

    /// `None` if the domain has no waiting task.
    pub(super) fn waits_for(&self, domain: DomainKey) -> Option<WaitReason> {
        let (cx, group) = (&self.cx, self.scheduling.group_of(domain));
        let (has_workers, has_free_slot) =
            (self.workers.has_workers(group), self.workers.has_free_slot(group, cx));
        let of_keys =
            self.per_key.wait_reason(domain, cx.now).filter(|_| self.free_of_keys(domain) == 0);
        (self.waiting_with_sources(domain) > 0)
            .then(|| self.scheduling.wait_reason(domain, has_workers, has_free_slot, of_keys, cx))
    }

    fn group_status(&self, group: usize, demand: Demand, room: u64) -> GroupStatus {
        let (cx, workers) = (&self.cx, self.workers.status(group, &self.cx));
        let expected = demand.run_time().filter(|_| cx.settings.passthrough_queue.is_none());
        let run_time = expected.or(self.workers.run_time(group));
        let usable_slots = self.scheduling.pool_limits(run_time, cx).usable_slots(cx.now);
        GroupStatus {
            runnable: demand.runnable.min(room),
            diverted: demand.diverted.min(room),
            run_secs: run_time.map(seconds),
            lasting: workers.running.min(self.scheduling.lasting(group)),
            usable_slots: Some(demand.usable_slots.min(usable_slots)),
            reserve: self.scheduling.reserve(
                group,
                self.workers.capacity(group, &cx.settings),
                false,
                cx,
            ),
            ..workers
        }
    }
}

pub(super) fn per_second(limit: RateLimit) -> f64 {
    limit.count as f64 / limit.per.as_secs_f64()
}
