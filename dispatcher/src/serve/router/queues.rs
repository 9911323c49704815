//! Seeing to it that the queues which the router writes exist.

use std::{collections::HashMap, time::Duration};

use tds_amqp::{self as amqp, ChannelPool};
use tds_wire::topology::{QUEUE_SETTLES, Queue};
use tokio::time::Instant;

use crate::serve::connections::BrokerConnections;

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(20);
/// More than the inboxes and dead-letter queues of all the pools that there can be.
const MOST_KNOWN: usize = 4096;

pub(super) struct Queues {
    declarations: ChannelPool,
    known: HashMap<String, Known>,
}

struct Known {
    seen: Instant,
    settled: Instant,
}

impl Queues {
    pub(super) fn new(broker: &BrokerConnections) -> Self {
        Self { declarations: broker.declarations.clone(), known: HashMap::new() }
    }

    /// Declares the queue if it is missing, and returns from when an acknowledgement may rely on it.
    /// A pool's owner checks the arguments, so that a wrong one stops only its own pool.
    pub(super) async fn provide(&mut self, queue: &Queue) -> amqp::Result<Instant> {
        let known = self.known.get(&queue.name);
        if let Some(known) = known.filter(|known| known.seen.elapsed() < LOOK_AGAIN_AFTER) {
            return Ok(known.settled);
        }
        let mut settled = known.map(|known| known.settled);
        if self.declarations.probe(&queue.name).await?.is_none() {
            self.declarations.declare(queue).await?;
            settled = None;
        }
        // Someone else may have declared it a moment ago.
        let settled = settled.unwrap_or_else(|| Instant::now() + QUEUE_SETTLES);
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        self.known.insert(queue.name.clone(), Known { seen: Instant::now(), settled });
        Ok(settled)
    }

    pub(super) fn forget(&mut self, queue: &Queue) {
        self.known.remove(&queue.name);
    }
}
