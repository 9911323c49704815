//! The stored formats of the journal and the lanes. Add fields; never reuse or retype a number.

mod claims;
mod early_starts;
mod keys;
mod marks;
mod ticks;

use bytes::Bytes;
use tds_scheduler::Spent;
use tds_wire::{
    Message, Properties,
    pack::{self, BrokenPack, Pack},
    record::{Mark, Task},
    topology::{self, MAX_LANES},
};

pub(crate) use self::{
    claims::{Claimant, ClaimsRecord, DomainClaims, Settling},
    early_starts::EarlyStart,
    keys::{DomainKeys, KeyMemory, KeysRecord, SideRecord},
    marks::{Crashes, TakenRecord, UnackedRecord},
    ticks::TickRecord,
};

/// Declared with the pool, so that a first flood finds them settled.
pub const FIRST_LANES: usize = 2;

/// The version of an entry with something that a reader of version 1 would lose.
const SECOND_VERSION: u8 = 2;

/// Consecutive tasks of one backlog. A lane's messages are packs of these.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Segment {
    /// The place of the first task.
    #[prost(sint64, tag = "1")]
    pub place: i64,
    #[prost(message, repeated, tag = "2")]
    pub tasks: Vec<Task>,
    /// It has one if any of its tasks must have only one copy.
    #[prost(message, optional, tag = "3")]
    pub mark: Option<Mark>,
}

