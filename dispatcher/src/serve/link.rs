//! A dispatcher's connections. They are lost and replaced together.

use std::{sync::Arc, time::Duration};

use tds_wire::{
    amqp::{self, BrokerUrls, ChannelPool, Connection, DEADLINE, Publisher},
    topology::Queue,
};
use tokio::{sync::Notify, time::sleep};

const ALARM_POLL: Duration = Duration::from_millis(100);
const PROBE_CHANNELS: usize = 16;
const DECLARE_CHANNELS: usize = 4;
/// With less, a task whose headers outgrow a frame on the way would end the connection every time.
const LEAST_FRAME_MAX: u32 = 128 << 10;

#[derive(Clone)]
pub(super) struct Link {
    /// Journals, outcomes and lanes.
    pub(super) consuming: Connection,
    /// New tasks. It is read only as fast as they can be put away.
    pub(super) arrivals: Connection,
    /// The only one that an alarm blocks.
    pub(super) publishing: Connection,
    pub(super) probes: ChannelPool,
    pub(super) declarations: ChannelPool,
    /// Asks for the shared exchanges and queues to be declared again.
    pub(super) repair: Arc<Notify>,
}

impl Link {
    pub(super) async fn open(urls: &BrokerUrls) -> amqp::Result<Self> {
        let consuming = Connection::open(urls, "tds serve: consuming").await?;
        if (1..LEAST_FRAME_MAX).contains(&consuming.frame_max()) {
            let cause = format!("its frame_max must be at least {LEAST_FRAME_MAX}, as by default");
            return Err(amqp::Error::Unusable { address: urls.to_string(), cause });
        }
        Ok(Self {
            arrivals: Connection::open(urls, "tds serve: arrivals").await?,
            publishing: Connection::open(urls, "tds serve: publishing").await?,
            probes: ChannelPool::new(&consuming, PROBE_CHANNELS),
            declarations: ChannelPool::new(&consuming, DECLARE_CHANNELS),
            repair: Arc::default(),
            consuming,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.consuming.is_open() && self.arrivals.is_open() && self.publishing.is_open()
    }

    pub(super) async fn close(&self) {
        tokio::join!(self.consuming.close(), self.arrivals.close(), self.publishing.close());
    }

    /// Waits out an alarm first, during which each try would time out and leave a channel behind.
    pub(super) async fn publisher(&self) -> amqp::Result<Publisher> {
        while self.publishing.is_blocked() && self.publishing.is_open() {
            sleep(ALARM_POLL).await;
        }
        self.publishing.publisher().await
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
    pub(super) fn patiently<T, F: Future<Output = amqp::Result<T>>>(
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
