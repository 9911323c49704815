//! A plain client: what anyone can write with an AMQP library.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use lapin::{BasicProperties, Consumer, options::BasicAckOptions, types::AMQPValue};

use super::{
    Amqp, Message,
    amqp::{next_delivery, short_text},
    within_deadline,
};

const PERSISTENT: u8 = 2;
const WINDOW: u16 = 256;

/// A task to submit. It is persistent, has an id of its own, and asks for a result.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    key: String,
    body: Vec<u8>,
    properties: BasicProperties,
    wants_result: bool,
}

impl Task {
    /// `key` is `<domain>.<pool>.<priority>`, or anything else for a test of bad input.
    pub(crate) fn new(key: &str, body: impl Into<Vec<u8>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        Self { key: key.to_owned(), body: body.into(), properties, wants_result: true }
            .id(&format!("task-{}", NEXT_ID.fetch_add(1, Ordering::Relaxed)))
    }

    pub(crate) fn id(self, id: &str) -> Self {
        self.properties(|properties| properties.with_correlation_id(id.into()))
    }

    /// `value` is an integer or `text("…")`.
    pub(crate) fn header(self, name: &str, value: impl Into<AMQPValue>) -> Self {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(name.into(), value.into());
        self.properties(|properties| properties.with_headers(headers))
    }

    pub(crate) fn properties(
        mut self,
        edit: impl FnOnce(BasicProperties) -> BasicProperties,
    ) -> Self {
        self.properties = edit(self.properties);
        self
    }

    pub(crate) fn without_result(mut self) -> Self {
        self.wants_result = false;
        self
    }
}

/// A result. Its body and other headers are those of the [`Message`].
#[derive(Clone, Debug)]
pub(crate) struct TaskResult {
    pub(crate) id: String,
    pub(crate) status: String,
    pub(crate) domain: String,
    pub(crate) pool: String,
    pub(crate) uid: String,
    pub(crate) attempt: u32,
    pub(crate) error: Option<String>,
    message: Message,
}

impl From<Message> for TaskResult {
    fn from(message: Message) -> Self {
        let header = |name| message.header(name).unwrap_or_default();
        Self {
            id: short_text(message.properties.correlation_id()),
            status: header("tds-status"),
            domain: header("tds-domain"),
            pool: header("tds-pool"),
            uid: header("tds-uid"),
            attempt: message.attempt_number(),
            error: message.header("tds-error"),
            message,
        }
    }
}

impl Deref for TaskResult {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

/// It does not reconnect: connect another under the same name.
pub(crate) struct PlainClient {
    pub(crate) amqp: Amqp,
    pub(crate) result_queue: String,
    /// Started by the first call that wants a result; until then results stay in the queue.
    consumer: Option<Consumer>,
    passed_over: VecDeque<TaskResult>,
}

impl PlainClient {
    /// Connects and declares the durable result queue `tds.results.<name>`.
    pub(crate) async fn connect(url: &str, name: &str) -> Self {
        let client = Self::with_queue(url, &format!("tds.results.{name}")).await;
        client.amqp.declare(&client.result_queue, &[]).await;
        client
    }

    /// Connects, with a result queue that someone else declares.
    pub(crate) async fn with_queue(url: &str, result_queue: &str) -> Self {
        Self {
            amqp: Amqp::connect(url).await.unwrap(),
            result_queue: result_queue.to_owned(),
            consumer: None,
            passed_over: VecDeque::new(),
        }
    }

    /// Returns the task's id once the broker has confirmed it.
    pub(crate) async fn submit(&self, task: Task) -> String {
        self.try_submit(task).await.unwrap()
    }

    pub(crate) async fn try_submit(&self, task: Task) -> lapin::Result<String> {
        let Task { key, body, mut properties, wants_result } = task;
        if wants_result && properties.reply_to().is_none() {
            properties = properties.with_reply_to(self.result_queue.as_str().into());
        }
        let id = short_text(properties.correlation_id());
        let publish = self.amqp.publish("tds.tasks", &key, properties, &body);
        within_deadline("the broker to confirm a task", publish).await.map(|()| id)
    }

    /// Submits in order, with many confirmations outstanding, and returns the ids.
    pub(crate) async fn submit_many(&self, tasks: impl IntoIterator<Item = Task>) -> Vec<String> {
        let submits = futures::stream::iter(tasks).map(|task| self.try_submit(task));
        submits.buffered(WINDOW.into()).try_collect().await.unwrap()
    }

    pub(crate) async fn cancel(&self, domain: &str, pool: &str, id: &str) {
        self.submit(Task::new(&format!("{domain}.{pool}.cancel"), "").id(id).without_result())
            .await;
    }

    /// The next result.
    pub(crate) async fn result(&mut self) -> TaskResult {
        match self.passed_over.pop_front() {
            Some(result) => result,
            None => within_deadline("a result", self.receive()).await,
        }
    }

    /// The next `count` results.
    pub(crate) async fn results(&mut self, count: usize) -> Vec<TaskResult> {
        let mut results = Vec::new();
        for _ in 0..count {
            results.push(self.result().await);
        }
        results
    }

    /// The result of that task. Those of others are kept for later calls.
    pub(crate) async fn result_of(&mut self, id: &str) -> TaskResult {
        loop {
            if let Some(place) = self.passed_over.iter().position(|result| result.id == id) {
                return self.passed_over.remove(place).unwrap();
            }
            let result = within_deadline(&format!("the result of {id}"), self.receive()).await;
            self.passed_over.push_back(result);
        }
    }

    /// The next result if it comes in time: for showing that there is none.
    pub(crate) async fn result_within(&mut self, time: Duration) -> Option<TaskResult> {
        self.consumer().await;
        tokio::time::timeout(time, self.result()).await.ok()
    }

    async fn consumer(&mut self) -> &mut Consumer {
        if self.consumer.is_none() {
            self.consumer = Some(self.amqp.consume(&self.result_queue, WINDOW).await.unwrap());
        }
        self.consumer.as_mut().unwrap()
    }

    async fn receive(&mut self) -> TaskResult {
        let delivery = next_delivery(self.consumer().await).await;
        let result = Message::from(&delivery).into();
        // In the background, so that a caller's timeout cannot strike with the result in hand.
        tokio::spawn(async move { delivery.ack(BasicAckOptions::default()).await });
        result
    }
}
