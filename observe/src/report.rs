//! What dispatchers answer to `Command::Status`, and what `/api/pools` and `--json` print.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tds_wire::{
    Name,
    status::{DomainStatus, GroupStatus, PoolStatus, StoreHealth},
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
    /// Of the pool's own limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<ShadowReport>,
    pub groups: Vec<GroupReport>,
    /// Those with tasks or recent work, the largest share first.
    pub domains: Vec<DomainReport>,
}

impl PoolReport {
    /// Tasks that are due and not yet forwarded.
    pub fn input(&self) -> u64 {
        self.status.unread + self.status.waiting
    }

    /// Input that no limit or pause holds. Unread tasks count while nothing that was read is held.
    pub fn runnable(&self) -> u64 {
        let status = &self.status;
        if status.paused || status.runnable < status.waiting {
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
    pub domain: Name,
    /// Its part of the pool's recent worker time, from 0 to 1.
    pub share: f64,
    /// `None` for a domain that is not among the busiest, which alone are measured by name.
    pub flow: Option<Flow>,
    /// `None` while it has no task and no pause.
    pub backlog: Option<DomainStatus>,
    pub shadow: Option<ShadowReport>,
}

impl DomainReport {
    pub fn waiting(&self) -> u64 {
        self.backlog.as_ref().map_or(0, |backlog| backlog.waiting)
    }
}

/// What a rate limit in shadow mode has seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ShadowReport {
    pub allowed: u64,
    pub throttled: u64,
    /// The most tasks in any one second.
    pub peak_per_sec: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub bottleneck: Bottleneck,
    /// The figures behind the verdict, in a sentence.
    pub evidence: String,
    pub advice: String,
    pub noisy_domains: Vec<Name>,
    /// Whatever else deserves a look.
    pub notes: Vec<String>,
}

/// What keeps a pool from doing more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bottleneck {
    /// Nothing does: all that is submitted starts at once.
    #[default]
    Clients,
    Dispatcher,
    Workers,
    NoWorkers,
    Limit,
    Paused,
}

impl Bottleneck {
    pub const ALL: [Self; 6] = [
        Self::Clients,
        Self::Dispatcher,
        Self::Workers,
        Self::NoWorkers,
        Self::Limit,
        Self::Paused,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Clients => "clients",
            Self::Dispatcher => "dispatcher",
            Self::Workers => "workers",
            Self::NoWorkers => "no-workers",
            Self::Limit => "limit",
            Self::Paused => "paused",
        }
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
}
