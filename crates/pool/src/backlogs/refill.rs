//! Reading lanes back as heads drain.
//!
//! A lane is FIFO, and may be shared. A segment is taken if it is next in its backlog and that
//! backlog wants it. Any other is passed over: it is written again at the end of this lane, or of
//! one where it is less in the way.

use tds_scheduler::{MILLISECOND, Micros, SECOND};

use super::{
    Backlogs, Readiness,
    lane::Sweep,
    message_load,
    middle::{Middle, Stretch},
};
use crate::{
    Fetch, Output, Segment,
    context::{Context, Event, PREDECESSOR_GONE},
    keys::{BacklogId, DomainKey},
    load::load,
};

/// A message may be far larger than expected, so only a few are awaited at once.
const MAX_FETCHES: usize = 4;
/// Each forward pays for moving this many tasks within the lanes.
const MOVES_PER_FORWARD: u64 = 2;
/// Time pays for one move in this long: beside tasks that are being forwarded, and with none.
const MOVE_BESIDE_TASKS: Micros = 40;
const MOVE_ALONE: Micros = 8;
/// Past this debt, a lane that has just had nothing to give waits until some is paid.
const MAX_MOVE_DEBT: u64 = 25_000;
const DEBT_RECHECK: Micros = 10 * MILLISECOND;
/// How long a lane waits for room before other backlogs have to give up their heads.
const PATIENCE: Micros = SECOND;
/// A lane that stays empty for this long has lost what it should hold. It is longer than a dead
/// owner's connection can keep a message from returning.
const LOST_AFTER: Micros = 45 * SECOND;

/// A segment whose tasks are to be taken into memory. Give it to [`Backlogs::count_as_read`] then.
#[derive(Debug)]
pub(crate) struct TakenSegment {
    lane: usize,
    id: BacklogId,
    /// `None` if no backlog counts the segment, which a crash can cause.
    place: Option<i64>,
    tasks: u64,
    last_due: Micros,
    last_order: u64,
}

impl Backlogs {
    /// Works out which lanes the domain's backlogs want read. `None` makes them want none.
    pub(crate) fn set_readiness(
        &mut self,
        domain: DomainKey,
        readiness: Option<Readiness>,
        cx: &Context,
    ) {
        let usual = 2 * self.segment_load(cx);
        let low_water =
            readiness.map(|it| it.least_in_memory(cx).max(usual * usize::from(it.can_start)));
        for backlog in self.domains.get_mut(domain).into_iter().flatten().flatten() {
            let is_low =
                low_water.is_some_and(|it| backlog.head_load() < it || backlog.purged() > 0);
            let wants = backlog.middle.first_lane().filter(|_| is_low);
            let wanted = std::mem::replace(&mut backlog.wants, wants);
            wanted.into_iter().for_each(|lane| self.lanes[lane].wanting -= 1);
            wants.into_iter().for_each(|lane| self.lanes[lane].wanting += 1);
        }
        if let Some(sides) = self.sides.get_mut(domain) {
            let may_read = readiness.is_some_and(|it| !it.is_blocked() || sides.purged > 0);
            sides.set_may_read(may_read, &mut self.lanes);
        }
    }

    /// Whether it counts that the backlog wants a lane read.
    pub(super) fn may_read(&self, id: BacklogId) -> bool {
        id.key().is_none() || self.sides.get(id.domain).is_some_and(|sides| sides.may_read)
    }

    /// Fetches from the lanes that are wanted. Returns whether heads must be given up to make room.
    pub(crate) fn fetch(&mut self, is_congested: bool, cx: &mut Context) -> bool {
        self.pay_for_moves(cx);
        let (mut is_starved, count) = (false, self.lanes.len());
        for offset in 0..count {
            // Starting anywhere keeps the first lanes from taking all the room.
            let number = (offset + cx.stamp as usize % count + cx.now as usize % 61) % count;
            let lane = &self.lanes[number];
            let is_asked = lane.wanting > 0 || lane.sweep.is_some();
            let is_indebted = lane.gave_nothing && lane.move_debt > MAX_MOVE_DEBT;
            if is_asked && is_indebted {
                cx.wake_at(cx.now + DEBT_RECHECK);
            }
            let is_wanted = (is_asked && !is_indebted) || lane.needs_check;
            if !is_wanted || lane.fetching || !cx.is_running() || !cx.has_come(lane.retry_at) {
                continue;
            }
            let fetching = self.lanes.iter().filter(|lane| lane.fetching).count();
            let needed = self.load + (fetching + 1) * message_load(cx);
            if needed > cx.settings.max_in_memory && self.load + fetching > 0 {
                is_starved |= fetching == 0;
            } else if fetching < MAX_FETCHES && !is_congested {
                cx.outputs.push(Output::Fetch(Fetch::Lane(number), lane.queue.clone()));
                self.lanes[number].fetching = true;
            }
        }
        self.starved_since = self.starved_since.or(Some(cx.now)).filter(|_| is_starved);
        let has_no_debt = self.lanes.iter().all(|lane| lane.move_debt == 0);
        self.starved_since.take_if(|since| has_no_debt && cx.has_come(*since + PATIENCE)).is_some()
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.lanes.iter().any(|lane| lane.fetching)
    }

