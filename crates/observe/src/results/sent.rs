//! What this dispatcher has sent to each result queue.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tds_wire::topology;
use tokio::sync::Notify;

use crate::{busiest::OTHER, report::ResultsSent};

const MAX_QUEUES: usize = 500;
/// When there is no room, queues that got nothing for this long are forgotten.
const IDLE: Duration = Duration::from_secs(600);

/// Server-named queues, and those that find no room, are counted together under [`OTHER`].
#[derive(Default)]
pub(crate) struct ResultsByQueue {
    queues: HashMap<String, (ResultsSent, Instant)>,
    next_sweep: Option<Instant>,
    /// Tells of a queue that it did not know.
    pub(crate) new_queue: Arc<Notify>,
}

impl ResultsByQueue {
    pub(crate) fn count(&mut self, queue: &str, tasks: u64, messages: u64, now: Instant) {
        let is_tracked = self.queues.contains_key(queue)
            || topology::result_client(queue).is_some() && self.make_room(now);
        let key = if is_tracked { queue } else { OTHER };
        match self.queues.get_mut(key) {
            Some((sent, at)) => {
                sent.tasks += tasks;
                sent.messages += messages;
                *at = now;
            }
            None => {
                self.queues.insert(key.into(), (ResultsSent { tasks, messages }, now));
                if is_tracked && messages > 0 {
                    self.new_queue.notify_one();
                }
            }
        }
    }

    pub(crate) fn totals(&self) -> BTreeMap<String, ResultsSent> {
        self.queues.iter().map(|(queue, (sent, _))| (queue.clone(), *sent)).collect()
    }

    pub(crate) fn queues(&self) -> BTreeSet<String> {
        self.queues.keys().filter(|queue| *queue != OTHER).cloned().collect()
    }

    fn make_room(&mut self, now: Instant) -> bool {
        if self.queues.len() >= MAX_QUEUES && self.next_sweep.is_none_or(|due| due <= now) {
            self.queues.retain(|_, (_, at)| now < *at + IDLE);
            self.next_sweep = Some(now + IDLE / 10);
        }
        self.queues.len() < MAX_QUEUES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_past_the_cap_are_counted_together_until_old_ones_fall_idle() {
        let (mut sent, start) = (ResultsByQueue::default(), Instant::now());
        for client in 0..MAX_QUEUES + 7 {
            sent.count(&format!("tds.results.c{client}"), 1, 1, start);
        }
        sent.count("amq.gen-abc", 1, 1, start);
        assert_eq!(sent.totals().len(), MAX_QUEUES + 1);
        assert_eq!(sent.totals()[OTHER].tasks, 8);
        sent.count("tds.results.late", 3, 1, start + IDLE);
        assert_eq!(
            sent.totals(),
            [("tds.results.late".into(), ResultsSent { tasks: 3, messages: 1 })].into()
        );
    }
}
