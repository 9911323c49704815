//! Whose turn it is. This part shares worker time between groups, domains and priorities, and applies
//! pauses, holds, limits and the reserve. It gives a permit for each forward, and settles the domain's
//! account when the permit comes back. It knows of tasks and workers only what it is told.

mod cost_limit;
mod debt;
mod holds;
mod limits;
mod permits;
mod reserve;
mod running;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
};

use tds_config::DomainSettings;
use tds_scheduler::{
    Account, Breaker, FairQueue, Habits, Hold, Micros, PriorityShare, Reserve, RunTimes, SECOND,
    Spent,
};
use tds_wire::{DomainName, status::WaitReason};

use self::{cost_limit::CostLimiter, debt::Debt, permits::Permit};
pub(crate) use self::{debt::Funds, permits::PermitUse};
use crate::{
    context::{Context, Event},
    keys::{DomainKey, Table},
    rate_limit::RateLimiter,
    record::{DomainRecord, PoolRecord},
};

/// A slow read of a lane takes about this long.
const SLOW_READ: Micros = SECOND / 2;
/// A limit with fewer tokens than this in a slow read of a lane loses little by one.
const FAST_LIMIT: u64 = 10;

#[derive(Debug, Default)]
pub(crate) struct Scheduling {
    domains: Table<Box<Domain>>,
    groups: Vec<Group>,
    /// The groups take turns too, which matters when a limit of the whole pool binds.
    group_turns: FairQueue,
    /// The permit of each task in flight, and how many there are.
    permits: Table<Permit>,
    in_flight: u64,
    wake_ups: BinaryHeap<Reverse<(Micros, DomainKey)>>,
    paused: bool,
    hold: Hold,
    rate_limit: RateLimiter,
    cost_limit: CostLimiter,
    debt: Option<Debt>,
    run_times: RunTimes,
    /// How many domains are kept because they are quiet.
    remembered: usize,
    /// How many tasks of each domain a shadow limit would have throttled since that was last logged.
    shadowed: BTreeMap<DomainName, u64>,
}

#[derive(Debug)]
struct Domain {
    settings: Arc<DomainSettings>,
    group: usize,
    account: Account,
    priorities: PriorityShare,
    run_times: RunTimes,
    rate_limit: RateLimiter,
    cost_limit: CostLimiter,
    /// When it last added to the pool's [`Debt`].
    owes_since: Micros,
    hold: Hold,
    breaker: Breaker,
    habits: Habits,
    paused: bool,
    in_flight: u32,
    /// It starts no task before then.
    rests_until: Micros,
    /// When it will be reconsidered.
    wake_up: Option<Micros>,
    /// What it adds to its group's counts of the same names.
    untrusted: u32,
    is_quiet: bool,
    /// What the journal has as its `quiet_since`. If that is anything, it is kept while it is quiet.
    quiet_since: Micros,
    /// How long its running tasks have run on average, as of the last survey.
    running_for: Micros,
}

#[derive(Debug)]
struct Group {
    turns: FairQueue,
    account: Account,
    reserve: Reserve,
    /// The tasks in flight of its domains that may not take the last slots.
    untrusted: u32,
    quiet_domains: usize,
    /// Its tasks that have been running for a while, as of the last survey.
    lasting: u32,
}

impl Domain {
    /// Which of its own limits keeps it from starting a task.
    fn blocker(&self, now: Micros) -> Option<WaitReason> {
        if self.paused {
            Some(WaitReason::Paused)
        } else if self.hold.holds_until(now).is_some() {
            Some(WaitReason::Hold)
        } else if self.settings.max_running.is_some_and(|most| self.in_flight >= most) {
            Some(WaitReason::MaxRunning)
        } else if self.breaker.holds_until(now).is_some() {
            Some(WaitReason::WorkerDeaths)
        } else if self.cost_limit.holds_until(now).is_some() {
            Some(WaitReason::CostLimit)
        } else {
            self.rate_limit.holds_until(now).map(|_| WaitReason::RateLimit)
        }
    }

