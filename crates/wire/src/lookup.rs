//! Questions about tasks, and their answers. Both are JSON, which docs/lookup.md describes.
//!
//! A client sends a question through `tds.tasks`. So the broker confines it to the client's domains,
//! and it cannot overtake a task that was confirmed before it.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use crate::{
    Action, Message, Priority, Properties,
    message::to_json,
    record::{Attempt, Status, TaskResult, Uid},
    status::WaitReason,
    typed,
};

/// The `type` of a message whose body is an [`Answer`].
pub const ANSWER_TYPE: &str = "tds-answer";

/// A result that answers a question has the question's `correlation_id`, and its task's id in this header.
pub const ID_HEADER: &str = "tds-id";

/// A larger output is not kept.
pub const MAX_KEPT_OUTPUT: usize = 8 << 20;

/// A larger input is not kept beside an output.
pub const MAX_KEPT_INPUT: usize = 16 << 10;

/// A list has at most this many running tasks, and as many waiting ones.
pub const MAX_LISTED: usize = 100;

/// What can be asked about a domain's tasks in a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Question {
    /// The answer is [`Answer::Task`].
    Show(Which),
    /// The same, with [`TaskInfo::input`].
    Input(Which),
    /// The answer is the task's result, if that can be had, and else the same as for `Show`.
    Result(Which),
    /// Ends the task's delay. The answer is [`Answer::Started`].
    Start(Which),
    /// The answer is [`Answer::List`].
    List,
}

/// A question as a client sent it, with where its answer goes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Asked {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(bytes = "vec", tag = "2")]
    pub json: Vec<u8>,
    /// Whether its routing key ended in `start`.
    #[prost(bool, tag = "3")]
    pub may_start: bool,
    #[prost(string, tag = "4")]
    pub reply_to: String,
    #[prost(string, tag = "5")]
    pub correlation_id: String,
}

/// Names a task: the newest with this id, or else the one that has this uid too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Which {
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// `None` if the task is unknown.
    Task(Option<Box<TaskInfo>>),
    Started(Started),
    List(TaskList),
    /// The question can be asked again in a moment.
    Later(String),
    /// The question is malformed, or the pool has look-up turned off.
    Refused(String),
}

/// Where a task is, or how it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskInfo {
    /// The id that it was given, else the text of its uid.
    pub id: String,
    /// Tells apart tasks with the same id.
    pub uid: Uid,
    pub domain: String,
    pub pool: String,
    /// `waiting`, `delayed`, `running`, or the word of the [`Status`] with which it ended.
    pub state: String,
    /// The number of the attempt that runs, or else of the last one. It is 0 if none has started.
    pub attempt: u32,
    /// The earliest start of its next attempt, while it waits or is delayed.
    pub due: Option<Moment>,
    /// What its running attempt has last reported.
    pub progress: Option<String>,
    /// Why it did not complete, or else why its last attempt did not.
    pub error: Option<String>,
    /// The id of the task in whose favour it ended as a duplicate.
    pub duplicate_of: Option<String>,
    pub priority: Priority,
    /// Its `tds-key`.
    pub key: Option<String>,
    /// Its AMQP `type`. That is known while the task is in memory, and if it keeps its output.
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// When its pool read it.
    pub arrived: Option<Moment>,
    /// When the attempt that runs began.
    pub started: Option<Moment>,
    /// When it ended.
    pub closed: Option<Moment>,
    /// What a waiting task waits for.
    pub waits_for: Option<WaitReason>,
    /// About how many of its domain's waiting tasks come before it.
    pub ahead: Option<u64>,
    /// About how long it has yet to wait, if its domain goes on at its present pace.
    pub starts_in_secs: Option<f64>,
    /// Its first attempt and the latest ones, apart from one that runs or has completed.
    pub history: Vec<AttemptInfo>,
    /// Whether it is over, and its output can be had.
    pub has_output: bool,
    /// Its input, if that was asked for, is known, and is text of at most 16 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
}

/// One attempt that is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptInfo {
    pub number: u32,
    /// The worker's own name, if it gave one.
    pub worker: String,
    pub started: Moment,
    pub ended: Moment,
    pub outcome: String,
    pub error: String,
}

/// The tasks that run, the oldest first, and those that are next in line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskList {
    pub running: Vec<TaskInfo>,
    pub next: Vec<TaskInfo>,
}

