//! A dispatcher's connections. They are lost and replaced together.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tds_amqp::{self as amqp, ChannelPool, Connection, DEADLINE, Publisher, PublisherPool};
use tds_wire::topology::Queue;
use tokio::{sync::Notify, time::sleep};

use super::{
    Process,
    index::IndexConnection,
    publishing::{ConfirmProgress, OwnConnections, ResultPublisher},
};

const ALARM_POLL: Duration = Duration::from_millis(100);
const PROBE_CHANNELS: usize = 16;
const DECLARE_CHANNELS: usize = 4;
/// How long a result waits for its queue if no other message shows the broker to be quicker.
const RESULT_PATIENCE: Duration = Duration::from_secs(5);
/// With less, a task whose headers outgrow a frame on the way would end the connection every time.
const LEAST_FRAME_MAX: u32 = 128 << 10;

#[derive(Clone)]
pub(super) struct BrokerConnections {
    /// Journals, outcomes and lanes.
    pub(super) consuming: Connection,
    /// New tasks. It is read only as fast as they can be put away.
    pub(super) arrivals: Connection,
    /// The same for the router, so that its floods are not ahead of any pool's tasks.
    pub(super) routing: Connection,
    /// The only one that an alarm blocks.
    pub(super) publishing: Connection,
    /// For the busiest pools. The loss of one stops only its pool.
    pub(super) wide: OwnConnections,
    /// It comes and goes by itself, and its loss stops nothing.
    pub(super) index: IndexConnection,
    pub(super) progress: ConfirmProgress,
    result_channels: PublisherPool,
    pub(super) probes: ChannelPool,
    pub(super) declarations: ChannelPool,
    /// Asks for the shared exchanges and queues to be declared again.
    pub(super) repair: Arc<Notify>,
    /// It is set while no dispatcher of tds 0.1 could take a pool over.
    pub(super) peers_are_upgraded: Arc<AtomicBool>,
}

impl BrokerConnections {
    pub(super) async fn open(process: &Process) -> amqp::Result<Self> {
        let open =
            |name| Connection::open_avoiding(&process.urls, name, &process.unavailable_queues);
        let consuming = open("tds serve: consuming").await?;
        if (1..LEAST_FRAME_MAX).contains(&consuming.frame_max()) {
            let cause = format!("its frame_max must be at least {LEAST_FRAME_MAX}, as by default");
            return Err(amqp::Error::Unusable { address: process.urls.to_string(), cause });
        }
        let publishing = open("tds serve: publishing").await?;
        Ok(Self {
            arrivals: open("tds serve: arrivals").await?,
            routing: open("tds serve: routing").await?,
            wide: OwnConnections::new(process.urls.clone()),
            index: IndexConnection::new(process.urls.clone()),
            progress: ConfirmProgress::default(),
            result_channels: PublisherPool::new(&publishing),
            publishing,
            probes: ChannelPool::new(&consuming, PROBE_CHANNELS),
            declarations: ChannelPool::new(&consuming, DECLARE_CHANNELS),
            repair: Arc::default(),
            peers_are_upgraded: Arc::default(),
            consuming,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.connections().into_iter().all(Connection::is_open)
    }

    pub(super) async fn close(&self) {
        let closing = futures::future::join_all(self.connections().map(Connection::close));
        tokio::join!(closing, self.index.close());
    }

    fn connections(&self) -> [&Connection; 4] {
        [&self.consuming, &self.arrivals, &self.routing, &self.publishing]
    }

    pub(super) async fn publisher(&self) -> amqp::Result<Publisher> {
        self.publishing.publisher_after_alarm().await
    }

    pub(super) fn result_publisher(&self) -> ResultPublisher {
        ResultPublisher::new(self.result_channels.clone(), self.progress.clone(), RESULT_PATIENCE)
    }

    /// Returns once the broker has been in an alarm at both ends of `time`.
    pub(super) async fn blocked_for(&self, time: Duration) {
        loop {
            let was_blocked = self.publishing.is_blocked();
            sleep(if was_blocked { time } else { ALARM_POLL }).await;
            if was_blocked && self.publishing.is_blocked() {
                return;
            }
        }
    }

    /// Declares the queue, and returns whether it was missing.
    pub(super) async fn ensure(&self, queue: &Queue) -> amqp::Result<bool> {
        let was_missing = self.declarations.probe(&queue.name).await?.is_none();
        self.declarations.declare(queue).await?;
        Ok(was_missing)
    }

    /// Awaits a call on the publishing connection. Its deadline does not run during an alarm: to
    /// give up then would only repeat work, and what was sent arrives all the same.
    pub(super) fn with_deadline<T, F: Future<Output = amqp::Result<T>>>(
        &self,
        call: F,
    ) -> impl Future<Output = amqp::Result<T>> + use<T, F> {
        let publishing = self.publishing.clone();
        async move {
            let mut call = std::pin::pin!(call);
            let mut was_blocked = false;
            loop {
                if let Ok(answer) = tokio::time::timeout(DEADLINE, &mut call).await {
                    return answer;
                }
                // The round in which the alarm ended was not a whole one.
                if !std::mem::replace(&mut was_blocked, publishing.is_blocked()) && !was_blocked {
                    return Err(amqp::Error::Timeout("confirming a message"));
                }
            }
        }
    }
}
