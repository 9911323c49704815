//! Messages that steer tds and are never stored: commands, workers' presence, and signals to them.
//! All are JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Message, Name, Properties,
    amqp::{self, Channel, Confirm, Connection, Consumer, Publisher},
    record::Ticket,
    topology::{self, Queue},
};

/// An SDK worker repeats its [`Presence`] this often, and is forgotten after three silences.
pub const PRESENCE_EVERY: Duration = Duration::from_secs(3);

/// How long a question waits for every dispatcher's reply.
pub const ROUND: Duration = Duration::from_secs(4);
/// A pool has no owner for about this long after a crash.
const PATIENCE: Duration = Duration::from_secs(6);

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these types have only text for keys")
}

/// What each dispatcher tells the others every second.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub dispatcher: String,
    pub pools: u16,
    pub leaving: bool,
}

/// An SDK worker's sign of life, sent to [`topology::PRESENCE`]. It also creates the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// Unique to the worker, and the `app_id` of its outcomes.
    pub worker: String,
    pub host: String,
    pub pool: Name,
    pub group: Name,
    /// 0 once it takes no more tasks.
    pub slots: u32,
}

impl Presence {
    pub fn to_message(&self) -> Message {
        Message::new(topology::PRESENCE, "", Properties::default(), to_json(self))
    }
}

/// From a pool's owner to its SDK workers, through [`topology::SIGNALS`].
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
    /// Answered with the pool's report.
    Status,
    /// Answered with the settings in force.
    ShowConfig,
    /// These three are answered once the journal has them, with `{"tasks": N}`: the number of
    /// waiting and delayed tasks that they cover.
    Pause,
    Resume,
    Purge,
    /// Every dispatcher lets go of the pool, and stays away for this many seconds.
    Vacate(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    /// `None` asks about every pool, which only `Status` can.
    pub pool: Option<Name>,
    pub domain: Option<Name>,
}

/// Every dispatcher sends one for each request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub dispatcher: String,
    /// How many dispatchers this one knows to be running, itself included.
    pub dispatchers: usize,
    /// Every pool that exists.
    pub pools: BTreeSet<Name>,
    /// For the pools in question that this dispatcher owns.
    pub answers: BTreeMap<Name, serde_json::Value>,
    /// For `Status`: what the dispatcher reports about itself.
    pub process: serde_json::Value,
}

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no dispatcher answers: start one with `tds serve`")]
    NoDispatcher,
    #[error("the pool {0} does not exist")]
    NoSuchPool(Name),
    #[error("no dispatcher answers for the pool {0}: see the log of `tds serve`")]
    NoOwner(Name),
    #[error(transparent)]
    Broker(#[from] amqp::Error),
}

/// Puts requests to the dispatchers, through [`topology::COMMANDS`].
pub struct Console {
    _channel: Channel,
    publisher: Publisher,
    replies: Consumer,
    reply_queue: String,
}

impl Console {
    pub async fn open(connection: &Connection) -> amqp::Result<Self> {
        let channel = connection.channel().await?;
        let reply_queue = channel.declare(&Queue::exclusive()).await?.name;
        let replies = channel.listen(&reply_queue).await?;
        Ok(Self {
            _channel: channel,
            publisher: connection.publisher().await?,
            replies,
            reply_queue,
        })
    }

    /// The answer of the pool's owner. Waits out a change of owner.
    pub async fn ask_owner(
        &mut self,
        command: Command,
        pool: &Name,
        domain: Option<&Name>,
    ) -> Result<serde_json::Value, AskError> {
        let request = Request { command, pool: Some(pool.clone()), domain: domain.cloned() };
        let give_up = Instant::now() + PATIENCE;
        loop {
            let mut replies = self.ask(&request).await?;
            if let Some(answer) = replies.iter_mut().find_map(|reply| reply.answers.remove(pool)) {
                return Ok(answer);
            }
            if !replies.iter().any(|reply| reply.pools.contains(pool)) {
                return Err(AskError::NoSuchPool(pool.clone()));
            }
            if Instant::now() >= give_up {
                return Err(AskError::NoOwner(pool.clone()));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// The replies so far, once every dispatcher or the owner of the named pool has sent one.
    pub async fn ask(&mut self, request: &Request) -> Result<Vec<Reply>, AskError> {
        let id = Some(rand::random::<u64>().to_string());
        let properties = Properties {
            correlation_id: id.clone(),
            reply_to: Some(self.reply_queue.clone()),
            // A command that its sender has given up on must not be carried out later.
            expiration: Some(ROUND.as_millis().to_string()),
            ..Properties::default()
        };
        let message = Message::new(topology::COMMANDS, "", properties, to_json(request));
        match self.publisher.confirm(message).await {
            Ok(Confirm::Returned) | Err(amqp::Error::NotFound(_)) => {
                return Err(AskError::NoDispatcher);
            }
            other => other?,
        };
        let end = Instant::now() + ROUND;
        let mut replies: Vec<Reply> = Vec::new();
        while let Ok(delivery) = timeout_at(end, self.replies.next()).await {
            let message = delivery.unwrap_or(Err(amqp::Error::Cancelled))?.message;
            let Ok(reply) = serde_json::from_slice::<Reply>(&message.body) else { continue };
            if message.properties.correlation_id != id {
                continue;
            }
            let from_owner = request.pool.is_some() && !reply.answers.is_empty();
            replies.push(reply);
            if from_owner || replies.iter().all(|reply| reply.dispatchers <= replies.len()) {
                break;
            }
        }
        if replies.is_empty() { Err(AskError::NoDispatcher) } else { Ok(replies) }
    }
}
