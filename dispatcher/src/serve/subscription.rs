//! Passing one queue's deliveries on, with a prefetch that can change.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use tds_amqp::{self as amqp, Backoff, Channel, Connection, HeldBytes};
use tds_pool::Source;
use tds_wire::Delivery;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

/// A queue may be consumed on one channel after another. The tags that are passed on carry
/// the channel's number above these bits, so that a late acknowledgement cannot hit another message.
pub(super) const TAG_BITS: u32 = 48;

/// The longest wait for a cancelled consumer to go, since a queue may have other consumers too.
const LONGEST_RETURN: Duration = Duration::from_secs(3);

pub(super) enum Event {
    /// The channel, and its number, on which the following deliveries are acknowledged.
    Opened(Source, u64, Channel),
    Delivered(Source, Box<Delivery>, Option<HeldBytes>),
    Unsubscribed(Source),
    /// One of tds's own queues can no longer be read.
    Failed(amqp::Error),
}

/// Whether what comes from this source is new tasks, which are read only as fast as they can be put away.
pub(super) fn carries_new_tasks(source: &Source) -> bool {
    matches!(source, Source::Intake | Source::Flood | Source::Inbox | Source::Queue(_))
}

pub(super) struct Subscription {
    prefetch: watch::Sender<Option<u16>>,
    start_over: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Subscription {
    pub(super) fn start(
        connection: &Connection,
        source: Source,
        queue: String,
        prefetch: u16,
        events: mpsc::UnboundedSender<Event>,
    ) -> Self {
        let ((sender, prefetch), start_over) = (watch::channel(Some(prefetch)), Arc::default());
        let connection = connection.clone();
        let reader = QueueReader { connection, source, queue, prefetch, events, channel_number: 0 };
        let task = super::spawn(reader.run(Arc::clone(&start_over)));
        Self { prefetch: sender, start_over, _task: task }
    }

    /// Goes on with a new channel. What is not acknowledged by now is delivered again, in order.
    pub(super) fn start_over(&self) {
        self.start_over.notify_one();
    }

    /// `None` stops the deliveries, and is answered by [`Event::Unsubscribed`].
    pub(super) fn set_prefetch(&self, prefetch: Option<u16>) {
        self.prefetch.send_replace(prefetch);
    }
}

struct QueueReader {
    connection: Connection,
    source: Source,
    queue: String,
    prefetch: watch::Receiver<Option<u16>>,
    events: mpsc::UnboundedSender<Event>,
    channel_number: u64,
}

impl QueueReader {
    async fn run(mut self, start_over: Arc<Notify>) {
        let (mut backoff, mut last_error) = (Backoff::default(), String::new());
        loop {
            let Err(error) = self.read_until_failure(&start_over).await else { return };
            if !matches!(self.source, Source::Queue(_)) || !self.connection.is_open() {
                self.send(Event::Failed(error));
                // The receiver must find the event, not a closed channel.
                return std::future::pending().await;
            }
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::warn!(queue = self.queue, %error, "cannot read a queue source; trying on");
            }
            self.count_channel();
            tokio::select! {
                () = backoff.pause() => {}
                _ = self.prefetch.changed() => {}
            }
        }
    }

    fn count_channel(&mut self) {
        self.channel_number = (self.channel_number + 1) % (1 << (u64::BITS - TAG_BITS));
    }

    async fn read_until_failure(&mut self, start_over: &Notify) -> amqp::Result<()> {
        let mut closed = None;
        loop {
            let channel = self.connection.channel().await?;
            self.send(Event::Opened(self.source.clone(), self.channel_number, channel.clone()));
            let mut is_closing = false;
            let closing = async {
                start_over.notified().await;
                is_closing = true;
                channel.close_after_acks().await;
                Ok(())
            };
            let outcome = tokio::select! {
                outcome = self.read(&channel, closed) => outcome,
                outcome = closing => outcome,
            };
            if !is_closing {
                return outcome;
            }
            self.count_channel();
            closed = Some(Instant::now());
        }
    }

    /// `cancelled` is when the last consumer ended, if there was one.
    async fn read(
        &mut self,
        channel: &Channel,
        mut cancelled: Option<Instant>,
    ) -> amqp::Result<()> {
        loop {
            if self.prefetch.borrow_and_update().is_none() {
                self.send(Event::Unsubscribed(self.source.clone()));
                if self.prefetch.changed().await.is_err() {
                    return Ok(());
                }
                continue;
            }
            if let Some(cancelled) = cancelled.take() {
                self.await_returns(channel, cancelled).await?;
                continue;
            }
            self.read_until_change(channel).await?;
            self.send(Event::Unsubscribed(self.source.clone()));
            cancelled = Some(Instant::now());
        }
    }

    /// What was on its way to a cancelled consumer goes back to a quorum queue, and later messages
    /// would pass it. The broker counts that consumer until all its deliveries are back or settled.
    async fn await_returns(&self, channel: &Channel, cancelled: Instant) -> amqp::Result<()> {
        while cancelled.elapsed() < LONGEST_RETURN
            && channel.probe(&self.queue).await?.is_some_and(|queue| queue.consumers > 0)
        {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// A live consumer's prefetch cannot be changed, so a change ends it.
    async fn read_until_change(&mut self, channel: &Channel) -> amqp::Result<()> {
        let Some(prefetch) = *self.prefetch.borrow_and_update() else { return Ok(()) };
        let mut consumer = channel.consume(&self.queue, prefetch).await?;
        let mut watcher = self.prefetch.clone();
        let mut changed = std::pin::pin!(watcher.changed());
        loop {
            tokio::select! {
                delivery = consumer.receive() => self.pass_on(delivery?),
                _ = &mut changed => break,
            }
        }
        let cancelled = consumer.cancel();
        let drained = async {
            while let Some(delivery) = consumer.next().await {
                self.pass_on(delivery?);
            }
            Ok(())
        };
        tokio::try_join!(cancelled, drained).map(drop)
    }

    fn pass_on(&self, mut delivery: Delivery) {
        delivery.tag |= self.channel_number << TAG_BITS;
        let held = carries_new_tasks(&self.source)
            .then(|| self.connection.read_limit().hold(delivery.message.size()));
        self.send(Event::Delivered(self.source.clone(), Box::new(delivery), held));
    }

    /// If nobody listens, this task is about to be ended.
    fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }
}
