//! A rate limit: a token bucket, kept as the moment at which it is full again.
//!
//! The bucket limits forwards, and the promise is about starts, which follow them by a varying few
//! milliseconds. So tokens come slightly slower than the stated rate, and the margin absorbs that.
//! [`crate::StartWindow`] covers what the margin does not.

use crate::{MILLISECOND, Micros, SECOND};

const NANOS: u64 = 1000;
/// A window is stretched by this part of itself, up to `MAX_MARGIN`.
const MARGIN_PARTS: u64 = 36;
const MAX_MARGIN: Micros = 250 * MILLISECOND;
/// A spend that is this late counts as on time, or a coarse timer would eat into the rate.
const MAX_LATENESS: Micros = 8 * MILLISECOND;
/// A bucket that is full again within this time is so before a crashed owner's successor starts.
const SURELY_REFILLED: Micros = 3 * SECOND / 2;
/// A limit counts as reached while its bucket stands full for less than this part of the time.
const UNUSED_PART: u64 = 5;
const MOST_UNUSED: Micros = 150 * MILLISECOND;

/// At most `count` starts, plus `burst`, in any window of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u64,
    pub per: Micros,
    pub burst: u64,
}

/// What a limiter has given out, in a form that outlives it and a change of its rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub full_at_ns: u64,
    pub interval_ns: u64,
}

impl Spent {
    /// Whether a successor would have to know of it, should its owner crash now.
    pub fn outlasts_a_crash(&self, now: Micros) -> bool {
        self.full_at_ns / NANOS > now.saturating_add(SURELY_REFILLED)
    }
}

#[derive(Clone, Debug)]
pub struct Limiter {
    interval_ns: u64,
    /// How far ahead of its rate the burst lets it run.
    headroom_ns: u64,
    lateness_ns: u64,
    full_at_ns: u64,
    /// How long the bucket has lately stood full, and as of when.
    unused: Micros,
    last_spend: Micros,
}

impl Limiter {
    /// A bucket that lacks as many tokens as `spent` does at `now`.
    pub fn new(rate: Rate, spent: Spent, now: Micros) -> Self {
        let margin = (rate.per / MARGIN_PARTS).min(MAX_MARGIN);
        let window_ns = rate.per.saturating_add(margin).saturating_mul(NANOS);
        let interval_ns = window_ns.div_ceil(rate.count.max(1)).max(1);
        let now_ns = now.saturating_mul(NANOS);
        let lacking = u128::from(spent.full_at_ns.saturating_sub(now_ns));
        let lacking = lacking * u128::from(interval_ns) / u128::from(spent.interval_ns.max(1));
        let full_at_ns = now_ns.saturating_add(lacking.try_into().unwrap_or(u64::MAX));
        Self {
            interval_ns,
            headroom_ns: interval_ns.saturating_mul(rate.burst.saturating_sub(1)),
            lateness_ns: (margin / 3).min(MAX_LATENESS) * NANOS,
            full_at_ns: if lacking == 0 { 0 } else { full_at_ns },
            unused: 0,
            last_spend: now,
        }
    }

    /// When the next token is there. It may be in the past.
    pub fn ready_at(&self) -> Micros {
        self.full_at_ns.saturating_sub(self.headroom_ns).div_ceil(NANOS)
    }

    pub fn is_ready(&self, now: Micros) -> bool {
        self.ready_at() <= now
    }

    /// How many tasks could start at once.
    pub fn tokens(&self, now: Micros) -> u64 {
        let from_ns = self.full_at_ns.max(now.saturating_mul(NANOS));
        let until_ns = now.saturating_mul(NANOS).saturating_add(self.headroom_ns);
        until_ns.checked_sub(from_ns).map_or(0, |span| span / self.interval_ns + 1)
    }

    /// How many more tokens come within `time`.
    pub fn tokens_within(&self, time: Micros) -> u64 {
        time.saturating_mul(NANOS) / self.interval_ns
    }

    /// Whether tokens are spent about as fast as they come, so that the limit sets the pace.
    pub fn is_reached(&self, now: Micros) -> bool {
        self.ready_at() > now + MOST_UNUSED
            || self.unused_at(now) < MOST_UNUSED / 3
                && self.tokens(now) <= 1 + self.tokens_within(MOST_UNUSED / 3)
    }

    fn unused_at(&self, now: Micros) -> Micros {
        let forgiven = now.saturating_sub(self.last_spend) / UNUSED_PART;
        let stood_full = now.saturating_sub(self.full_at_ns / NANOS);
        self.unused.saturating_add(stood_full).saturating_sub(forgiven).min(MOST_UNUSED)
    }

    pub fn spend(&mut self, now: Micros) {
        self.spend_time(now, self.interval_ns);
    }

