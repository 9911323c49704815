//! One domain's waiting tasks of one priority, in order: a head in memory, a middle in a lane, and
//! a tail in memory that waits until it is worth a message.

use std::collections::VecDeque;

use tds_scheduler::Micros;

use crate::held::TaskKey;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) key: TaskKey,
    pub(crate) order: u64,
    pub(crate) load: usize,
}

/// The part in a lane. Its tasks have consecutive places, so counts are exact.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Middle {
    #[prost(uint32, tag = "1")]
    pub(crate) rank: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) lane: u32,
    /// The place of its first task. It falls when a head is given up.
    #[prost(sint64, tag = "3")]
    pub(crate) read: i64,
    /// The place after its last task.
    #[prost(sint64, tag = "4")]
    pub(crate) write: i64,
    /// A task in memory with a later order belongs to the tail.
    #[prost(uint64, tag = "5")]
    pub(crate) last_order: u64,
    /// Its first task fell due at about this time.
    #[prost(uint64, tag = "6")]
    pub(crate) due_us: Micros,
    /// A crash may have left its segments doubled or out of order, and sorting those out could take
    /// a turn of the lane for each. Until it is empty they are taken as they come, and only counted.
    #[prost(bool, tag = "7")]
    pub(crate) shaken: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    head: VecDeque<Entry>,
    tail: VecDeque<Entry>,
    head_load: usize,
    tail_load: usize,
    pub(crate) middle: Middle,
    /// Whether its lane counts it among those that want to read.
    pub(crate) wants: bool,
    /// The first place among its segments that were passed over since it last took one.
    pub(crate) lowest_passed: Option<i64>,
}

impl Backlog {
    pub(crate) fn in_lane(&self) -> u64 {
        self.middle.write.saturating_sub(self.middle.read).max(0).cast_unsigned()
    }

    /// Whether the next task in its lane has a place below `end`.
    pub(crate) fn is_read_below(&self, end: Option<&i64>) -> bool {
        end.is_some_and(|&end| self.middle.read < end)
    }

    pub(crate) fn len(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.in_lane()
    }

    pub(crate) fn first(&self) -> Option<TaskKey> {
        self.head.front().map(|entry| entry.key)
    }

    pub(crate) fn head_load(&self) -> usize {
        self.head_load
    }

    pub(crate) fn tail_load(&self) -> usize {
        self.tail_load
    }

    pub(crate) fn newest_order(&self) -> u64 {
        self.tail.back().or(self.head.back()).map_or(0, |entry| entry.order)
    }

    /// Puts a task at its place by order, which for a new one is the end.
    pub(crate) fn insert(&mut self, entry: Entry) {
        let (part, load) = if self.in_lane() > 0 && entry.order > self.middle.last_order {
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

    pub(crate) fn pop(&mut self) -> Option<Entry> {
        let entry = self.head.pop_front()?;
        self.head_load -= entry.load;
        Some(entry)
    }

    pub(crate) fn remove(&mut self, unwanted: impl Fn(TaskKey) -> bool) {
        for (part, load) in
            [(&mut self.head, &mut self.head_load), (&mut self.tail, &mut self.tail_load)]
        {
            part.retain(|entry| !unwanted(entry.key));
            *load = part.iter().map(|entry| entry.load).sum();
        }
    }

    pub(crate) fn take_tail(&mut self) -> Vec<Entry> {
        self.tail_load = 0;
        std::mem::take(&mut self.tail).into()
    }

    /// Takes the end of the head, and leaves as few tasks as have at least the load `keep`.
    pub(crate) fn take_head_beyond(&mut self, keep: usize) -> Vec<Entry> {
        let (mut kept, mut load) = (0, 0);
        while let Some(entry) = self.head.get(kept).filter(|_| load < keep) {
            (kept, load) = (kept + 1, load + entry.load);
        }
        self.head_load = load;
        let rest = self.head.split_off(kept).into();
        self.head.shrink_to_fit();
        rest
    }

    /// With nothing between them, the tail continues the head.
    pub(crate) fn join_if_lane_is_empty(&mut self) {
        if self.in_lane() == 0 {
            self.take_tail().into_iter().for_each(|entry| self.insert(entry));
        }
    }
}
