//! Choosing who goes next, and accounting for what each attempt takes.

use tds_scheduler::{LONG, MILLISECOND, Micros, SECOND};
use tds_wire::{
    DomainName, MAX_DELAY_MS,
    record::Task,
    status::{AttemptEnd, Observation},
};

use super::Scheduling;
use crate::{
    context::{Context, Event},
    keys::{DomainKey, TaskKey},
    lifecycle::Timing,
    rate_limit::Throttling,
};

/// Until a pool has run anything, a task is charged this.
const FIRST_ESTIMATE: Micros = 10 * MILLISECOND;
/// Below this, differences in run time are noise beside the broker's cost for a task.
const LEAST_CHARGE: Micros = 100;
/// The least charge for an attempt that does not complete: a retry or a dead letter is the broker's work.
const LEAST_CHARGE_FOR_FAILURE: Micros = 2 * MILLISECOND;
const DEAREST_START: Micros = 3600 * SECOND;
const DEAREST_TASK: Micros = 1 << 50;
const LONGEST_SHARED_DEBT: Micros = 600 * SECOND;
const MAX_SHADOW_LOG_DOMAINS: usize = 20;

/// What one forward takes: a slot, a token of each rate limit, units of each cost limit, and worker
/// time from its domain's account.
#[derive(Debug)]
pub(crate) struct Permit {
    pub(super) domain: DomainKey,
    rank: usize,
    pub(super) group: usize,
    units: f64,
    /// What each unit is charged, if the pool's cost limit set the pace.
    unit_price: Option<f64>,
    /// What the domain has been charged so far.
    pub(super) charged: Micros,
    /// Whether the run time plays no part in that, because a limit of the pool set the pace.
    pub(super) is_charge_final: bool,
    has_token: bool,
    is_start_counted: bool,
    /// Whether the task has run for so long that it does not seem to kill its worker.
    pub(super) has_survived: bool,
}

/// What became of a permit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PermitUse {
    /// The task never started, so it costs nothing.
    Unstarted,
    /// The task may start at any moment, and nothing more will be heard of it.
    Unknown,
    /// With the units that it used.
    Ran(AttemptEnd, Timing, f64),
}

impl PermitUse {
    /// How long the task ran, unless it was cut short.
    pub(crate) fn whole_run_time(self) -> Option<Micros> {
        match self {
            Self::Ran(AttemptEnd::Interrupted | AttemptEnd::Cancelled, ..) => None,
            Self::Ran(_, timing, _) => Some(timing.run_us),
            Self::Unstarted | Self::Unknown => None,
        }
    }
}

impl Scheduling {
    /// Begins a turn's forwards. A group that `is_held` gets none.
    pub(crate) fn open_groups(&mut self, is_held: impl Fn(usize) -> bool) {
        for (index, group) in self.groups.iter_mut().enumerate() {
            if group.turns.is_empty() || is_held(index) {
                self.group_turns.rest(&mut group.account);
            } else {
                self.group_turns.set_weight(&mut group.account, group.turns.awake_weight());
                self.group_turns.wake(index, &mut group.account);
            }
        }
    }

    /// The group whose turn it is, if the pool's own limits allow one more task.
    pub(crate) fn next_group(&mut self, cx: &mut Context) -> Option<usize> {
        let group = self.group_turns.next()?;
        if let Some(end) = self.hold.holds_until(cx.now) {
            cx.wake_at(end);
            return None;
        }
        if let Some(paid) = self.cost_limit.holds_until(cx.now) {
            self.cost_limit.note_hold(cx.now);
            cx.wake_at(paid);
            self.debt.as_ref()?;
        } else {
            self.debt = None;
        }
        if let Some(token) = self.rate_limit.holds_until(cx.now) {
            self.rate_limit.note_hold(cx.now);
            cx.wake_at(token);
            return None;
        }
        (!self.is_at_max_running(cx)).then_some(group)
    }

    pub(super) fn is_at_max_running(&self, cx: &Context) -> bool {
        cx.settings.max_running.is_some_and(|most| self.in_flight >= most.into())
    }