    fn may_start(&self, now: Micros) -> bool {
        self.blocker(now).is_none() && now >= self.rests_until
    }
}

impl Scheduling {
    pub(crate) fn new(record: &PoolRecord, cx: &Context) -> Self {
        let spent = record.spent.unwrap_or_default().into();
        let rate_limit = RateLimiter::new(cx.settings.rate_limit, spent, cx.now);
        let spent_units = record.spent_units.unwrap_or_default().into();
        let cost_limit = CostLimiter::new(cx.settings.cost_limit, spent_units, cx.now);
        let (paused, hold) = (record.paused, Hold::until(record.held_until));
        Self { paused, hold, rate_limit, cost_limit, ..Self::default() }
    }

    /// Follows the pool's settings. Groups are numbered from 0, and none is ever removed.
    pub(crate) fn configure(&mut self, groups: usize, cx: &Context) {
        self.rate_limit.configure(cx.settings.rate_limit, cx.now);
        self.cost_limit.configure(cx.settings.cost_limit, cx.now);
        self.groups.resize_with(groups, || Group {
            turns: FairQueue::default(),
            account: Account::new(1.0),
            reserve: Reserve::default(),
            untrusted: 0,
            quiet_domains: 0,
            lasting: 0,
        });
    }

    pub(crate) fn add_domain(
        &mut self,
        key: DomainKey,
        settings: &Arc<DomainSettings>,
        group: usize,
        now: Micros,
    ) {
        *self.domains.place(key) = Some(Box::new(Domain {
            settings: settings.clone(),
            group,
            account: Account::new(settings.weight),
            priorities: PriorityShare::default(),
            run_times: RunTimes::default(),
            rate_limit: RateLimiter::new(settings.rate_limit, Spent::default(), now),
            cost_limit: CostLimiter::new(settings.cost_limit, Spent::default(), now),
            owes_since: 0,
            hold: Hold::default(),
            breaker: Breaker::default(),
            habits: Habits::default(),
            paused: false,
            in_flight: 0,
            rests_until: 0,
            wake_up: None,
            untrusted: 0,
            is_quiet: false,
            quiet_since: 0,
            running_for: 0,
        }));
    }

    pub(crate) fn configure_domain(
        &mut self,
        key: DomainKey,
        settings: &Arc<DomainSettings>,
        group: usize,
        cx: &mut Context,
    ) {
        let domain = &mut *self.domains[key];
        domain.settings = settings.clone();
        domain.rate_limit.configure(settings.rate_limit, cx.now);
        domain.cost_limit.configure(settings.cost_limit, cx.now);
        let present = &mut self.groups[domain.group];
        present.turns.set_weight(&mut domain.account, settings.weight);
        if group != domain.group {
            present.recount(domain, 0, false);
            present.turns.rest(&mut domain.account);
            // Usage is comparable only within a group.
            (domain.group, domain.account) = (group, Account::new(settings.weight));
        }
        cx.emit(Event::DomainChanged(key));
    }

    pub(crate) fn remove_domain(&mut self, key: DomainKey) {
        if let Some(mut domain) = self.domains.remove(key) {
            self.groups[domain.group].recount(&mut domain, 0, false);
        }
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
        self.wake_ups.shrink_to_fit();
    }

    /// Wakes the domain or lets it rest. `has_task` says that one of those `waiting` could go now.
    pub(crate) fn reconsider(&mut self, key: DomainKey, has_task: bool, waiting: u64, now: Micros) {
        let domain = &mut *self.domains[key];
        let turns = &mut self.groups[domain.group].turns;
        if has_task && domain.may_start(now) {
            turns.wake(key, &mut domain.account);
        } else {
            turns.rest(&mut domain.account);
        }
        let (token, units) =
            (domain.rate_limit.holds_until(now), domain.cost_limit.holds_until(now));
        let others = domain.breaker.holds_until(now).max(domain.hold.holds_until(now));
        let free_at = token.max(units).max(others).unwrap_or(0).max(domain.rests_until);
        if waiting > 0 && free_at > now {
            token.into_iter().for_each(|_| domain.rate_limit.note_hold(now));
            units.into_iter().for_each(|_| domain.cost_limit.note_hold(now));
            self.set_wake_up(key, free_at);
        }
        self.update_habits(key, waiting, now);
    }

