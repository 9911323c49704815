//! What a pool's owner tells about the pool: its state now, and each thing that happens.

use serde::{Deserialize, Serialize};

use crate::{
    DomainName, Name,
    record::{Hold, Status},
};

/// All counts are of tasks, never of messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub pool: Name,
    pub paused: bool,
    pub passthrough: bool,
    /// Tasks that are not yet read from the intake. Packs count at their recent mean size.
    pub unread: u64,
    /// Tasks that are due and not yet forwarded: in memory, in lanes, or in a client's own queue.
    pub waiting: u64,
    /// Those of `waiting` that are in memory.
    pub in_memory: u64,
    /// Those of `waiting` that more workers could start: no pause or limit holds them, or would
    /// within [`Self::HORIZON_SECS`].
    pub runnable: u64,
    pub delayed: u64,
    /// Tasks that are in a worker queue, or running.
    pub in_flight: u64,
    pub dead_letters: u64,
    /// Tasks that are over, with results or dead letters still to be sent. A new owner counts from
    /// 0.
    #[serde(default)]
    pub ending: u64,
    /// Tasks that a policy, a purge or a deletion has lately removed from the pool's lanes.
    #[serde(default)]
    pub missing: u64,
    pub oldest_waiting_secs: f64,
    pub lanes_in_use: usize,
    /// The read-ahead of the intake, as configured or as `auto` has it now.
    pub prefetch_count: u16,
    /// `None` is `auto`.
    pub throttle_ahead_secs: Option<f64>,
    pub max_running: Option<u32>,
    pub rate_limit_per_sec: Option<f64>,
    /// In units. It is `None` in shadow mode too.
    #[serde(default)]
    pub cost_limit_per_sec: Option<f64>,
    /// How much longer a worker's hold on the whole pool lasts.
    #[serde(default)]
    pub held_secs: Option<f64>,
    /// The time from a forward to its confirm, smoothed.
    pub round_trip_secs: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStatus>,
    /// How many domains have a task or a pause.
    pub domain_count: usize,
    /// The domain that was asked for, or else the [`Self::MAX_DOMAINS`] with the most tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<DomainStatus>,
}

impl PoolStatus {
    pub const MAX_DOMAINS: usize = 200;
    /// How far the scaling signals look ahead.
    pub const HORIZON_SECS: u64 = 30;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub group: Name,
    /// Consumers of the plain worker queue. They have no name, and tds can only estimate their slots.
    pub plain_workers: u32,
    pub plain_slots: u32,
    pub sdk_workers: Vec<WorkerStatus>,
    /// Tasks that are forwarded, and not yet taken by a worker.
    pub queued: u64,
    pub running: u64,
    /// How many tasks the owner is willing to have in flight here.
    pub credit: u64,
    /// The runnable tasks that go to this group as things stand.
    pub runnable: u64,
    /// The runnable tasks that go to another group only because this one has no worker.
    pub diverted: u64,
    /// The expected run time of the tasks that run or could, once one is known.
    pub run_secs: Option<f64>,
    /// Plain deliveries that were taken long ago, by workers that take more and reply to none.
    pub unanswered: u64,
    /// Those of `running` that have done so for [`Self::LASTING_SECS`].
    #[serde(default)]
    pub lasting: u64,
    /// The most slots that the limits let its tasks use.
    #[serde(default)]
    pub usable_slots: Option<u64>,
    /// The slots that are kept from domains whose tasks may be long.
    #[serde(default)]
    pub reserve: u32,
    /// Those of `running` that only wait inside plain workers with no prefetch limit.
    #[serde(default)]
    pub hoarded: u64,
    /// The `app_id` in the last plain reply that had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain_worker_name: Option<String>,
}

