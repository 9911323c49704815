//! Every setting of a pool and of a domain, each declared once: its type, its default and its form.

pub(crate) mod tables;

use std::{sync::Arc, time::Duration};

use imbl::OrdMap;
use serde_json::json;
use tds_wire::{DomainName, Name, Priority};

pub use self::tables::DomainTables;
use crate::{
    Clients, Schedules,
    forms::{Form, boolean, duration, groups, integer, size, weight},
    layer::{InTable, Key, NotForPassthrough, settings},
    plans::NO_PLAN,
    units::{HOUR, MAX_RATE_COUNT, MILLISECOND, Rate, SECOND, YEAR},
};

const MAX_IN_MEMORY: usize = 100_000_000;
/// The longest time to live that RabbitMQ accepts.
const MAX_RETENTION: Duration = Duration::from_hours(3650 * 24);

settings! {
    /// Everything that the owner of one pool obeys.
    #[derive(Clone, Debug, PartialEq)]
    pub struct PoolSettings {
        /// How much work waits in a worker queue. `None` is `auto`.
        throttle_ahead: Option<Duration> = None, duration(MILLISECOND..=HOUR).or("auto");
        /// Messages read ahead from each input queue. `None` is `auto`.
        prefetch_count: Option<u16> = None, integer(1..=u16::MAX).or("auto");
        /// Slots kept free for quiet domains while tasks are long. `None` is `auto`.
        reserve: Option<u32> = None, NotForPassthrough(integer(0..=1_000_000).or("auto"));
        max_in_memory: usize = 10_000, integer(1..=MAX_IN_MEMORY);
        /// Unless it is set, it is nine tenths of `max_in_memory`.
        spill_at: usize = 9_000, integer(1..=MAX_IN_MEMORY);
        max_task_size: usize = 8 << 20, size();
        retry: Retry = Retry::default(), NotForPassthrough(InTable(Retry::keys().to_vec()));
        timeout: Option<Duration> = None, NotForPassthrough(duration(MILLISECOND..=YEAR).or("none"));
        heartbeat_timeout: Duration = HOUR, NotForPassthrough(duration(100 * MILLISECOND..=YEAR));
        max_interruptions: u32 = 10, NotForPassthrough(integer(1..=1_000_000));
        retention: Duration = 7 * 24 * HOUR, duration(SECOND..=MAX_RETENTION);
        /// How long a finished task can be found. `None` turns look-up off.
        remember: Option<Duration> = Some(HOUR), duration(SECOND..=YEAR).or("none");
        rate_limit: Option<RateLimit> = None, RateLimit::of_starts();
        cost_limit: Option<RateLimit> = None, RateLimit::of_units();
        max_running: Option<u32> = None, NotForPassthrough(integer(1..=u32::MAX).or("none"));
        /// These apply to every domain that `domains` does not name.
        each_domain: Arc<DomainSettings> = Arc::default(), NotForPassthrough(groups_of_the_pool());
        passthrough_queue: Option<String> = None, passthrough_queue();
        /// It is so in a pool of built-in `http` tasks.
        keys_by_host: bool = false;
        queue_sources: Vec<QueueSource> = Vec::new();
        /// The domains that the file names, without what is stored for them.
        domains: OrdMap<DomainName, Arc<DomainSettings>> = OrdMap::new();
        /// The settings of a domain that has nothing but a plan, by each value of `plan`.
        plans: OrdMap<Name, Arc<DomainSettings>> = OrdMap::new();
        tables: DomainTables = DomainTables::default();
        schedules: Schedules = Schedules::default();
    }
}

settings! {
    /// One domain's settings in one pool.
    #[derive(Clone, Debug, PartialEq)]
    pub struct DomainSettings {
        plan: Option<Name> = None, Form::new(|field| field.name(), |name| json!(name)).or(NO_PLAN);
        weight: f64 = 1.0, weight();
        /// They are for high, default and low, in that order.
        priority_weights: [f64; 3] = [500.0, 20.0, 5.0], priority_weights();
        rate_limit: Option<RateLimit> = None, RateLimit::of_starts();
        cost_limit: Option<RateLimit> = None, RateLimit::of_units();
        max_running: Option<u32> = None, NotForPassthrough(integer(1..=u32::MAX).or("none"));
        max_running_per_key: Option<u32> = None, NotForPassthrough(integer(1..=u32::MAX).or("none"));
        rate_limit_per_key: Option<RateLimit> = None, NotForPassthrough(RateLimit::per_key());
        max_backlog: Option<u64> = None, integer(1..=1_000_000_000_000).or("none");
        /// They are in order of preference, and there is at least one.
        groups: Vec<Name> = vec![Name::shared_group()], NotForPassthrough(groups());
        clients: Clients = Clients::Any, Clients::form();
        /// Where each finished task is reported. It is empty while the archive is disabled.
        archive: Vec<ArchiveFeed> = Vec::new();
    }
}

