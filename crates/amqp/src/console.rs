//! Sends operators' commands to the dispatchers, and collects their replies.

use std::time::Duration;

use tds_wire::{
    Confirm, DomainName, Message, Name, Properties,
    control::{Command, FromAnswer, ROUND, Reply, Request, to_json},
    topology::{self, Queue},
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Connection, Consumer, Publisher};

/// A pool has no owner for about this long after a crash.
const PATIENCE: Duration = Duration::from_secs(6);

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no dispatcher answers: start one with `tds serve`")]
    NoDispatcher,
    #[error("the pool {0} does not exist")]
    NoSuchPool(Name),
    #[error("no dispatcher answers for the pool {0}: see the log of `tds serve`")]
    NoOwner(Name),
    #[error("the answer for the pool {0} cannot be read: use the same version of tds as its owner")]
    Unreadable(Name),
    #[error(transparent)]
    Broker(#[from] crate::Error),
}

/// Puts requests to the dispatchers, through [`topology::COMMANDS`].
pub struct Console {
    publisher: Publisher,
    replies: Consumer,
    reply_queue: String,
}

impl Console {
    pub async fn open(connection: &Connection) -> crate::Result<Self> {
        let channel = connection.channel().await?;
        let reply_queue = channel.declare(&Queue::exclusive()).await?.name;
        let replies = channel.listen(&reply_queue).await?;
        Ok(Self { publisher: connection.publisher().await?, replies, reply_queue })
    }

    /// The answer of the pool's owner. Waits out a change of owner.
    pub async fn ask_owner<T: FromAnswer>(
        &mut self,
        command: Command,
        pool: &Name,
        domain: Option<&DomainName>,
    ) -> Result<T, AskError> {
        let request = Request { command, pool: Some(pool.clone()), domain: domain.cloned() };
        let give_up = Instant::now() + PATIENCE;
        loop {
            let mut replies = self.ask(&request).await?;
            if let Some(answer) = replies.iter_mut().find_map(|reply| reply.answers.remove(pool)) {
                return T::from_answer(answer).ok_or_else(|| AskError::Unreadable(pool.clone()));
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
            Ok(Confirm::Returned) | Err(crate::Error::NotFound(_)) => {
                return Err(AskError::NoDispatcher);
            }
            other => other?,
        };
        let end = Instant::now() + ROUND;
        let mut replies: Vec<Reply> = Vec::new();
        while let Ok(delivery) = timeout_at(end, self.replies.receive()).await {
            let message = delivery?.message;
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
