//! The waiting tasks, in order, within a bound on memory. Each domain and priority has a backlog,
//! and each blocked key a side backlog. A backlog's middle moves to lanes when memory is short and is read back as its head drains. This part
//! knows tasks only by key: it says which must move, and the owner brings them.

mod backlog;
mod finding;
mod lane;
mod middle;
mod refill;
mod sides;
mod spill;

use tds_scheduler::{Micros, SECOND};
use tds_wire::topology::MAX_LANES;

use self::{
    backlog::Backlog,
    lane::{Lane, Sweep, count_in, count_out},
    middle::{MAX_STRETCHES, Middle, Stretch},
    sides::Sides,
};
pub(crate) use self::{backlog::Entry, finding::Doubt, spill::Spill};
use crate::{
    Output,
    context::{Context, Event},
    keys::{BacklogId, BacklogKind, DomainKey, Table, TaskKey},
    record::{DomainRecord, MiddleRecord, PoolRecord, Scope},
};

const MAX_MESSAGE_LOAD: usize = 1000;
/// A backlog changes lanes only to have this many messages fewer ahead of it.
const WORTH_A_CHANGE: u64 = 10;
const REPORT_MISSING_FOR: Micros = 86_400 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Backlogs {
    domains: Table<[Option<Box<Backlog>>; 3]>,
    sides: Table<Box<Sides>>,
    lanes: Vec<Lane>,
    /// The waiting tasks in memory, and their load.
    in_memory: usize,
    load: usize,
    /// How many backlogs have tasks in lanes.
    spilled: usize,
    load_after_relief: usize,
    last_warning: Option<Micros>,
    /// Moves within the lanes that forwards have paid for, and when time last paid for some.
    earned_moves: u64,
    moves_paid: Micros,
    /// Since when a lane has had to wait for room in memory.
    starved_since: Option<Micros>,
    /// The backlog that last took a segment of the message that is being read.
    last_taker: Option<BacklogId>,
    /// How many tasks were found missing from lanes, and when the last were.
    missing: u64,
    missing_at: Micros,
}

/// How soon a domain could start tasks, which decides how many it keeps in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    /// Neither its own limits nor a lack of workers hold it back.
    pub(crate) can_start: bool,
    /// What its rate limit lets pass during a slow read of a lane, if that limit sets its pace.
    pub(crate) paced: usize,
}

impl Readiness {
    pub(crate) const BLOCKED: Self = Self { can_start: false, paced: 0 };

    /// Whether it could not start a task soon even if it were its turn.
    fn is_blocked(self) -> bool {
        !self.can_start && self.paced == 0
    }

    /// Tokens that pass unused are gone, so it keeps this many tasks in memory.
    fn least_in_memory(self, cx: &Context) -> usize {
        self.paced.min(2 * message_load(cx))
    }
}

/// The most that one lane message holds.
fn message_load(cx: &Context) -> usize {
    (cx.settings.max_in_memory / 10).clamp(1, MAX_MESSAGE_LOAD)
}

impl Backlogs {
    fn of(&self, domain: DomainKey) -> impl Iterator<Item = (usize, &Backlog)> {
        let backlogs = self.domains.get(domain).into_iter().flatten().enumerate();
        backlogs.filter_map(|(rank, backlog)| Some((rank, backlog.as_deref()?)))
    }

    fn all(&self) -> impl Iterator<Item = (BacklogId, &Backlog)> {
        let of_priorities = self.domains.iter().flat_map(|(domain, _)| {
            self.of(domain).map(move |(rank, it)| (BacklogId::of_priority(domain, rank), it))
        });
        of_priorities.chain(self.sides.iter().flat_map(|(domain, _)| {
            self.sides_of(domain).map(move |(key, it)| (BacklogId::side(domain, key), it))
        }))
    }

    fn get(&mut self, id: BacklogId) -> &mut Backlog {
        match id.kind {
            BacklogKind::Priority(rank) => {
                self.domains.place(id.domain).get_or_insert_default()[rank].get_or_insert_default()
            }
            BacklogKind::Side(key) => {
                let sides = self.sides.place(id.domain).get_or_insert_default();
                &mut sides.backlogs.entry(key).or_default().backlog
            }
        }
    }

    /// The task that the backlog has at hand.
    pub(crate) fn first(&self, id: BacklogId) -> Option<TaskKey> {
        self.find(id)?.first().map(|entry| entry.key)
    }

