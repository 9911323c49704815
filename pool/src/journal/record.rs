//! The journal's stored format. Add fields; never reuse or retype a number.

use bytes::Bytes;
use tds_scheduler::Spent;
use tds_wire::{Message, Properties, record::Task, topology};

use crate::{MAX_LANES, backlog::Middle};

/// What a message in the journal is. It stands in the `type` and `message_id` properties, so that a
/// writer knows its own entries without decoding them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    /// Lets the active consumer find out that it is, should the journal be empty.
    Knock,
    /// Marks the end of a candidate's replay.
    Claim {
        owner: u64,
    },
    /// The body names a queue that was found deleted, and is about to be declared again.
    Missing,
    Tick {
        owner: u64,
        sent: u64,
    },
    /// The body is a pack of one [`Entry`].
    Entry {
        owner: u64,
        number: u64,
    },
}

impl Label {
    pub(super) fn of(message: &Message) -> Option<Self> {
        let properties = &message.properties;
        let (owner, number) = properties.message_id.as_deref()?.split_once(':')?;
        let (owner, number) = (owner.parse().ok()?, number.parse().ok()?);
        match properties.kind.as_deref()? {
            "knock" => Some(Self::Knock),
            "missing" => Some(Self::Missing),
            "claim" => Some(Self::Claim { owner }),
            "tick" => Some(Self::Tick { owner, sent: number }),
            "entry" => Some(Self::Entry { owner, number }),
            _ => None,
        }
    }

