//! What happens because time passes: delays, deadlines, timeouts, running charges and forgetting.

use std::collections::BTreeMap;

use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::{Name, status::AttemptEnd};

use super::{Owner, attempts::Report};
use crate::held::{State, TaskKey};

const WATCH_EVERY: Micros = 50 * MILLISECOND;
/// A watch over many running tasks is spaced out to this much for each.
const WATCH_COST: Micros = 20;
const TIDY_EVERY: Micros = SECOND;
/// An SDK worker enforces the timeout itself, and has this long to say so.
const SDK_GRACE: Micros = 2 * SECOND;
/// After a break in its ownership, an owner first reads the outcomes that have piled up.
const CATCH_UP: Micros = 2 * SECOND;
/// A forward that expired is reported within this, so one that is not has really started.
const SURELY_STARTED: Micros = 300 * MILLISECOND;
/// Whatever has left a delay tier is read within this, by an owner that has been there as long.
const SURELY_BACK: Micros = 600 * SECOND;
const FORGET_RECOVERED: Micros = 60 * SECOND;
const FREE_MOVES_PER_TIDY: u64 = 20_000;
const LONGEST_LANE_CHECK: Micros = 300 * SECOND;
const SHADOW_LOG_EVERY: Micros = 10 * SECOND;
const SHADOW_LOG_DOMAINS: usize = 20;

#[derive(Debug)]
pub(super) struct Timers {
    began: Micros,
    next_watch: Micros,
    next_tidy: Micros,
    next_lane_check: Micros,
    /// No waiting task has an earlier deadline.
    deadline: Option<Micros>,
    swept: Micros,
    timeouts_from: Micros,
    shadowed: BTreeMap<Name, u64>,
    next_shadow_log: Micros,
}

impl Timers {
    pub(super) fn new(now: Micros) -> Self {
        Self {
            began: now,
            next_watch: now,
            next_tidy: now,
            next_lane_check: now + 5 * SECOND,
            deadline: None,
            swept: 0,
            timeouts_from: now + CATCH_UP,
            shadowed: BTreeMap::new(),
            next_shadow_log: now,
        }
    }

    pub(super) fn note_deadline(&mut self, deadline: Option<Micros>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    pub(super) fn note_shadow(&mut self, domain: &Name) {
        if self.shadowed.len() < SHADOW_LOG_DOMAINS || self.shadowed.contains_key(domain) {
            *self.shadowed.entry(domain.clone()).or_default() += 1;
        }
    }
}

impl Owner {
    pub(super) fn keep_time(&mut self) {
        self.wake_sleepers();
        if self
            .upkeep
            .deadline
            .is_some_and(|deadline| self.now > deadline.max(self.upkeep.swept + WATCH_EVERY))
        {
            self.expire_waiting();
        }
        if !self.tickets.is_empty() && self.now >= self.upkeep.next_watch {
            self.upkeep.next_watch =
                self.now + WATCH_EVERY.max(WATCH_COST * self.tickets.len() as Micros);
            self.watch_running();
        }
        if self.now >= self.upkeep.next_tidy
            || (!self.is_idle() && self.upkeep.next_tidy > self.now + TIDY_EVERY)
        {
            self.upkeep.next_tidy =
                self.now + if self.is_idle() { self.idle_period } else { TIDY_EVERY };
            self.tidy();
        }
        self.signal_stops();
    }

    /// Call it late in a turn, which may have added to any of these.
    pub(super) fn set_alarms(&mut self) {
        let alarms = [
            self.sleepers.first().map(|&(wake, _)| wake),
            self.upkeep
                .deadline
                .map(|deadline| deadline.max(self.upkeep.swept + WATCH_EVERY).saturating_add(1)),
            Some(self.upkeep.next_watch).filter(|_| !self.tickets.is_empty()),
            Some(self.upkeep.next_tidy),
        ];
        self.wake = alarms.into_iter().flatten().fold(self.wake, Micros::min);
    }

    fn expire_waiting(&mut self) {
        let overdue = self.find(|held| held.run().is_none() && held.is_overdue(self.now));
        self.loosen(&overdue);
        overdue.into_iter().for_each(|key| self.expire(key));
        let waiting = self.tasks.iter().filter(|(_, held)| held.run().is_none());
        self.upkeep.deadline = waiting.filter_map(|(_, held)| held.task.deadline_us).min();
        self.upkeep.swept = self.now;
    }