    /// The most that one segment holds. It is small enough for every backlog to have a few in memory.
    fn segment_load(&self, cx: &Context) -> usize {
        (cx.settings.spill_at / (8 * self.spilled.max(1))).clamp(1, message_load(cx))
    }

    /// Puts a task at its place by order, which for a new one is the end.
    #[must_use]
    pub(crate) fn insert(
        &mut self,
        id: BacklogId,
        entry: Entry,
        cx: &mut Context,
    ) -> Option<Spill> {
        (self.in_memory, self.load) = (self.in_memory + 1, self.load + entry.load);
        cx.note_changed(id);
        let backlog = self.get(id);
        backlog.insert(entry);
        if backlog.tail_load() == 0 || backlog.tail_load() < self.segment_load(cx) {
            return None;
        }
        let tail = self.get(id).take_tail();
        self.spill(id, tail, false, cx)
    }

    pub(crate) fn pop(&mut self, id: BacklogId, cx: &mut Context) -> Option<TaskKey> {
        let entry = self.get(id).pop()?;
        self.count_out_of_memory(id, entry, cx);
        Some(entry.key)
    }

    pub(crate) fn remove(&mut self, id: BacklogId, key: TaskKey, order: u64, cx: &mut Context) {
        if let Some(entry) = self.get(id).remove(key, order) {
            self.count_out_of_memory(id, entry, cx);
        }
    }

    fn count_out_of_memory(&mut self, id: BacklogId, entry: Entry, cx: &mut Context) {
        (self.in_memory, self.load) = (self.in_memory - 1, self.load - entry.load);
        self.load_after_relief = self.load_after_relief.min(self.load);
        cx.note_changed(id);
    }

    /// For each priority, whether the domain has a task at hand.
    pub(crate) fn heads(&self, domain: DomainKey) -> [bool; 3] {
        let mut heads = [false; 3];
        self.of(domain).for_each(|(rank, backlog)| heads[rank] = backlog.first().is_some());
        heads
    }

    /// Purged tasks that are still in a lane are not among these.
    pub(crate) fn waiting(&self, domain: DomainKey) -> u64 {
        self.of(domain).map(|(_, backlog)| backlog.len() - backlog.purged()).sum::<u64>()
            + self.aside(domain)
    }

    pub(crate) fn has_tasks_in_lanes(&self, domain: DomainKey) -> bool {
        self.of(domain).any(|(_, backlog)| !backlog.middle.is_empty())
            || self.sides.get(domain).is_some_and(|sides| sides.spilled > 0)
    }

    /// When the domain's longest-waiting task fell due, or else `now`.
    pub(crate) fn oldest_due(&self, domain: DomainKey, now: Micros) -> Micros {
        let all = self.of(domain).map(|it| it.1).chain(self.sides_of(domain).map(|it| it.1));
        let dues = all.filter_map(Backlog::first_due);
        dues.filter(|_| self.waiting(domain) > 0).fold(now, Micros::min)
    }

    /// For each priority, the place after the last task that the domain has in a lane.
    pub(crate) fn end_places(&self, domain: DomainKey) -> Vec<i64> {
        self.places(domain, |_, backlog| Some(backlog.middle.write()))
    }

    /// For each priority, the place in the lanes below which the domain's tasks are purged.
    pub(crate) fn purged_places(&self, domain: DomainKey) -> Vec<i64> {
        self.places(domain, |_, backlog| backlog.purged_below)
    }

    /// Drops the stored places of backlogs that have left the lanes, and will return with new ones.
    pub(crate) fn restore_places(&self, domain: DomainKey, stored: &[i64]) -> Vec<i64> {
        self.places(domain, |rank, _| stored.get(rank).copied())
    }

    fn places(&self, key: DomainKey, place: impl Fn(usize, &Backlog) -> Option<i64>) -> Vec<i64> {
        let mut places = vec![i64::MIN; 3];
        for (rank, backlog) in self.of(key).filter(|(_, backlog)| !backlog.middle.is_empty()) {
            places[rank] = place(rank, backlog).unwrap_or(i64::MIN);
        }
        places
    }

