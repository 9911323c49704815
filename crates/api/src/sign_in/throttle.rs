//! Slowing those who guess passwords, without keeping out those who know theirs.
//!
//! A login that is not yet known takes a turn, and gets it back if its password is right. So only
//! failures use turns up. Nothing here reads a clock.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    net::IpAddr,
    time::Duration,
};

/// A login whose turn is further off than this is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// Keys share this many buckets, so no number of names or addresses can make a table grow.
const BUCKETS: usize = 1 << 14;

/// Who tries to be whom.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) user: &'a str,
    pub(super) peer: IpAddr,
}

pub(super) struct Throttle {
    of_pair: Pace,
    of_peer: Pace,
    of_user: Pace,
    /// A known password is answered at once, so a guesser at the same address could take any delay
    /// for a no. Past this many guesses, the known password is therefore refused too.
    guesses: Pace,
}

/// A token bucket for each key, kept as the time at which it is full again.
struct Pace {
    every: Duration,
    burst: u32,
    full_at: Vec<Duration>,
    hasher: RandomState,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            of_pair: Pace::new(Duration::from_secs(1), 5),
            of_peer: Pace::new(Duration::from_millis(50), 100),
            of_user: Pace::new(Duration::from_millis(100), 100),
            guesses: Pace::new(Duration::from_millis(50), 2000),
        }
    }
}

impl Throttle {
    /// Whether even the right password is refused for now.
    pub(super) fn is_barred(&self, attempt: Attempt, now: Duration) -> bool {
        !self.guesses.wait(attempt.pair(), now).is_zero()
    }

    /// How long the attempt has to wait. `None` if it is refused.
    pub(super) fn take_turn(&mut self, attempt: Attempt, now: Duration) -> Option<Duration> {
        let pair @ (user, peer) = attempt.pair();
        self.guesses.take(pair, now);
        let wait = self.of_pair.wait(pair, now).max(self.of_peer.wait(peer, now));
        let wait = wait.max(self.of_user.wait(user, now));
        (wait <= LONGEST_WAIT).then(|| {
            self.of_pair.take(pair, now);
            self.of_peer.take(peer, now);
            self.of_user.take(user, now);
            wait
        })
    }

    pub(super) fn give_back(&mut self, attempt: Attempt) {
        let pair @ (user, peer) = attempt.pair();
        self.guesses.give_back(pair);
        self.of_pair.give_back(pair);
        self.of_peer.give_back(peer);
        self.of_user.give_back(user);
    }
}

impl<'a> Attempt<'a> {
    fn pair(self) -> (&'a str, IpAddr) {
        (self.user, tds_observe::http::machine_of(self.peer))
    }
}

impl Pace {
    fn new(every: Duration, burst: u32) -> Self {
        Self { every, burst, full_at: vec![Duration::ZERO; BUCKETS], hasher: RandomState::new() }
    }

    fn bucket(&self, key: impl Hash) -> usize {
        self.hasher.hash_one(key) as usize % BUCKETS
    }

    fn wait(&self, key: impl Hash, now: Duration) -> Duration {
        self.full_at[self.bucket(key)].saturating_sub(now + self.every * (self.burst - 1))
    }

    fn take(&mut self, key: impl Hash, now: Duration) {
        let bucket = self.bucket(key);
        self.full_at[bucket] = self.full_at[bucket].max(now) + self.every;
    }

    fn give_back(&mut self, key: impl Hash) {
        let bucket = self.bucket(key);
        self.full_at[bucket] = self.full_at[bucket].saturating_sub(self.every);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    /// How many of 1,000 guesses a second get a turn in a minute.
    fn turns_in_a_minute(mut guess: impl FnMut(u32) -> (String, IpAddr)) -> usize {
        let mut throttle = Throttle::default();
        let has_turn = |&number: &u32| {
            let ((user, peer), now) = (guess(number), Duration::from_millis(number.into()));
            throttle.take_turn(Attempt { user: &user, peer }, now).is_some()
        };
        (0..60_000).filter(has_turn).count()
    }

    #[test]
    fn guesses_are_paced_however_they_are_spread() {
        let one_network = |number| Ipv6Addr::from_bits(0x2001 << 112 | u128::from(number)).into();
        let many_peers = |number: u32| IpAddr::from(number.to_be_bytes());
        assert_eq!(turns_in_a_minute(|n| ("ana".into(), one_network(n))), 5 + 63);
        assert_eq!(turns_in_a_minute(|n| (n.to_string(), many_peers(1))), 100 + 1279);
        assert_eq!(turns_in_a_minute(|n| ("ana".into(), many_peers(n))), 100 + 639);
    }

    #[test]
    fn a_right_password_uses_no_turn_and_a_flood_of_wrong_ones_bars_it_only_for_a_time() {
        let (mut throttle, now) = (Throttle::default(), Duration::from_secs(1));
        let ana = Attempt { user: "ana", peer: [192, 0, 2, 1].into() };
        for _ in 0..5000 {
            assert_eq!(throttle.take_turn(ana, now), Some(Duration::ZERO));
            throttle.give_back(ana);
        }
        for _ in 0..2000 {
            assert!(!throttle.is_barred(ana, now));
            throttle.take_turn(ana, now);
        }
        assert!(throttle.is_barred(ana, now) && !throttle.is_barred(ana, 2 * now));
    }
}
