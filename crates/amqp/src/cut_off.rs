//! Noticing a node that is cut off from its cluster. It keeps its connections, and serves none.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tds_wire::QueueState;
use tokio::time::{Instant, sleep, timeout};

use crate::{ChannelPool, Connection, Error};

/// How often the node is asked within `patience`.
const LOOKS: u32 = 8;

impl Connection {
    /// Returns once the node has for `patience` reported no consumer of a queue that is known to
    /// have one, as it does when it cannot reach the queue's leader. Other nodes are then preferred.
    ///
    /// `patience` must be longer than the election of a leader. A leader on the node itself never
    /// learns that it was replaced, and goes on answering: see [`Self::without_majority`].
    pub async fn cut_off(&self, queue: &str, patience: Duration) -> Error {
        let (probes, pause) = (ChannelPool::new(self, 1), patience / LOOKS);
        let (mut last_seen, mut last_look) = (Instant::now(), Instant::now());
        while last_look < last_seen + patience {
            sleep(pause).await;
            let is_deserted = match timeout(2 * pause, probes.probe(queue)).await {
                // Some versions of RabbitMQ let only those look who may also declare.
                Ok(Err(Error::AccessRefused(_))) => return std::future::pending().await,
                Ok(Ok(Some(QueueState { consumers: 0, .. })) | Err(_)) | Err(_) => true,
                Ok(Ok(_)) => false,
            };
            // A long gap means that this process was stopped, which says nothing of the node.
            let was_stopped = last_look.elapsed() > patience / 2;
            last_look = Instant::now();
            if !is_deserted || was_stopped {
                last_seen = last_look;
            }
        }
        self.prefer_next_node();
        Error::Lost(format!("the node cannot reach the leader of the queue {queue}"))
    }

    /// Returns once the node has for `patience` not answered the renewal of a binding, which it
    /// cannot do without a majority of its cluster. Other nodes are then preferred.
    pub async fn without_majority(&self, queue: &str, exchange: &str, patience: Duration) -> Error {
        // Each try has its own channel: an earlier one may wait for a leader that has been replaced.
        let (channels, mut tries) =
            (ChannelPool::new(self, LOOKS as usize), FuturesUnordered::new());
        // Counted, not timed, because this process may be stopped for a while.
        let mut unanswered = 0;
        while unanswered < LOOKS {
            tries.push(channels.bind(queue, exchange, ""));
            unanswered += 1;
            let mut pause = std::pin::pin!(sleep(patience / LOOKS));
            loop {
                tokio::select! {
                    () = &mut pause => break,
                    Some(answer) = tries.next() => if !matches!(answer, Err(Error::Timeout(_))) {
                        unanswered = 0;
                    }
                }
            }
        }
        self.prefer_next_node();
        Error::Lost("the node cannot reach a majority of its cluster".into())
    }
}
