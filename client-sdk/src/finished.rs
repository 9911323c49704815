//! The result of a task.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tds_wire::{record::TaskResult, typed};

use crate::{Error, Result, Status, Uid};

/// How a task ended, with its output or error.
#[derive(Clone, Debug, PartialEq)]
pub struct Finished(pub(crate) TaskResult);

impl Finished {
    /// The id that the task was given, else the text of its uid.
    pub fn id(&self) -> String {
        self.0.uid.id(&self.0.id)
    }

    /// Tells apart tasks with the same id. A result that arrives twice has the same uid.
    pub fn uid(&self) -> Uid {
        self.0.uid
    }

    /// The domain that it was submitted for.
    pub fn domain(&self) -> &str {
        &self.0.domain
    }

    /// The pool that it was submitted to.
    pub fn pool(&self) -> &str {
        &self.0.pool
    }

    /// How it ended. A status that this version does not know reads as [`Status::Failed`].
    pub fn status(&self) -> Status {
        Status::parse(&self.0.status).unwrap_or(Status::Failed)
    }

    /// The status as the dispatcher wrote it.
    pub fn status_word(&self) -> &str {
        &self.0.status
    }

    /// Whether it completed.
    pub fn is_completed(&self) -> bool {
        self.status() == Status::Completed
    }

    /// The number of its last attempt; 0 if none started.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// Why it did not complete; empty if it did.
    pub fn error(&self) -> &str {
        &self.0.error
    }

    /// The output, as the worker sent it.
    pub fn body(&self) -> &Bytes {
        &self.0.output
    }

    /// The media type of the output, if the worker named one.
    pub fn content_type(&self) -> Option<&str> {
        Some(self.0.content_type.as_str()).filter(|text| !text.is_empty())
    }

    /// The output, read as JSON. Fails with [`Error::Task`] unless the task completed.
    pub fn output<O: DeserializeOwned>(&self) -> Result<O> {
        typed::from_json(self.completed_body()?)
            .map_err(|cause| Error::Output { id: self.id(), cause: cause.to_string() })
    }

    pub(crate) fn completed_body(&self) -> Result<&Bytes> {
        if self.is_completed() { Ok(self.body()) } else { Err(Error::Task(Box::new(self.clone()))) }
    }
}
