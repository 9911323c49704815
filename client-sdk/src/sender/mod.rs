//! The background task that publishes the outbox, and reconnects.

mod asking;
mod channels;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use tds_amqp as amqp;
use tds_amqp::{Backoff, Connection};
use tds_wire::{Confirm, Message, Properties, Route, pack, topology};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use self::channels::{Answer, Channels};
use crate::{
    lock,
    outbox::{Content, Kind, Sent},
    result_queues::{self, ReplyTo},
    shared::Shared,
};

pub(crate) const PURPOSE: &str = "tasks";

/// After the broker has closed one channel, the others have this long to get their confirms.
const LAST_CONFIRMS: Duration = Duration::from_secs(1);
/// The longest that the sender gives way to callers who keep submitting.
const GIVE_WAY_FOR: Duration = Duration::from_micros(500);
const EXPIRY_TICK: Duration = Duration::from_millis(100);
/// Long enough for a dispatcher that is starting, and short enough for a person who forgot to.
const PATIENCE_WITHOUT_EXCHANGE: Duration = Duration::from_secs(5);

struct Sender {
    shared: Arc<Shared>,
    health: Mutex<Health>,
    /// A message went unanswered on a connection that looks sound.
    stuck: Notify,
    mixing_ended: Notify,
    has_large_packs: Notify,
    may_compress_until: Mutex<Instant>,
}

struct Health {
    connection: Option<Connection>,
    /// The latest failure since the last confirm.
    trouble: Option<amqp::Error>,
}

pub(crate) async fn run(shared: Arc<Shared>, connection: Connection) {
    let health = Mutex::new(Health { connection: Some(connection), trouble: None });
    let sender = Sender {
        shared,
        health,
        stuck: Notify::new(),
        mixing_ended: Notify::new(),
        has_large_packs: Notify::new(),
        may_compress_until: Instant::now().into(),
    };
    tokio::select! {
        () = sender.shared.closing.cancelled() => {}
        () = sender.keep_sending() => {}
        () = sender.keep_expiring() => {}
        () = sender.keep_asking_to_mix() => {}
        () = sender.keep_asking_to_compress() => {}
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
            if self.stop_mixing_after(&error) {
                outbox.rewind(true);
                continue;
            }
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
                // A connection with a stuck channel is slow to close, and sound pools must not wait.
                tokio::spawn(self.disconnect());
            }
            backoff.pause().await;
        }
    }

    /// Publishes until a channel fails.
    async fn send(&self, backoff: &mut Backoff) -> amqp::Result<Infallible> {
        let outbox = &self.shared.outbox;
        let connection = self.connection().await?;
        let mut channels = Channels::new(connection.clone());
        let (mut declared, mut last_answer) = (Vec::new(), None::<Instant>);
        loop {
            if !connection.is_open() {
                return Err(amqp::Error::Lost("the connection closed".into()));
            }
            self.let_callers_finish().await;
            // What is held back during an alarm can fail as certainly not sent.
            while !connection.is_blocked()
                && let Some((sent, body)) = outbox.take(|pool| channels.has_room_for(pool))
            {
                let reply_to = sent.kind.reply_to();
                if !declared.contains(&reply_to) {
                    match self.declare(&connection, reply_to).await {
                        Err(refusal @ amqp::Error::AccessRefused(_)) => {
                            outbox.settle(&sent, Err(refusal.into()));
                            continue;
                        }
                        other => other?,
                    }
                    declared.push(reply_to);
                }
                let mut message = self.message(&sent, body);
                self.compress_if_allowed(&mut message);
                channels.send(sent, message).await?;
            }
            let answers = tokio::select! {
                answers = channels.answers() => answers,
                () = outbox.flushed() => continue,
                () = sleep(EXPIRY_TICK), if connection.is_blocked() => continue,
                () = self.stuck.notified() => {
                    if last_answer.is_none_or(|at| at.elapsed() > outbox.timeout / 2) {
                        return Err(amqp::Error::Timeout("confirming a task"));
                    }
                    // Other pools get their answers, so the trouble is not with the connection.
                    channels.close_silent();
                    continue;
                }
            };
            if let Err(failure) = self.settle(answers) {
                let _ = timeout(LAST_CONFIRMS, self.settle_the_rest(&mut channels)).await;
                return Err(failure);
            }
            outbox.set_distance(channels.distance);
            last_answer = Some(Instant::now());
            backoff.reset();
        }
    }

    /// A pack of results wakes many callers, and the first to submit wakes the sender ahead of the
    /// rest. Its task would take a whole message, and a place in the window.
    async fn let_callers_finish(&self) {
        let (outbox, began) = (&self.shared.outbox, Instant::now());
        loop {
            tokio::task::yield_now().await;
            if outbox.flushed().now_or_never().is_none() || began.elapsed() > GIVE_WAY_FOR {
                return;
            }
        }
    }

    async fn settle_the_rest(&self, channels: &mut Channels) {
        while channels.await_answers() {
            let _ = self.settle(channels.answers().await);
        }
    }

    /// Passes on every answer that the broker gave before it reports a failure, so that no
    /// confirmed task is sent again.
    fn settle(&self, answers: Vec<Answer>) -> amqp::Result<()> {
        let mut failure = None;
        for (sent, key, answer) in answers {
            let answer = match answer {
                Ok(Confirm::Stored) => Ok(()),
                Ok(Confirm::Returned) if let Kind::Mixed(group) = sent.kind => {
                    self.shared.outbox.take_back(&sent, group);
                    continue;
                }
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

    fn message(&self, sent: &Sent, body: Bytes) -> Message {
        let reply_to = self.shared.queues.get(sent.kind.reply_to()).map(|queue| queue.name.clone());
        let of_pack = Properties { reply_to, ..pack::properties() };
        match &sent.kind {
            Kind::Mixed(group) => {
                let key = group.shard.routing_key(&sent.pool, sent.number);
                Message::new(topology::MIXED, key, of_pack, body)
            }
            Kind::Own(route, Content::Tasks(..)) => {
                Message::new(topology::TASKS, route.to_string(), of_pack, body)
            }
            Kind::Own(route, Content::Cancel { id }) => {
                let properties =
                    Properties { correlation_id: Some(id.clone()), ..Properties::persistent() };
                Message::new(topology::TASKS, route.to_string(), properties, body)
            }
        }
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

    fn disconnect(&self) -> impl Future<Output = ()> + use<> {
        let connection = lock(&self.health).connection.take();
        connection.iter().for_each(Connection::prefer_next_node);
        async move {
            if let Some(connection) = connection {
                connection.close().await;
            }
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
    let Some((_, quoted)) = text.split_once("access to topic '") else { return true };
    match quoted.split_once('\'') {
        Some((refused, _)) => refused == route.to_string(),
        // RabbitMQ cuts a long text short, and ends it with dots.
        None => route.to_string().starts_with(quoted.trim_end_matches('.')),
    }
}
