//! A number of things that domains share, where a few busy ones cannot shut out the quiet.

use std::{collections::HashMap, hash::Hash};

/// One domain gets at most an eighth of the total. The second half of the total is kept for
/// domains that have had less than a 256th.
#[derive(Debug)]
pub struct Quota<K> {
    total: usize,
    used: usize,
    by_domain: HashMap<K, usize>,
}

impl<K: Clone + Eq + Hash> Quota<K> {
    pub fn new(total: usize) -> Self {
        Self { total, used: 0, by_domain: HashMap::new() }
    }

    pub fn has_room_for(&self, domain: &K) -> bool {
        let most = self.total / if self.used < self.total / 2 { 8 } else { 256 };
        self.used < self.total && self.by_domain.get(domain).is_none_or(|&used| used < most)
    }

    pub fn count(&mut self, domain: &K) {
        self.used += 1;
        *self.by_domain.entry(domain.clone()).or_default() += 1;
    }

    pub fn reset(&mut self) {
        self.used = 0;
        self.by_domain.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_leave_room_for_quiet_domains_and_the_total_holds() {
        let mut quota = Quota::new(4096);
        let mut flood = |domain: u32| {
            let before = quota.used;
            while quota.has_room_for(&domain) {
                quota.count(&domain);
            }
            quota.used - before
        };
        let taken = Vec::from_iter((0..1000).map(&mut flood));
        assert_eq!(taken[..6], [512, 512, 512, 512, 16, 16]);
        assert_eq!(taken.iter().sum::<usize>(), 4096);
    }
}
