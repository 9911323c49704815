//! The part of a backlog that is in lanes.
//!
//! Its tasks have consecutive places, so counts are exact. They need not all be in one lane: a
//! backlog leaves a lane in which it would have to wait behind many tasks of others.

use tds_scheduler::Micros;

use crate::record::MiddleRecord;

pub(super) const MAX_STRETCHES: usize = 16;

/// Consecutive tasks that are in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub(super) lane: usize,
    pub(super) tasks: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Middle {
    /// The place of its first task. It falls when a head is given up.
    read: i64,
    stretches: Vec<Stretch>,
    /// A task in memory with a later order belongs to the tail.
    pub(super) last_order: u64,
    /// Its first task fell due at about this time.
    pub(super) due_us: Micros,
    /// A crash may have left its segments doubled or out of order, and sorting those out could take
    /// a turn of the lane for each. Until it is empty they are taken as they come, and only counted.
    pub(super) unordered: bool,
    /// All its segments have marks, so none is read twice, and it keeps its order across a crash.
    pub(super) is_marked: bool,
    /// None of its tasks has an earlier order.
    pub(super) first_order: u64,
    /// A task that went to a lane before this moment cannot be known to be among its tasks.
    pub(super) since: Micros,
    /// The latest order that has been read from it: so far, and before this owner began.
    pub(super) read_order: u64,
    pub(super) inherited_read_order: u64,
}

