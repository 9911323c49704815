//! A task that is over: a dead letter, or a record for the archive.

use std::time::Duration;

use bytes::Bytes;

use super::{Original, OutputFormat, Status, Task, TaskResult};
use crate::{
    Message, Properties, Value, header,
    pack::{self, BrokenPack, Pack},
    topology,
};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Finished {
    /// The domain is empty if the task was rejected for having no valid one.
    #[prost(message, required, tag = "1")]
    pub task: Task,
    #[prost(string, tag = "2")]
    pub pool: String,
    /// The word of a [`super::Status`].
    #[prost(string, tag = "3")]
    pub status: String,
    #[prost(string, tag = "4")]
    pub error: String,
    #[prost(uint64, tag = "5")]
    pub closed_us: u64,
    #[prost(bytes = "bytes", tag = "6")]
    pub output: Bytes,
    /// A task that was rejected on arrival has the key that it came with, which may be malformed.
    #[prost(string, optional, tag = "7")]
    pub routing_key: Option<String>,
    /// A record for the archive says here whether the input and the output were kept.
    #[prost(bool, tag = "8")]
    pub payloads: bool,
    /// The dead letter lacks some of what was submitted, so a replay would run another task.
    #[prost(bool, tag = "9")]
    pub is_partial: bool,
    #[prost(message, optional, boxed, tag = "10")]
    pub duplicate_of: Option<Box<Original>>,
}

impl Finished {
    /// The result and the queue that it goes to, if anyone wants it.
    pub fn into_result(self) -> Option<(String, TaskResult)> {
        let Self { task, pool, status, error, mut output, duplicate_of, .. } = self;
        let mut format = OutputFormat::default();
        if task.wants_return {
            if status == Status::Completed.as_str() {
                return None;
            }
            format = OutputFormat::of(task.decoded_properties()).unwrap_or_default();
            output = task.body;
        }
        let (uid, id, domain, attempt) = (task.uid, task.given_id, task.domain, task.attempts);
        let result = TaskResult {
            uid,
            id,
            domain,
            pool,
            status,
            attempt,
            error,
            output,
            duplicate_of,
            ..TaskResult::default()
        };
        (!task.reply_to.is_empty()).then_some((task.reply_to, result.with_format(format)))
    }

    /// The input alone is the body, so whatever the broker took as a task it takes as a dead letter.
    pub fn to_dead_letter(&self, retention: Duration) -> Message {
        let mut record = Self { output: Bytes::new(), ..self.clone() };
        let input = std::mem::take(&mut record.task.body);
        let mut properties = Properties::persistent();
        properties.correlation_id = Some(self.task.id());
        properties.expiration = Some(retention.as_millis().to_string());
        properties
            .headers
            .set_text(header::STATUS, &self.status)
            .set_text(header::DOMAIN, &self.task.domain)
            .set(header::RECORD, Value::ByteArray(Pack::single(&record).to_vec().into()));
        Message::to_queue(topology::dead_letters(&self.pool).name, properties, input)
    }

    pub fn from_dead_letter(message: &Message) -> Result<Self, BrokenPack> {
        let record = message.properties.headers.bytes(header::RECORD).unwrap_or_default();
        let mut letter: Self = pack::unpack(record)?.pop().ok_or(BrokenPack::Empty)?;
        letter.task.body = message.body.clone();
        Ok(letter)
    }
}
