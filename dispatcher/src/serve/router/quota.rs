//! How many rejections the router ends at once, so that a few need not wait behind a flood of them.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(1);
const TASKS_OF_ONE_SENDER: usize = 16;
const TASKS_OF_ALL: usize = 256;

pub(super) struct RejectionQuota {
    since: Instant,
    /// By the first word of the routing key.
    used_by: HashMap<String, usize>,
    used: usize,
}

impl RejectionQuota {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, used_by: HashMap::new(), used: 0 }
    }

    pub(super) fn take(&mut self, routing_key: &str, tasks: usize, now: Instant) -> bool {
        if now > self.since + PERIOD {
            *self = Self::new(now);
        }
        let sender = routing_key.split('.').next().unwrap_or_default();
        let its_total = self.used_by.get(sender).unwrap_or(&0) + tasks;
        let is_allowed = its_total <= TASKS_OF_ONE_SENDER && self.used + tasks <= TASKS_OF_ALL;
        if is_allowed {
            self.used += tasks;
            self.used_by.insert(sender.to_owned(), its_total);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_cannot_use_it_up_and_many_cannot_pass_it() {
        let now = Instant::now();
        let mut quota = RejectionQuota::new(now);
        let flood = (0..1000).filter(|n| quota.take(&format!("noisy.{n}"), 1, now)).count();
        let others = (0..1000).filter(|n| quota.take(&format!("{n}.x"), 1, now)).count();
        assert_eq!((flood, flood + others), (TASKS_OF_ONE_SENDER, TASKS_OF_ALL));
        assert!(quota.take("noisy.x", 1, now + 2 * PERIOD));
    }
}
