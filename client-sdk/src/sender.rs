//! The background task that publishes the outbox, and reconnects.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tds_wire::{
    Message, Properties, Route,
    amqp::{self, Backoff, Confirm, Connection},
    pack, topology,
};
use tokio::{sync::Notify, time::sleep};

use crate::{
    client::Shared,
    lock,
    outbox::{Content, Sent},
    result_queues::{self, ReplyTo},
};

pub(crate) const PURPOSE: &str = "tasks";

/// The most unconfirmed messages. While it is full, tasks pile up and are packed.
const WINDOW: usize = 64;
const EXPIRY_TICK: Duration = Duration::from_millis(100);
/// Long enough for a dispatcher that is starting, and short enough for a person who forgot to.
const PATIENCE_WITHOUT_EXCHANGE: Duration = Duration::from_secs(5);

struct Sender {
    shared: Arc<Shared>,
    health: Mutex<Health>,
    /// A message went unanswered on a connection that looks sound.
    stuck: Notify,
}

struct Health {
    connection: Option<Connection>,
    /// The latest failure since the last confirm.
    trouble: Option<amqp::Error>,
}

pub(crate) async fn run(shared: Arc<Shared>, connection: Connection) {
    let health = Mutex::new(Health { connection: Some(connection), trouble: None });
    let sender = Sender { shared, health, stuck: Notify::new() };
    tokio::select! {
        () = sender.shared.closing.cancelled() => {}
        () = sender.keep_sending() => {}
        () = sender.keep_expiring() => {}
    }
    sender.shared.outbox.close();
    sender.disconnect().await;
}

