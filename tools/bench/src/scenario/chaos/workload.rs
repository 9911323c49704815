//! The tasks of a chaos run. A task's id says all about it, and is its input too.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result};
use tds_wire::TaskOptions;

use super::ticks;

/// Takes no-op tasks. It is small enough for each round to spill.
pub(super) const BULK: &str = "bulk";
pub(super) const LIMITED: &str = "limited";
/// Takes the domains that cancel and are purged. Their backlogs are mostly in lanes.
pub(super) const WITHDRAWN: &str = "withdrawn";

pub(super) const MAX_RUNNING: usize = 2;
pub(super) const RATE: usize = 20;
pub(super) const BURST: usize = 2;
pub(super) const KEY_RATE: f64 = 5.0;
pub(super) const KEY_BURST: f64 = 1.0;
pub(super) const UNITS_PER_SECOND: f64 = 100.0;
pub(super) const COST_BURST: f64 = 10.0;

/// Tasks of one kind whose numbers are this far apart behave alike in a worker.
pub(super) const PATTERN: u64 = 20;

const KEYS: u64 = 4;
const TASKS_PER_TEXT: u64 = 5;
const DECLARED_COST: f64 = 10.0;
/// It takes longer to pay off than a pool takes to change owner, so a crash that forgave it would show.
const DEAR_COST: f64 = 5.0 * UNITS_PER_SECOND;

/// `no_ops` are released with each fault.
pub(super) fn config(no_ops: u64) -> String {
    let in_memory = (no_ops / 3).clamp(400, 100_000);
    format!(
        "[defaults]
         retry = {{ count = 100, backoff = 'fixed', delay = '300ms' }}
         max_interruptions = 1000
         [pools.{BULK}]
         max_in_memory = {in_memory}
         [pools.{BULK}.domains.keyed]
         max_running_per_key = 1
         [pools.{BULK}.domains.costly]
         max_running = 1
         cost_limit = '{UNITS_PER_SECOND}/s'
         cost_burst = {COST_BURST}
         [pools.{WITHDRAWN}]
         max_in_memory = 50
         [pools.{LIMITED}.domains.serial]
         max_running = {MAX_RUNNING}
         [pools.{LIMITED}.domains.paced]
         max_running_per_key = 1
         rate_limit_per_key = '{KEY_RATE}/s'
         burst_per_key = {KEY_BURST}
         [pools.{LIMITED}.domains.metered]
         rate_limit = '{RATE}/s'
         burst = {BURST}"
    ) + &ticks::config()
}

/// The clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Submitter {
    Sdk,
    Plain,
    Withdrawer,
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    /// These two are no-ops, from the SDK client and from the plain one.
    Packed,
    Plain,
    Serial,
    Metered,
    Delayed,
    /// Its first attempt asks for a retry.
    Flaky,
    /// Runs through several faults.
    Long,
    /// These two take turns in one backlog, and only the first is cancelled.
    Cancelled,
    Spared,
    /// These two share a domain, which is purged between them.
    Purged,
    AfterPurge,
    /// Runs one at a time for its key. Some ask for a retry, and keep the key meanwhile.
    Keyed,
    /// Has a rate limit for its key.
    Paced,
    /// Has a cost limit, and mostly uses more or less than it declared.
    Costly,
    /// These two run at most once, from the SDK client and from the plain one.
    Once,
    PlainOnce,
    /// These two come from the Python client, if there is one: a no-op, and one that runs at most once.
    Python,
    PythonOnce,
    /// These two share each text with a few others of their kind.
    Unique,
    Debounced,
}

impl Kind {
    pub(super) const ALL: [Self; 20] = [
        Self::Packed,
        Self::Plain,
        Self::Serial,
        Self::Metered,
        Self::Delayed,
        Self::Flaky,
        Self::Long,
        Self::Cancelled,
        Self::Spared,
        Self::Purged,
        Self::AfterPurge,
        Self::Keyed,
        Self::Paced,
        Self::Costly,
        Self::Once,
        Self::PlainOnce,
        Self::Python,
        Self::PythonOnce,
        Self::Unique,
        Self::Debounced,
    ];

    /// How many there are of it after `rounds`, with `no_ops` released.
    pub(super) fn count(self, rounds: u64, no_ops: u64) -> u64 {
        match self {
            Self::Packed => no_ops - Self::Plain.count(rounds, no_ops),
            // These cost the broker a message each.
            Self::Plain | Self::Python => (no_ops / 25).min(60 * rounds),
            Self::Serial | Self::Metered | Self::Keyed => 25 * rounds,
            Self::Delayed | Self::Flaky | Self::Costly => 10 * rounds,
            Self::Paced | Self::Once | Self::PlainOnce | Self::PythonOnce => 20 * rounds,
            Self::Long | Self::AfterPurge => rounds,
            Self::Cancelled | Self::Spared => 40 * rounds,
            Self::Unique | Self::Debounced => 4 * TASKS_PER_TEXT * rounds,
            Self::Purged => 120 * rounds,
        }
    }

