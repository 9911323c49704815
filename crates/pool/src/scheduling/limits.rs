//! What the limits would let run, and which of them holds a domain back. Only the status asks.

use tds_scheduler::{Micros, SECOND};
use tds_wire::status::{PoolStatus, WaitReason};

use super::{Scheduling, cost_limit::CostLimiter};
use crate::{context::Context, keys::DomainKey, rate_limit::RateLimiter};

const HORIZON: Micros = PoolStatus::HORIZON_SECS * SECOND;

/// A pool's limits, or a domain's.
pub(crate) struct Limits<'a> {
    rate_limit: &'a RateLimiter,
    cost_limit: &'a CostLimiter,
    is_held: bool,
    max_running: Option<u32>,
    in_flight: u64,
    /// How long a task is expected to run.
    pub(crate) run_time: Option<Micros>,
}

impl Limits<'_> {
    /// How many more tasks they would let start. One that is not reached holds back only what it
    /// would not let through within the horizon.
    fn room(&self, now: Micros) -> u64 {
        if self.is_held {
            return 0;
        }
        let within = |is_reached| if is_reached { 0 } else { HORIZON };
        let by_running = self.max_running.map(u64::from).map_or(u64::MAX, |most| {
            let free = most.saturating_sub(self.in_flight);
            let later = self.run_time.map_or(0, |run_time| most * HORIZON / run_time.max(1));
            if free == 0 { 0 } else { free + later }
        });
        let by_cost = self.cost_limit.room(now, within(self.cost_limit.is_reached(now)));
        self.rate_limit
            .room(now, within(self.rate_limit.is_reached(now)))
            .min(by_cost)
            .min(by_running)
    }

    /// The most slots that they let tasks keep busy.
    pub(crate) fn usable_slots(&self, now: Micros) -> u64 {
        let time = self.run_time.unwrap_or(0);
        let by_rate = self.rate_limit.room(now, time).min(self.cost_limit.room(now, time)).max(1);
        by_rate.max(self.in_flight).min(self.max_running.map_or(u64::MAX, u64::from))
    }
}

impl Scheduling {
    pub(crate) fn pool_limits(&self, run_time: Option<Micros>, cx: &Context) -> Limits<'_> {
        let (max_running, in_flight) = (cx.settings.max_running, self.in_flight);
        let (rate_limit, cost_limit) = (&self.rate_limit, &self.cost_limit);
        let is_held = self.held_for(None, cx.now).is_some();
        Limits { rate_limit, cost_limit, is_held, max_running, in_flight, run_time }
    }

    pub(crate) fn pool_room(&self, cx: &Context) -> u64 {
        if self.paused { 0 } else { self.pool_limits(self.run_times.mean(), cx).room(cx.now) }
    }

    pub(crate) fn domain_limits(&self, key: DomainKey, now: Micros) -> Limits<'_> {
        let domain = &self.domains[key];
        // Tasks that are still running say more than those before them, if they have taken longer.
        let running_for = if domain.in_flight > 0 { domain.running_for } else { 0 };
        let usual = domain.run_times.mean().or(self.run_times.mean());
        Limits {
            rate_limit: &domain.rate_limit,
            cost_limit: &domain.cost_limit,
            is_held: self.held_for(Some(key), now).is_some(),
            max_running: domain.settings.max_running,
            in_flight: domain.in_flight.into(),
            run_time: usual.map(|usual| usual.max(running_for)),
        }
    }

    /// How many of the domain's `waiting` tasks its own limits would let start.
    pub(crate) fn runnable(&self, key: DomainKey, waiting: u64, now: Micros) -> u64 {
        let domain = &self.domains[key];
        if domain.paused || waiting == 0 {
            0
        } else if domain.breaker.is_tripped() {
            // Without a worker for its one task, it could never show that they are harmless.
            u64::from(domain.in_flight == 0)
        } else {
            waiting.min(self.domain_limits(key, now).room(now))
        }
    }

    /// The two flags are about the domain's group. `of_keys` is given if keys block all that it has at hand.
    pub(crate) fn wait_reason(
        &self,
        key: DomainKey,
        has_workers: bool,
        has_free_slot: bool,
        of_keys: Option<WaitReason>,
        cx: &Context,
    ) -> WaitReason {
        let domain = &self.domains[key];
        match domain.blocker(cx.now) {
            _ if self.paused => WaitReason::PoolPaused,
            Some(WaitReason::Paused) => WaitReason::Paused,
            _ if self.hold.holds_until(cx.now).is_some() => WaitReason::PoolHold,
            Some(WaitReason::Hold) => WaitReason::Hold,
            _ if !has_workers => WaitReason::NoWorkers,
            _ if domain.breaker.is_tripped() => WaitReason::WorkerDeaths,
            Some(WaitReason::MaxRunning) => WaitReason::MaxRunning,
            _ if let Some(reason) = of_keys => reason,
            _ if domain.cost_limit.is_reached(cx.now) => WaitReason::CostLimit,
            _ if domain.rate_limit.is_reached(cx.now) => WaitReason::RateLimit,
            _ if self.is_at_max_running(cx) => WaitReason::PoolMaxRunning,
            _ if self.cost_limit.is_reached(cx.now) => WaitReason::PoolCostLimit,
            _ if self.rate_limit.is_reached(cx.now) => WaitReason::PoolRateLimit,
            _ if domain.account.is_barred() && has_free_slot => WaitReason::Reserve,
            _ => WaitReason::FreeSlot,
        }
    }
}
