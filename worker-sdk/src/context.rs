//! What a handler knows about its task.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use tds_wire::{
    MAX_COST, Name,
    record::{Assignment, MAX_CHECKPOINT, MAX_PROGRESS},
    truncate,
};

use crate::{Error, Headers, Hold, Priority, Uid, attempt::AttemptState, submitted::Submitted};

/// Everything about an attempt but its input. Clones share its cancellation and reports.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) pool: Name,
    /// Its body has gone to the handler.
    pub(crate) assignment: Assignment,
    pub(crate) submitted: Arc<Submitted>,
    pub(crate) shared: Arc<AttemptState>,
    uid_text: OnceLock<String>,
}

impl Context {
    pub(crate) fn new(
        pool: Name,
        assignment: Assignment,
        submitted: Arc<Submitted>,
        shared: Arc<AttemptState>,
    ) -> Self {
        Self { pool, assignment, submitted, shared, uid_text: OnceLock::new() }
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
        self.submitted.properties.kind.as_deref().filter(|name| !name.is_empty())
    }

    /// The media type of the input, if the client named one.
    pub fn content_type(&self) -> Option<&str> {
        self.submitted.properties.content_type.as_deref()
    }

    /// How the input is compressed or encoded, if the client said so.
    pub fn content_encoding(&self) -> Option<&str> {
        self.submitted.properties.content_encoding.as_deref()
    }

    /// The client's headers, with their AMQP types.
    pub fn headers(&self) -> &Headers {
        &self.submitted.properties.headers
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

    /// What groups the task within its domain, if the client gave it a key.
    pub fn key(&self) -> Option<&str> {
        self.submitted.options.key.as_deref()
    }

    /// The units that the client expects an attempt to use. The default is 1.
    pub fn cost(&self) -> f64 {
        self.submitted.options.cost.unwrap_or(1.0)
    }

    /// Whether this is the task's only attempt, however it ends.
    pub fn is_at_most_once(&self) -> bool {
        self.submitted.is_at_most_once()
    }

    /// Says how many units this attempt has used in all, from 0 to 10^12. The last report counts in
    /// place of [`Self::cost`], whether the attempt completes, fails, panics or times out.
    pub fn report_cost(&self, units: f64) -> Result<(), Error> {
        if !(0.0..=MAX_COST as f64).contains(&units) {
            let reason = format!("the cost must be a number from 0 to {MAX_COST}, not {units}");
            return Err(Error::Invalid(reason));
        }
        self.shared.set_cost(units);
        Ok(())
    }

    /// Says how far the task has come, in text that `tds task show` prints. It is cut to 256 bytes.
    /// Call it as often as you like: the newest is sent, at most twice a second.
    pub fn report_progress(&self, text: impl AsRef<str>) {
        self.shared.set_progress(truncate(text.as_ref(), MAX_PROGRESS));
    }

    /// The last checkpoint that an earlier attempt saved.
    pub fn checkpoint(&self) -> Option<&[u8]> {
        Some(&self.assignment.checkpoint[..]).filter(|saved| !saved.is_empty())
    }

    /// Saves up to 32 KiB for the next attempt. An empty checkpoint removes the last.
    ///
    /// The newest is sent at most twice a second, and with a retry, a defer or a timeout. So after
    /// a worker's death, the next attempt may get one that is a moment older.
    ///
    /// ```
    /// # use tds_worker::{Context, Failure};
    /// # async fn export_page(_: u32) -> Result<(), Failure> { Ok(()) }
    /// async fn export(cx: Context) -> Result<(), Failure> {
    ///     let done: u32 = cx.checkpoint().map_or(Ok(0), serde_json::from_slice)?;
    ///     for page in done + 1..=500 {
    ///         export_page(page).await?;
    ///         cx.save_checkpoint(page.to_string())?;
    ///         cx.report_progress(format!("page {page} of 500"));
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn save_checkpoint(&self, checkpoint: impl Into<Bytes>) -> Result<(), Error> {
        let checkpoint = checkpoint.into();
        if checkpoint.len() > MAX_CHECKPOINT {
            return Err(Error::Invalid(format!(
                "the checkpoint has {} bytes, and the most is {MAX_CHECKPOINT}: store it elsewhere \
                 and save a reference",
                checkpoint.len()
            )));
        }
        self.shared.set_checkpoint(checkpoint);
        Ok(())
    }

    /// Has tds start nothing more of this task's key, domain or pool for `time`, which is cut to 366
    /// days. It acts while the handler still runs, and does not change how the attempt ends. To give
    /// the task back as well, return [`Failure::hold`](crate::Failure::hold).
    pub fn hold(&self, what: Hold, time: Duration) {
        self.shared.hold(what, time);
    }

    /// Whether the handler should stop: see [`Self::cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.shared.is_stopped()
    }

    /// Returns once the handler should stop: the task was cancelled or timed out, the drain timeout
    /// passed, or the broker was lost. The handler then has [`Worker::grace`](crate::Worker::grace)
    /// to clean up before its future is dropped.
    pub async fn cancelled(&self) {
        self.shared.stopped().await;
    }
}