impl Middle {
    pub(super) fn len(&self) -> u64 {
        self.stretches.iter().map(|stretch| stretch.tasks).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub(super) fn read(&self) -> i64 {
        self.read
    }

    /// The place after its last task.
    pub(super) fn write(&self) -> i64 {
        self.read + self.len().cast_signed()
    }

    pub(super) fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    /// The lane of its next task.
    pub(super) fn first_lane(&self) -> Option<usize> {
        self.stretches.first().map(|stretch| stretch.lane)
    }

    /// How many of its tasks have a place below `end`.
    pub(super) fn len_below(&self, end: Option<&i64>) -> u64 {
        end.map_or(0, |end| end.saturating_sub(self.read).max(0).cast_unsigned().min(self.len()))
    }

    /// Each stretch with the place of its first task.
    fn placed(&self) -> impl Iterator<Item = (i64, Stretch)> {
        self.stretches.iter().scan(self.read, |next, &stretch| {
            Some((std::mem::replace(next, *next + stretch.tasks.cast_signed()), stretch))
        })
    }

    /// The number of the stretch that has this place, and its lane.
    pub(super) fn find(&self, place: i64) -> Option<(usize, usize)> {
        let has_it = |(first, it): &(i64, Stretch)| {
            (*first..first + it.tasks.cast_signed()).contains(&place)
        };
        self.placed()
            .enumerate()
            .find(|(_, it)| has_it(it))
            .map(|(number, (_, it))| (number, it.lane))
    }

    pub(super) fn first_place_in(&self, lane: usize) -> Option<i64> {
        self.placed().find(|(_, stretch)| stretch.lane == lane).map(|(place, _)| place)
    }

    /// How many of its tasks in the lane have a place below `end`.
    pub(super) fn in_lane_below(&self, lane: usize, end: i64) -> u64 {
        let own = self.placed().filter(|(_, stretch)| stretch.lane == lane);
        own.map(|(first, it)| end.saturating_sub(first).max(0).cast_unsigned().min(it.tasks)).sum()
    }

    /// Moving a segment out of the middle of a stretch makes three of one.
    pub(super) fn may_split(&self) -> bool {
        self.stretches.len() + 2 <= MAX_STRETCHES
    }

    /// Only for one that is empty.
    pub(super) fn start_at(&mut self, place: i64, due_us: Micros) {
        (self.read, self.due_us, self.unordered, self.is_marked) = (place, due_us, false, true);
    }

    pub(super) fn push_back(&mut self, stretch: Stretch) {
        self.insert(self.write(), stretch);
    }

    pub(super) fn push_front(&mut self, stretch: Stretch) {
        self.insert(self.read, stretch);
        self.read -= stretch.tasks.cast_signed();
    }

    /// Counts all that has a place below `end` as read.
    pub(super) fn read_up_to(&mut self, end: i64) {
        let tasks = self.len_below(Some(&end));
        self.remove(self.read, tasks, None);
        self.read += tasks.cast_signed();
    }

    /// Counts up to this many of its tasks in the lane as read, whatever their places. Returns how many.
    pub(super) fn read_from(&mut self, lane: usize, tasks: u64) -> u64 {
        let removed = self.remove(self.read, tasks, Some(lane));
        self.read += removed.cast_signed();
        removed
    }

    /// The tasks from `place` on that were in the lane `from` are now in another.
    pub(super) fn relocate(&mut self, place: i64, from: usize, to: Stretch) {
        let tasks = self.remove(place, to.tasks, Some(from));
        self.insert(place, Stretch { tasks, ..to });
    }

    /// Returns the number of the stretch that then begins at `place`.
    fn split_at(&mut self, place: i64) -> usize {
        let Some((number, lane)) = self.find(place) else { return self.stretches.len() };
        let first = self.placed().nth(number).map_or(place, |(first, _)| first);
        self.stretches[number].tasks -= place.abs_diff(first);
        self.stretches.insert(number, Stretch { lane, tasks: place.abs_diff(first) });
        number + 1
    }

    fn insert(&mut self, place: i64, stretch: Stretch) {
        let number = self.split_at(place);
        self.stretches.insert(number, stretch);
        self.join();
    }

    fn remove(&mut self, place: i64, tasks: u64, only_lane: Option<usize>) -> u64 {
        let (first, mut left) = (self.split_at(place), tasks);
        for stretch in &mut self.stretches[first..] {
            if only_lane.is_none_or(|lane| lane == stretch.lane) {
                let removed = left.min(stretch.tasks);
                (stretch.tasks, left) = (stretch.tasks - removed, left - removed);
            }
        }
        self.join();
        tasks - left
    }

    fn join(&mut self) {
        self.stretches.retain(|stretch| stretch.tasks > 0);
        self.stretches.dedup_by(|next, kept| {
            let is_same = next.lane == kept.lane;
            kept.tasks += if is_same { next.tasks } else { 0 };
            is_same
        });
    }

    pub(super) fn records(&self, rank: usize) -> impl Iterator<Item = MiddleRecord> {
        self.placed().map(move |(read, stretch)| MiddleRecord {
            rank: rank as u32,
            lane: stretch.lane as u32,
            read,
            write: read + stretch.tasks.cast_signed(),
            last_order: self.last_order,
            due_us: self.due_us,
            unordered: self.unordered,
            is_marked: self.is_marked,
            since: self.since,
            read_order: self.read_order,
        })
    }

    /// Call it with each of [`Self::records`], in order.
    pub(super) fn restore(&mut self, record: &MiddleRecord, now: Micros) {
        if self.is_empty() {
            self.start_at(record.read, record.due_us);
        }
        (self.last_order, self.unordered) = (record.last_order, record.unordered);
        self.is_marked = record.is_marked;
        // A dispatcher of tds 0.1 keeps no index, and may have read any of its tasks.
        self.since = if record.since == 0 { now } else { record.since };
        (self.read_order, self.inherited_read_order) = (record.read_order, record.read_order);
        self.push_back(Stretch {
            lane: record.lane as usize,
            tasks: record.write.abs_diff(record.read),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn middle(stretches: &[(usize, u64)]) -> Middle {
        let mut middle = Middle::default();
        middle.start_at(100, 0);
        stretches.iter().for_each(|&(lane, tasks)| middle.push_back(Stretch { lane, tasks }));
        middle
    }

    fn shape(middle: &Middle) -> Vec<(usize, u64)> {
        middle.stretches().iter().map(|it| (it.lane, it.tasks)).collect()
    }

    #[test]
    fn segments_that_move_one_by_one_form_one_stretch() {
        let mut middle = middle(&[(0, 30)]);
        middle.relocate(110, 0, Stretch { lane: 1, tasks: 10 });
        assert_eq!(shape(&middle), [(0, 10), (1, 10), (0, 10)]);
        middle.relocate(120, 0, Stretch { lane: 1, tasks: 10 });
        assert_eq!(shape(&middle), [(0, 10), (1, 20)]);
        assert_eq!(
            [99, 109, 110, 130].map(|it| middle.find(it)),
            [None, Some((0, 0)), Some((1, 1)), None]
        );
    }

    #[test]
    fn reading_by_count_never_leaves_a_lane_counted_too_high() {
        let mut middle = middle(&[(0, 3), (1, 5), (0, 4)]);
        assert_eq!(middle.read_from(0, 5), 5);
        assert_eq!((shape(&middle), middle.write()), (vec![(1, 5), (0, 2)], 112));
        assert_eq!(middle.read_from(0, 5), 2);
    }

    #[test]
    fn its_records_restore_it() {
        let mut original = middle(&[(0, 3), (1, 5)]);
        original.push_front(Stretch { lane: 2, tasks: 4 });
        let mut restored = Middle::default();
        original.records(1).for_each(|record| restored.restore(&record, 0));
        assert_eq!((restored.read(), shape(&restored)), (96, vec![(2, 4), (0, 3), (1, 5)]));
    }
}