    /// Takes that many tokens, even if it has fewer. A negative number gives some back.
    pub fn spend_units(&mut self, now: Micros, units: f64) {
        let time_ns = (self.interval_ns as f64 * units.abs()).ceil() as u64;
        if units < 0.0 {
            self.full_at_ns = self.full_at_ns.saturating_sub(time_ns);
        } else {
            self.spend_time(now, time_ns);
        }
    }

    fn spend_time(&mut self, now: Micros, time_ns: u64) {
        (self.unused, self.last_spend) = (self.unused_at(now), now);
        let now_ns = now.saturating_mul(NANOS);
        if now_ns > self.full_at_ns.saturating_add(self.lateness_ns) {
            self.full_at_ns = now_ns;
        }
        self.full_at_ns = self.full_at_ns.saturating_add(time_ns);
    }

    /// Takes back the token of a task that is known not to have started.
    pub fn refund(&mut self) {
        self.full_at_ns = self.full_at_ns.saturating_sub(self.interval_ns);
    }

    /// Whether an empty bucket takes so long to fill that a crash must not forget a spend. A faster
    /// one fills while the next owner waits for the last one's lease to end.
    pub fn is_slow(&self) -> bool {
        self.headroom_ns.saturating_add(self.interval_ns) > SURELY_REFILLED * NANOS
    }

    pub fn spent(&self) -> Spent {
        Spent { full_at_ns: self.full_at_ns, interval_ns: self.interval_ns }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const START: Micros = 1_800_000_000 * SECOND;
    const DAY: Micros = 86_400 * SECOND;

    fn random_rate(random: &mut StdRng) -> Rate {
        let per = [SECOND, 60 * SECOND, DAY][random.random_range(0..3)];
        let count = [1, 7, 100, 5000][random.random_range(0..4)];
        let default_burst = (count * SECOND / per / 10).max(1);
        Rate { count, per, burst: [1, 5, default_burst][random.random_range(0..3)] }
    }

    #[test]
    fn no_window_sees_more_than_the_rate_and_the_burst_across_pauses_and_restarts() {
        for seed in 0..60 {
            let mut random = StdRng::seed_from_u64(seed);
            let rate = random_rate(&mut random);
            let (mut now, mut starts) = (START, Vec::new());
            let mut limiter = Limiter::new(rate, Spent::default(), now);
            for _ in 0..4 * rate.count + 50 {
                now = now.max(limiter.ready_at());
                if random.random_ratio(1, 2 * rate.count as u32 + 5) {
                    now += random.random_range(0..rate.per);
                    limiter = Limiter::new(rate, limiter.spent(), now);
                }
                limiter.spend(now);
                starts.push(now + random.random_range(0..15 * MILLISECOND));
            }
            starts.sort_unstable();
            let allowed = (rate.count + rate.burst) as usize;
            for (first, one_too_many) in starts.iter().zip(starts.iter().skip(allowed)) {
                assert!(one_too_many - first > rate.per, "seed {seed}: {rate:?}");
            }
        }
    }

    #[test]
    fn a_backlog_gets_95_percent_of_the_rate_despite_a_coarse_timer() {
        for seed in 0..60 {
            let mut random = StdRng::seed_from_u64(seed);
            let rate = random_rate(&mut random);
            let mut limiter = Limiter::new(rate, Spent::default(), START);
            let (mut now, mut started) = (START, 0);
            while now < START + 5 * rate.per {
                while limiter.is_ready(now) {
                    limiter.spend(now);
                    started += 1;
                }
                now = limiter.ready_at() + random.random_range(0..3 * MILLISECOND);
            }
            assert!(started * 100 >= 5 * rate.count * 95, "seed {seed}: {started} at {rate:?}");
        }
    }

    #[test]
    fn a_limit_is_reached_only_if_nearly_all_its_tokens_are_spent() {
        // Starts come in bunches of four, as when four slots free up together.
        let is_reached_with_bunches_every = |gap| {
            let rate = Rate { count: 50, per: SECOND, burst: 1 };
            let (mut limiter, mut now) = (Limiter::new(rate, Spent::default(), START), START);
            for start in 0..200 {
                now = limiter.ready_at().max(START + start / 4 * gap);
                limiter.spend(now);
            }
            limiter.is_reached(now)
        };
        let gaps = [0, 85, 160, 1000].map(|gap| gap * MILLISECOND);
        assert_eq!(gaps.map(is_reached_with_bunches_every), [true, true, false, false]);
    }

    #[test]
    fn a_faster_rate_takes_effect_at_once() {
        let mut limiter =
            Limiter::new(Rate { count: 1, per: DAY, burst: 1 }, Spent::default(), START);
        limiter.spend(START);
        assert_eq!(limiter.tokens(START + SECOND), 0);
        let faster =
            Limiter::new(Rate { count: 10, per: SECOND, burst: 1 }, limiter.spent(), START);
        assert!(!faster.is_ready(START) && faster.is_ready(START + SECOND / 9));
    }
}
