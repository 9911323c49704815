//! Messages that steer tds and are never stored: commands, workers' presence, and signals to them.
//! All are JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use crate::message::to_json;
use crate::{
    DomainName, Message, Name, Properties, lookup,
    record::Ticket,
    report::{PoolReport, ProcessAnswer, UsageReport},
    topology,
};

/// An SDK worker repeats its [`Presence`] this often, and is forgotten after three silences.
pub const PRESENCE_EVERY: Duration = Duration::from_secs(3);

/// How long a question waits for every dispatcher's reply.
pub const ROUND: Duration = Duration::from_secs(4);

/// What each dispatcher tells the others every second.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub dispatcher: String,
    pub pools: u16,
    pub leaving: bool,
    /// Whether it can read [mixed packs](crate::mixed) and compressed ones, which tds 0.1 cannot.
    #[serde(default)]
    pub reads_mixed: bool,
    /// Whether it obeys [what is stored](crate::stored), which tds 0.1 does not.
    #[serde(default)]
    pub reads_stored: bool,
}

/// An SDK worker's sign of life, sent to [`topology::PRESENCE`]. It also creates the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// It is unique to the worker, and is the `app_id` of its outcomes.
    pub worker: String,
    pub host: String,
    pub pool: Name,
    pub group: Name,
    /// It is 0 once the worker takes no more tasks.
    pub slots: u32,
    /// It takes no more tasks, and is still finishing some.
    #[serde(default)]
    pub draining: bool,
    /// It is a plain worker, which only says how many of the tasks that it takes it runs at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plain: bool,
    /// How many consumers such a worker has on its queue, if more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// It can read [compressed packs](crate::pack::compressed), which tds 0.1 cannot.
    #[serde(default)]
    pub reads_compressed: bool,
}

impl Presence {
    pub fn to_message(&self) -> Message {
        Message::new(topology::PRESENCE, "", Properties::default(), to_json(self))
    }
}

/// What a pool's owner tells its SDK workers, through [`topology::SIGNALS`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// A new owner asks for every worker's [`Presence`] now.
    RollCall,
    /// tds has given up on these attempts: stop them, or do not start them. No outcome is needed.
    Stop(Vec<Ticket>),
}

impl Signal {
    pub fn to_message(&self, pool: &str) -> Message {
        Message::new(topology::SIGNALS, pool, Properties::default(), to_json(self))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// The answer is a [`PoolReport`].
    Status,
    /// The answer is the [`ShownSettings`].
    ShowConfig,
    /// The answer is the [`Whereabouts`] of the domain's tasks that have this id.
    Find(String),
    /// The answer is [`LookedUp`].
    LookUp(lookup::Question),
    /// The answer is a [`UsageReport`]: of the domain, or else of all from this `next` on.
    Usage(u64),
    /// The answer is the [`LastTicks`] of the schedules with these domains and names.
    Ticks(Vec<(DomainName, DomainName)>),
    /// Submits the task of the domain's schedule with this name. It has [`Covered`] none if the
    /// pool has no such schedule.
    RunSchedule(DomainName),
    /// These three are answered once the journal has them, with the tasks [`Covered`].
    Pause,
    Resume,
    Purge,
    /// Every dispatcher lets go of the pool, and stays away for this many seconds.
    Vacate(u64),
}

/// What a pool's owner answers to a [`Command`].
///
/// The JSON has no tag, because the first release's had none. A reader takes the first variant whose
/// fields are there, so a new one needs a field of its own and must come before `Settings`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Answer {
    Status(Box<PoolReport>),
    LookedUp(LookedUp),
    Found(Whereabouts),
    Done(Covered),
    Usage(UsageReport),
    Ticks(LastTicks),
    Settings(ShownSettings),
}

/// The content of one kind of [`Answer`].
pub trait FromAnswer: Sized {
    fn from_answer(answer: Answer) -> Option<Self>;
}

macro_rules! from_answer {
    ($($variant:ident: $type:ty),*) => {$(
        impl FromAnswer for $type {
            fn from_answer(answer: Answer) -> Option<Self> {
                if let Answer::$variant(content) = answer { Some(content) } else { None }
            }
        }
    )*};
}
from_answer!(Status: Box<PoolReport>, Found: Whereabouts, Done: Covered, Ticks: LastTicks, Settings: ShownSettings);
from_answer!(Usage: UsageReport);

/// How many waiting and delayed tasks a pause, a resume or a purge covers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Covered {
    pub tasks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastTicks {
    /// They are in the order of the question.
    pub ticks: Vec<LastTick>,
}

/// The fields of [`crate::stored::ListedSchedule`] that only the pool's owner knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LastTick {
    pub at: Option<String>,
    pub result: Option<String>,
    pub skipped: u64,
}

/// The settings in force, as `tds config show` prints them. Their keys are declared in
/// `tds-config`, which also reads them back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShownSettings(pub serde_json::Value);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LookedUp {
    pub looked_up: lookup::Answer,
}
from_answer!(LookedUp: LookedUp);

/// How many unfinished tasks with one id the owner has in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub waiting: u64,
    pub with_sdk_workers: u64,
    pub with_plain_workers: u64,
    /// The domain has other tasks in a lane or a delay, whose ids the owner does not know.
    pub may_be_in_broker: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    /// `None` asks about every pool, which only `Status` can.
    pub pool: Option<Name>,
    pub domain: Option<DomainName>,
}

/// Every dispatcher sends one for each request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub dispatcher: String,
    /// How many dispatchers this one knows to be running, itself included.
    pub dispatchers: usize,
    /// Every pool that exists.
    pub pools: BTreeSet<Name>,
    /// It has an entry for each pool in question that this dispatcher owns.
    pub answers: BTreeMap<Name, Answer>,
    /// Only a reply to `Status` has it.
    pub process: Option<ProcessAnswer>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Replies as tds 0.1 wrote them: to `Status`, to `ShowConfig` and to `Pause`.
    const FIRST_RELEASE: &str = include_str!("../tests/replies-0.1.jsonl");

    fn has_all_of(new: &Value, old: &Value) -> bool {
        match old {
            Value::Object(fields) => {
                fields.iter().all(|(key, old)| new.get(key).is_some_and(|new| has_all_of(new, old)))
            }
            Value::Array(items) => {
                items.iter().enumerate().all(|(at, old)| has_all_of(&new[at], old))
            }
            _ => new == old,
        }
    }

    #[test]
    fn replies_of_the_first_release_are_read_and_are_written_with_all_their_fields() {
        let mut answers = Vec::new();
        for line in FIRST_RELEASE.lines() {
            let reply: Reply = serde_json::from_str(line).unwrap();
            assert!(has_all_of(&json!(reply), &serde_json::from_str(line).unwrap()), "{line}");
            answers.extend(reply.answers.into_values());
        }
        assert!(matches!(answers[..], [Answer::Status(_), Answer::Settings(_), Answer::Done(_)]));
    }

    #[test]
    fn an_answer_to_find_is_told_from_the_others() {
        let found = Whereabouts { waiting: 2, ..Whereabouts::default() };
        let read = serde_json::from_slice(&to_json(&Answer::Found(found))).unwrap();
        assert_eq!(Whereabouts::from_answer(read), Some(found));
    }
}