    /// Whether a lane may still hold a task of the domain that is within `scope`.
    pub(crate) fn may_hold(&self, domain: DomainKey, scope: &Scope) -> bool {
        let is_below = |(rank, Backlog { middle, .. }): (usize, &Backlog)| {
            !middle.is_empty() && (middle.unordered || middle.len_below(scope.places.get(rank)) > 0)
        };
        // A task that was set aside later has been in memory since, and was judged then.
        let is_earlier = |(_, Backlog { middle, .. }): (_, &Backlog)| {
            !middle.is_empty() && middle.first_order < scope.before
        };
        self.of(domain).any(is_below) || self.sides_of(domain).any(is_earlier)
    }

    /// The domain's tasks in lanes below these places no longer count as waiting, and are read to be ended.
    pub(crate) fn set_purged(&mut self, domain: DomainKey, places: &[i64], cx: &mut Context) {
        for (rank, backlog) in self.domains.get_mut(domain).into_iter().flatten().enumerate() {
            backlog.iter_mut().for_each(|backlog| backlog.purge_below(places.get(rank).copied()));
        }
        cx.emit(Event::DomainChanged(domain));
    }

    /// Keeps the lanes' counts in step with a change to a middle.
    fn change_middle<T>(
        &mut self,
        id: BacklogId,
        change: impl FnOnce(&mut Middle) -> T,
        cx: &mut Context,
    ) -> T {
        let backlog = self.get(id);
        let before = backlog.middle.clone();
        let outcome = change(&mut backlog.middle);
        backlog.follow_middle();
        let after = backlog.middle.clone();
        count_out(&mut self.lanes, &before);
        count_in(&mut self.lanes, &after);
        let recount =
            |spilled| spilled + usize::from(!after.is_empty()) - usize::from(!before.is_empty());
        self.spilled = recount(self.spilled);
        if id.key().is_some() {
            self.sides[id.domain].spilled = recount(self.sides[id.domain].spilled);
        }
        let has_left = |it: &&Stretch| before.unordered && after.first_place_in(it.lane).is_none();
        for left in before.stretches().iter().filter(has_left) {
            // A doubled segment may have been counted in place of one that is still there, behind
            // the tasks of a domain that could stay blocked for ever.
            let lane = &mut self.lanes[left.lane];
            lane.needs_check |= lane.stretches == 0;
            if lane.stretches > 0 {
                cx.changes.pool |= lane.sweep.replace(Sweep::default()).is_none();
            }
        }
        cx.note_changed_in_lanes(id);
        outcome
    }

    /// The lane in which the backlog's task at `place` has the least to wait behind, or `usual` if
    /// that is nearly as good.
    fn choose_lane(
        &mut self,
        id: BacklogId,
        place: i64,
        usual: Option<usize>,
        cx: &mut Context,
    ) -> usize {
        // One more is declared ahead of need, because a new queue cannot be relied on at once.
        while self.lanes.len() < MAX_LANES
            && self.lanes.iter().filter(|lane| lane.stretches == 0).count() < 2
        {
            self.add_lane(cx);
        }
        let (middle, worth_it) =
            (self.get(id).middle.clone(), WORTH_A_CHANGE * message_load(cx) as u64);
        let ahead = |&lane: &usize| self.lanes[lane].tasks - middle.in_lane_below(lane, place);
        let best = (0..self.lanes.len()).min_by_key(ahead).unwrap_or(0);
        usual.filter(|usual| ahead(usual) <= 2 * ahead(&best) + worth_it).unwrap_or(best)
    }

    fn add_lane(&mut self, cx: &mut Context) {
        cx.outputs.push(Output::DeclareLane(self.lanes.len()));
        self.lanes.push(Lane::new(&cx.pool, self.lanes.len()));
    }

