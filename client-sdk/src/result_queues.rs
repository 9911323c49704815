//! The two queues in which a client's results wait.

use std::time::Duration;

use tds_amqp as amqp;
use tds_amqp::Connection;
use tds_wire::{
    ClientName,
    topology::{self, Queue},
};

use crate::Error;

/// How long the queue for handles outlives its reader, and so the longest outage that they survive.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyTo {
    Nobody,
    Handles,
    Stream,
}

pub(crate) struct ResultQueues {
    /// This client's alone.
    pub(crate) handles: Queue,
    /// Shared by all clients with the same name.
    pub(crate) stream: Queue,
}

impl ResultQueues {
    pub(crate) fn new(client: &ClientName) -> Result<Self, Error> {
        let instance = topology::new_instance();
        let handles = Queue::quorum(topology::results(client, Some(&instance)))
            .with_integer("x-expires", ABANDONED_AFTER.as_millis() as i64);
        if handles.name.len() > u8::MAX.into() {
            return Err(Error::Invalid(format!(
                "the client {:?} has too long a name for a queue, where each byte outside \
                 A-Z a-z 0-9 _ : @ - takes three",
                client.as_str()
            )));
        }
        if topology::is_source_results(&handles.name) {
            return Err(Error::Invalid(format!("the client name {client} is reserved")));
        }
        Ok(Self { handles, stream: Queue::quorum(topology::results(client, None)) })
    }

    pub(crate) fn get(&self, reply_to: ReplyTo) -> Option<&Queue> {
        match reply_to {
            ReplyTo::Nobody => None,
            ReplyTo::Handles => Some(&self.handles),
            ReplyTo::Stream => Some(&self.stream),
        }
    }
}

/// Declares `queue` only if it is missing, so that one that an operator made needs no permission
/// and may have other arguments. Says whether it was missing.
pub(crate) async fn ensure(connection: &Connection, queue: &Queue) -> amqp::Result<bool> {
    match connection.channel().await?.probe(&queue.name).await {
        // Some versions of RabbitMQ let only those look who may also declare.
        Ok(Some(_)) | Err(amqp::Error::AccessRefused(_)) => Ok(false),
        Ok(None) => connection.channel().await?.declare(queue).await.map(|_| true),
        Err(error) => Err(error),
    }
}