    fn set_wake_up(&mut self, key: DomainKey, moment: Micros) {
        if self.domains[key].wake_up.is_none_or(|wake_up| moment < wake_up) {
            self.domains[key].wake_up = Some(moment);
            self.wake_ups.push(Reverse((moment, key)));
        }
    }

    pub(crate) fn next_wake_up(&self) -> Option<Micros> {
        self.wake_ups.peek().map(|&Reverse((moment, _))| moment)
    }

    pub(crate) fn wake_due_domains(&mut self, cx: &mut Context) {
        while self.next_wake_up().is_some_and(|moment| moment <= cx.now)
            && let Some(Reverse((moment, key))) = self.wake_ups.pop()
        {
            if self
                .domains
                .get_mut(key)
                .and_then(|it| it.wake_up.take_if(|it| *it == moment))
                .is_some()
            {
                cx.emit(Event::DomainChanged(key));
            }
        }
    }

    pub(crate) fn has_wake_up(&self, key: DomainKey) -> bool {
        self.domains[key].wake_up.is_some()
    }

    /// Pauses or resumes a domain, or with none the whole pool.
    pub(crate) fn set_paused(&mut self, domain: Option<DomainKey>, paused: bool, cx: &mut Context) {
        let Some(key) = domain else { return (self.paused, cx.changes.pool) = (paused, true) };
        self.domains[key].paused = paused;
        cx.changes.domains.insert(key);
        cx.emit(Event::DomainChanged(key));
    }

    pub(crate) fn is_paused(&self, domain: Option<DomainKey>) -> bool {
        domain.map_or(self.paused, |key| self.domains[key].paused)
    }

    pub(crate) fn rest_until(&mut self, key: DomainKey, moment: Micros, cx: &mut Context) {
        self.domains[key].rests_until = moment;
        cx.emit(Event::DomainChanged(key));
    }

    /// What is known of the domain's part in the deaths of workers.
    pub(crate) fn breaker(&self, key: DomainKey) -> &Breaker {
        &self.domains[key].breaker
    }

    /// One of the domain's tasks has killed a worker, this long after its forward.
    pub(crate) fn count_killing(&mut self, key: DomainKey, age: Micros, cx: &mut Context) {
        if let Some(domain) = self.domains.get_mut(key) {
            domain.breaker.killed_a_worker(cx.now, age);
            cx.emit(Event::DomainChanged(key));
        }
    }

    /// Charges the domain for worker time that it has cost the others.
    pub(crate) fn charge_domain(&mut self, key: DomainKey, time: Micros) {
        if let Some(domain) = self.domains.get_mut(key) {
            self.groups[domain.group].turns.charge(key, &mut domain.account, time.cast_signed());
        }
    }

    pub(crate) fn group_of(&self, key: DomainKey) -> usize {
        self.domains[key].group
    }

    /// Whether one of the group's domains has a task that it may start.
    pub(crate) fn has_work(&self, group: usize) -> bool {
        !self.groups[group].turns.is_empty()
    }

    pub(crate) fn in_flight(&self, key: DomainKey) -> u64 {
        self.domains[key].in_flight.into()
    }

    pub(crate) fn is_blocked(&self, key: DomainKey, now: Micros) -> bool {
        self.domains[key].blocker(now).is_some()
    }

    /// What the domain's rate limit lets pass during a slow read of a lane, if a fast one sets its pace.
    pub(crate) fn paced_tasks(&self, key: DomainKey, now: Micros) -> usize {
        let domain = &self.domains[key];
        if !domain.rate_limit.is_reached(now) {
            return 0;
        }
        let tokens = SLOW_READ / domain.rate_limit.interval().max(1);
        let has_no_other = domain.blocker(now).is_none_or(|it| it == WaitReason::RateLimit);
        if tokens >= FAST_LIMIT && has_no_other { tokens as usize } else { 0 }
    }

