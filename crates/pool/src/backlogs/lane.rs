//! Lanes: the broker queues that hold the middles of backlogs.
//!
//! Each queue costs the broker a Raft group, and deleting one can lose a racing publish. So lanes
//! are numbered, capped, reused and never deleted. Past the cap, backlogs share.

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{Message, topology};

use super::middle::Middle;
use crate::{Segment, pack_writer::PackWriter};

const FIRST_RETRY: Micros = 2 * MILLISECOND;
const LONGEST_RETRY: Micros = SECOND;

/// One full turn of a lane, to find segments that no backlog counts any more.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sweep {
    /// The place of an empty segment that it wrote ahead of the first one that it passed over.
    /// When that comes round, all has been seen.
    pub(super) until: Option<i64>,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) queue: String,
    /// The tasks that it is known to hold, and in how many stretches.
    pub(super) tasks: u64,
    pub(super) stretches: usize,
    /// How many backlogs want to read it.
    pub(super) wanting: usize,
    /// Whether it may hold tasks that a crash kept out of the count.
    pub(super) needs_check: bool,
    /// The same, anywhere in it: it has been neither empty nor swept since that crash.
    pub(super) may_hold_uncounted: bool,
    pub(super) sweep: Option<Sweep>,
    pub(super) fetching: bool,
    /// Whether its last message held nothing that could be taken.
    pub(super) gave_nothing: bool,
    /// Tasks that were read from it only to be moved or ended, and are not yet paid for. While there
    /// are any, fairness within the lane yields to getting work done.
    pub(super) move_debt: u64,
    pub(super) retry_at: Micros,
    retry_after: Micros,
    pub(super) empty_since: Option<Micros>,
    writer: PackWriter,
}

impl Lane {
    pub(super) fn new(pool: &str, number: usize) -> Self {
        Self {
            queue: topology::lane(pool, number).name,
            tasks: 0,
            stretches: 0,
            wanting: 0,
            needs_check: false,
            may_hold_uncounted: false,
            sweep: None,
            fetching: false,
            gave_nothing: false,
            move_debt: 0,
            retry_at: 0,
            retry_after: FIRST_RETRY,
            empty_since: None,
            writer: PackWriter::default(),
        }
    }

    /// Adds a segment to the messages of the present batch. One message has at most `most_load`,
    /// because a reader has to make room for all of it.
    pub(super) fn write(&mut self, segment: &Segment, load: usize, most_load: usize) {
        self.writer.push(segment, load, most_load);
        (self.retry_at, self.retry_after, self.empty_since) = (0, FIRST_RETRY, None);
    }

    pub(super) fn take_written(&mut self) -> Vec<Message> {
        self.writer.take(&self.queue)
    }

    /// What was just written may not be there yet, so an empty lane is asked again, ever less often.
    pub(super) fn found_empty(&mut self, now: Micros) {
        (self.fetching, self.needs_check) = (false, false);
        self.empty_since.get_or_insert(now);
        self.retry_at = now + self.retry_after;
        self.retry_after = (self.retry_after * 2).min(LONGEST_RETRY);
    }

    pub(super) fn found_message(&mut self, redelivered: bool) {
        (self.fetching, self.needs_check, self.gave_nothing) = (false, redelivered, true);
        (self.retry_after, self.empty_since) = (FIRST_RETRY, None);
    }
}

pub(super) fn count_in(lanes: &mut [Lane], middle: &Middle) {
    for stretch in middle.stretches() {
        let lane = &mut lanes[stretch.lane];
        (lane.tasks, lane.stretches) = (lane.tasks + stretch.tasks, lane.stretches + 1);
    }
}

pub(super) fn count_out(lanes: &mut [Lane], middle: &Middle) {
    for stretch in middle.stretches() {
        let lane = &mut lanes[stretch.lane];
        (lane.tasks, lane.stretches) = (lane.tasks - stretch.tasks, lane.stretches - 1);
    }
}
