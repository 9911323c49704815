//! The tasks of a chaos run. A task's id says all about it, and is its input too.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result};

/// Takes no-op tasks. It is small enough for each round to spill.
pub(super) const BULK: &str = "bulk";
pub(super) const LIMITED: &str = "limited";

pub(super) const MAX_RUNNING: usize = 2;
pub(super) const RATE: usize = 20;
pub(super) const BURST: usize = 2;

pub(super) fn config() -> String {
    format!(
        "[defaults]
         retry = {{ count = 100, backoff = 'fixed', delay = '300ms' }}
         max_interruptions = 1000
         [pools.{BULK}]
         max_in_memory = 400
         [pools.{LIMITED}.domains.serial]
         max_running = {MAX_RUNNING}
         [pools.{LIMITED}.domains.metered]
         rate_limit = '{RATE}/s'
         burst = {BURST}"
    )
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
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Packed,
        Self::Plain,
        Self::Serial,
        Self::Metered,
        Self::Delayed,
        Self::Flaky,
        Self::Long,
    ];

    /// How many there are of it after `rounds`, with `no_ops` released.
    pub(super) fn count(self, rounds: u64, no_ops: u64) -> u64 {
        match self {
            Self::Packed => no_ops - Self::Plain.count(rounds, no_ops),
            Self::Plain => no_ops / 25,
            Self::Serial | Self::Metered => 25 * rounds,
            Self::Delayed | Self::Flaky => 10 * rounds,
            Self::Long => rounds,
        }
    }

    pub(super) fn of_client(plain: bool) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |kind| (*kind == Self::Plain) == plain)
    }

    pub(super) fn pool(self) -> &'static str {
        if matches!(self, Self::Serial | Self::Metered | Self::Long) { LIMITED } else { BULK }
    }

    pub(super) fn run_time(self) -> Duration {
        match self {
            Self::Serial => Duration::from_millis(30),
            Self::Long => Duration::from_secs(4),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn delay(self) -> Duration {
        if self == Self::Delayed { Duration::from_millis(1500) } else { Duration::ZERO }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TaskId(pub(super) Kind, pub(super) u64);

impl TaskId {
    pub(super) fn domain(self) -> String {
        match self.0 {
            Kind::Packed => format!("tenant-{}", self.1 / 1000 % 5),
            kind => format!("{kind:?}").to_lowercase(),
        }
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