    /// Tells the journal of every limit that has spent tokens, for the next owner.
    pub(crate) fn journal_all_limits(&self, cx: &mut Context) {
        let has_spent =
            |it: &Domain| it.rate_limit.owed(cx.now).or(it.cost_limit.owed(cx.now)).is_some();
        let spent = self.domains.iter().filter(|(_, domain)| has_spent(domain));
        cx.changes.domains.extend(spent.map(|(key, _)| key));
        cx.changes.pool = true;
    }

    pub(crate) fn describe_pool(&self, record: &mut PoolRecord, now: Micros) {
        (record.paused, record.spent) = (self.paused, Some(self.rate_limit.spent(now).into()));
        record.spent_units = self.cost_limit.owed(now).map(Into::into);
        record.held_until = self.hold.end(now).unwrap_or(0);
    }

    pub(crate) fn describe_domain(&self, key: DomainKey, record: &mut DomainRecord, now: Micros) {
        let domain = &self.domains[key];
        (record.paused, record.quiet_since) = (domain.paused, domain.quiet_since);
        record.spent = domain.rate_limit.owed(now).map(Into::into);
        record.spent_units = domain.cost_limit.owed(now).map(Into::into);
        (record.held_until, record.owes) = (domain.hold.end(now).unwrap_or(0), self.owes(key));
    }

    pub(crate) fn restore_domain(
        &mut self,
        key: DomainKey,
        record: &DomainRecord,
        cx: &mut Context,
    ) {
        let (now, spent_units) = (cx.now, record.spent_units.unwrap_or_default().into());
        let (domain, spent) = (&mut self.domains[key], record.spent.unwrap_or_default().into());
        (domain.paused, domain.quiet_since) = (record.paused, record.quiet_since);
        domain.rate_limit = RateLimiter::new(domain.settings.rate_limit, spent, now);
        domain.habits = Habits::quiet_since(record.quiet_since);
        domain.cost_limit = CostLimiter::new(domain.settings.cost_limit, spent_units, now);
        domain.hold = Hold::until(record.held_until);
        self.remembered += usize::from(record.quiet_since > 0);
        if record.owes {
            self.make_debtor(key, cx);
        }
    }

    /// `has_task` is as for [`Self::reconsider`]. Returns the tasks that have a permit.
    pub(crate) fn check(&self, has_task: impl Fn(DomainKey) -> bool, now: Micros) -> Vec<usize> {
        let mut in_flight = Table::<u32>::default();
        for (_, permit) in self.permits.iter() {
            *in_flight.place(permit.domain).get_or_insert_default() += 1;
        }
        let (mut counts, mut remembered) = (vec![(0, 0); self.groups.len()], 0);
        for (key, domain) in self.domains.iter() {
            assert_eq!(domain.in_flight, in_flight.get(key).copied().unwrap_or(0));
            let is_awake = domain.account.is_awake();
            assert!(has_task(key) || !is_awake, "domain {key} is awake with no task");
            let could_start = has_task(key) && domain.may_start(now);
            assert!(!could_start || is_awake || domain.wake_up.is_some(), "{key} was left asleep");
            counts[domain.group].0 += domain.untrusted;
            counts[domain.group].1 += usize::from(domain.is_quiet);
            remembered += usize::from(domain.quiet_since > 0);
        }
        assert!(self.groups.iter().map(|it| (it.untrusted, it.quiet_domains)).eq(counts));
        assert!(remembered == self.remembered && remembered <= reserve::MAX_REMEMBERED);
        let tasks = Vec::from_iter(self.permits.iter().map(|(task, _)| task));
        assert_eq!(tasks.len() as u64, self.in_flight);
        tasks
    }
}

#[cfg(test)]
mod tests;