    fn watch_running(&mut self) {
        // While the broker is away or in alarm, no worker can report either.
        if !self.journal.may_dispatch(self.now) {
            self.upkeep.timeouts_from = self.now + CATCH_UP;
        }
        let mut keys: Vec<TaskKey> = self.tickets.values().copied().collect();
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.watch(key));
    }

    fn watch(&mut self, key: TaskKey) {
        let Some(mut run) = self.tasks[key].run().cloned() else { return };
        let Some(start) = run.start else { return };
        let so_far = self.now.saturating_sub(start.likely);
        if so_far > run.charged {
            self.charge(key, &mut run, so_far);
        }
        if self.now > start.certain + SURELY_STARTED {
            // An SDK worker's heartbeat tells the run time apart from time spent on the way.
            if !self.outlet(run.outlet).is_packed() {
                self.domains[self.tasks[key].domain].note_still_running(so_far);
            }
            self.report_start(key, &mut run, start.likely);
        }
        // An SDK worker says when it starts. A plain one is taken to start what it has.
        if !self.outlet(run.outlet).is_packed() {
            self.count_start(key, &mut run, start.certain);
        }
        let grace = if self.outlet(run.outlet).is_packed() { SDK_GRACE } else { 0 };
        let (ran, silent) =
            (self.now.saturating_sub(start.certain), self.now.saturating_sub(run.last_sign));
        self.tasks[key].state = State::Forwarded(run);
        let reason = if self.now < self.upkeep.timeouts_from {
            return;
        } else if self
            .settings
            .timeout
            .is_some_and(|timeout| ran > micros(timeout).saturating_add(grace))
        {
            self.timeout_reason()
        } else if silent > micros(self.settings.heartbeat_timeout) {
            format!(
                "its worker was silent for the heartbeat_timeout of {:?}",
                self.settings.heartbeat_timeout
            )
        } else {
            return;
        };
        self.abandon(key);
        self.retry(key, Report::of(AttemptEnd::TimedOut, &reason), None);
    }

    fn tidy(&mut self) {
        let (now, age) = (self.now, self.now - self.upkeep.began);
        self.memory.move_debt = self.memory.move_debt.saturating_sub(FREE_MOVES_PER_TIDY);
        self.groups.iter_mut().for_each(|group| group.forget_silent_workers(now));
        self.forget_domains(if age > SURELY_BACK { now - SURELY_BACK } else { 0 });
        if age > FORGET_RECOVERED {
            self.recovered = Default::default();
        }
        // A dead owner's connection can hold a lane's message for a while after the pool has moved on.
        if now >= self.upkeep.next_lane_check {
            self.upkeep.next_lane_check = now + age.min(LONGEST_LANE_CHECK);
            self.lanes.iter_mut().for_each(|lane| lane.unsure |= lane.tasks == 0);
        }
        if now >= self.upkeep.next_shadow_log && !self.upkeep.shadowed.is_empty() {
            self.upkeep.next_shadow_log = now + SHADOW_LOG_EVERY;
            for (domain, tasks) in std::mem::take(&mut self.upkeep.shadowed) {
                tracing::info!(pool = %self.pool, %domain, tasks, "a shadow rate limit would have throttled tasks");
            }
        }
        if self.is_idle() {
            self.tasks.shrink_to_fit();
            self.tickets.shrink_to_fit();
        }
    }

    fn forget_domains(&mut self, surely_back: Micros) {
        let mut cancel_marks = 0;
        self.domains.retain(|key, domain| {
            if domain.expire(self.now, surely_back) {
                self.unwritten.domains.insert(key);
            }
            cancel_marks += domain.cancels.len();
            let forget = domain.is_forgettable(self.now) && !self.unwritten.domains.contains(&key);
            if forget {
                self.domain_keys.remove(&domain.name);
            }
            !forget
        });
        self.commands.cancel_marks = cancel_marks;
        if self.domains.capacity() > 4 * self.domains.len() + 64 {
            self.domains.shrink_to_fit();
            self.domain_keys.shrink_to_fit();
            self.token_timers.shrink_to_fit();
        }
    }
}
