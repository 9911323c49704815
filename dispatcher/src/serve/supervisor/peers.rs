//! The other dispatchers, and evening out the pools between them.

use std::{collections::BTreeMap, time::Duration};

use tds_wire::control::Greeting;
use tokio::time::Instant;

const MAX_PEERS: usize = 1000;
const FORGET_AFTER: Duration = Duration::from_secs(4);
/// A newcomer needs this long to stand by for every pool.
const WARM_UP: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

struct Peer {
    pools: usize,
    reads_mixed: bool,
    reads_stored: bool,
    first_seen: Instant,
    last_seen: Instant,
}

#[derive(Default)]
pub(super) struct Peers {
    others: BTreeMap<String, Peer>,
    /// When pools were last given up, how many were owned before, and how long to wait after.
    last_release: Option<(Instant, usize, Duration)>,
}

impl Peers {
    /// This dispatcher included.
    pub(super) fn count(&self) -> usize {
        self.others.len() + 1
    }

    pub(super) fn all_read_mixed(&self) -> bool {
        self.others.values().all(|peer| peer.reads_mixed)
    }

    /// A dispatcher that would ignore what is stored, if there is one.
    pub(super) fn ignoring_stored(&self) -> Option<&str> {
        self.others.iter().find(|(_, peer)| !peer.reads_stored).map(|(name, _)| name.as_str())
    }

    /// Returns whether the dispatcher is new.
    pub(super) fn hear(&mut self, now: Instant, greeting: Greeting) -> bool {
        let known = self.others.remove(&greeting.dispatcher);
        let stays = !greeting.leaving && self.others.len() < MAX_PEERS;
        if stays {
            let first_seen = known.as_ref().map_or(now, |peer| peer.first_seen);
            self.others.insert(
                greeting.dispatcher,
                Peer {
                    pools: greeting.pools.into(),
                    reads_mixed: greeting.reads_mixed,
                    reads_stored: greeting.reads_stored,
                    first_seen,
                    last_seen: now,
                },
            );
        }
        known.is_none() && stays
    }

    /// How many of its `owned` pools this dispatcher should give up now. The broker passes each to
    /// the standby that has waited longest, who passes it on if it then has too many.
    pub(super) fn excess(&mut self, now: Instant, owned: usize) -> usize {
        self.others.retain(|_, peer| now < peer.last_seen + FORGET_AFTER);
        let ready = || {
            self.others
                .values()
                .filter(|peer| now >= peer.first_seen + WARM_UP)
                .map(|peer| peer.pools)
        };
        if ready().all(|pools| owned <= pools + 1)
            || self.last_release.is_some_and(|(at, _, pause)| now < at + pause)
        {
            return 0;
        }
        // Pools that come straight back have nobody able to take them, and trying costs a pause.
        let pause = match self.last_release {
            Some((at, before, pause)) if owned >= before && now < at + 2 * pause => {
                (2 * pause).min(LONGEST_PAUSE)
            }
            _ => SHORTEST_PAUSE,
        };
        self.last_release = Some((now, owned, pause));
        let share = (owned + ready().sum::<usize>()).div_ceil(ready().count() + 1);
        owned.saturating_sub(share).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The excess at each of the first `seconds`, beside peers whose counts never change.
    fn excesses(owned: usize, others: &[u16], seconds: u64) -> Vec<usize> {
        let (mut peers, start) = (Peers::default(), Instant::now());
        let excess = |second| {
            let now = start + Duration::from_secs(second);
            for (number, &pools) in others.iter().enumerate() {
                peers.hear(
                    now,
                    Greeting {
                        dispatcher: number.to_string(),
                        pools,
                        leaving: false,
                        reads_mixed: true,
                        reads_stored: true,
                    },
                );
            }
            peers.excess(now, owned)
        };
        (0..seconds).map(excess).collect()
    }

    #[test]
    fn a_dispatcher_gives_up_what_exceeds_an_even_share() {
        assert_eq!(excesses(9, &[0, 0], 3), [0, 0, 6]);
        assert_eq!(excesses(2, &[2, 0], 3), [0, 0, 1]);
        assert_eq!(excesses(2, &[1, 1], 3), [0, 0, 0]);
    }

    #[test]
    fn pools_that_keep_coming_back_are_given_up_ever_less_often() {
        let tries = excesses(4, &[0], 100).into_iter().filter(|&excess| excess > 0).count();
        assert_eq!(tries, 6);
    }
}