    /// The group gets no more forwards in this turn.
    pub(crate) fn close_group(&mut self, group: usize) {
        self.group_turns.rest(&mut self.groups[group].account);
    }

    /// Whether the domain's tasks take a token of a rate limit.
    pub(crate) fn is_limited(&self, key: DomainKey) -> bool {
        self.domains[key].rate_limit.is_enforced() || self.rate_limit.is_enforced()
    }

    /// The part of a pack that one of the domain's tasks is expected to take.
    pub(crate) fn time_in_pack(&self, key: DomainKey) -> Option<Micros> {
        let own = &self.domains[key].run_times;
        if own.mean().is_some() { own.in_pack() } else { self.run_times.in_pack() }
    }

    fn usual_run_time(&self, key: DomainKey) -> Micros {
        let usual = self.domains[key].run_times.mean().or(self.run_times.mean());
        usual.unwrap_or(FIRST_ESTIMATE).max(LEAST_CHARGE)
    }

    /// Chooses among the priorities that have a task at hand.
    pub(crate) fn next_rank(&self, key: DomainKey, heads: [bool; 3]) -> Option<usize> {
        let domain = &self.domains[key];
        domain.priorities.next(heads, domain.settings.priority_weights, self.usual_run_time(key))
    }

    /// The priority with this rank has its turn, for `task`. The permit counts once it is granted.
    pub(crate) fn draft_permit(
        &mut self,
        key: DomainKey,
        (rank, heads): (usize, [bool; 3]),
        task: &Task,
        all_slots: impl Fn() -> u64,
        now: Micros,
    ) -> Permit {
        // While a limit of the pool sets the pace, starts or units are what is scarce. So each costs
        // the same: all the worker time that passes between two.
        let units = task.cost();
        let are_units_scarce = self.cost_limit.is_reached(now) || self.cost_limit.is_dear(units);
        let unit_price =
            are_units_scarce.then(|| self.cost_limit.time_for(all_slots().max(1) as f64));
        let start_price = self.rate_limit.is_reached(now).then(|| {
            self.rate_limit.interval().saturating_mul(all_slots().max(1)).min(DEAREST_START)
        });
        let price = start_price.max(unit_price.map(|each| price_of(units, each)));
        let charged = price.unwrap_or_else(|| self.usual_run_time(key)).max(LEAST_CHARGE);
        let (has_token, domain) = (self.is_limited(key), &mut *self.domains[key]);
        domain.priorities.serve(rank, heads, domain.settings.priority_weights, charged);
        Permit {
            domain: key,
            rank,
            group: domain.group,
            units,
            unit_price: unit_price.filter(|_| price > start_price),
            charged,
            is_charge_final: price.is_some(),
            has_token,
            is_start_counted: false,
            has_survived: false,
        }
    }

    /// Takes what the permit lists. The limits' verdicts are observed for a task that `is_new` to
    /// them. Returns whether the forward has to wait until the journal has the spent tokens.
    pub(crate) fn grant(
        &mut self,
        (key, task): (TaskKey, &Task),
        permit: Permit,
        name: &DomainName,
        is_new: bool,
        cx: &mut Context,
    ) -> bool {
        let (owner, units, now) = (permit.domain, permit.units, cx.now);
        self.spend_beside_debt(units, now);
        let (domain, group) = (&mut *self.domains[owner], &mut self.groups[permit.group]);
        group.turns.serve(owner, &mut domain.account, permit.charged);
        self.group_turns.serve(permit.group, &mut group.account, permit.charged);
        domain.breaker.forwarded(now);
        domain.hold.count_start(now);
        self.hold.count_start(now);
        let by_rate =
            [&mut domain.rate_limit, &mut self.rate_limit].map(|it| it.pass(now, task.due_us));
        let by_cost = [&mut domain.cost_limit, &mut self.cost_limit]
            .map(|it| it.pass(now, task.due_us, units));
        if is_new {
            self.observe(by_rate, by_cost, name, cx);
        }
        if self.cost_limit.is_dear(units) {
            self.make_debtor(owner, cx);
        }
        self.count_in(key, permit, cx);
        self.journal_slow_limits(owner, cx)
    }

