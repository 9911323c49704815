//! When each of the pool's schedules ticks next, and what became of its last tick. A tick is
//! journaled in the same batch as its task, so a successor makes it again only if it has neither.
//!
//! All times here are UTC.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tds_config::{Overlap, Schedule, ScheduleId};
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    DomainName,
    record::{Status, Uid},
};

use crate::{
    context::Context,
    record::{Change, TickRecord},
};

/// A tick that is later than this was missed in an outage, and only the latest such tick runs.
const LONGEST_FAILOVER: Micros = 30 * SECOND;
/// A restart that takes no longer than this is no outage either.
const QUICK_RESTART: Micros = 2 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Schedules {
    states: BTreeMap<ScheduleId, State>,
    /// By moment, and then by each schedule's number in its domain, so that domains take turns.
    alarms: BTreeSet<(Micros, u32, ScheduleId)>,
    domains: BTreeMap<DomainName, Counts>,
    /// Since when this dispatcher has been there to take the pool.
    present_since: Micros,
}

#[derive(Debug, Default)]
struct Counts {
    schedules: u32,
    unfinished: u32,
}

#[derive(Debug)]
struct State {
    schedule: Arc<Schedule>,
    number: u32,
    /// No tick up to this moment is owed.
    done_until: Micros,
    last: Option<LastTask>,
    skipped: u64,
    /// How late its last task was submitted. That task has this much longer before a tick is skipped.
    lag: Micros,
    alarm: Option<Micros>,
}

#[derive(Clone, Copy, Debug)]
struct LastTask {
    tick: Micros,
    uid: Uid,
    status: Option<Status>,
}

/// What became of a schedule's ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    /// The last tick that had a task, and how that ended unless it is unfinished.
    pub last: Option<(Micros, Option<Status>)>,
    pub skipped: u64,
}

#[derive(Debug)]
pub(crate) enum Tick {
    /// Submit its task for this moment, after a call of [`Schedules::begin`].
    Runs(Arc<Schedule>, Micros),
    Skipped(DomainName),
}

impl State {
    fn is_unfinished(&self) -> bool {
        self.last.is_some_and(|last| last.status.is_none())
    }

    fn skips(&self) -> bool {
        self.is_unfinished() && self.schedule.overlap == Overlap::Skip
    }

    fn record(&self) -> TickRecord {
        TickRecord {
            done_until: self.done_until,
            last_tick: self.last.map_or(0, |last| last.tick),
            uid: self.last.map(|last| last.uid),
            status: self
                .last
                .and_then(|last| last.status)
                .map(|it| it.to_string())
                .unwrap_or_default(),
            skipped: self.skipped,
            next_tick: self.schedule.next_after(self.done_until),
            ..TickRecord::removing(&self.schedule.id)
        }
    }
}

impl Schedules {
    pub(crate) fn new(present_since: Micros) -> Self {
        Self { present_since, ..Self::default() }
    }

    /// Takes a schedule's state out of the counts and alarms.
    fn take(&mut self, id: &ScheduleId) -> Option<State> {
        let state = self.states.remove(id)?;
        state
            .alarm
            .into_iter()
            .for_each(|at| _ = self.alarms.remove(&(at, state.number, id.clone())));
        let counts = self.domains.get_mut(&id.domain)?;
        counts.schedules -= 1;
        counts.unfinished -= u32::from(state.is_unfinished());
        if counts.schedules == 0 {
            self.domains.remove(&id.domain);
        }
        Some(state)
    }

    fn put(&mut self, mut state: State) {
        let id = state.schedule.id.clone();
        let counts = self.domains.entry(id.domain.clone()).or_default();
        counts.schedules += 1;
        counts.unfinished += u32::from(state.is_unfinished());
        let lag = if state.skips() { state.lag } else { 0 };
        state.alarm = state.schedule.next_after(state.done_until).map(|tick| tick + lag);
        self.alarms.extend(state.alarm.map(|at| (at, state.number, id.clone())));
        self.states.insert(id, state);
    }

    fn put_and_journal(&mut self, state: State, cx: &mut Context) {
        cx.changes.records.push(Change::Tick(state.record()));
        self.put(state);
    }

    fn new_state(&self, schedule: &Arc<Schedule>, done_until: Micros) -> State {
        let number = self.domains.get(&schedule.id.domain).map_or(0, |counts| counts.schedules);
        State {
            schedule: schedule.clone(),
            number,
            done_until,
            last: None,
            skipped: 0,
            lag: 0,
            alarm: None,
        }
    }

    /// A schedule has been added or changed, or with `None` removed.
    pub(crate) fn configure(
        &mut self,
        id: &ScheduleId,
        schedule: Option<&Arc<Schedule>>,
        cx: &mut Context,
    ) {
        let earlier = self.take(id);
        let Some(schedule) = schedule else {
            return cx.changes.records.push(Change::Tick(TickRecord::removing(id)));
        };
        let since = schedule.since.unwrap_or(cx.utc_now());
        let state = match earlier {
            None => self.new_state(schedule, since),
            Some(earlier) => {
                let has_same_ticks = earlier.schedule.has_same_ticks(schedule);
                let done_until = earlier.done_until.max(if has_same_ticks { 0 } else { since });
                State { schedule: schedule.clone(), done_until, ..earlier }
            }
        };
        self.put_and_journal(state, cx);
    }

