//! A configured rate limit at work, for a pool, a domain or a key.

use tds_config::RateLimit;
use tds_scheduler::{Lease, Limiter, MILLISECOND, Micros, Rate, Spent, StartWindow, micros};

/// How soon to ask again while the limit waits to hear of a start.
const RECHECK: Micros = 5 * MILLISECOND;

#[derive(Debug, Default)]
pub(crate) struct RateLimiter {
    limit: Option<(RateLimit, Limiter)>,
    /// Only for a limit that is enforced.
    window: Option<Box<StartWindow>>,
    /// When it last had no token for a waiting task.
    held_at: Micros,
}

/// What a limit made of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Throttling {
    pub(crate) throttled: bool,
    pub(crate) shadow: bool,
}

pub(crate) fn rate_of(limit: RateLimit) -> Rate {
    Rate { count: limit.count, per: micros(limit.per), burst: limit.burst }
}

impl RateLimiter {
    pub(crate) fn new(limit: Option<RateLimit>, spent: Spent, now: Micros) -> Self {
        let Some(limit) = limit else { return Self::default() };
        let rate = rate_of(limit);
        let window = (!limit.shadow).then(|| Box::new(StartWindow::new(rate)));
        Self { limit: Some((limit, Limiter::new(rate, spent, now))), window, held_at: 0 }
    }

    /// One whose bucket is full again at that moment. If the moment was reached under a slower limit,
    /// it is brought forward to the furthest that this one could have reached.
    pub(crate) fn full_at(limit: Option<RateLimit>, moment: Micros, now: Micros) -> Self {
        let Some(limit) = limit else { return Self::default() };
        let Spent { interval_ns, .. } = Limiter::new(rate_of(limit), Spent::default(), now).spent();
        let furthest = interval_ns.saturating_mul(limit.count + 2 * limit.burst) / 1000;
        let full_at_ns = moment.min(now.saturating_add(furthest)).saturating_mul(1000);
        Self::new(Some(limit), Spent { full_at_ns, interval_ns }, now)
    }

    pub(crate) fn configure(&mut self, limit: Option<RateLimit>, now: Micros) {
        if limit != self.limit.as_ref().map(|(limit, _)| *limit) {
            *self = Self::new(limit, self.spent(now), now);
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
        let token = self.enforced()?.ready_at();
        let window = self.window.as_ref().map_or(0, |it| it.opens_at().unwrap_or(now + RECHECK));
        Some(token.max(window)).filter(|&ready| ready > now)
    }

    /// A task has had to wait for it.
    pub(crate) fn note_hold(&mut self, now: Micros) {
        self.held_at = now;
    }

    /// Whether it sets the pace. A fast limit does so although it has a token at most instants.
    pub(crate) fn is_reached(&self, now: Micros) -> bool {
        let is_shut = |window: &StartWindow| window.opens_at().is_none_or(|opens| opens > now);
        self.enforced().is_some_and(|limiter| limiter.is_reached(now))
            || self.window.as_deref().is_some_and(is_shut)
    }

    /// How many tasks it would let pass now and within `time`.
    pub(crate) fn room(&self, now: Micros, time: Micros) -> u64 {
        let room =
            |limiter: &Limiter| limiter.tokens(now).saturating_add(limiter.tokens_within(time));
        self.enforced().map_or(u64::MAX, room)
    }

    /// The time between two tokens.
    pub(crate) fn interval(&self) -> Micros {
        self.enforced().map_or(0, |limiter| limiter.spent().interval_ns / 1000)
    }

    /// A task that fell due at `due` is forwarded.
    pub(crate) fn pass(&mut self, now: Micros, due: Micros) -> Option<Throttling> {
        let (limit, limiter) = self.limit.as_mut()?;
        let had_token = limiter.is_ready(now);
        if had_token {
            limiter.spend(now);
        }
        self.window.iter_mut().for_each(|window| window.forwarded(now));
        let throttled = if limit.shadow { !had_token } else { self.held_at >= due };
        Some(Throttling { throttled, shadow: limit.shadow })
    }

    /// An earlier owner let a task pass, and it has not started.
    pub(crate) fn expect_start(&mut self, now: Micros) {
        self.window.iter_mut().for_each(|window| window.forwarded(now));
    }

    /// A task that passed never started, though it may have been `counted` as started.
    pub(crate) fn refund(&mut self, counted: bool) {
        self.window.iter_mut().for_each(|window| window.came_back(counted));
        self.limit.iter_mut().for_each(|(_, limiter)| limiter.refund());
    }

    /// A task that passed has started, no later than `latest`.
    pub(crate) fn count_start(&mut self, latest: Micros) {
        self.window.iter_mut().for_each(|window| window.started(latest));
    }

    /// Whether each spend must be in the journal before its task is forwarded.
    pub(crate) fn needs_journal(&self) -> bool {
        self.enforced().is_some_and(Limiter::is_slow)
    }

    /// Whether the starts were so bunched that the successor of a crashed owner must hold back.
    /// A short window has passed by the time that it starts.
    pub(crate) fn is_bunched(&self, now: Micros) -> bool {
        let is_long =
            |(limit, _): &(RateLimit, _)| !limit.shadow && micros(limit.per) > Lease::LENGTH;
        self.limit.as_ref().is_some_and(is_long) && self.spent(now).outlasts_a_crash(now)
    }

    /// What it has spent, unless a new one would behave the same.
    pub(crate) fn owed(&self, now: Micros) -> Option<Spent> {
        Some(self.spent(now)).filter(|spent| spent.full_at_ns / 1000 >= now)
    }

    pub(crate) fn spent(&self, now: Micros) -> Spent {
        let spent = self.limit.as_ref().map(|(_, limiter)| limiter.spent()).unwrap_or_default();
        self.window.as_ref().map_or(spent, |window| window.cover(spent, now))
    }
}