    /// Each pair has the verdicts of the domain's limit and of the pool's.
    fn observe(
        &mut self,
        by_rate: [Option<Throttling>; 2],
        by_cost: [Option<Throttling>; 2],
        name: &DomainName,
        cx: &mut Context,
    ) {
        let verdicts = || by_rate.into_iter().chain(by_cost).flatten();
        let Some(strictest) = verdicts().max_by_key(|it| (it.throttled, !it.shadow)) else {
            return;
        };
        let (throttled, shadow) = (strictest.throttled, strictest.throttled && strictest.shadow);
        cx.observations.push(Observation::Limiter { domain: name.clone(), throttled, shadow });
        let in_shadow = |pair: [Option<Throttling>; 2]| {
            let verdicts = pair.into_iter().zip([Some(name), None]);
            verdicts.filter_map(|(it, whose)| {
                Some((it.filter(|it| it.shadow)?.throttled, whose.cloned()))
            })
        };
        cx.observations.extend(
            in_shadow(by_rate).map(|(throttled, domain)| Observation::Shadow { domain, throttled }),
        );
        cx.observations.extend(
            in_shadow(by_cost)
                .map(|(throttled, domain)| Observation::CostShadow { domain, throttled }),
        );
        let has_room =
            self.shadowed.len() < MAX_SHADOW_LOG_DOMAINS || self.shadowed.contains_key(name);
        if has_room && verdicts().any(|it| it.shadow && it.throttled) {
            *self.shadowed.entry(name.clone()).or_default() += 1;
        }
    }

    /// For a task that an earlier owner forwarded, and that has run for this long since.
    pub(crate) fn restore_permit(
        &mut self,
        (key, task): (TaskKey, &Task),
        (domain, group): (DomainKey, usize),
        has_token: bool,
        charged: Micros,
        cx: &mut Context,
    ) {
        if has_token {
            self.domains[domain].rate_limit.expect_start(cx.now);
            self.rate_limit.expect_start(cx.now);
        }
        let permit = Permit {
            domain,
            rank: task.priority().rank(),
            group,
            units: task.cost(),
            unit_price: None,
            charged,
            is_charge_final: false,
            has_token,
            is_start_counted: false,
            has_survived: true,
        };
        self.count_in(key, permit, cx);
    }

    fn count_in(&mut self, task: TaskKey, permit: Permit, cx: &mut Context) {
        self.in_flight += 1;
        self.domains[permit.domain].in_flight += 1;
        cx.emit(Event::DomainChanged(permit.domain));
        *self.permits.place(task) = Some(permit);
    }

    /// Returns what the task's permit took, less what was used.
    pub(crate) fn give_back(&mut self, task: TaskKey, usage: PermitUse, cx: &mut Context) {
        let Permit { domain, has_token, is_start_counted, is_charge_final, unit_price, .. } =
            self.permits[task];
        match usage {
            PermitUse::Unstarted => {
                self.charge(task, 0);
                self.settle_units(task, 0.0, cx);
                if has_token {
                    self.rate_limit.refund(is_start_counted);
                    self.domains[domain].rate_limit.refund(is_start_counted);
                    self.journal_slow_limits(domain, cx);
                }
            }
            PermitUse::Unknown => self.count_start(task, cx.now, cx),
            PermitUse::Ran(end, timing, units) => {
                let has_completed = end == AttemptEnd::Completed;
                let least = if has_completed { LEAST_CHARGE } else { LEAST_CHARGE_FOR_FAILURE };
                if let Some(each) = unit_price {
                    self.charge(task, price_of(units, each).max(least));
                } else if !is_charge_final {
                    self.charge(task, timing.run_us.max(least));
                }
                self.settle_units(task, units, cx);
                self.count_start(task, timing.latest_start, cx);
                if usage.whole_run_time().is_some() {
                    self.measure(domain, timing, cx.now);
                }
            }
        }
        self.permits.remove(task);
        self.in_flight -= 1;
        self.domains[domain].in_flight -= 1;
        cx.emit(Event::DomainChanged(domain));
    }

