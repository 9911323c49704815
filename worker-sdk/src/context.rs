//! What a handler knows about its task.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use tds_wire::{Name, Properties, record::Assignment};
use tokio_util::sync::CancellationToken;

use crate::{Headers, Priority, Uid};

/// Everything about an attempt but its input. Clones see the same cancellation.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) pool: Name,
    /// Its body has gone to the handler.
    pub(crate) assignment: Assignment,
    pub(crate) properties: Arc<Properties>,
    pub(crate) stop: CancellationToken,
    uid_text: OnceLock<String>,
}

impl Context {
    pub(crate) fn new(
        pool: Name,
        assignment: Assignment,
        properties: Arc<Properties>,
        stop: CancellationToken,
    ) -> Self {
        Self { pool, assignment, properties, stop, uid_text: OnceLock::new() }
    }

    /// The id that the client gave the task, else the text of its uid.
    pub fn id(&self) -> &str {
        match self.assignment.id.as_str() {
            "" => self.uid_text.get_or_init(|| self.uid().to_string()),
            given => given,
        }
    }

    /// Unique to the task and the same on every attempt: the key for making a handler idempotent.
    pub fn uid(&self) -> Uid {
        self.assignment.uid
    }

    /// The tenant.
    pub fn domain(&self) -> &str {
        &self.assignment.domain
    }

    /// The pool that it came from.
    pub fn pool(&self) -> &str {
        &self.pool
    }

    /// From 1. It rises with every start.
    pub fn attempt(&self) -> u32 {
        self.assignment.attempt
    }

    /// The priority that it was submitted with.
    pub fn priority(&self) -> Priority {
        self.assignment.priority()
    }

    /// The task's type, if it has one.
    pub fn task_type(&self) -> Option<&str> {
        self.properties.kind.as_deref().filter(|name| !name.is_empty())
    }

    /// The media type of the input, if the client named one.
    pub fn content_type(&self) -> Option<&str> {
        self.properties.content_type.as_deref()
    }

    /// The client's headers, with their AMQP types.
    pub fn headers(&self) -> &Headers {
        &self.properties.headers
    }

    /// One of the client's headers, if it is text.
    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        self.headers().text(name)
    }

    /// The client's W3C trace context. It is also a field of the span that the handler runs in.
    pub fn traceparent(&self) -> Option<Cow<'_, str>> {
        self.header("traceparent")
    }

    /// The RabbitMQ user that submitted it, if the client sent a `user_id` for the broker to check.
    pub fn user(&self) -> Option<&str> {
        Some(self.assignment.user.as_str()).filter(|user| !user.is_empty())
    }

    /// Whether the handler should stop: see [`Self::cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Returns once the handler should stop: the task was cancelled or timed out, the drain timeout
    /// passed, or the broker was lost. The handler then has [`Worker::grace`](crate::Worker::grace)
    /// to clean up before its future is dropped.
    pub async fn cancelled(&self) {
        self.stop.cancelled().await;
    }
}
