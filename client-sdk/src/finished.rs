//! The result of a task.

use bytes::Bytes;
use tds_wire::record::TaskResult;

use crate::{Headers, Receipt, Status, Uid};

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

    /// If it ended [`Status::Duplicate`], the task in whose favour it was left out.
    pub fn duplicate_of(&self) -> Option<Receipt> {
        let original = self.0.duplicate_of.as_ref()?;
        Some(Receipt { uid: original.uid, given_id: original.id.clone() })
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

    /// How the output is compressed or encoded, if the worker said so. Nothing here decodes it.
    pub fn content_encoding(&self) -> Option<String> {
        self.0.format().to_properties().content_encoding
    }

    /// The AMQP `type` of the worker's reply, if it had one.
    pub fn output_type(&self) -> Option<String> {
        self.0.format().to_properties().kind
    }

    /// The headers of the worker's reply, with their AMQP types.
    pub fn headers(&self) -> Headers {
        self.0.format().to_properties().headers
    }

    /// One of those headers, if it is text.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers().text(name).map(Into::into)
    }
}
