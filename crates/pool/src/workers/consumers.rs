//! How many workers a queue has. The broker's count of its consumers can be too high.
//!
//! It includes the owner itself during a recall. It also includes the consumers on a node that has
//! died, until that node is back.

use tds_scheduler::{Micros, SECOND};

/// Consumers that hold nothing and leave messages waiting for this long are not there.
const GONE_AFTER: Micros = 3 * SECOND;
/// They get another chance after this, since they may only have been stopped.
const RETRY_AFTER: Micros = 30 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Consumers {
    /// What the broker counts, less the owner.
    registered: u32,
    /// Recalls whose consumers the broker may still count.
    pub(super) recalls: u32,
    gone: u32,
    gone_since: Micros,
    ignored_since: Option<Micros>,
    /// Until then, a worker may be busy with an attempt that tds has given up on.
    pub(super) excused_until: Micros,
    /// When a consumer was last seen to have left.
    pub(super) last_departure: Micros,
}

impl Consumers {
    /// `is_ignored` says that messages wait although no worker holds a task.
    pub(super) fn workers(&mut self, now: Micros, counted: u32, is_ignored: bool) -> u32 {
        let registered = self.registered.clamp(counted.saturating_sub(self.recalls), counted);
        if registered < self.registered {
            self.last_departure = now;
        }
        let is_ignored = is_ignored && registered == self.registered && now >= self.excused_until;
        self.registered = registered;
        self.ignored_since = self.ignored_since.or(Some(now)).filter(|_| is_ignored);
        if self.gone < registered
            && self.ignored_since.is_some_and(|since| now > since + GONE_AFTER)
        {
            (self.gone, self.gone_since) = (registered, now);
        }
        // While others take the messages, another chance would prove nothing.
        if self.gone >= registered && now > self.gone_since + RETRY_AFTER {
            (self.gone, self.ignored_since) = (0, None);
        }
        self.gone = self.gone.min(registered);
        registered - self.gone
    }

    /// A worker has shown that it is there.
    pub(super) fn heard(&mut self) {
        if self.gone >= self.registered {
            self.gone = 0;
        }
        self.ignored_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consumers_that_take_nothing_are_not_counted_and_one_that_joins_them_is() {
        let mut consumers = Consumers::default();
        let counts = [0, 1, 3, 5].map(|second| consumers.workers(second * SECOND, 2, true));
        assert_eq!(counts, [2, 2, 2, 0]);
        assert_eq!(consumers.workers(6 * SECOND, 3, true), 1);
        consumers.heard();
        assert_eq!(consumers.workers(100 * SECOND, 3, false), 1);
    }

    #[test]
    fn the_consumer_of_a_recall_is_no_worker() {
        let mut consumers = Consumers::default();
        consumers.workers(0, 2, false);
        consumers.recalls = 1;
        assert_eq!([3, 2, 4, 1].map(|counted| consumers.workers(1, counted, false)), [2, 2, 3, 1]);
    }
}
