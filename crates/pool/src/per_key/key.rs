//! One key that has a task running or set aside.

use tds_config::{DomainSettings, RateLimit};
use tds_scheduler::{Hold, Micros};
use tds_wire::status::WaitReason;

use crate::{rate_limit::RateLimiter, record::KeyMemory};

/// A domain's limits for each of its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KeyLimits {
    pub(super) max_running: Option<u32>,
    pub(super) rate: Option<RateLimit>,
}

impl From<&DomainSettings> for KeyLimits {
    fn from(settings: &DomainSettings) -> Self {
        Self { max_running: settings.max_running_per_key, rate: settings.rate_limit_per_key }
    }
}

/// What a key's side backlog has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SideBacklog {
    pub(crate) tasks: u64,
    /// When its first task is due. Only one that waits for its retry is not due yet.
    pub(crate) due_us: Micros,
    /// The priority of that task, if it is in memory.
    pub(crate) rank: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Key {
    /// The tasks that have taken it, and not given it back.
    pub(super) taken: u32,
    pub(super) rate_limit: RateLimiter,
    pub(super) hold: Hold,
    pub(super) side: SideBacklog,
    /// Its place among the keys whose next task could start: a priority, and a turn.
    pub(super) ready: Option<(usize, u64)>,
    pub(super) alarm: Option<Micros>,
    /// What it adds to its domain's counts of the same names.
    pub(super) runnable: u64,
    pub(super) is_blocked: bool,
}

impl Key {
    pub(super) fn new(limits: KeyLimits, memory: KeyMemory, now: Micros) -> Self {
        Self {
            taken: 0,
            rate_limit: RateLimiter::full_at(limits.rate, memory.full_at, now),
            hold: Hold::until(memory.held_until),
            side: SideBacklog::default(),
            ready: None,
            alarm: None,
            runnable: 0,
            is_blocked: false,
        }
    }

    /// The moment before which it starts nothing, if that is after `now`.
    pub(super) fn waits_until(&self, now: Micros) -> Option<Micros> {
        let retry = Some(self.side.due_us).filter(|&due| due > now);
        retry.max(self.hold.holds_until(now)).max(self.rate_limit.holds_until(now))
    }

    pub(super) fn blocker(&self, limits: KeyLimits, now: Micros) -> Option<WaitReason> {
        if self.hold.holds_until(now).is_some() {
            Some(WaitReason::KeyHold)
        } else if limits.max_running.is_some_and(|most| self.taken >= most)
            || self.side.due_us > now
        {
            Some(WaitReason::MaxRunningPerKey)
        } else {
            self.rate_limit.holds_until(now).map(|_| WaitReason::RateLimitPerKey)
        }
    }

    /// How many of the tasks in its side backlog could start now.
    pub(super) fn room(&self, limits: KeyLimits, now: Micros) -> u64 {
        let free =
            limits.max_running.map_or(u64::MAX, |most| most.saturating_sub(self.taken).into());
        let room = self.side.tasks.min(free).min(self.rate_limit.room(now, 0));
        if self.blocker(limits, now).is_some() { 0 } else { room }
    }

    /// Whether its [`Self::memory`] is all that there is to know. The gaps between starts after a
    /// hold are not in that.
    pub(super) fn is_idle(&self, now: Micros) -> bool {
        let is_easing = self.hold.remaining(now).is_none() && self.hold.holds_until(now).is_some();
        self.taken == 0 && self.side.tasks == 0 && !is_easing
    }

    pub(super) fn memory(&self, now: Micros) -> KeyMemory {
        let full_at = self.rate_limit.owed(now).map_or(0, |spent| spent.full_at_ns.div_ceil(1000));
        KeyMemory { full_at, held_until: self.hold.end(now).unwrap_or(0) }
    }
}
