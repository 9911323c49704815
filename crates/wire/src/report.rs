//! What dispatchers answer to `Command::Status`, and what `/api/pools` and `--json` print.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    DomainName, Name,
    status::{DomainStatus, GroupStatus, PoolStatus},
};

/// The whole system, as far as its dispatchers answer.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Overview {
    pub pools: Vec<PoolReport>,
    pub clients: Vec<ClientReport>,
    pub dispatchers: Vec<ProcessReport>,
    /// What is wrong outside the flow of any one pool, each with its remedy.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolReport {
    /// Its lists are empty: `groups` and `domains` take their place.
    #[serde(flatten)]
    pub status: PoolStatus,
    pub owner: String,
    #[serde(flatten)]
    pub flow: Flow,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// These two are about the pool's own rate limit and cost limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<ShadowReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_shadow: Option<ShadowReport>,
    #[serde(default)]
    pub usage: UsageReport,
    pub groups: Vec<GroupReport>,
    /// The domains that have tasks or recent work, the largest share first.
    pub domains: Vec<DomainReport>,
}

impl PoolReport {
    /// Tasks that are due and not yet forwarded.
    pub fn input(&self) -> u64 {
        self.status.unread + self.status.waiting
    }

    /// Input that no limit, pause or hold keeps back. Unread tasks count while nothing that was read is held.
    pub fn runnable(&self) -> u64 {
        let status = &self.status;
        if status.paused || status.held_secs.is_some() || status.runnable < status.waiting {
            status.runnable
        } else {
            self.input()
        }
    }

    pub fn sum_of_groups(&self, figure: impl Fn(&GroupReport) -> u64) -> u64 {
        self.groups.iter().map(figure).sum()
    }
}

/// The work of the last ten seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    pub arrived_per_sec: f64,
    pub dispatched_per_sec: f64,
    /// Attempts that ended, in any way.
    pub ended_per_sec: f64,
    /// The units that those used.
    #[serde(default)]
    pub units_per_sec: f64,
    pub wait_p99_secs: Option<f64>,
    pub mean_run_secs: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReport {
    #[serde(flatten)]
    pub status: GroupStatus,
    pub workers: u64,
    pub slots: u64,
    /// How many slots were at work, on average, in the last few seconds.
    pub busy_slots: f64,
    pub wanted_slots: u64,
    pub ended_per_sec: f64,
}

impl GroupReport {
    /// Tasks that would start at once if there were slots for them.
    pub fn backlog(&self) -> u64 {
        self.status.runnable + self.status.queued
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainReport {
    pub domain: DomainName,
    /// Its part of the pool's recent worker time, from 0 to 1.
    pub share: f64,
    /// `None` for a domain that is not among the busiest, which alone are measured by name.
    pub flow: Option<Flow>,
    /// `None` while it has no task and no pause.
    pub backlog: Option<DomainStatus>,
    pub shadow: Option<ShadowReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_shadow: Option<ShadowReport>,
    /// `None` until an attempt of it has ended.
    #[serde(default)]
    pub usage: Option<Usage>,
}

impl DomainReport {
    pub fn waiting(&self) -> u64 {
        self.backlog.as_ref().map_or(0, |backlog| backlog.waiting)
    }
}

/// What the attempts that have ended under the pool's present owner have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub attempts: u64,
    pub worker_secs: f64,
    pub units: f64,
    /// When the counts began. They only grow while this stays the same.
    pub since_unix_ms: u64,
}

/// A pool's usage, and that of some of its domains.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageReport {
    #[serde(flatten)]
    pub total: Usage,
    /// They are in the order of their first attempts.
    pub domains: Vec<DomainUsage>,
    /// What was used by domains that found no room to be counted by name.
    pub other: Option<Usage>,
    /// Where the list goes on, if there are more domains.
    pub next: Option<u64>,
}

impl UsageReport {
    /// The domains in one answer to `Command::Usage`.
    pub const PAGE: usize = 2000;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainUsage {
    pub domain: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// What a limit in shadow mode has seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ShadowReport {
    pub allowed: u64,
    pub throttled: u64,
    /// The most tasks in any one second, or for a cost limit the most units.
    pub peak_per_sec: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub bottleneck: Bottleneck,
    /// The figures behind the verdict, in a sentence.
    pub evidence: String,
    pub advice: String,
    pub noisy_domains: Vec<DomainName>,
    /// Whatever else deserves a look.
    pub notes: Vec<String>,
}

crate::words! {
    /// What keeps a pool from doing more.
    #[derive(Default)]
    pub enum Bottleneck {
        /// Nothing does: all that is submitted starts at once.
        #[default]
        Clients = "clients",
        Dispatcher = "dispatcher",
        Workers = "workers",
        NoWorkers = "no-workers",
        Limit = "limit",
        Paused = "paused",
        /// A worker has asked for a hold.
        Held = "held",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClientReport {
    pub client: String,
    /// Results in its queues that no consumer holds.
    pub waiting: u64,
    /// Results that it has taken, since the running dispatchers began to send them.
    pub consumed: u64,
}

/// What a dispatcher says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessReport {
    pub dispatcher: String,
    pub version: String,
    pub started_unix_ms: u64,
    pub ready: bool,
    /// Why the configuration file, as it is now, is not in force.
    pub reload_refused: Option<String>,
    pub pool_troubles: BTreeMap<Name, String>,
    pub archive: Vec<StoreHealth>,
    /// Tasks that it rejected for naming no usable pool.
    pub unrouted: u64,
    /// The broker's policies for which it refuses new tasks, each with its remedy.
    #[serde(default)]
    pub harmful_policies: Vec<String>,
    /// What else should be mended in the broker or in a worker.
    #[serde(default)]
    pub advice: Vec<String>,
    /// Messages that a policy has made the broker drop, and that tds keeps.
    #[serde(default)]
    pub rescued: u64,
}

/// What a dispatcher adds about itself to its reply to `Command::Status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessAnswer {
    #[serde(flatten)]
    pub process: ProcessReport,
    /// It has an entry for each result queue.
    pub results_sent: BTreeMap<String, ResultsSent>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultsSent {
    pub tasks: u64,
    pub messages: u64,
}

/// One kind of record in one store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreHealth {
    /// It holds no credentials. Empty if records wait and the configuration names no store.
    pub uri: String,
    /// `history` or `visibility`.
    pub kind: String,
    pub paused: bool,
    /// Records that this dispatcher has written since it started.
    pub written: u64,
    /// Records in the broker, with packs counted at their recent mean size. Every dispatcher sees
    /// the same ones, so take the maximum and not the sum.
    pub waiting: u64,
    /// It is set from a failed write until the next good one.
    pub failing_since_unix_ms: Option<u64>,
    /// The cause of that failure, without credentials.
    pub last_error: Option<String>,
}
