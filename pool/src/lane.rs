//! Lanes: the broker queues that hold the middles of backlogs.
//!
//! Each queue costs the broker a Raft group, and deleting one can lose a racing publish. So lanes
//! are numbered, capped, reused and never deleted. Past the cap, backlogs share.

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    Message,
    pack::{self, Pack},
    record::Task,
    topology,
};

pub const MAX_LANES: usize = 16;
/// Declared with the pool, so that a first flood finds them settled.
pub const FIRST_LANES: usize = 2;

const FIRST_RETRY: Micros = 2 * MILLISECOND;
const LONGEST_RETRY: Micros = SECOND;

/// Consecutive tasks of one backlog. A lane's messages are packs of these.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Segment {
    /// The place of the first task.
    #[prost(sint64, tag = "1")]
    pub place: i64,
    #[prost(message, repeated, tag = "2")]
    pub tasks: Vec<Task>,
}

/// One full turn of a lane, to find segments that no backlog counts any more.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sweep {
    /// The place of an empty segment that it wrote ahead of the first one that it passed over.
    /// When that comes round, all has been seen.
    pub(crate) until: Option<i64>,
}

#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) queue: String,
    /// The tasks that it is known to hold, and how many backlogs they belong to.
    pub(crate) tasks: u64,
    pub(crate) backlogs: usize,
    /// How many of those backlogs want to read.
    pub(crate) wanting: usize,
    /// Whether it may hold tasks that a crash kept out of the count.
    pub(crate) unsure: bool,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) fetching: bool,
    /// Whether its last message held nothing that could be taken.
    pub(crate) fruitless: bool,
    pub(crate) retry_at: Micros,
    retry_after: Micros,
    pub(crate) empty_since: Option<Micros>,
    open: Pack,
    open_load: usize,
    written: Vec<Message>,
}

impl Lane {
    pub(crate) fn new(pool: &str, number: usize) -> Self {
        Self {
            queue: topology::lane(pool, number).name,
            tasks: 0,
            backlogs: 0,
            wanting: 0,
            unsure: false,
            sweep: None,
            fetching: false,
            fruitless: false,
            retry_at: 0,
            retry_after: FIRST_RETRY,
            empty_since: None,
            open: Pack::default(),
            open_load: 0,
            written: Vec::new(),
        }
    }

    /// Adds a segment to the messages of the present batch. One message has at most `most_load`,
    /// because a reader has to make room for all of it.
    pub(crate) fn write(&mut self, segment: &Segment, load: usize, most_load: usize) {
        let size = prost::Message::encoded_len(segment);
        if self.open_load + load > most_load || !self.open.has_room_for(size) {
            self.close_message();
        }
        self.open.push(segment);
        self.open_load += load;
        (self.retry_at, self.retry_after, self.empty_since) = (0, FIRST_RETRY, None);
    }

    pub(crate) fn take_written(&mut self) -> Vec<Message> {
        self.close_message();
        std::mem::take(&mut self.written)
    }

    fn close_message(&mut self) {
        if !self.open.is_empty() {
            self.written.push(Message::to_queue(
                &self.queue,
                pack::properties(),
                self.open.finish(),
            ));
            self.open_load = 0;
        }
    }

    /// What was just written may not be there yet, so an empty lane is asked again, ever less often.
    pub(crate) fn found_empty(&mut self, now: Micros) {
        self.unsure = false;
        self.empty_since.get_or_insert(now);
        self.retry_at = now + self.retry_after;
        self.retry_after = (self.retry_after * 2).min(LONGEST_RETRY);
    }

    pub(crate) fn found_message(&mut self) {
        (self.retry_after, self.empty_since) = (FIRST_RETRY, None);
    }
}