impl GroupStatus {
    /// A shorter task can be over between two looks at the pool.
    pub const LASTING_SECS: f64 = 0.25;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub worker: String,
    pub host: String,
    /// It is 0 while the worker drains.
    pub slots: u32,
    /// It has been told to stop, and is finishing its tasks.
    #[serde(default)]
    pub draining: bool,
    pub last_seen_unix_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainStatus {
    pub domain: DomainName,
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
    /// In units.
    #[serde(default)]
    pub cost_limit_per_sec: Option<f64>,
    pub shadow: bool,
    /// How much longer a worker's hold on the domain lasts.
    #[serde(default)]
    pub held_secs: Option<f64>,
    #[serde(default)]
    pub keys: KeyStatus,
    /// Why its waiting tasks wait; `None` if it has none.
    pub waits_for: Option<WaitReason>,
}

/// The keys of one domain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyStatus {
    pub max_running: Option<u32>,
    pub rate_limit_per_sec: Option<f64>,
    /// Keys that have tasks set aside, because a limit or a hold stopped them.
    pub blocked: u64,
    /// Keys that a worker has put on hold.
    pub held: u64,
    /// Those of the domain's waiting tasks that are set aside.
    pub waiting: u64,
}

crate::words! {
    pub enum WaitReason {
        PoolPaused = "pool-paused",
        Paused = "paused",
        PoolRateLimit = "pool-rate-limit",
        RateLimit = "rate-limit",
        PoolMaxRunning = "pool-max-running",
        MaxRunning = "max-running",
        PoolCostLimit = "pool-cost-limit",
        CostLimit = "cost-limit",
        /// A worker has put the pool on hold, or the hold is ending.
        PoolHold = "pool-hold",
        Hold = "hold",
        /// In these three, each task that it has at hand waits for its key.
        MaxRunningPerKey = "max-running-per-key",
        RateLimitPerKey = "rate-limit-per-key",
        KeyHold = "key-hold",
        NoWorkers = "no-workers",
        /// Its tasks keep killing their workers, so they start one at a time.
        WorkerDeaths = "worker-deaths",
        /// The slots that are free are kept for quiet domains.
        Reserve = "reserve",
        /// Nothing holds it but busy workers.
        FreeSlot = "free-slot",
    }
}

crate::words! {
    /// How an attempt ended.
    pub enum AttemptEnd {
        Completed = "completed",
        Failed = "failed",
        Retry = "retry",
        Defer = "defer",
        Interrupted = "interrupted",
        TimedOut = "timed-out",
        Cancelled = "cancelled",
    }
}

/// One thing that happened in a pool. There are about five for each task.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// A task, or a later attempt of one, fell due and joined its backlog.
    Queued { domain: DomainName },
    /// An attempt was forwarded. One that comes back untaken and goes out again counts once.
    Dispatched { domain: DomainName, group: Name },
    /// An attempt is known to have started, this long after it fell due.
    Started { domain: DomainName, wait_us: u64 },
    AttemptEnded {
        domain: DomainName,
        group: Name,
        end: AttemptEnd,
        run_us: u64,
        /// What the worker reported, or else what the task declared.
        units: f64,
    },
    /// A worker has begun a hold, or made one longer.
    Held { domain: DomainName, hold: Hold },
    /// The retry policy granted another attempt.
    Retried { domain: DomainName },
    /// `domain` is `None` for a task rejected for having no valid one.
    Finished { domain: Option<DomainName>, status: Status, dead_letter: bool },
    /// A task's first attempt passed a rate limit, at once or after being held by it.
    Limiter {
        domain: DomainName,
        throttled: bool,
        /// Whether it was throttled only by limits in shadow mode.
        shadow: bool,
    },
    /// A rate limit in shadow mode decided on a task. It is a domain's, or with `None` the pool's.
    Shadow { domain: Option<DomainName>, throttled: bool },
    /// The same for a cost limit.
    CostShadow { domain: Option<DomainName>, throttled: bool },
    /// The result queue took these results.
    ResultsSent { queue: String, tasks: u64, messages: u64 },
    /// The result queue is gone, or refused them for as long as dead letters are kept.
    ResultsDropped { queue: String, tasks: u64 },
    /// A unique task runs unchecked, because its domain has used its share of the pool's claims.
    Unclaimed { domain: DomainName },
    /// A schedule's last task was unfinished at its next tick.
    TickSkipped { domain: DomainName },
    /// An outcome came late, twice, or with a ticket that tds never issued.
    UnknownOutcome,
}