    /// Brings what the cost limits were charged for this attempt to `used`.
    fn settle_units(&mut self, task: TaskKey, used: f64, cx: &mut Context) {
        let (key, more) = (self.permits[task].domain, used - self.permits[task].units);
        if more == 0.0 {
            return;
        }
        cx.changes
            .domains
            .extend(self.domains[key].cost_limit.correct(cx.now, more).then_some(key));
        // One wild report must not slow every domain for years. Its own domain waits that out.
        let most = self.cost_limit.two_periods_or(LONGEST_SHARED_DEBT);
        if more > most {
            let time = (self.cost_limit.time_for(more) as Micros).min(MAX_DELAY_MS * MILLISECOND);
            self.hold(Some(key), cx.now + time, cx);
        }
        cx.changes.pool |= self.cost_limit.correct(cx.now, more.min(most));
        // Otherwise any number of domains could each add an overrun to a debt that is not theirs.
        if more > 0.0 && !self.owes(key) {
            self.spend_beside_debt(more.min(most), cx.now);
        }
        if self.cost_limit.is_dear(more) {
            self.make_debtor(key, cx);
        }
    }

    fn measure(&mut self, key: DomainKey, timing: Timing, now: Micros) {
        let (domain, run_us) = (&mut *self.domains[key], timing.run_us);
        self.run_times.add(run_us);
        domain.run_times.add(run_us);
        if let Some(taken) = timing.taken.filter(|_| run_us < LONG) {
            domain.habits.seemed_to_run(now, now.saturating_sub(taken));
        }
        domain.habits.ended(now, timing.forwarded, run_us, &mut self.groups[domain.group].reserve);
        domain.breaker.ended_well(run_us);
    }

    /// Brings what the task's domain was charged for this attempt to `total`.
    pub(super) fn charge(&mut self, task: TaskKey, total: Micros) {
        let Permit { domain: key, rank, group, charged, .. } = &mut self.permits[task];
        let change = total.cast_signed() - std::mem::replace(charged, total).cast_signed();
        let domain = &mut *self.domains[*key];
        if change != 0 && domain.group == *group {
            self.groups[*group].turns.charge(*key, &mut domain.account, change);
            domain.priorities.charge(*rank, domain.settings.priority_weights, change);
        }
    }

    /// Whether the task holds a token of a rate limit, and may yet start.
    pub(crate) fn awaits_start(&self, task: TaskKey) -> bool {
        self.permits[task].has_token && !self.permits[task].is_start_counted
    }

    /// Tells the rate limits that the task started no later than `latest`.
    pub(crate) fn count_start(&mut self, task: TaskKey, latest: Micros, cx: &mut Context) {
        if !self.awaits_start(task) {
            return;
        }
        self.permits[task].is_start_counted = true;
        cx.changes.tasks.push(task);
        let key = self.permits[task].domain;
        self.rate_limit.count_start(latest);
        self.domains[key].rate_limit.count_start(latest);
        cx.changes.pool |= self.rate_limit.is_bunched(cx.now);
        cx.changes.domains.extend(self.domains[key].rate_limit.is_bunched(cx.now).then_some(key));
    }

    /// Puts the limits that a crash must not forget in the present batch. Returns whether there are any.
    fn journal_slow_limits(&self, key: DomainKey, cx: &mut Context) -> bool {
        let domain = &self.domains[key];
        let of_domain =
            domain.rate_limit.needs_journal() || domain.cost_limit.needs_journal(cx.now);
        let of_pool = self.rate_limit.needs_journal() || self.cost_limit.needs_journal(cx.now);
        cx.changes.domains.extend(of_domain.then_some(key));
        cx.changes.pool |= of_pool;
        of_domain || of_pool
    }

    pub(crate) fn has_shadowed(&self) -> bool {
        !self.shadowed.is_empty()
    }

    pub(crate) fn log_shadow_limits(&mut self, pool: &str) {
        for (domain, tasks) in std::mem::take(&mut self.shadowed) {
            tracing::info!(%pool, %domain, tasks, "a shadow rate limit or cost limit would have throttled tasks");
        }
    }

    pub(crate) fn shrink_permits(&mut self) {
        self.permits.shrink();
    }
}

fn price_of(units: f64, each: f64) -> Micros {
    ((units * each) as Micros).min(DEAREST_TASK)
}