    pub(crate) fn count_forward(&mut self) {
        self.earned_moves += MOVES_PER_FORWARD;
    }

    /// The lanes that are in debt get equal parts, so that one's debt holds up no other.
    fn pay_for_moves(&mut self, cx: &Context) {
        let price = if cx.now < cx.last_forward + SECOND { MOVE_BESIDE_TASKS } else { MOVE_ALONE };
        let debtors = self.lanes.iter().filter(|lane| lane.move_debt > 0).count() as u64;
        let moves = self.earned_moves + (cx.now - self.moves_paid) / price;
        if moves >= debtors {
            (self.earned_moves, self.moves_paid) = (0, cx.now);
            for lane in &mut self.lanes {
                lane.move_debt = lane.move_debt.saturating_sub(moves / debtors.max(1));
            }
        }
    }

    /// A dead owner's connection can hold a message for a while after the pool has moved on.
    pub(crate) fn check_empty_lanes(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.needs_check |= lane.tasks == 0);
    }

    /// Messages may have been put back at the end of any lane.
    pub(crate) fn sweep_all_lanes(&mut self) {
        for lane in &mut self.lanes {
            (lane.needs_check, lane.retry_at) = (true, 0);
            lane.sweep = lane.sweep.or((lane.stretches > 0).then(Sweep::default));
        }
    }

    /// In an alarm the broker still answers fetches, while `writes_are_stuck`.
    pub(crate) fn found_empty(&mut self, number: usize, writes_are_stuck: bool, cx: &mut Context) {
        let lane = &mut self.lanes[number];
        lane.found_empty(cx.now);
        cx.changes.pool |= lane.sweep.take_if(|_| lane.tasks == 0).is_some();
        cx.changes.pool |= std::mem::take(&mut lane.may_hold_uncounted);
        lane.empty_since.take_if(|_| writes_are_stuck);
        if lane.tasks > 0 && lane.empty_since.is_some_and(|since| cx.now > since + LOST_AFTER) {
            self.write_off(number, cx);
        }
    }

    /// Offer each of the message's segments next, and then call [`Self::end_message`].
    pub(crate) fn begin_message(&mut self, lane: usize, redelivered: bool) {
        self.lanes[lane].found_message(redelivered);
        self.last_taker = None;
    }

    pub(crate) fn end_message(&mut self, lane: usize) {
        self.lanes[lane].needs_check |= self.lanes[lane].tasks == 0;
    }

    /// A segment with no tasks marks the end of a sweep.
    pub(crate) fn read_sweep_marker(&mut self, lane: usize, place: i64, cx: &mut Context) {
        if self.lanes[lane].sweep.take_if(|it| it.until == Some(place)).is_some() {
            (self.lanes[lane].may_hold_uncounted, cx.changes.pool) = (false, true);
        }
    }

    /// Takes a segment for its backlog, or passes over it.
    pub(crate) fn offer(
        &mut self,
        number: usize,
        id: BacklogId,
        segment: &mut Segment,
        readiness: Readiness,
        cx: &mut Context,
    ) -> Option<TakenSegment> {
        let (lane, is_last_taker) = (&self.lanes[number], self.last_taker == Some(id));
        // Passing over a segment means passing over all the later ones of its backlog too.
        let is_cheaper_to_take = (lane.stretches == 1 && lane.sweep.is_none())
            || is_last_taker
            || (lane.move_debt > 0 && !readiness.is_blocked());
        let (may_read, backlog) = (self.may_read(id), self.get(id));
        let is_wanted = (backlog.wants.is_some() && may_read)
            || backlog.head_load() < 2 * readiness.least_in_memory(cx);
        // The last owner's connection may still have the next one, for which a key's order must wait.
        let may_skip = !backlog.middle.is_marked || cx.now > cx.began + PREDECESSOR_GONE;
        let is_next = backlog.is_next(number, segment.place, may_skip);
        if is_next.is_some_and(|is_next| !is_next || !(is_wanted || is_cheaper_to_take)) {
            self.pass_over(number, id, segment, cx);
            return None;
        }
        self.last_taker = Some(id);
        let (tasks, last) = (segment.tasks.len() as u64, segment.tasks.last()?);
        Some(TakenSegment {
            lane: number,
            id,
            place: is_next.map(|_| segment.place),
            tasks,
            last_due: last.due_us.min(cx.now),
            last_order: last.order,
        })
    }

    /// A task of the segment goes on waiting. It may have arrived after its domain's purge.
    pub(crate) fn count_wanted(&mut self, taken: &TakenSegment, is_after_purge: bool) {
        self.lanes[taken.lane].gave_nothing = false;
        if is_after_purge {
            self.get(taken.id).pass_purge();
        }
    }

    /// Reading a task only to end it costs the broker as much as moving it.
    pub(crate) fn count_unwanted(&mut self, taken: &TakenSegment) {
        self.lanes[taken.lane].move_debt += 1;
    }

    pub(crate) fn count_as_read(&mut self, taken: TakenSegment, cx: &mut Context) {
        let TakenSegment { lane, id, place, tasks, last_due, last_order } = taken;
        let Some(place) = place else {
            self.lanes[lane].needs_check = true;
            cx.note_changed(id);
            return self.missing = self.missing.saturating_sub(tasks);
        };
        let read = |middle: &mut Middle| {
            (middle.due_us, middle.read_order) = (last_due, middle.read_order.max(last_order));
            if middle.unordered {
                middle.read_from(lane, tasks);
                return 0;
            }
            middle.first_order = last_order;
            let skipped = middle.len_below(Some(&place));
            middle.read_up_to(place.saturating_add_unsigned(tasks));
            skipped
        };
        let skipped = self.change_middle(id, read, cx);
        self.get(id).lowest_passed = None;
        self.count_missing(lane, skipped, cx);
        if skipped > 0 {
            cx.emit(Event::TasksLost(id.domain));
        }
    }

    fn pass_over(&mut self, lane: usize, id: BacklogId, segment: &mut Segment, cx: &mut Context) {
        segment.mark = segment.mark.map(|_| cx.next_mark());
        let (load, tasks) = (segment.tasks.iter().map(load).sum(), segment.tasks.len() as u64);
        if let Some(Sweep { until: None }) = self.lanes[lane].sweep {
            let place = cx.next_stamp().cast_signed();
            self.lanes[lane].sweep = Some(Sweep { until: Some(place) });
            self.lanes[lane].write(&Segment { place, ..Segment::default() }, 0, message_load(cx));
        }
        // A sweep alone moves nothing to other lanes, where that could start the next.
        let is_only_swept = self.lanes[lane].wanting == 0 && self.lanes[lane].sweep.is_some();
        let middle = &self.get(id).middle;
        let place =
            middle.first_place_in(lane).filter(|_| middle.unordered).unwrap_or(segment.place);
        // Following the segment before it keeps the backlog in few stretches.
        let usual = middle.find(place.saturating_sub(1)).map_or(lane, |(_, lane)| lane);
        let may_leave = middle.may_split() && !is_only_swept;
        let to = if may_leave { self.choose_lane(id, place, Some(usual), cx) } else { lane };
        if to == lane {
            self.get(id).note_passed(place, tasks);
        } else {
            let moved = Stretch { lane: to, tasks };
            self.change_middle(id, |middle| middle.relocate(place, lane, moved), cx);
            self.get(id).lowest_passed = None;
        }
        self.lanes[to].write(segment, load, message_load(cx));
        self.lanes[lane].move_debt += load as u64;
    }

    fn count_missing(&mut self, lane: usize, tasks: u64, cx: &mut Context) {
        if tasks > 0 {
            // They have left their lane with no record.
            cx.index.note_lost(0, cx.now);
            let queue = &self.lanes[lane].queue;
            tracing::error!(pool = %cx.pool, queue, tasks, "tasks are missing from a lane: did a policy, a purge or a deletion remove them?");
            (self.missing, self.missing_at) = (self.missing.saturating_add(tasks), cx.now);
            cx.changes.pool = true;
        }
    }

    /// Stops waiting for tasks that someone purged from a lane. Any that turn up later are still taken.
    pub(super) fn write_off(&mut self, lane: usize, cx: &mut Context) {
        self.count_missing(lane, self.lanes[lane].tasks, cx);
        let in_lane = self.all().filter(|(_, it)| it.middle.first_place_in(lane).is_some());
        for id in Vec::from_iter(in_lane.map(|(id, _)| id)) {
            let now = cx.now;
            let forget = |middle: &mut Middle| {
                middle.since = now;
                middle.read_from(lane, u64::MAX);
                // What is left no longer has the places that it was written with.
                middle.unordered = true;
            };
            self.change_middle(id, forget, cx);
            cx.emit(Event::TasksLost(id.domain));
        }
    }
}