    pub(super) fn message(self, pool: &str, body: Bytes) -> Message {
        let (kind, owner, number) = match self {
            Self::Knock => ("knock", 0, 0),
            Self::Missing => ("missing", 0, 0),
            Self::Claim { owner } => ("claim", owner, 0),
            Self::Tick { owner, sent } => ("tick", owner, sent),
            Self::Entry { owner, number } => ("entry", owner, number),
        };
        let properties = Properties {
            kind: Some(kind.into()),
            message_id: Some(format!("{owner}:{number}")),
            ..Properties::persistent()
        };
        Message::to_queue(topology::journal(pool).name, properties, body)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Entry {
    /// Higher for each later owner.
    #[prost(uint64, tag = "1")]
    pub(super) epoch: u64,
    /// Set on the last entry of a snapshot: the number of its first.
    #[prost(uint64, optional, tag = "2")]
    pub(super) snapshot_from: Option<u64>,
    /// The last arrival stamp given out.
    #[prost(uint64, tag = "3")]
    pub(super) stamp: u64,
    /// The owner has stopped, and left nothing out.
    #[prost(bool, tag = "4")]
    pub(super) released: bool,
    #[prost(message, repeated, tag = "5")]
    pub(super) changes: Vec<Slot>,
}

impl Entry {
    /// Whether its counters are far from the ends of their ranges, so that an owner can go on counting.
    pub(super) fn is_plausible(&self) -> bool {
        let is_small = |number: u64| number < 1 << 48;
        self.changes.iter().all(|slot| match &slot.change {
            Some(Change::Task(task)) => {
                is_small(task.key) && task.run.iter().all(|run| is_small(run.number))
            }
            Some(Change::Domain(domain)) => {
                let places = domain.middles.iter().flat_map(|middle| [middle.read, middle.write]);
                let ranks_rise = domain.middles.is_sorted_by(|a, b| a.rank < b.rank);
                is_small(domain.delayed)
                    && places.map(i64::unsigned_abs).all(is_small)
                    && ranks_rise
                    && domain.middles.iter().all(|it| {
                        it.rank < 3 && (it.lane as usize) < MAX_LANES && it.read < it.write
                    })
            }
            _ => true,
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Slot {
    #[prost(oneof = "Change", tags = "1, 2, 3, 4, 5")]
    pub(super) change: Option<Change>,
}

/// Each one replaces what was known, so applying one twice does no harm.
#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Change {
    #[prost(message, boxed, tag = "1")]
    Task(Box<TaskRecord>),
    /// The task with this key is over, or has another home.
    #[prost(uint64, tag = "2")]
    Gone(u64),
    #[prost(message, tag = "3")]
    Domain(DomainRecord),
    #[prost(message, tag = "4")]
    Cancel(CancelRecord),
    #[prost(message, tag = "5")]
    Pool(PoolRecord),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TaskRecord {
    #[prost(uint64, tag = "1")]
    pub(crate) key: u64,
    #[prost(message, required, tag = "2")]
    pub(crate) task: Task,
    /// The body and the properties are left out, and stay as an earlier record has them.
    #[prost(bool, tag = "3")]
    pub(crate) update: bool,
    #[prost(message, optional, tag = "4")]
    pub(crate) run: Option<RunRecord>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RunRecord {
    #[prost(fixed64, tag = "1")]
    pub(crate) ticket: u64,
    #[prost(string, tag = "2")]
    pub(crate) group: String,
    /// Whether it went to the group's SDK workers.
    #[prost(bool, tag = "3")]
    pub(crate) packed: bool,
    /// Its message's number in the line of that queue.
    #[prost(uint64, tag = "4")]
    pub(crate) number: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) forwarded_us: u64,
    #[prost(uint64, optional, tag = "6")]
    pub(crate) started_us: Option<u64>,
    /// Whether it holds a token of a rate limit, and may yet start.
    #[prost(bool, tag = "7")]
    pub(crate) limited: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct DomainRecord {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(bool, tag = "2")]
    pub(crate) paused: bool,
    #[prost(uint64, tag = "3")]
    pub(crate) delayed: u64,
    #[prost(uint64, tag = "4")]
    pub(crate) delays_end: u64,
    #[prost(message, optional, tag = "5")]
    pub(crate) spent: Option<SpentRecord>,
    #[prost(message, optional, tag = "6")]
    pub(crate) purge: Option<Mark>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) middles: Vec<Middle>,
}

impl DomainRecord {
    /// Whether it says no more than no record would.
    pub(crate) fn is_blank(&self) -> bool {
        !self.paused
            && (self.delayed, self.delays_end) == (0, 0)
            && self.spent.is_none()
            && self.purge.is_none()
            && self.middles.is_empty()
    }
}

/// A cancel or a purge, waiting for the tasks that only the broker holds.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Mark {
    /// It covers tasks with an earlier arrival stamp.
    #[prost(uint64, tag = "1")]
    pub(crate) before: u64,
    /// For each priority, the place in the lane from which it covers no task.
    #[prost(sint64, repeated, tag = "2")]
    pub(crate) places: Vec<i64>,
    /// By then each delayed task that it covers has been back.
    #[prost(uint64, tag = "3")]
    pub(crate) delays_end: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CancelRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(string, tag = "2")]
    pub(crate) id: String,
    #[prost(message, required, tag = "3")]
    pub(crate) mark: Mark,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PoolRecord {
    #[prost(bool, tag = "1")]
    pub(crate) paused: bool,
    /// The intake is bound, and every task that went through the router before that has arrived.
    #[prost(bool, tag = "2")]
    pub(crate) opened: bool,
    #[prost(message, optional, tag = "3")]
    pub(crate) spent: Option<SpentRecord>,
    /// The domains that may be bound to the second intake.
    #[prost(string, repeated, tag = "4")]
    pub(crate) diverted: Vec<String>,
    /// Set while they are being moved: to the second intake, or back.
    #[prost(bool, optional, tag = "5")]
    pub(crate) switching_back: Option<bool>,
    /// The lanes in which a sweep has begun and not ended.
    #[prost(uint32, repeated, tag = "6")]
    pub(crate) unswept_lanes: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct SpentRecord {
    #[prost(uint64, tag = "1")]
    full_at_ns: u64,
    #[prost(uint64, tag = "2")]
    interval_ns: u64,
}

impl From<Spent> for SpentRecord {
    fn from(Spent { full_at_ns, interval_ns }: Spent) -> Self {
        Self { full_at_ns, interval_ns }
    }
}

impl From<SpentRecord> for Spent {
    fn from(SpentRecord { full_at_ns, interval_ns }: SpentRecord) -> Self {
        Self { full_at_ns, interval_ns }
    }
}