    /// For a kind that is no no-op: its tasks in the round that follows `before` others.
    pub(super) fn of_round(self, before: u64) -> Vec<TaskId> {
        let numbers = self.count(before, 0)..self.count(before + 1, 0);
        numbers.map(|number| TaskId(self, number)).collect()
    }

    pub(super) fn submitter(self) -> Submitter {
        match self {
            Self::Plain | Self::PlainOnce => Submitter::Plain,
            Self::Python | Self::PythonOnce => Submitter::Python,
            Self::Cancelled | Self::Spared | Self::Purged | Self::AfterPurge => {
                Submitter::Withdrawer
            }
            _ => Submitter::Sdk,
        }
    }

    pub(super) fn is_withdrawn(self) -> bool {
        matches!(self, Self::Cancelled | Self::Purged)
    }

    pub(super) fn is_at_most_once(self) -> bool {
        matches!(self, Self::Once | Self::PlainOnce | Self::PythonOnce)
    }

    pub(super) fn of_client(client: Submitter) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |kind| kind.submitter() == client)
    }

    pub(super) fn pool(self) -> &'static str {
        match self {
            Self::Serial | Self::Metered | Self::Long | Self::Paced => LIMITED,
            _ if self.submitter() == Submitter::Withdrawer => WITHDRAWN,
            _ => BULK,
        }
    }

    pub(super) fn run_time(self) -> Duration {
        match self {
            Self::Serial | Self::Keyed | Self::Once | Self::PlainOnce | Self::PythonOnce => {
                Duration::from_millis(30)
            }
            Self::Long => Duration::from_secs(4),
            Self::Cancelled | Self::Spared => Duration::from_millis(20),
            _ => Duration::ZERO,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TaskId(pub(super) Kind, pub(super) u64);

impl TaskId {
    pub(super) fn domain(self) -> String {
        let round = || self.1 / self.0.count(1, 0);
        match self.0 {
            Kind::Cancelled | Kind::Spared => format!("cancels-{}", round()),
            Kind::Purged | Kind::AfterPurge => format!("purged-{}", round()),
            Kind::Packed => format!("tenant-{}", self.1 / 1000 % 5),
            kind => format!("{kind:?}").to_lowercase(),
        }
    }

    pub(super) fn key(self) -> Option<u64> {
        matches!(self.0, Kind::Keyed | Kind::Paced).then_some(self.1 % KEYS)
    }

    pub(super) fn unique_text(self) -> Option<u64> {
        matches!(self.0, Kind::Unique | Kind::Debounced).then_some(self.1 / TASKS_PER_TEXT)
    }

    /// What its client asks of tds.
    pub(super) fn options(self) -> TaskOptions {
        TaskOptions {
            delay: (self.0 == Kind::Delayed).then_some(Duration::from_millis(5500)),
            cost: (self.0 == Kind::Costly).then_some(DECLARED_COST),
            key: self.key().map(|key| key.to_string()),
            at_most_once: self.0.is_at_most_once().then_some(true),
            unique: self.unique_text().map(|text| text.to_string()),
            unique_for: (self.0 == Kind::Unique).then_some(Duration::from_hours(24)),
            debounce: (self.0 == Kind::Debounced).then_some(Duration::from_millis(300)),
            keep_output: self.is_flaky().then_some(true),
            ..TaskOptions::default()
        }
    }

    /// Whether its first attempt asks for a retry, and does not count as a start.
    pub(super) fn is_flaky(self) -> bool {
        self.0 == Kind::Flaky || (self.0 == Kind::Keyed && self.1.is_multiple_of(5))
    }

    /// Those of the first round stay in their delay tier, where sabotage looks for them.
    pub(super) fn may_start_early(self) -> bool {
        self.1 >= self.0.count(1, 0)
    }

    /// The units that its worker reports.
    pub(super) fn reported_cost(self) -> Option<f64> {
        match (self.0, self.1 % PATTERN) {
            (Kind::Costly, 0) => Some(DEAR_COST),
            (Kind::Costly, 1..10) => Some(DECLARED_COST / 4.0),
            _ => None,
        }
    }

    /// The units that a run of it uses.
    pub(super) fn units(self) -> f64 {
        self.reported_cost().or(self.options().cost).unwrap_or(1.0)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0 as usize, self.1)
    }
}

impl FromStr for TaskId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (kind, number) = text.split_once('-')?;
            Some(Self(*Kind::ALL.get(kind.parse::<usize>().ok()?)?, number.parse().ok()?))
        };
        parse().with_context(|| format!("{text:?} is not the id of a chaos task"))
    }
}
