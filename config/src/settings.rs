//! The settings in force, with every default and override applied.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tds_wire::Name;

/// Everything that the owner of one pool obeys.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolSettings {
    /// How much work waits in a worker queue. `None` is `auto`.
    pub throttle_ahead: Option<Duration>,
    /// Messages read ahead from each input queue. `None` is `auto`.
    pub prefetch_count: Option<u16>,
    pub max_in_memory: usize,
    pub spill_at: usize,
    pub max_task_size: usize,
    pub retry: Retry,
    pub timeout: Option<Duration>,
    pub heartbeat_timeout: Duration,
    pub max_interruptions: u32,
    pub retention: Duration,
    pub rate_limit: Option<RateLimit>,
    pub max_running: Option<u32>,
    pub passthrough_queue: Option<String>,
    pub queue_sources: Vec<QueueSource>,
    /// For every domain that `domains` does not name.
    pub each_domain: Arc<DomainSettings>,
    pub domains: BTreeMap<Name, Arc<DomainSettings>>,
}

impl PoolSettings {
    pub fn domain(&self, name: &str) -> &Arc<DomainSettings> {
        self.domains.get(name).unwrap_or(&self.each_domain)
    }

    pub fn all_domains(&self) -> impl Iterator<Item = &DomainSettings> {
        std::iter::once(&self.each_domain).chain(self.domains.values()).map(Arc::as_ref)
    }

    /// Every group that a task of this pool can go to, sorted.
    pub fn groups(&self) -> Vec<Name> {
        let mut groups: Vec<Name> = self.all_domains().flat_map(|d| d.groups.clone()).collect();
        groups.sort();
        groups.dedup();
        groups
    }
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            throttle_ahead: None,
            prefetch_count: None,
            max_in_memory: 10_000,
            spill_at: 9_000,
            max_task_size: 8 << 20,
            retry: Retry::default(),
            timeout: None,
            heartbeat_timeout: Duration::from_hours(1),
            max_interruptions: 10,
            retention: Duration::from_hours(7 * 24),
            rate_limit: None,
            max_running: None,
            passthrough_queue: None,
            queue_sources: Vec::new(),
            each_domain: Arc::default(),
            domains: BTreeMap::new(),
        }
    }
}

/// One domain's settings in one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct DomainSettings {
    pub weight: f64,
    /// High, default, low.
    pub priority_weights: [f64; 3],
    pub rate_limit: Option<RateLimit>,
    pub max_running: Option<u32>,
    pub max_backlog: Option<u64>,
    /// In order of preference; never empty.
    pub groups: Vec<Name>,
    /// Where each finished task is reported. Empty while the archive is disabled.
    pub archive: Vec<ArchiveFeed>,
}

impl Default for DomainSettings {
    fn default() -> Self {
        Self {
            weight: 1.0,
            priority_weights: [500.0, 20.0, 5.0],
            rate_limit: None,
            max_running: None,
            max_backlog: None,
            groups: vec![Name::shared_group()],
            archive: Vec::new(),
        }
    }
}

/// At most `count` starts, plus `burst`, in any window of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u64,
    pub per: Duration,
    pub burst: u64,
    /// Count what would be throttled, and throttle nothing.
    pub shadow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Attempts after the first.
    pub count: u32,
    pub backoff: Backoff,
    pub delay: Duration,
    pub max_delay: Duration,
    /// Up to this much is added at random to each delay, after the cap.
    pub jitter: Duration,
    pub on_timeout: bool,
}

impl Retry {
    /// The wait, before jitter, that follows `retries_used` earlier retries.
    pub fn delay_after(&self, retries_used: u32) -> Duration {
        let factor = match self.backoff {
            Backoff::Fixed => 1,
            Backoff::Linear => retries_used.saturating_add(1),
            Backoff::Exponential => 2u32.saturating_pow(retries_used),
        };
        self.delay.saturating_mul(factor).min(self.max_delay)
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            count: 3,
            backoff: Backoff::Exponential,
            delay: Duration::from_secs(1),
            max_delay: Duration::from_mins(10),
            jitter: Duration::ZERO,
            on_timeout: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoff {
    Fixed,
    Linear,
    Exponential,
}

/// A queue that a client already has, read as one domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSource {
    pub queue: String,
    pub domain: Name,
}

/// A durable queue that the archive drains into a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveFeed {
    pub queue: String,
    /// Whether the records carry each task's input and output.
    pub payloads: bool,
}