impl Sender {
    async fn keep_sending(&self) {
        let outbox = &self.shared.outbox;
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.send(&mut backoff).await;
            outbox.rewind(!is_missing_exchange(&error));
            if let amqp::Error::AccessRefused(text) = &error {
                outbox.refuse(&error.clone().into(), |route| refusal_covers(text, route));
                backoff.pause().await;
                continue;
            }
            if lock(&self.health).trouble.replace(error.clone()).is_none() {
                tracing::warn!("cannot submit, and will try again: {}", explain(&error));
            }
            let unblocked = lock(&self.health).connection.clone().filter(|it| !it.is_blocked());
            if let (amqp::Error::Timeout(_), Some(silent)) = (&error, unblocked) {
                self.shared.silent_node.send_replace(silent.node());
            }
            if !is_missing_exchange(&error) {
                self.disconnect().await;
            }
            backoff.pause().await;
        }
    }

    /// Publishes on one channel until it fails.
    async fn send(&self, backoff: &mut Backoff) -> amqp::Result<Infallible> {
        let outbox = &self.shared.outbox;
        let connection = self.connection().await?;
        let publisher = connection.publisher().await?;
        let mut unconfirmed = FuturesUnordered::new();
        let mut declared = Vec::new();
        loop {
            if !connection.is_open() {
                return Err(amqp::Error::Lost("the connection closed".into()));
            }
            // What is held back during an alarm can fail as certainly not sent.
            while unconfirmed.len() < WINDOW
                && !connection.is_blocked()
                && let Some((sent, content, body)) = outbox.take()
            {
                if let Content::Tasks(_, reply_to) = content
                    && !declared.contains(&reply_to)
                {
                    match self.declare(&connection, reply_to).await {
                        Err(refusal @ amqp::Error::AccessRefused(_)) => {
                            outbox.settle(&sent, Err(refusal.into()));
                            continue;
                        }
                        other => other?,
                    }
                    declared.push(reply_to);
                }
                let message = self.message(&sent, content, body);
                let key = message.routing_key.clone();
                unconfirmed.push(publisher.publish(message).map(|answer| (sent, key, answer)));
            }
            let first = tokio::select! {
                Some(answer) = unconfirmed.next() => answer,
                () = outbox.flushed() => continue,
                () = sleep(EXPIRY_TICK), if connection.is_blocked() => continue,
                () = self.stuck.notified() => {
                    return Err(amqp::Error::Timeout("confirming a task"));
                }
            };
            let ready = std::iter::from_fn(|| unconfirmed.next().now_or_never().flatten());
            self.settle(std::iter::once(first).chain(ready))?;
            backoff.reset();
        }
    }

    /// Passes on every answer that the broker gave before it reports a failure, so that no
    /// confirmed task is sent again.
    fn settle(
        &self,
        answers: impl Iterator<Item = (Sent, String, amqp::Result<Confirm>)>,
    ) -> amqp::Result<()> {
        let mut failure = None;
        for (sent, key, answer) in answers {
            let answer = match answer {
                Ok(Confirm::Stored) => Ok(()),
                Ok(Confirm::Returned) => Err(amqp::Error::Unroutable(key).into()),
                Ok(Confirm::Refused) => Err(amqp::Error::Refused(key).into()),
                Err(error) => {
                    // A message sent just after the channel closed is not told the reason.
                    if matches!(failure, None | Some(amqp::Error::Lost(_))) {
                        failure = Some(error);
                    }
                    continue;
                }
            };
            lock(&self.health).trouble = None;
            self.shared.outbox.settle(&sent, answer);
        }
        failure.map_or(Ok(()), Err)
    }

    /// A result whose queue is missing is dropped, so the queue comes before the task.
    async fn declare(&self, connection: &Connection, reply_to: ReplyTo) -> amqp::Result<()> {
        let Shared { queues, waiters, .. } = &*self.shared;
        match reply_to {
            ReplyTo::Stream => drop(result_queues::ensure(connection, &queues.stream).await?),
            // From then on it is the listener's, which has to notice if it goes.
            ReplyTo::Handles if !waiters.has_queue() => {
                connection.channel().await?.declare(&queues.handles).await?;
                waiters.start_listening();
            }
            ReplyTo::Handles | ReplyTo::Nobody => {}
        }
        Ok(())
    }

    fn message(&self, sent: &Sent, content: Content, body: Bytes) -> Message {
        let key = sent.line.route(content.action()).to_string();
        let properties = match content {
            Content::Tasks(_, reply_to) => {
                let reply_to = self.shared.queues.get(reply_to).map(|queue| queue.name.clone());
                Properties { reply_to, ..pack::properties() }
            }
            Content::Cancel { id } => {
                Properties { correlation_id: Some(id), ..Properties::persistent() }
            }
        };
        Message::new(topology::TASKS, key, properties, body)
    }

    async fn keep_expiring(&self) {
        let outbox = &self.shared.outbox;
        loop {
            sleep(EXPIRY_TICK).await;
            let health = lock(&self.health);
            let blocked = health.connection.as_ref().is_some_and(Connection::is_blocked);
            let mut patience = outbox.timeout.saturating_sub(EXPIRY_TICK);
            if health.trouble.as_ref().is_some_and(is_missing_exchange) {
                patience = patience.min(PATIENCE_WITHOUT_EXCHANGE);
            }
            let cause = || match &health.trouble {
                _ if blocked => "the broker takes no messages during a memory or disk alarm".into(),
                Some(error) => explain(error),
                None => "the broker did not answer".into(),
            };
            if outbox.expire(patience, cause) && !blocked {
                self.stuck.notify_one();
            }
        }
    }

    async fn connection(&self) -> amqp::Result<Connection> {
        if let Some(open) = lock(&self.health).connection.clone().filter(Connection::is_open) {
            return Ok(open);
        }
        let connection = self.shared.connect(PURPOSE).await?;
        // That was about the connection before this one.
        self.stuck.notified().now_or_never();
        lock(&self.health).connection = Some(connection.clone());
        Ok(connection)
    }

    async fn disconnect(&self) {
        let connection = lock(&self.health).connection.take();
        if let Some(connection) = connection {
            connection.prefer_next_node();
            connection.close().await;
        }
    }
}

fn is_missing_exchange(error: &amqp::Error) -> bool {
    matches!(error, amqp::Error::NotFound(text) if text.contains("no exchange"))
}

fn explain(error: &amqp::Error) -> String {
    if is_missing_exchange(error) {
        "no dispatcher has run on this virtual host yet: start one with `tds serve`".into()
    } else {
        error.to_string()
    }
}

/// A topic permission refuses one routing key, which RabbitMQ quotes. Any other refuses them all.
fn refusal_covers(text: &str, route: &Route) -> bool {
    !text.contains("access to topic '") || text.contains(&format!("'{route}'"))
}
