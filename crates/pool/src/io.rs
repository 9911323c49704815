//! What an owner is told, and what it asks for.

use std::sync::Arc;

use tds_config::{PoolSettings, ScheduleId};
use tds_scheduler::Micros;
use tds_wire::{
    Confirm, Delivery, DomainName, Message, QueueState,
    control::{Command, Presence},
    lookup::{Answer, Question},
    status::PoolStatus,
};

use crate::index;

/// Where deliveries come from. Each has a channel, and so delivery tags, of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Journal,
    Intake,
    /// The second intake.
    Flood,
    Inbox,
    Outcomes,
    /// Everything that [`Output::Fetch`] and [`Output::Recall`] take.
    Fetches,
    /// A client's own queue.
    Queue(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub source: Source,
    pub tag: u64,
}

/// One of a pool's worker queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerQueueId {
    pub(crate) group: usize,
    pub(crate) index: usize,
}

/// What a message is fetched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    Lane(usize),
    Endings,
}

/// What a queue is looked at for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeTarget {
    WorkerQueue(WorkerQueueId),
    Depth(Arc<str>),
}

/// What a group of messages is published for.
///
/// `Journal`, `Tick`, `Store` and `Forward` go to tds's own queues. If one of those does not store a
/// message, the owner cannot go on, and must be dropped instead of being told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The journal's own echo confirms these.
    Journal,
    /// For the journal too, with the time of its sending.
    Tick(Micros),
    /// Part of the numbered batch: lanes, delays, endings, dead letters and the archive.
    Store(u64),
    Results(u64),
    /// Up to and including this number in the worker queue's line.
    Forward(WorkerQueueId, u64),
    Passthrough(WorkerQueueId, u64),
    /// An answer of this size to a client's question. It may be lost.
    Answer(usize),
    /// May be lost.
    Notice,
}

#[derive(Debug)]
pub enum Input {
    Delivered(Source, Delivery),
    /// The last delivery of an ended or replaced subscription has been passed on.
    Unsubscribed(Source),
    Fetched(Fetch, Option<Delivery>),
    Recalled(WorkerQueueId, Vec<Delivery>),
    /// `None` if the queue is missing.
    Probed(ProbeTarget, Option<QueueState>),
    /// One confirm for each message, in order.
    Published(Operation, Vec<Confirm>),
    Index(index::Report),
    /// An operator's question. The number comes back with the answer.
    LookUp(u64, Option<DomainName>, Question),
    IntakeBound,
    Diverted,
    Presence(Presence),
    /// Messages that a policy had removed are back, or a policy has been mended.
    Restored,
    /// New tasks are being refused. It is repeated every second for as long as that lasts.
    TasksRefused,
    /// The system's clock is now this many microseconds ahead of the time that the owner is given.
    ClockSet(i64),
    /// The number comes back with the answer.
    Command(u64, Command, Option<DomainName>),
    /// Submit the schedule's task now. The number comes back in [`Output::Done`], with 1 if there is such a schedule.
    RunSchedule(u64, ScheduleId),
    /// Every queue in [`crate::queues`] must exist by now. `passthrough_queue` must be the same.
    Settings(Arc<PoolSettings>),
    /// The same, for settings that differ from the last only in these domains. No other is disturbed.
    DomainSettings(Arc<PoolSettings>, Vec<DomainName>),
}

/// To be begun in order.
#[derive(Debug)]
pub enum Output {
    Publish(Operation, Vec<Message>),
    Ack(Vec<Receipt>),
    /// Consume the queue with this prefetch, in place of any earlier subscription of the source.
    Subscribe(Source, String, u16),
    Unsubscribe(Source),
    Fetch(Fetch, String),
    /// Take all that waits in a worker queue, at one stroke, so that no worker gets a later message
    /// while an earlier one is on its way back.
    Recall(WorkerQueueId, String),
    /// If `ours` is missing, the owner must be dropped instead of being told.
    Probe {
        target: ProbeTarget,
        queue: String,
        ours: bool,
    },
    /// Must be done before another output uses the lane.
    DeclareLane(usize),
    BindIntake {
        /// No mixed pack may hold a task of these.
        diverted: Vec<DomainName>,
    },
    /// Bind these domains to the second intake, or unbind them.
    Divert {
        domains: Vec<DomainName>,
        bound: bool,
    },
    /// A command is in the journal, and covered this many tasks.
    Done(u64, u64),
    Status(u64, Box<PoolStatus>),
    LookedUp(u64, Answer),
    /// Whatever comes of it, the owner can go on.
    Index(index::Request),
}

/// The journal shows that someone else has owned the pool since this owner began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnershipLost;

impl std::fmt::Display for OwnershipLost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the journal has passed through other hands")
    }
}

impl std::error::Error for OwnershipLost {}
