//! A configured cost limit at work, for a pool or for a domain.
//!
//! A task may start whenever the bucket has no debt, whatever it costs. So a dear task never waits
//! for a bucket that cheap ones keep empty, and the debt that it leaves is paid off before the next.

use tds_config::RateLimit;
use tds_scheduler::{Limiter, MILLISECOND, Micros, Spent};

use crate::rate_limit::{Throttling, rate_of};

/// A bucket that has stood full for this long no longer sets the pace.
const UNUSED: Micros = 50 * MILLISECOND;

#[derive(Debug, Default)]
pub(super) struct CostLimiter(Option<Box<Bucket>>);

#[derive(Debug)]
struct Bucket {
    limit: RateLimit,
    limiter: Limiter,
    /// When it last kept a task waiting, unless it has stood full since.
    held_at: Option<Micros>,
    /// What recent tasks were expected to cost.
    usual_units: f64,
}

impl CostLimiter {
    pub(super) fn new(limit: Option<RateLimit>, spent: Spent, now: Micros) -> Self {
        Self(limit.map(|limit| {
            let limiter = Limiter::new(rate_of(limit), spent, now);
            Box::new(Bucket { limit, limiter, held_at: None, usual_units: 1.0 })
        }))
    }

    pub(super) fn configure(&mut self, limit: Option<RateLimit>, now: Micros) {
        if limit != self.0.as_ref().map(|bucket| bucket.limit) {
            *self = Self::new(limit, self.owed(now).unwrap_or_default(), now);
        }
    }

    fn enforced(&self) -> Option<&Bucket> {
        self.0.as_deref().filter(|bucket| !bucket.limit.shadow)
    }

    /// When its debt is paid, if that is after `now`.
    pub(super) fn holds_until(&self, now: Micros) -> Option<Micros> {
        Some(self.enforced()?.limiter.ready_at()).filter(|&ready| ready > now)
    }

    /// A task has had to wait for it.
    pub(super) fn note_hold(&mut self, now: Micros) {
        self.0.iter_mut().for_each(|bucket| bucket.held_at = Some(now));
    }

    /// Whether it sets the pace. It still does when a task has just given units back.
    pub(super) fn is_reached(&self, now: Micros) -> bool {
        self.holds_until(now).is_some()
            || self.enforced().is_some_and(|it| it.held_at.is_some() && !it.stands_full(now))
    }

    /// Whether that many units are more than its burst.
    pub(super) fn is_dear(&self, units: f64) -> bool {
        self.enforced().is_some_and(|bucket| units > bucket.limit.burst as f64)
    }

    /// How long it takes to earn that many units.
    pub(super) fn time_for(&self, units: f64) -> f64 {
        self.enforced().map_or(0.0, |it| it.limiter.spent().interval_ns as f64 * units / 1000.0)
    }

    pub(super) fn time_for_burst(&self) -> Micros {
        self.time_for(self.enforced().map_or(0.0, |it| it.limit.burst as f64)) as Micros
    }

    /// The units that it earns in two periods, or in `time` if that is longer.
    pub(super) fn two_periods_or(&self, time: Micros) -> f64 {
        let most = |it: &Bucket| it.limiter.tokens_within(time).max(2 * it.limit.count) as f64;
        self.enforced().map_or(f64::MAX, most)
    }

    /// How many usual tasks it would let pass now and within `time`.
    pub(super) fn room(&self, now: Micros, time: Micros) -> u64 {
        self.enforced().map_or(u64::MAX, |Bucket { limiter, usual_units, .. }| {
            let later =
                limiter.tokens_within(time.saturating_sub(limiter.ready_at().saturating_sub(now)));
            (limiter.tokens(now).saturating_add(later) as f64 / usual_units).ceil() as u64
        })
    }

    /// A task that fell due at `due` is forwarded.
    pub(super) fn pass(&mut self, now: Micros, due: Micros, units: f64) -> Option<Throttling> {
        let bucket = self.0.as_mut()?;
        let (shadow, has_no_debt) = (bucket.limit.shadow, bucket.limiter.is_ready(now));
        let throttled = if shadow { !has_no_debt } else { bucket.held_at >= Some(due) };
        bucket.held_at = bucket.held_at.filter(|_| !bucket.stands_full(now));
        bucket.usual_units = (0.75 * bucket.usual_units + 0.25 * units).max(f64::MIN_POSITIVE);
        if has_no_debt || !shadow {
            bucket.limiter.spend_units(now, units);
        }
        Some(Throttling { throttled, shadow })
    }

    /// A task has used that many units more than it was charged, or fewer. Returns whether the
    /// journal must hear of it.
    pub(super) fn correct(&mut self, now: Micros, units: f64) -> bool {
        let was_journaled = self.needs_journal(now);
        // In shadow mode, a task that found a debt was not charged.
        let bucket = self.0.as_mut().filter(|it| !it.limit.shadow || it.limiter.is_ready(now));
        let Some(bucket) = bucket.filter(|_| units != 0.0) else { return false };
        bucket.limiter.spend_units(now, units);
        was_journaled || self.needs_journal(now)
    }

    /// Whether the successor of a crashed owner would start before the bucket is full again.
    pub(super) fn needs_journal(&self, now: Micros) -> bool {
        self.enforced().is_some_and(|bucket| bucket.limiter.spent().outlasts_a_crash(now))
    }

    /// What it has spent, unless a new one would behave the same.
    pub(super) fn owed(&self, now: Micros) -> Option<Spent> {
        Some(self.0.as_ref()?.limiter.spent()).filter(|spent| spent.full_at_ns / 1000 >= now)
    }
}

impl Bucket {
    fn stands_full(&self, now: Micros) -> bool {
        now > self.limiter.spent().full_at_ns / 1000 + UNUSED
    }
}