settings! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Retry {
        /// Attempts after the first.
        count: u32 = 3, integer(0..=i32::MAX.unsigned_abs());
        backoff: Backoff = Backoff::Exponential, backoff();
        delay: Duration = SECOND, duration(Duration::ZERO..=YEAR);
        /// Unless it is set, it is at least `delay`.
        max_delay: Duration = Duration::from_mins(10), duration(Duration::ZERO..=YEAR);
        /// Up to this much is added at random to each delay, after the cap.
        jitter: Duration = Duration::ZERO, duration(Duration::ZERO..=YEAR);
        on_timeout: bool = true, boolean();
    }
}

/// A pool's `groups` are those of each domain that names none of its own.
fn groups_of_the_pool() -> Vec<Key<Arc<DomainSettings>>> {
    let get = |domain: &Arc<DomainSettings>| Some(domain.groups.clone());
    vec![Key::new("groups", groups(), get, |domain, groups| Arc::make_mut(domain).groups = groups)]
}

fn passthrough_queue() -> Form<Option<String>> {
    Form::new(|field| field.foreign_queue().map(Some), |queue| json!(queue))
}

fn priority_weights() -> InTable<[f64; 3]> {
    let key = |priority: Priority| {
        let get = move |weights: &[f64; 3]| Some(weights[priority.rank()]);
        Key::new(priority.as_str(), weight(), get, move |all, it| all[priority.rank()] = it)
    };
    InTable(Priority::ALL.map(key).into())
}

/// Allows at most `count` starts or units, plus `burst`, in any window of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u64,
    pub per: Duration,
    pub burst: u64,
    /// Count what would be throttled, and throttle nothing.
    pub shadow: bool,
}

impl RateLimit {
    fn of_starts() -> Vec<Key<Option<Self>>> {
        [Self::keys("rate_limit", "burst", Rate::default_burst), vec![Self::shadow_key()]].concat()
    }

    fn of_units() -> Vec<Key<Option<Self>>> {
        let tenth = |rate: Rate| (rate.count / 10).max(1);
        [Self::keys("cost_limit", "cost_burst", tenth), vec![Self::shadow_key()]].concat()
    }

    fn per_key() -> Vec<Key<Option<Self>>> {
        Self::keys("rate_limit_per_key", "burst_per_key", Rate::default_burst)
    }

    /// A burst has no effect without a rate, which may come from another table.
    fn keys(
        name: &'static str,
        burst_name: &'static str,
        default_burst: fn(Rate) -> u64,
    ) -> Vec<Key<Option<Self>>> {
        let rate = Form::new(|field| field.rate(), |rate| rate.to_string().into());
        let new = move |rate @ Rate { count, per }| Self {
            count,
            per,
            burst: default_burst(rate),
            shadow: false,
        };
        vec![
            Key::new(
                name,
                rate.or("none"),
                |limit: &Option<Self>| Some(limit.map(|it| Rate { count: it.count, per: it.per })),
                move |limit, rate| *limit = rate.map(new),
            ),
            Key::new(
                burst_name,
                integer(1..=MAX_RATE_COUNT),
                |limit: &Option<Self>| limit.map(|limit| limit.burst),
                |limit, burst| *limit = limit.map(|limit| Self { burst, ..limit }),
            ),
        ]
    }

    fn shadow_key() -> Key<Option<Self>> {
        Key::new(
            "shadow",
            boolean(),
            |limit: &Option<Self>| limit.map(|limit| limit.shadow),
            |limit, shadow| *limit = limit.map(|limit| Self { shadow, ..limit }),
        )
    }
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

tds_wire::words! {
    pub enum Backoff {
        Exponential = "exponential",
        Linear = "linear",
        Fixed = "fixed",
    }
}

fn backoff() -> Form<Backoff> {
    let words = Backoff::ALL.map(|backoff| (backoff.as_str(), backoff));
    Form::new(move |field| field.one_of(&words), |backoff| json!(backoff))
}

/// A queue that a client already has, read as one domain.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct QueueSource {
    pub queue: String,
    pub domain: DomainName,
}

/// A durable queue that the archive drains into a store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct ArchiveFeed {
    pub queue: String,
    /// Whether the records carry each task's input and output.
    pub payloads: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layer::Settings;

    #[test]
    fn every_key_is_in_the_manual() {
        let manual = include_str!("../../../../docs/configuration.md");
        for key in [PoolSettings::key_names(), DomainSettings::key_names()].concat() {
            assert!(manual.contains(&format!("`{key}")), "{key}");
        }
    }
}
