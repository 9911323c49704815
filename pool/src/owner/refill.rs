//! Reading lanes back as heads drain.
//!
//! A lane is FIFO, and may be shared. A segment is taken if it is next in its backlog and that
//! backlog wants it. Any other is rotated: written again at the lane's end.

use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    Delivery, pack,
    record::{Task, Uid},
};

use super::{Owner, Phase, spill::Pressure};
use crate::{
    Fetch, Output, Receipt, Source,
    held::{self, DomainKey, Home},
    holds::HoldId,
    lane::{Segment, Sweep},
};

/// A message may be far larger than expected, so only a few are awaited at once.
const MAX_FETCHES: usize = 4;
/// Past this debt, a lane that has just had nothing to give waits until some is paid.
const MAX_MOVE_DEBT: u64 = 50_000;
/// How long a lane waits for room before other backlogs have to give up their heads.
const PATIENCE: Micros = SECOND;
/// A lane that stays empty for this long has lost what it should hold. It is longer than a dead
/// owner's connection can keep a message from returning.
const LOST_AFTER: Micros = 45 * SECOND;

/// What a segment is to its backlog.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Next,
    Later,
    /// The count does not cover it, which a crash can cause. It is taken whatever else holds.
    Stray,
}

impl Owner {
    pub(super) fn refill(&mut self) {
        let mut is_starved = false;
        for offset in 0..self.lanes.len() {
            // Starting anywhere keeps the first lanes from taking all the room.
            let number = (offset + self.stamp as usize % self.lanes.len() + self.now as usize % 61)
                % self.lanes.len();
            let lane = &self.lanes[number];
            let is_wanted = ((lane.wanting > 0 || lane.sweep.is_some())
                && !(lane.fruitless && self.memory.move_debt > MAX_MOVE_DEBT))
                || lane.unsure;
            if !is_wanted
                || lane.fetching
                || self.phase != Phase::Running
                || !self.has_come(lane.retry_at)
            {
                continue;
            }
            let fetching = self.lanes.iter().filter(|lane| lane.fetching).count();
            let needed = self.memory.load + (fetching + 1) * self.message_load();
            if needed > self.settings.max_in_memory && self.memory.load + fetching > 0 {
                is_starved |= fetching == 0;
            } else if fetching < MAX_FETCHES && !self.is_congested() {
                self.lanes[number].fetching = true;
                self.outputs
                    .push(Output::Fetch(Fetch::Lane(number), self.lanes[number].queue.clone()));
            }
        }
        self.memory.starved_since =
            self.memory.starved_since.or(Some(self.now)).filter(|_| is_starved);
        let starved_since = self.memory.starved_since.filter(|_| self.memory.move_debt == 0);
        if starved_since.is_some_and(|since| self.has_come(since + PATIENCE)) {
            (self.memory.starved_since, self.wake) = (None, self.now);
            self.make_room(Pressure::Heads);
        }
    }

    pub(super) fn read_lane(&mut self, number: usize, delivery: Option<Delivery>) {
        // In an alarm the broker still answers fetches, and holds back what is written.
        let writes_are_stuck = !self.commits.is_empty() && !self.journal.may_dispatch(self.now);
        let lane = &mut self.lanes[number];
        lane.fetching = false;
        let Some(Delivery { tag, redelivered, message }) = delivery else {
            lane.found_empty(self.now);
            self.unwritten.pool |= lane.sweep.take_if(|_| lane.tasks == 0).is_some();
            if writes_are_stuck {
                lane.empty_since = None;
            }
            if lane.tasks > 0 && lane.empty_since.is_some_and(|since| self.now > since + LOST_AFTER)
            {
                self.write_off(number);
            }
            return;
        };
        lane.found_message();
        (lane.unsure, lane.fruitless) = (redelivered, true);
        self.last_active = self.now;
        let hold = self.holds.open(Receipt { source: Source::Fetches, tag }, self.now);
        match pack::unpack::<Segment>(&message.body) {
            Ok(segments) => {
                let mut last_taken = None;
                for segment in segments {
                    last_taken = self
                        .read_segment(number, segment, hold, redelivered, last_taken)
                        .or(last_taken);
                }
            }
            Err(error) => {
                let task = Task {
                    uid: Uid::from(u128::from(self.next_stamp())),
                    body: message.body,
                    ..Task::default()
                };
                self.refuse(task, format!("it was in a lane, and {error}"), true);
            }
        }
        self.release_hold(hold);
        let lane = &mut self.lanes[number];
        lane.unsure |= lane.tasks == 0;
    }