/// What came of a request to end a task's delay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    /// False if it had no delay to end.
    pub was_delayed: bool,
    /// The task as it is now. It is still delayed, until `due`, if it must first leave a delay tier.
    pub task: Box<TaskInfo>,
}

/// A moment, which JSON has as RFC 3339 text in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Moment(SystemTime);

impl Question {
    /// The last word of its routing key.
    pub fn action(&self) -> Action {
        if matches!(self, Self::Start(_)) { Action::Start } else { Action::Find }
    }

    pub fn which(&self) -> Option<&Which> {
        match self {
            Self::Show(it) | Self::Input(it) | Self::Result(it) | Self::Start(it) => Some(it),
            Self::List => None,
        }
    }

    /// What a pool that has never had a task says.
    pub fn answer_of_no_pool(&self) -> Answer {
        self.which().map_or(Answer::List(TaskList::default()), |_| Answer::Task(None))
    }
}

impl Asked {
    /// The question, or the refusal to give in answer.
    pub fn question(&self) -> Result<Question, Answer> {
        let question: Question = serde_json::from_slice(&self.json)
            .map_err(|error| Answer::Refused(format!("the question cannot be read: {error}")))?;
        if question.action() == Action::Start && !self.may_start {
            return Err(Answer::Refused("to start a task, end the routing key in .start".into()));
        }
        Ok(question)
    }

    pub fn reply(&self, answer: &Answer) -> Message {
        let (kind, content_type) = (Some(ANSWER_TYPE.into()), Some(typed::JSON.into()));
        let properties = Properties { kind, content_type, ..Properties::default() };
        self.correlate(Message::to_queue(&self.reply_to, properties, to_json(answer)))
    }

    pub fn reply_with_result(&self, result: TaskResult) -> Message {
        let id = result.uid.id(&result.id);
        let mut message = result.into_plain(&self.reply_to);
        message.properties.headers.set_text(ID_HEADER, id);
        self.correlate(message)
    }

    fn correlate(&self, mut reply: Message) -> Message {
        reply.properties.correlation_id =
            Some(self.correlation_id.clone()).filter(|id| !id.is_empty());
        reply
    }
}

impl Which {
    /// Picks this one of the tasks that have the id.
    pub fn with_uid(self, uid: impl Into<Option<Uid>>) -> Self {
        Self { uid: uid.into(), ..self }
    }
}

impl<T: AsRef<str>> From<T> for Which {
    fn from(id: T) -> Self {
        Self { id: id.as_ref().to_owned(), uid: None }
    }
}

impl TaskInfo {
    pub const WAITING: &str = "waiting";
    pub const DELAYED: &str = "delayed";
    pub const RUNNING: &str = "running";

    /// How it ended, if it is over. A status that this version does not know reads as failed.
    pub fn status(&self) -> Option<Status> {
        let is_over = ![Self::WAITING, Self::DELAYED, Self::RUNNING].contains(&self.state.as_str());
        is_over.then(|| Status::parse(&self.state).unwrap_or(Status::Failed))
    }

    /// The result of a task that is over, without its output.
    #[doc(hidden)]
    pub fn to_result(&self) -> TaskResult {
        TaskResult {
            uid: self.uid,
            id: self.id.clone(),
            domain: self.domain.clone(),
            pool: self.pool.clone(),
            status: self.state.clone(),
            attempt: self.attempt,
            error: self.error.clone().unwrap_or_default(),
            ..TaskResult::default()
        }
    }
}

impl AttemptInfo {
    /// `moment` turns the attempt's times into UTC.
    #[doc(hidden)]
    pub fn of(attempt: &Attempt, moment: impl Fn(u64) -> Moment) -> Self {
        Self {
            number: attempt.number,
            worker: attempt.worker.clone(),
            started: moment(attempt.started_us),
            ended: moment(attempt.ended_us),
            outcome: attempt.outcome.clone(),
            error: attempt.error.clone(),
        }
    }
}

impl Moment {
    /// The last second that RFC 3339 can write.
    const LAST: Duration = Duration::from_secs(253_402_300_799);

    /// From microseconds since 1970.
    pub fn from_micros(micros: u64) -> Self {
        Self(UNIX_EPOCH + Duration::from_micros(micros).min(Self::LAST))
    }

    /// As the standard library has it.
    pub fn time(self) -> SystemTime {
        self.0
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(self.0).fmt(f)
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        moment.to_string()
    }
}

impl TryFrom<String> for Moment {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

impl Serialize for Uid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Uid {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| serde::de::Error::custom("a uid is 32 hexadecimal digits"))
    }
}
