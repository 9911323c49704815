//! What a pool's owner tells about the pool: its state now, and each thing that happens.

mod archive;

use serde::{Deserialize, Serialize};

pub use self::archive::{ArchiveHealth, StoreHealth};
use crate::{Name, record::Status};

/// All counts are of tasks, never of messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub pool: Name,
    pub paused: bool,
    pub passthrough: bool,
    /// Not yet read from the intake. Packs count at their recent mean size.
    pub unread: u64,
    /// Due and not yet forwarded: in memory, in lanes, or left in a client's own queue.
    pub waiting: u64,
    /// Those of `waiting` that are in memory.
    pub in_memory: u64,
    /// Those of `waiting` that no limit or pause would keep from starting now.
    pub runnable: u64,
    pub delayed: u64,
    /// Forwarded and not over: in a worker queue, or running.
    pub in_flight: u64,
    pub dead_letters: u64,
    pub oldest_waiting_secs: f64,
    pub lanes_in_use: usize,
    /// The read-ahead of the intake, as configured or as `auto` has it now.
    pub prefetch_count: u16,
    /// `None` is `auto`.
    pub throttle_ahead_secs: Option<f64>,
    pub max_running: Option<u32>,
    pub rate_limit_per_sec: Option<f64>,
    /// The time from a forward to its confirm, smoothed.
    pub round_trip_secs: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStatus>,
    /// How many domains have a task or a pause.
    pub domain_count: usize,
    /// At most [`Self::MAX_DOMAINS`]: the one asked for, else those with the most tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<DomainStatus>,
}

impl PoolStatus {
    pub const MAX_DOMAINS: usize = 200;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub group: Name,
    /// Consumers of the plain worker queue. They have no name, and tds can only estimate their slots.
    pub plain_workers: u32,
    pub plain_slots: u32,
    pub sdk_workers: Vec<WorkerStatus>,
    /// Forwarded, and not yet taken by a worker.
    pub queued: u64,
    pub running: u64,
    /// How many tasks the owner is willing to have in flight here.
    pub credit: u64,
    /// The runnable tasks that go to this group as things stand.
    pub runnable: u64,
    /// The runnable tasks that go to another group only because this one has no worker.
    pub diverted: u64,
    /// The smoothed run time, once one is known.
    pub run_secs: Option<f64>,
    /// Plain deliveries that were taken long ago, by workers that take more and reply to none.
    pub unanswered: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub worker: String,
    pub host: String,
    pub slots: u32,
    pub last_seen_unix_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainStatus {
    pub domain: Name,
    pub weight: f64,
    /// Where its next task goes.
    pub group: Name,
    pub waiting: u64,
    pub runnable: u64,
    pub delayed: u64,
    pub in_flight: u64,
    pub oldest_waiting_secs: f64,
    pub paused: bool,
    pub max_running: Option<u32>,
    pub rate_limit_per_sec: Option<f64>,
    pub shadow: bool,
    /// Why its waiting tasks wait; `None` if it has none.
    pub waits_for: Option<WaitReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    PoolPaused,
    Paused,
    PoolRateLimit,
    RateLimit,
    PoolMaxRunning,
    MaxRunning,
    NoWorkers,
    /// Nothing holds it but busy workers.
    FreeSlot,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AttemptEnd {
    Completed,
    Failed,
    Retry,
    Defer,
    Interrupted,
    TimedOut,
    Cancelled,
}

impl AttemptEnd {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Retry => "retry",
            Self::Defer => "defer",
            Self::Interrupted => "interrupted",
            Self::TimedOut => "timed-out",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One thing that happened in a pool. There are about five for each task.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// A task, or a later attempt of one, fell due and joined its backlog.
    Queued {
        domain: Name,
    },
    /// An attempt was forwarded. One that comes back untaken and goes out again counts once.
    Dispatched {
        domain: Name,
        group: Name,
    },
    /// An attempt is known to have started, this long after it fell due.
    Started {
        domain: Name,
        wait_us: u64,
    },
    AttemptEnded {
        domain: Name,
        group: Name,
        end: AttemptEnd,
        run_us: u64,
    },
    /// The retry policy granted another attempt.
    Retried {
        domain: Name,
    },
    /// `domain` is `None` for a task rejected for having no valid one.
    Finished {
        domain: Option<Name>,
        status: Status,
        dead_letter: bool,
    },
    /// A task's first attempt passed a rate limit, at once or after being held by it.
    Limiter {
        domain: Name,
        throttled: bool,
        /// Whether it was throttled only by limits in shadow mode.
        shadow: bool,
    },
    /// The same for each limit in shadow mode: a domain's, or with `None` the pool's.
    Shadow {
        domain: Option<Name>,
        throttled: bool,
    },
    /// The result queue took these results.
    ResultsSent {
        queue: String,
        tasks: u64,
        messages: u64,
    },
    /// The result queue is gone, or refused them for as long as dead letters are kept.
    ResultsDropped {
        queue: String,
        tasks: u64,
    },
    /// An outcome came late, twice, or with a ticket that tds never issued.
    UnknownOutcome,
}