/// What a message in the journal is. It stands in the `type` and `message_id` properties, so that a
/// writer knows its own entries without decoding them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Label {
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
    pub(crate) fn of(message: &Message) -> Option<Self> {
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

    pub(crate) fn message(self, pool: &str, body: Bytes) -> Message {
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
pub(crate) struct Entry {
    /// Higher for each later owner.
    #[prost(uint64, tag = "1")]
    pub(crate) epoch: u64,
    /// Set on the last entry of a snapshot: the number of its first.
    #[prost(uint64, optional, tag = "2")]
    pub(crate) snapshot_from: Option<u64>,
    /// The last arrival stamp given out.
    #[prost(uint64, tag = "3")]
    pub(crate) stamp: u64,
    /// The owner has stopped, and left nothing out.
    #[prost(bool, tag = "4")]
    pub(crate) released: bool,
    #[prost(message, repeated, tag = "5")]
    pub(crate) changes: Vec<ChangeRecord>,
    /// Its batch goes on in the next entry, and counts only if it is whole.
    #[prost(bool, tag = "6")]
    pub(crate) is_continued: bool,
}

impl Entry {
    /// It has the lowest version that can say it all, so that an older dispatcher can mostly take over.
    pub(crate) fn to_body(&self) -> Bytes {
        let body = Pack::single(self);
        let mut changes = self.changes.iter().filter_map(|record| record.change.as_ref());
        if changes.all(Change::fits_first_version) {
            body
        } else {
            with_version(SECOND_VERSION, &body)
        }
    }

    pub(crate) fn from_body(body: &Bytes) -> Result<Vec<Self>, BrokenPack> {
        let entries = match body.first() {
            Some(&SECOND_VERSION) => pack::unpack(&with_version(pack::VERSION, body))?,
            _ => pack::unpack(body)?,
        };
        if entries.iter().all(Self::is_plausible) {
            Ok(entries)
        } else {
            Err(BrokenPack::Implausible)
        }
    }

    /// Whether its counters are far from the ends of their ranges, so that an owner can go on counting.
    fn is_plausible(&self) -> bool {
        let is_time = |time: u64| time < 1 << 56;
        let is_small = |number: u64| number < 1 << 48;
        let are_plausible = |middles: &[MiddleRecord]| {
            middles.is_sorted_by(|a, b| a.rank < b.rank || (a.rank, a.write) == (b.rank, b.read))
                && middles.iter().all(|it| {
                    [it.read, it.write].map(i64::unsigned_abs).into_iter().all(is_small)
                        && it.rank < 3
                        && (it.lane as usize) < MAX_LANES
                        && it.read < it.write
                })
        };
        is_time(self.stamp)
            && self.changes.iter().all(|record| match &record.change {
                Some(Change::Pool(pool)) => is_time(pool.clock_offset_us.unsigned_abs()),
                Some(Change::Task(task)) => {
                    is_small(task.key) && task.run.iter().all(|run| is_small(run.number))
                }
                Some(Change::Domain(domain)) => {
                    is_small(domain.delayed)
                        && is_time(domain.quiet_since)
                        && are_plausible(&domain.middles)
                }
                Some(Change::Tick(tick)) => is_time(tick.done_until) && is_small(tick.skipped),
                Some(Change::Side(side)) => {
                    are_plausible(&side.middles) && side.middles.iter().all(|it| it.rank == 0)
                }
                _ => true,
            })
    }
}

fn with_version(version: u8, pack: &[u8]) -> Bytes {
    [&[version], &pack[1..]].concat().into()
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ChangeRecord {
    #[prost(oneof = "Change", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    pub(crate) change: Option<Change>,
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
    #[prost(message, tag = "6")]
    Side(SideRecord),
    #[prost(message, tag = "7")]
    Keys(KeysRecord),
    #[prost(message, tag = "8")]
    Taken(TakenRecord),
    #[prost(message, tag = "9")]
    Crashes(Crashes),
    #[prost(message, tag = "10")]
    Claims(ClaimsRecord),
    #[prost(message, tag = "11")]
    Tick(TickRecord),
    #[prost(message, tag = "13")]
    Unacked(UnackedRecord),
    #[prost(message, tag = "12")]
    EarlyStart(EarlyStart),
}

impl Change {
    fn fits_first_version(&self) -> bool {
        match self {
            Self::Task(record) => record.task.terms.is_none(),
            Self::Domain(it) => {
                let is_in_one_lane_each = it.middles.is_sorted_by(|a, b| a.rank < b.rank);
                is_in_one_lane_each && it.spent_units.is_none() && it.held_until == 0
            }
            Self::Pool(it) => it.spent_units.is_none() && it.held_until == 0,
            // Crashes matter only to marks, and those come with other records.
            Self::Gone(_) | Self::Cancel(_) | Self::Crashes(_) => true,
            Self::Side(_)
            | Self::Keys(_)
            | Self::Taken(_)
            | Self::Claims(_)
            | Self::Tick(_)
            | Self::Unacked(_)
            | Self::EarlyStart(_) => false,
        }
    }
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
    /// The forward may never have been sent. Only an at-most-once task is journaled so early.
    #[prost(bool, tag = "8")]
    pub(crate) is_unconfirmed: bool,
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
    pub(crate) purge: Option<Scope>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) middles: Vec<MiddleRecord>,
    /// If slots are kept free for it: when it last had a task.
    #[prost(uint64, tag = "8")]
    pub(crate) quiet_since: u64,
    #[prost(message, optional, tag = "9")]
    pub(crate) spent_units: Option<SpentRecord>,
    #[prost(uint64, tag = "10")]
    pub(crate) held_until: u64,
    /// It is paying off a dear task under the pool's cost limit.
    #[prost(bool, tag = "11")]
    pub(crate) owes: bool,
}

/// Consecutive tasks of one backlog that are in one lane: one stretch of the backlog's middle.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct MiddleRecord {
    #[prost(uint32, tag = "1")]
    pub(crate) rank: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) lane: u32,
    #[prost(sint64, tag = "3")]
    pub(crate) read: i64,
    #[prost(sint64, tag = "4")]
    pub(crate) write: i64,
    #[prost(uint64, tag = "5")]
    pub(crate) last_order: u64,
    #[prost(uint64, tag = "6")]
    pub(crate) due_us: u64,
    #[prost(bool, tag = "7")]
    pub(crate) unordered: bool,
    #[prost(bool, tag = "8")]
    pub(crate) is_marked: bool,
    #[prost(uint64, tag = "9")]
    pub(crate) since: u64,
    #[prost(uint64, tag = "10")]
    pub(crate) read_order: u64,
}

