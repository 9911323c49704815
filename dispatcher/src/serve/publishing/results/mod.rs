//! Publishing to the queues of clients, whose troubles must stay theirs.
//!
//! A queue that does not answer can stop its whole channel. So each queue has a [`ResultQueue`], which
//! borrows a channel for itself while it has unconfirmed results.

mod queue;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tds_amqp::{self as amqp, PublisherPool};
use tds_wire::{Confirm, Message};
use tokio::{
    sync::{Semaphore, mpsc},
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::queue::{ResultQueue, Unsent};
use super::{ConfirmProgress, confirm_channel, in_order};

/// The most queues, not counting slow ones, that are written to at a time. It leaves channels for
/// other pools.
const QUEUES_AT_ONCE: usize = 96;

/// Answers for every result soon: one that its queue is slow to take counts as refused. If that
/// result is offered again unchanged, it is not sent twice.
///
/// Dropping the last clone drops the results that are still unsent.
#[derive(Clone)]
pub(crate) struct ResultPublisher {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

struct Shared {
    channels: PublisherPool,
    progress: ConfirmProgress,
    /// How long a result may wait while nothing shows that the broker is any quicker for others.
    patience: Duration,
    turns: Arc<Semaphore>,
    /// By queue.
    queues: Mutex<HashMap<String, mpsc::UnboundedSender<Unsent>>>,
    stop: CancellationToken,
}

impl ResultPublisher {
    pub(crate) fn new(
        channels: PublisherPool,
        progress: ConfirmProgress,
        patience: Duration,
    ) -> Self {
        let (turns, stop) = (Arc::new(Semaphore::new(QUEUES_AT_ONCE)), CancellationToken::new());
        let guard = Arc::new(stop.clone().drop_guard());
        let shared = Shared { channels, progress, patience, turns, queues: Mutex::default(), stop };
        Self { shared: Arc::new(shared), _stop: guard }
    }

    /// An answer for each.
    pub(crate) fn confirm_each(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<Vec<Confirm>>> + use<> {
        let (mut queues, since) = (self.shared.queues.lock(), Instant::now());
        let send = |message: Message| {
            let (answer, answered) = confirm_channel();
            let writer = queues.entry(message.routing_key.clone()).or_insert_with_key(|queue| {
                let (sender, unsent) = mpsc::unbounded_channel();
                let writer = ResultQueue::new(queue.clone(), self.shared.clone()).run(unsent);
                tokio::spawn(self.shared.stop.clone().run_until_cancelled_owned(writer));
                sender
            });
            let _ = writer.send(Unsent { message, answer, since });
            answered
        };
        in_order(messages.into_iter().map(send).collect())
    }
}
