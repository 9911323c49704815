//! A plain worker: an ordinary RPC server.

use std::{ops::Deref, time::Duration};

use futures::{FutureExt, TryStreamExt};
use lapin::{
    Acker, BasicProperties, Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicRejectOptions},
    types::AMQPValue,
};
use tokio::task::JoinHandle;

use super::{
    Amqp, Message,
    amqp::{next_delivery, publish, short_text, table},
    poll, text, within_deadline,
};

/// A worker that the test steps by hand with [`Self::next`], or sets going with [`Self::run`].
pub(crate) struct PlainWorker {
    amqp: Amqp,
    consumer: Consumer,
    url: String,
    queue: String,
    slots: u16,
}

/// A worker that runs until it is dropped. A panic in its handler then fails the test.
pub(crate) struct RunningWorker(JoinHandle<()>);

/// One delivery to a worker. Its body and other headers are those of the [`Message`].
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub(crate) id: String,
    pub(crate) domain: String,
    pub(crate) uid: String,
    /// From 1.
    pub(crate) number: u32,
    message: Message,
    channel: Channel,
    acker: Acker,
}

/// A worker's reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    body: Vec<u8>,
    headers: Vec<(&'static str, AMQPValue)>,
}

impl PlainWorker {
    /// Consumes `queue` as soon as it exists.
    pub(crate) async fn connect(url: &str, queue: &str, slots: u16) -> Self {
        within_deadline(&format!("the queue {queue}"), Self::keep_trying(url, queue, slots)).await
    }

    async fn keep_trying(url: &str, queue: &str, slots: u16) -> Self {
        let (url, queue) = (url.to_owned(), queue.to_owned());
        poll(async move || {
            let amqp = Amqp::connect(&url).await.ok()?;
            let consumer = amqp.consume(&queue, slots).await.ok()?;
            Some(Self { amqp, consumer, url: url.clone(), queue: queue.clone(), slots })
        })
        .await
    }

    pub(crate) async fn next(&mut self) -> Attempt {
        let delivery = within_deadline("a task", next_delivery(&mut self.consumer)).await;
        Attempt::new(delivery, &self.amqp.channel)
    }

    /// The next task if it comes in time: for showing that there is none.
    pub(crate) async fn next_within(&mut self, time: Duration) -> Option<Attempt> {
        tokio::time::timeout(time, self.next()).await.ok()
    }

    /// Drops the connection with whatever it holds unacknowledged, as a crash does.
    pub(crate) async fn die(self) {
        self.amqp.connection.close(200, "".into()).await.unwrap();
    }

    /// Answers each task with what `handler` returns, one task to a slot, and reconnects.
    pub(crate) fn run<F>(
        mut self,
        handler: impl Fn(Attempt) -> F + Send + Sync + 'static,
    ) -> RunningWorker
    where
        F: Future<Output = Outcome> + Send,
    {
        RunningWorker(tokio::spawn(async move {
            loop {
                let work = |delivery| {
                    let attempt = Attempt::new(delivery, &self.amqp.channel);
                    handler(attempt.clone()).then(async move |outcome| {
                        attempt.try_reply(outcome).await?;
                        attempt.acker.ack(BasicAckOptions::default()).await.map(drop)
                    })
                };
                let _lost_connection = self.consumer.try_for_each_concurrent(None, work).await;
                self = Self::keep_trying(&self.url, &self.queue, self.slots).await;
            }
        }))
    }

    /// Completes each task with its own body.
    pub(crate) fn echo(self) -> RunningWorker {
        self.run(async |attempt| Outcome::completed(attempt.body.clone()))
    }
}

impl Drop for RunningWorker {
    fn drop(&mut self) {
        assert!(!self.0.is_finished() || std::thread::panicking(), "a worker's handler panicked");
        self.0.abort();
    }
}

impl Attempt {
    fn new(delivery: Delivery, channel: &Channel) -> Self {
        let message = Message::from(&delivery);
        Self {
            id: short_text(message.properties.message_id()),
            domain: message.header("tds-domain").unwrap_or_default(),
            uid: message.header("tds-uid").unwrap_or_default(),
            number: message.attempt_number(),
            message,
            channel: channel.clone(),
            acker: delivery.acker,
        }
    }

    pub(crate) async fn complete(&self, output: impl Into<Vec<u8>>) {
        self.finish(Outcome::completed(output)).await;
    }

    pub(crate) async fn fail(&self, error: &str) {
        self.finish(Outcome::failed(error)).await;
    }

    pub(crate) async fn retry(&self, error: &str) {
        self.finish(Outcome::retry(error)).await;
    }

    pub(crate) async fn defer(&self) {
        self.finish(Outcome::named("defer")).await;
    }

    pub(crate) async fn heartbeat(&self) {
        self.reply(Outcome::named("heartbeat")).await;
    }

    /// Replies, then acks.
    pub(crate) async fn finish(&self, outcome: Outcome) {
        self.reply(outcome).await;
        self.ack().await;
    }

    /// Replies and does not ack.
    pub(crate) async fn reply(&self, outcome: Outcome) {
        within_deadline("the broker to confirm a reply", self.try_reply(outcome)).await.unwrap();
    }

    /// Acks and does not reply.
    pub(crate) async fn ack(&self) {
        assert!(self.acker.ack(BasicAckOptions::default()).await.unwrap());
    }

    pub(crate) async fn reject(&self, requeue: bool) {
        assert!(self.acker.reject(BasicRejectOptions { requeue }).await.unwrap());
    }

    async fn try_reply(&self, outcome: Outcome) -> lapin::Result<()> {
        let ticket = short_text(self.properties.correlation_id());
        let mut properties = BasicProperties::default().with_correlation_id(ticket.into());
        if !outcome.headers.is_empty() {
            properties = properties.with_headers(table(&outcome.headers));
        }
        let reply_to = short_text(self.properties.reply_to());
        publish(&self.channel, "", &reply_to, properties, &outcome.body).await
    }
}

impl Deref for Attempt {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Outcome {
    /// A reply with no header, as from a server that knows nothing of tds.
    pub(crate) fn completed(output: impl Into<Vec<u8>>) -> Self {
        Self { body: output.into(), headers: Vec::new() }
    }

    pub(crate) fn failed(error: &str) -> Self {
        Self::named("failed").header("tds-error", text(error))
    }

    pub(crate) fn retry(error: &str) -> Self {
        Self::named("retry").header("tds-error", text(error))
    }

    /// A reply whose `tds-outcome` is `word`.
    pub(crate) fn named(word: &str) -> Self {
        Self::default().header("tds-outcome", text(word))
    }

    /// Adds a header, such as `tds-delay-ms` or `tds-run-us`.
    pub(crate) fn header(mut self, name: &'static str, value: impl Into<AMQPValue>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}