impl DomainRecord {
    /// Whether it says no more than no record would.
    pub(crate) fn is_blank(&self) -> bool {
        !self.paused
            && !self.owes
            && (self.delayed, self.delays_end, self.quiet_since, self.held_until) == (0, 0, 0, 0)
            && self.spent_units.is_none()
            && self.spent.is_none()
            && self.purge.is_none()
            && self.middles.is_empty()
    }
}

/// The tasks that a cancel or a purge covers, and how far it has to wait for them.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Scope {
    /// It covers tasks with an earlier arrival stamp.
    #[prost(uint64, tag = "1")]
    pub(crate) before: u64,
    /// For each priority, the place in the lane from which it covers no task.
    #[prost(sint64, repeated, tag = "2")]
    pub(crate) places: Vec<i64>,
    /// By then each delayed task that it covers has been back.
    #[prost(uint64, tag = "3")]
    pub(crate) delays_end: u64,
    /// A cancel may have overtaken tasks with a lower AMQP priority than this.
    #[prost(uint32, tag = "4")]
    pub(crate) overtakes_below: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CancelRecord {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(string, tag = "2")]
    pub(crate) id: String,
    #[prost(message, required, tag = "3")]
    pub(crate) scope: Scope,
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
    /// The pool's time minus UTC.
    #[prost(sint64, tag = "7")]
    pub(crate) clock_offset_us: i64,
    /// For each intake: a cancel with an earlier stamp can have overtaken nothing that is left in it.
    #[prost(uint64, repeated, tag = "8")]
    pub(crate) flushed: Vec<u64>,
    /// Until then, a delay tier may hold copies of tasks that a crash kept out of the count.
    #[prost(uint64, tag = "9")]
    pub(crate) uncounted_until: u64,
    /// The lanes that may hold such copies.
    #[prost(uint32, repeated, tag = "10")]
    pub(crate) lanes_with_uncounted: Vec<u32>,
    #[prost(message, repeated, tag = "11")]
    pub(crate) plain_slots: Vec<SlotsRecord>,
    /// How many tasks were found missing from lanes, and when the last were.
    #[prost(uint64, tag = "12")]
    pub(crate) missing: u64,
    #[prost(uint64, tag = "13")]
    pub(crate) missing_us: u64,
    #[prost(message, optional, tag = "14")]
    pub(crate) spent_units: Option<SpentRecord>,
    #[prost(uint64, tag = "15")]
    pub(crate) held_until: u64,
    /// For each intake: the most messages that the owner can have left unacknowledged.
    #[prost(uint32, repeated, tag = "16")]
    pub(crate) windows: Vec<u32>,
}

/// What a group's plain workers were found to hold at once.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SlotsRecord {
    #[prost(string, tag = "1")]
    pub(crate) group: String,
    #[prost(uint32, tag = "2")]
    pub(crate) consumers: u32,
    #[prost(uint32, tag = "3")]
    pub(crate) slots: u32,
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

/// Which tasks with its id a cancel covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CancelCutoff {
    /// Those with an earlier arrival stamp.
    pub(crate) before: u64,
    /// Those with a lower AMQP priority than this, which it may have overtaken in the intake.
    pub(crate) overtakes_below: u8,
}

impl From<&Scope> for CancelCutoff {
    fn from(scope: &Scope) -> Self {
        Self {
            before: scope.before,
            overtakes_below: scope.overtakes_below.try_into().unwrap_or(u8::MAX),
        }
    }
}

/// RabbitMQ treats a message with no priority as having priority 4.
pub(crate) fn amqp_priority(message: &Message) -> u8 {
    message.properties.priority.unwrap_or(4)
}
