//! A configured rate limit at work, for a pool or for a domain.

use tds_config::RateLimit;
use tds_scheduler::{Limiter, Micros, Rate, SECOND, Spent, micros};

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    limit: Option<(RateLimit, Limiter)>,
    /// When it last had no token for a waiting task.
    held_at: Micros,
}

/// What a limit made of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) throttled: bool,
    pub(crate) shadow: bool,
}

impl Throttle {
    pub(crate) fn new(limit: Option<RateLimit>, spent: Spent, now: Micros) -> Self {
        let limit = limit.map(|limit| {
            let rate = Rate { count: limit.count, per: micros(limit.per), burst: limit.burst };
            (limit, Limiter::new(rate, spent, now))
        });
        Self { limit, held_at: 0 }
    }

    pub(crate) fn configure(&mut self, limit: Option<RateLimit>, now: Micros) {
        if limit != self.limit.as_ref().map(|(limit, _)| *limit) {
            *self = Self::new(limit, self.spent(), now);
        }
    }

    fn enforced(&self) -> Option<&Limiter> {
        self.limit.as_ref().filter(|(limit, _)| !limit.shadow).map(|(_, limiter)| limiter)
    }

    pub(crate) fn is_enforced(&self) -> bool {
        self.enforced().is_some()
    }

    /// When it lets the next task pass, if that is after `now`.
    pub(crate) fn holds_until(&self, now: Micros) -> Option<Micros> {
        self.enforced().map(Limiter::ready_at).filter(|&ready| ready > now)
    }

    /// A task has had to wait for it.
    pub(crate) fn note_hold(&mut self, now: Micros) {
        self.held_at = now;
    }

    pub(crate) fn has_held_lately(&self, now: Micros) -> bool {
        self.holds_until(now).is_some() || now < self.held_at + SECOND / 4
    }

    /// How many tasks it would let pass now.
    pub(crate) fn room(&self, now: Micros) -> u64 {
        self.enforced().map_or(u64::MAX, |limiter| limiter.tokens_until(now, now))
    }

    /// A task that fell due at `due` is forwarded.
    pub(crate) fn pass(&mut self, now: Micros, due: Micros) -> Option<Verdict> {
        let (limit, limiter) = self.limit.as_mut()?;
        let had_token = limiter.is_ready(now);
        if had_token {
            limiter.spend(now);
        }
        let throttled = if limit.shadow { !had_token } else { self.held_at >= due };
        Some(Verdict { throttled, shadow: limit.shadow })
    }

    pub(crate) fn refund(&mut self) {
        self.limit.iter_mut().for_each(|(_, limiter)| limiter.refund());
    }

    pub(crate) fn postpone(&mut self, started: Micros) {
        self.limit.iter_mut().for_each(|(_, limiter)| limiter.postpone(started));
    }

    /// Whether each spend must be in the journal before its task is forwarded.
    pub(crate) fn needs_journal(&self) -> bool {
        self.enforced().is_some_and(Limiter::is_slow)
    }

    /// Whether a new one would behave the same.
    pub(crate) fn is_rested(&self, now: Micros) -> bool {
        self.limit.as_ref().is_none_or(|(_, limiter)| limiter.full_at() <= now)
    }

    pub(crate) fn spent(&self) -> Spent {
        self.limit.as_ref().map(|(_, limiter)| limiter.spent()).unwrap_or_default()
    }
}
