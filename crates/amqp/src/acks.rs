//! Acknowledges deliveries in any order, with as few frames as is safe.

use std::collections::BTreeMap;

use crate::Channel;

/// Every acknowledgement on the channel must go through one of these.
#[derive(Debug)]
pub struct Acks {
    channel: Channel,
    acked: Runs,
}

impl Acks {
    pub fn new(channel: Channel) -> Self {
        Self { channel, acked: Runs::default() }
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Acknowledges `tags` and empties the vector.
    pub fn send(&mut self, tags: &mut Vec<u64>) {
        tags.sort_unstable();
        tags.iter().for_each(|&tag| self.acked.insert(tag));
        let (unbroken, rest) =
            tags.split_at(tags.partition_point(|&tag| tag <= self.acked.first_run()));
        if let Some(&last) = unbroken.last() {
            self.channel.ack_through(last);
        }
        rest.iter().for_each(|&tag| self.channel.ack(tag));
        tags.clear();
    }

    pub fn has_sent_all_before(&self, tag: u64) -> bool {
        self.acked.first_run() + 1 >= tag
    }
}

/// A set of tags, as runs from first to last. Tags start at 1.
#[derive(Debug, Default)]
struct Runs(BTreeMap<u64, u64>);

impl Runs {
    fn insert(&mut self, tag: u64) {
        let last = self.0.remove(&(tag + 1)).unwrap_or(tag);
        match self.0.range_mut(..tag).next_back() {
            Some((_, end)) if *end + 1 == tag => *end = last,
            _ => drop(self.0.insert(tag, last)),
        }
    }

    /// The tag up to which none is missing.
    fn first_run(&self) -> u64 {
        self.0.get(&1).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_run_never_covers_a_missing_tag() {
        let mut runs = Runs::default();
        let reached = [2, 5, 1, 4, 7, 3].map(|tag| {
            runs.insert(tag);
            runs.first_run()
        });
        assert_eq!(reached, [0, 0, 2, 2, 2, 5]);
        assert_eq!(runs.0.len(), 2);
    }
}
