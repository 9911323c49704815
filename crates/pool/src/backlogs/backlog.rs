//! One domain's waiting tasks of one priority or key, in order: a head in memory, a middle in lanes,
//! and a tail in memory that waits until it is worth a message.

use std::collections::VecDeque;

use tds_scheduler::Micros;

use super::middle::Middle;
use crate::keys::TaskKey;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) key: TaskKey,
    pub(crate) order: u64,
    pub(crate) load: usize,
    pub(crate) due_us: Micros,
    /// Whether it may go to a lane only with a mark.
    pub(crate) needs_mark: bool,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    head: VecDeque<Entry>,
    tail: VecDeque<Entry>,
    head_load: usize,
    tail_load: usize,
    pub(super) middle: Middle,
    /// The lane that counts it among those that want to read.
    pub(super) wants: Option<usize>,
    /// Its tasks in lanes below this place are purged.
    pub(super) purged_below: Option<i64>,
    /// Whether a task has been read that came after the purge. That place can lie a little further
    /// than the purged tasks, and the rest must not be read into memory as if it were purged.
    is_past_purge: bool,
    /// The first place among its segments that were passed over since it last took one.
    pub(super) lowest_passed: Option<i64>,
    /// The tasks passed over since that was unset.
    passed: u64,
}

impl Backlog {
    /// Whether the segment at this place in the lane comes next. `None` if the count does not cover it.
    /// With `may_skip` it does not wait for ever for a segment that is missing.
    pub(super) fn is_next(&self, lane: usize, place: i64, may_skip: bool) -> Option<bool> {
        let place = if self.middle.unordered { self.middle.first_place_in(lane)? } else { place };
        let (stretch, _) = self.middle.find(place).filter(|&(_, its_lane)| its_lane == lane)?;
        // In the second case the lane has gone full circle, and what should come first is not in it.
        let is_first_left = may_skip && self.lowest_passed == Some(place);
        Some(stretch == 0 && (place == self.middle.read() || is_first_left))
    }

    /// A segment has gone to the end of its lane again.
    pub(super) fn note_passed(&mut self, place: i64, tasks: u64) {
        let Some((0, _)) = self.middle.find(place) else { return };
        // The broker may have dropped the lowest one, which then never comes round.
        match self.lowest_passed.filter(|_| self.passed <= 3 * self.middle.len()) {
            Some(lowest) => {
                (self.lowest_passed, self.passed) = (Some(lowest.min(place)), self.passed + tasks)
            }
            None => (self.lowest_passed, self.passed) = (Some(place), tasks),
        }
    }

    /// How many of its tasks in lanes are purged.
    pub(super) fn purged(&self) -> u64 {
        if self.is_past_purge { 0 } else { self.middle.len_below(self.purged_below.as_ref()) }
    }

    pub(super) fn purge_below(&mut self, place: Option<i64>) {
        (self.purged_below, self.is_past_purge) = (place, false);
    }

    pub(super) fn pass_purge(&mut self) {
        self.is_past_purge |= !self.middle.unordered;
    }

    pub(super) fn load(&self) -> usize {
        self.head_load + self.tail_load
    }

    pub(super) fn len(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.middle.len()
    }

    pub(super) fn first(&self) -> Option<&Entry> {
        self.head.front()
    }

    /// When its first task fell due or will, if it has one.
    pub(super) fn first_due(&self) -> Option<Micros> {
        let in_lane = (!self.middle.is_empty()).then_some(self.middle.due_us);
        self.first().map(|entry| entry.due_us).or(in_lane)
    }

    pub(super) fn head_load(&self) -> usize {
        self.head_load
    }

    pub(super) fn tail_load(&self) -> usize {
        self.tail_load
    }

    pub(super) fn newest_order(&self) -> u64 {
        self.tail.back().or(self.head.back()).map_or(0, |entry| entry.order)
    }

    /// Puts a task at its place by order, which for a new one is the end.
    pub(super) fn insert(&mut self, entry: Entry) {
        let (part, load) = if !self.middle.is_empty() && entry.order > self.middle.last_order {
            (&mut self.tail, &mut self.tail_load)
        } else {
            (&mut self.head, &mut self.head_load)
        };
        *load += entry.load;
        match part.back() {
            Some(last) if last.order > entry.order => {
                part.insert(part.partition_point(|other| other.order < entry.order), entry);
            }
            _ => part.push_back(entry),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Entry> {
        let entry = self.head.pop_front()?;
        self.head_load -= entry.load;
        Some(entry)
    }

    pub(super) fn remove(&mut self, key: TaskKey, order: u64) -> Option<Entry> {
        for (part, load) in
            [(&mut self.head, &mut self.head_load), (&mut self.tail, &mut self.tail_load)]
        {
            let first = part.partition_point(|entry| entry.order < order);
            let mut same_order = part.range(first..).take_while(|entry| entry.order == order);
            if let Some(offset) = same_order.position(|entry| entry.key == key) {
                return part.remove(first + offset).inspect(|entry| *load -= entry.load);
            }
        }
        None
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.head.iter().chain(&self.tail)
    }

    pub(super) fn head(&self) -> impl Iterator<Item = &Entry> {
        self.head.iter()
    }

    /// Its waiting tasks before the one with this order, which is in memory or has a `place` in a lane.
    pub(super) fn ahead(&self, order: u64, place: Option<i64>) -> u64 {
        let before = |part: &VecDeque<Entry>| part.partition_point(|it| it.order < order) as u64;
        let in_lanes = match place {
            Some(place) => self.middle.len_below(Some(&place)),
            None if order > self.middle.last_order => self.middle.len(),
            None => 0,
        };
        before(&self.head) + in_lanes.saturating_sub(self.purged()) + before(&self.tail)
    }

    pub(super) fn take_tail(&mut self) -> Vec<Entry> {
        self.tail_load = 0;
        std::mem::take(&mut self.tail).into()
    }

    /// Takes the end of the head, and leaves as few tasks as have at least the load `keep`.
    pub(super) fn take_head_beyond(&mut self, keep: usize) -> Vec<Entry> {
        let (mut kept, mut load) = (0, 0);
        while let Some(entry) = self.head.get(kept).filter(|_| load < keep) {
            (kept, load) = (kept + 1, load + entry.load);
        }
        self.head_load = load;
        let rest = self.head.split_off(kept).into();
        self.head.shrink_to_fit();
        rest
    }

    pub(super) fn follow_middle(&mut self) {
        // With nothing between them, the tail continues the head.
        if self.middle.is_empty() {
            self.take_tail().into_iter().for_each(|entry| self.insert(entry));
        }
        // Once the purged tasks are read, a head that is given up must not be taken for more of them.
        self.purged_below.take_if(|place| self.middle.len_below(Some(place)) == 0);
    }
}
