//! Gets a question to a pool's owner, and its answer back.
//!
//! Answers come by RabbitMQ's direct reply-to, which needs no queue and so no permission. Each
//! question has a channel to itself, because a refusal closes the channel that caused it.

use std::{sync::Mutex, time::Duration};

use tds_amqp::{self as amqp, Backoff, Connection, Consumer, Publisher};
use tds_wire::{
    BrokerUrls, Confirm, Message, Properties,
    control::to_json,
    header,
    lookup::{ANSWER_TYPE, Answer, ID_HEADER, Question},
    record::{TaskResult, Uid},
    topology,
};
use tokio::{sync::Semaphore, time::timeout};

use crate::{Error, Result, lock};

const MOST_AT_ONCE: usize = 32;
/// An answer is lost with the dispatcher that was about to give it, so the question is repeated.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(4);
const SILENCE: &str = "no dispatcher answers: see that `tds serve` runs, and its log";

pub(super) enum Reply {
    Answer(Answer),
    Result(Box<TaskResult>),
}

/// A client that asks nothing has no connection for it.
pub(crate) struct Questions {
    name: String,
    connection: tokio::sync::Mutex<Option<Connection>>,
    idle: Mutex<Vec<AskingChannel>>,
    turns: Semaphore,
}

struct AskingChannel {
    publisher: Publisher,
    replies: Consumer,
}

impl Questions {
    pub(crate) fn new(client: &str) -> Self {
        Self {
            name: format!("tds client {client} (look-up)"),
            connection: Default::default(),
            idle: Mutex::default(),
            turns: Semaphore::new(MOST_AT_ONCE),
        }
    }

    pub(crate) async fn close(&self) {
        lock(&self.idle).clear();
        if let Some(connection) = self.connection.lock().await.take() {
            connection.close().await;
        }
    }

    /// Tries for as long as `patience`, through the loss of a dispatcher or of the connection.
    pub(super) async fn ask(
        &self,
        urls: &BrokerUrls,
        key: String,
        question: Question,
        patience: Duration,
    ) -> Result<Reply> {
        let properties = Properties {
            correlation_id: Some(Uid::random().to_string()),
            reply_to: Some(topology::DIRECT_REPLY.into()),
            // A request that its sender has given up on must not be carried out later.
            expiration: Some(patience.min(ASK_AGAIN_AFTER * 8).as_millis().to_string()),
            ..Properties::default()
        };
        let message = Message::new(topology::TASKS, key, properties, to_json(&question));
        let mut cause = SILENCE.to_owned();
        let outcome = timeout(patience, self.keep_asking(urls, &message, &mut cause)).await;
        outcome.unwrap_or(Err(Error::NoAnswer { waited: patience, cause }))
    }

    async fn keep_asking(
        &self,
        urls: &BrokerUrls,
        question: &Message,
        cause: &mut String,
    ) -> Result<Reply> {
        let (_turn, mut backoff) = (self.turns.acquire().await, Backoff::default());
        loop {
            *cause = match self.try_once(urls, question).await {
                Ok(Some(Reply::Answer(Answer::Later(cause)))) => cause,
                Ok(Some(Reply::Answer(Answer::Refused(reason)))) => {
                    return Err(Error::Refused(reason));
                }
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => "the broker takes no tasks for this pool".into(),
                Err(amqp::Error::NotFound(_)) => SILENCE.into(),
                Err(error @ (amqp::Error::AccessRefused(_) | amqp::Error::Unusable { .. })) => {
                    return Err(error.into());
                }
                Err(error) => error.to_string(),
            };
            backoff.pause().await;
        }
    }

    /// `None` if the broker does not take the question.
    async fn try_once(&self, urls: &BrokerUrls, question: &Message) -> amqp::Result<Option<Reply>> {
        // One that fails, or whose caller gives up, is not used again.
        let mut channel = self.channel(urls).await?;
        let reply = loop {
            if channel.publisher.confirm(question.clone()).await? != Confirm::Stored {
                break None;
            }
            if let Ok(reply) = timeout(ASK_AGAIN_AFTER, channel.receive(question)).await {
                break Some(reply?);
            }
        };
        lock(&self.idle).push(channel);
        Ok(reply)
    }

    async fn channel(&self, urls: &BrokerUrls) -> amqp::Result<AskingChannel> {
        if let Some(idle) = std::iter::from_fn(|| lock(&self.idle).pop()).find(|it| it.is_open()) {
            return Ok(idle);
        }
        let mut kept = self.connection.lock().await;
        let connection = match kept.take().filter(Connection::is_open) {
            Some(connection) => connection,
            None => Connection::open(urls, &self.name).await?,
        };
        let publisher = kept.insert(connection).publisher().await?;
        drop(kept);
        Ok(AskingChannel { replies: publisher.direct_replies().await?, publisher })
    }
}

impl AskingChannel {
    fn is_open(&self) -> bool {
        self.publisher.is_open()
    }

    /// Passes over late answers to earlier questions.
    async fn receive(&mut self, question: &Message) -> amqp::Result<Reply> {
        loop {
            let message = self.replies.receive().await?.message;
            if message.properties.correlation_id == question.properties.correlation_id {
                return Ok(read(&message));
            }
        }
    }
}

fn read(message: &Message) -> Reply {
    let Properties { kind, headers, .. } = &message.properties;
    let refusal = |reason: String| Reply::Answer(Answer::Refused(reason));
    if let Some(id) = headers.text(ID_HEADER) {
        let result = TaskResult::read(message).ok().and_then(|mut results| results.pop());
        return Reply::Result(TaskResult { id: id.into(), ..result.unwrap_or_default() }.into());
    }
    if kind.as_deref() != Some(ANSWER_TYPE) {
        let reason = headers.text(header::ERROR).unwrap_or_default();
        return refusal(format!("a dispatcher that is too old for look-up rejected it: {reason}"));
    }
    serde_json::from_slice(&message.body)
        .map_or_else(|error| refusal(format!("the answer cannot be read: {error}")), Reply::Answer)
}