    /// Adds what was written to lanes to the present batch.
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        cx.outbox.store(self.lanes.iter_mut().flat_map(Lane::take_written));
    }

    pub(crate) fn in_memory(&self) -> usize {
        self.in_memory
    }

    pub(crate) fn lanes_in_use(&self) -> usize {
        self.lanes.iter().filter(|lane| lane.tasks > 0).count()
    }

    pub(crate) fn missing(&self) -> u64 {
        self.missing
    }

    pub(crate) fn may_hold_uncounted(&self) -> bool {
        self.lanes.iter().any(|lane| lane.may_hold_uncounted)
    }

    pub(crate) fn tidy(&mut self, cx: &mut Context) {
        if self.missing > 0 && cx.now.saturating_sub(self.missing_at) > REPORT_MISSING_FOR {
            (self.missing, self.missing_at, cx.changes.pool) = (0, 0, true);
        }
    }

    pub(crate) fn remove_domain(&mut self, domain: DomainKey) {
        self.domains.remove(domain);
        self.sides.remove(domain);
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
        self.sides.shrink();
    }

    pub(crate) fn describe_domain(&self, domain: DomainKey, record: &mut DomainRecord) {
        record.middles = self.of(domain).flat_map(|(rank, it)| it.middle.records(rank)).collect();
    }

    pub(crate) fn describe_pool(&self, record: &mut PoolRecord) {
        for (number, lane) in (0..).zip(&self.lanes) {
            record.unswept_lanes.extend(lane.sweep.map(|_| number));
            record.lanes_with_uncounted.extend(lane.may_hold_uncounted.then_some(number));
        }
        (record.missing, record.missing_us) = (self.missing, self.missing_at);
    }

    /// `lanes` is how many exist. Restore the domains next, and then call [`Self::restore_lanes`].
    pub(crate) fn new(pool: &str, lanes: usize, record: &PoolRecord) -> Self {
        let lanes = (0..lanes).map(|number| Lane::new(pool, number)).collect();
        Self { lanes, missing: record.missing, missing_at: record.missing_us, ..Self::default() }
    }

    pub(crate) fn restore_domain(
        &mut self,
        domain: DomainKey,
        record: &DomainRecord,
        after_crash: bool,
        cx: &mut Context,
    ) {
        for stored in &record.middles {
            let id = BacklogId::of_priority(domain, stored.rank as usize);
            self.restore_stretch(id, stored, after_crash, cx);
        }
        if let Some(purge) = &record.purge {
            self.set_purged(domain, &self.restore_places(domain, &purge.places), cx);
        }
    }

    fn restore_stretch(
        &mut self,
        id: BacklogId,
        stored: &MiddleRecord,
        after_crash: bool,
        cx: &mut Context,
    ) {
        while self.lanes.len() <= stored.lane as usize {
            self.add_lane(cx);
        }
        let now = cx.now;
        let restore = |middle: &mut Middle| {
            middle.restore(stored, now);
            middle.unordered |= after_crash && !middle.is_marked;
        };
        self.change_middle(id, restore, cx);
    }

    /// `was_deleted` says that of a lane, by its number and its name.
    pub(crate) fn restore_lanes(
        &mut self,
        record: &PoolRecord,
        after_crash: bool,
        was_deleted: impl Fn(usize, &str) -> bool,
        cx: &mut Context,
    ) {
        for number in 0..self.lanes.len() {
            if was_deleted(number, &self.lanes[number].queue) && self.lanes[number].tasks > 0 {
                self.write_off(number, cx);
            }
        }
        for (number, lane) in (0..).zip(&mut self.lanes) {
            lane.needs_check = after_crash || lane.tasks == 0;
            lane.may_hold_uncounted = after_crash || record.lanes_with_uncounted.contains(&number);
            lane.sweep = record.unswept_lanes.contains(&number).then(Sweep::default);
        }
    }

    /// Returns the tasks in memory, each with its backlog.
    pub(crate) fn check(&self) -> Vec<(TaskKey, BacklogId)> {
        let (mut counts, mut spilled, mut load) = (vec![(0, 0, 0); self.lanes.len()], 0, 0);
        let mut tasks = Vec::new();
        for (id, backlog) in self.all() {
            assert!(backlog.middle.stretches().len() <= MAX_STRETCHES);
            for stretch in backlog.middle.stretches() {
                counts[stretch.lane].0 += stretch.tasks;
                counts[stretch.lane].1 += 1;
            }
            assert!(backlog.wants.is_none() || backlog.wants == backlog.middle.first_lane());
            backlog
                .wants
                .into_iter()
                .for_each(|lane| counts[lane].2 += usize::from(self.may_read(id)));
            spilled += usize::from(!backlog.middle.is_empty());
            load += backlog.entries().map(|entry| entry.load).sum::<usize>();
            tasks.extend(backlog.entries().map(|entry| (entry.key, id)));
        }
        self.check_sides();
        assert!(self.lanes.len() <= MAX_LANES);
        assert!(self.lanes.iter().map(|it| (it.tasks, it.stretches, it.wanting)).eq(counts));
        assert_eq!((spilled, tasks.len(), load), (self.spilled, self.in_memory, self.load));
        tasks
    }
}

#[cfg(test)]
mod tests;