    /// `lease` is when this owner can begin to dispatch.
    pub(crate) fn restore(
        &mut self,
        schedule: &Arc<Schedule>,
        record: Option<&TickRecord>,
        lease: Micros,
        cx: &mut Context,
    ) {
        let Some(record) = record else { return self.configure(&schedule.id, Some(schedule), cx) };
        let has_changed = schedule.next_after(record.done_until) != record.next_tick;
        let since = schedule.since.or(has_changed.then(|| cx.utc_now()));
        let done_until = record.done_until.max(since.unwrap_or(0));
        let last = record.uid.map(|uid| LastTask {
            tick: record.last_tick,
            uid,
            status: Status::parse(&record.status),
        });
        let lag = lease.saturating_sub(done_until).min(LONGEST_FAILOVER / 4);
        self.put(State {
            last,
            skipped: record.skipped,
            lag,
            ..self.new_state(schedule, done_until)
        });
    }

    pub(crate) fn next_alarm(&self) -> Option<Micros> {
        self.alarms.first().map(|&(moment, ..)| moment)
    }

    /// The next tick that is due.
    pub(crate) fn tick(&mut self, cx: &mut Context) -> Option<Tick> {
        let now = cx.utc_now();
        let id = self.alarms.first().filter(|(moment, ..)| *moment <= now)?.2.clone();
        let mut state = self.take(&id)?;
        let first = state.schedule.next_after(state.done_until).unwrap_or(now);
        let outage_end = if first + LONGEST_FAILOVER < now {
            Some(now)
        } else {
            Some(self.present_since).filter(|&since| first + QUICK_RESTART < since)
        };
        let tick =
            outage_end.and_then(|end| state.schedule.latest_by(end)).unwrap_or(first).max(first);
        state.done_until = tick;
        let outcome = if state.skips() {
            state.skipped += 1;
            Tick::Skipped(id.domain)
        } else {
            Tick::Runs(state.schedule.clone(), tick)
        };
        self.put_and_journal(state, cx);
        Some(outcome)
    }

    /// The task with this uid is submitted for a tick.
    pub(crate) fn begin(&mut self, id: &ScheduleId, tick: Micros, uid: Uid, cx: &mut Context) {
        if let Some(state) = self.take(id) {
            let lag = cx.utc_now().saturating_sub(tick).min(LONGEST_FAILOVER / 4);
            self.put_and_journal(
                State { last: Some(LastTask { tick, uid, status: None }), lag, ..state },
                cx,
            );
        }
    }

    /// One of the schedule's tasks is over.
    pub(crate) fn finish(&mut self, id: &ScheduleId, uid: Uid, status: Status, cx: &mut Context) {
        let is_last = self
            .states
            .get(id)
            .and_then(|it| it.last)
            .is_some_and(|it| it.uid == uid && it.status.is_none());
        if is_last && let Some(mut state) = self.take(id) {
            state.last.iter_mut().for_each(|last| last.status = Some(status));
            self.put_and_journal(state, cx);
        }
    }

    /// Some of the domain's tasks are lost, and its schedules must not wait for them for ever.
    pub(crate) fn give_up_on_unfinished(&mut self, domain: &DomainName, cx: &mut Context) {
        if self.has_unfinished(domain) {
            let is_own = |(id, _): &(&ScheduleId, _)| id.domain == *domain;
            let among = ScheduleId { domain: domain.clone(), name: domain.clone() };
            let before = self.states.range(..&among).rev().take_while(is_own);
            let own = before.chain(self.states.range(&among..).take_while(is_own));
            for (id, last) in
                Vec::from_iter(own.filter_map(|(id, it)| Some((id.clone(), it.last?))))
            {
                self.finish(&id, last.uid, Status::Failed, cx);
            }
        }
    }

    pub(crate) fn has_unfinished(&self, domain: &DomainName) -> bool {
        self.domains.get(domain).is_some_and(|counts| counts.unfinished > 0)
    }

    pub(crate) fn ticks(&self, id: &ScheduleId) -> Option<Ticks> {
        let state = self.states.get(id)?;
        Some(Ticks {
            last: state.last.map(|last| (last.tick, last.status)),
            skipped: state.skipped,
        })
    }

    /// The first schedule after this one, with its record.
    pub(crate) fn describe_after(
        &self,
        id: Option<&ScheduleId>,
    ) -> Option<(ScheduleId, TickRecord)> {
        use std::ops::Bound::{Excluded, Unbounded};
        let (id, state) = self.states.range((id.map_or(Unbounded, Excluded), Unbounded)).next()?;
        Some((id.clone(), state.record()))
    }

    pub(crate) fn check(&self) {
        let alarms =
            self.states.iter().filter_map(|(id, it)| Some((it.alarm?, it.number, id.clone())));
        assert_eq!(BTreeSet::from_iter(alarms), self.alarms);
        let sum =
            |count: fn(&Counts) -> u32| self.domains.values().map(count).sum::<u32>() as usize;
        let unfinished = self.states.values().filter(|state| state.is_unfinished()).count();
        assert_eq!(
            (sum(|it| it.schedules), sum(|it| it.unfinished)),
            (self.states.len(), unfinished)
        );
    }
}
