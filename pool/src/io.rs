//! What an owner is told, and what it asks for.

use std::sync::Arc;

use tds_config::PoolSettings;
use tds_scheduler::Micros;
use tds_wire::{
    Delivery, Message, Name,
    amqp::{Confirm, QueueState},
    control::{Command, Presence},
    status::PoolStatus,
};

/// Where deliveries come from. Each has a channel, and so delivery tags, of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Journal,
    Intake,
    /// The second intake.
    Flood,
    Inbox,
    Outcomes,
    /// Everything that [`Output::Fetch`] takes.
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
pub struct OutletId {
    pub(crate) group: usize,
    pub(crate) index: usize,
}

/// What a message is fetched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    Lane(usize),
    /// To take back what no worker has taken.
    Recall(OutletId),
}

/// What a queue is looked at for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Outlet(OutletId),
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
    /// Part of the numbered batch: lanes, delays, dead letters and the archive.
    Store(u64),
    Results(u64),
    /// Up to and including this number in the outlet's line.
    Forward(OutletId, u64),
    Passthrough(OutletId, u64),
    /// May be lost.
    Notice,
}

#[derive(Debug)]
pub enum Input {
    Delivered(Source, Delivery),
    /// The last delivery of an ended or replaced subscription has been passed on.
    Unsubscribed(Source),
    Fetched(Fetch, Option<Delivery>),
    /// `None` if the queue is missing.
    Probed(Target, Option<QueueState>),
    /// One confirm for each message, in order.
    Published(Operation, Vec<Confirm>),
    IntakeBound,
    Diverted,
    Presence(Presence),
    /// The number comes back with the answer.
    Command(u64, Command, Option<Name>),
    /// Every queue in [`crate::queues`] must exist by now. `passthrough_queue` must be the same.
    Settings(Arc<PoolSettings>),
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
    /// If `ours` is missing, the owner must be dropped instead of being told.
    Probe {
        target: Target,
        queue: String,
        ours: bool,
    },
    /// Must be done before the next output is begun.
    DeclareLane(usize),
    BindIntake,
    /// Bind these domains to the second intake, or unbind them.
    Divert {
        domains: Vec<Name>,
        bound: bool,
    },
    /// A command is in the journal, and covered this many tasks.
    Done(u64, u64),
    Status(u64, Box<PoolStatus>),
}

/// The journal shows that someone else has owned the pool since this owner began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deposed;

impl std::fmt::Display for Deposed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the journal has passed through other hands")
    }
}

impl std::error::Error for Deposed {}