    /// Returns the segment's backlog if it was taken.
    fn read_segment(
        &mut self,
        lane: usize,
        segment: Segment,
        hold: HoldId,
        redelivered: bool,
        last_taken: Option<(DomainKey, usize)>,
    ) -> Option<(DomainKey, usize)> {
        let Some(first) = segment.tasks.first() else {
            let ended = self.lanes[lane].sweep.take_if(|it| it.until == Some(segment.place));
            self.unwritten.pool |= ended.is_some();
            return None;
        };
        let (rank, due_us) = (first.priority().rank(), segment.tasks.last()?.due_us);
        let Some(domain) = self.domain_key(&first.domain) else {
            segment.tasks.into_iter().for_each(|task| drop(self.with_domain(task)));
            return None;
        };
        let standing = self.standing(lane, domain, rank, segment.place);
        // Passing over a segment means passing over all the later ones of its backlog too.
        let is_welcome = self.domains[domain].backlog(rank).wants
            || (self.lanes[lane].backlogs == 1 && self.lanes[lane].sweep.is_none())
            || last_taken == Some((domain, rank))
            || (self.memory.move_debt > 0 && !self.is_blocked(&self.domains[domain]));
        if standing == Standing::Later || (standing == Standing::Next && !is_welcome) {
            self.rotate(lane, domain, rank, &segment);
            return None;
        }
        self.lanes[lane].fruitless = false;
        self.lanes[lane].unsure |= standing == Standing::Stray;
        let middle = self.domains[domain].backlog(rank).middle;
        let place = if middle.shaken { middle.read } else { segment.place };
        let end = place.saturating_add(segment.tasks.len() as i64);
        for task in segment.tasks {
            if !(redelivered && self.is_recovered(&task)) {
                let key = self.adopt(task, domain, Home::Delivery(hold));
                self.requeue(key);
            }
        }
        if middle.lane as usize == lane && place.max(middle.read) < end.min(middle.write) {
            self.read_up_to(domain, rank, end.min(middle.write), due_us);
        }
        Some((domain, rank))
    }

    fn standing(&mut self, lane: usize, domain: DomainKey, rank: usize, place: i64) -> Standing {
        let backlog = self.domains[domain].backlog(rank);
        let middle = backlog.middle;
        if middle.shaken && middle.lane as usize == lane && backlog.in_lane() > 0 {
            Standing::Next
        } else if middle.lane as usize != lane || !(middle.read..middle.write).contains(&place) {
            Standing::Stray
        } else if place == middle.read || backlog.lowest_passed == Some(place) {
            // In the second case the lane has gone full circle, and what should come first is not in it.
            Standing::Next
        } else {
            Standing::Later
        }
    }

    fn rotate(&mut self, lane: usize, domain: DomainKey, rank: usize, segment: &Segment) {
        let passed = &mut self.domains[domain].backlog(rank).lowest_passed;
        *passed = Some(passed.map_or(segment.place, |lowest| lowest.min(segment.place)));
        let (load, most) = (segment.tasks.iter().map(held::load).sum(), self.message_load());
        if let Some(Sweep { until: None }) = self.lanes[lane].sweep {
            let place = self.next_stamp().cast_signed();
            self.lanes[lane].sweep = Some(Sweep { until: Some(place) });
            self.lanes[lane].write(&Segment { place, tasks: Vec::new() }, 0, most);
        }
        self.lanes[lane].write(segment, load, most);
        self.memory.move_debt += load as u64;
    }

    fn read_up_to(&mut self, domain: DomainKey, rank: usize, place: i64, due_us: Micros) {
        let backlog = self.domains[domain].backlog(rank);
        let lane = &mut self.lanes[backlog.middle.lane as usize];
        lane.tasks -= place.abs_diff(backlog.middle.read);
        (backlog.middle.read, backlog.middle.due_us, backlog.lowest_passed) = (place, due_us, None);
        if backlog.in_lane() == 0 {
            lane.backlogs -= 1;
            self.memory.spilled_backlogs -= 1;
            // A doubled segment may have been counted in place of one that is still there, behind
            // the tasks of a domain that could stay blocked for ever.
            if backlog.middle.shaken && lane.backlogs > 0 {
                self.unwritten.pool |= lane.sweep.replace(Sweep::default()).is_none();
            }
            backlog.join_if_lane_is_empty();
        }
        self.unwritten.domains.insert(domain);
        self.refresh(domain);
    }

    /// Stops waiting for tasks that someone purged from a lane. Any that turn up later are strays.
    pub(super) fn write_off(&mut self, lane: usize) {
        let Owner { pool, lanes, .. } = self;
        tracing::error!(%pool, queue = lanes[lane].queue, tasks = lanes[lane].tasks, "tasks are missing from a lane: was it purged or deleted?");
        let mut lost = Vec::new();
        for (key, domain) in &self.domains {
            let in_lane = domain
                .backlogs()
                .filter(|(_, it)| it.in_lane() > 0 && it.middle.lane as usize == lane);
            lost.extend(in_lane.map(|(rank, backlog)| (key, rank, backlog.middle.write)));
        }
        lost.into_iter()
            .for_each(|(domain, rank, end)| self.read_up_to(domain, rank, end, self.now));
    }
}
