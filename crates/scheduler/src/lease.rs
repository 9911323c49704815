//! The right to dispatch, which two owners of a pool never hold at once.
//!
//! The broker hands a pool's journal to one consumer at a time, but does not tell a consumer that
//! it was replaced. So an owner sends ticks through the journal. A tick that comes back proves that
//! the owner still had the journal at some moment after sending it, and so that no successor had it
//! before. The owner dispatches until [`Lease::LENGTH`] after that sending, and a successor starts
//! no sooner than that long after it got the journal. Only the speed of the two clocks matters.

use crate::{Micros, SECOND};

#[derive(Clone, Debug)]
pub struct Lease {
    from: Micros,
    until: Micros,
}

impl Lease {
    pub const LENGTH: Micros = 2 * SECOND;

    /// For an owner that got the journal at `received`. A predecessor that `released` the pool
    /// need not be waited for.
    pub fn new(received: Micros, released: bool) -> Self {
        let from = if released { received } else { received.saturating_add(Self::LENGTH) };
        Self { from, until: 0 }
    }

    /// A tick that was sent at `sent` has come back.
    pub fn renew(&mut self, sent: Micros) {
        self.until = self.until.max(sent.saturating_add(Self::LENGTH));
    }

    pub fn is_held(&self, now: Micros) -> bool {
        (self.from..self.until).contains(&now)
    }

    pub fn starts(&self) -> Micros {
        self.from
    }

    /// When to send a tick so that the lease does not lapse.
    pub fn renew_at(&self) -> Micros {
        self.until.saturating_sub(Self::LENGTH * 3 / 4)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn an_owner_and_its_successor_never_both_hold_it() {
        for seed in 0..500 {
            let mut random = StdRng::seed_from_u64(seed);
            // The successor's clock may be minutes off, and a tick may take any time to return.
            let skew = random.random_range(0..240 * SECOND);
            let deposed = random.random_range(SECOND..10 * SECOND);
            let mut old = Lease::new(0, true);
            let mut sent = 0;
            while sent < deposed {
                old.renew(sent);
                sent += random.random_range(1..SECOND);
            }
            let received = deposed + random.random_range(0..SECOND / 10);
            let mut new = Lease::new(received + skew, false);
            let (mut old_held, mut new_held) = (false, false);
            for now in (deposed..deposed + 4 * SECOND).step_by(5000) {
                new.renew(now + skew);
                assert!(!(old.is_held(now) && new.is_held(now + skew)), "seed {seed} at {now}");
                old_held |= old.is_held(now);
                new_held |= new.is_held(now + skew);
            }
            assert!(old_held && new_held, "seed {seed}");
        }
    }
}
