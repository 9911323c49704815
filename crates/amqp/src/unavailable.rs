//! Remembering the queues over which the broker has closed a connection.
//!
//! RabbitMQ closes the whole connection when it cannot read or declare a quorum queue, for instance
//! one that has no majority. A program that came back to that queue after each reconnect would never
//! get on with its other work.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

/// More than all the pools that there can be, each of which stops at its first such queue.
const MOST_QUEUES: usize = 4096;

/// Clones share the list, so it can outlive a connection.
#[derive(Clone, Debug, Default)]
pub struct UnavailableQueues(Arc<Mutex<BTreeSet<String>>>);

impl UnavailableQueues {
    /// Adds the queue that the broker names in the text of an internal error, if it names one.
    pub(crate) fn add_from(&self, error: &str) {
        let name = error.rsplit_once("queue '").and_then(|(_, rest)| rest.split_once("' in vhost"));
        let mut queues = self.0.lock();
        if queues.len() < MOST_QUEUES {
            queues.extend(name.map(|(name, _)| name.to_owned()));
        }
    }

    pub(crate) fn contains(&self, queue: &str) -> bool {
        self.0.lock().contains(queue)
    }

    pub(crate) fn remove(&self, queue: &str) {
        self.0.lock().remove(queue);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_found_in_each_of_the_brokers_wordings() {
        let queues = UnavailableQueues::default();
        for error in [
            "Cannot get a message from queue 'queue 'a' in vhost '/'': nodedown",
            "failed consuming from quorum queue 'b' in vhost '/': noproc",
            "Cannot declare quorum queue 'c' in vhost '/' on node 'rabbit@mq': cluster_not_formed",
            "an error that names nothing",
        ] {
            queues.add_from(error);
        }
        assert_eq!(*queues.0.lock(), ["a", "b", "c"].map(String::from).into());
    }
}
