//! Publishing in such a way that a queue that confirms nothing holds up no more than it must.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tds_wire::{
    Message,
    amqp::{self, Backoff, Confirm, Publisher},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;

/// How far a channel may get ahead of its oldest unconfirmed message. With more, RabbitMQ's flow
/// control can stop reading the whole connection, which all pools share, and it tells nobody.
const WINDOW: u64 = 200;
/// A result queue that has not confirmed after this many seconds is taken to have refused.
const PATIENCE_SECS: u32 = 10;
/// Time for a sound queue to pass its trial, before it misses any more messages.
const TRIAL: Duration = Duration::from_millis(500);
/// Each takes a channel.
const MAX_LEFT_OUT: usize = 32;

type Answer = oneshot::Sender<amqp::Result<Confirm>>;

/// Sends messages in the order of the calls. Dropping it drops those that are still unsent.
pub(super) struct Courier {
    parcels: mpsc::UnboundedSender<(Message, Answer)>,
    _task: AbortOnDropHandle<()>,
}

impl Courier {
    /// It waits for each confirm, however long that takes.
    pub(super) fn new(publisher: Publisher) -> Self {
        Self::start(publisher, None)
    }

    /// For the queues of clients, whose troubles must stay theirs. A queue that confirms nothing is
    /// left out: its messages count as refused until it has taken one on a channel of its own.
    pub(super) async fn for_results(link: &Link) -> amqp::Result<Self> {
        Ok(Self::start(link.publisher().await?, Some(link.clone())))
    }

    fn start(publisher: Publisher, link: Option<Link>) -> Self {
        let (parcels, receiver) = mpsc::unbounded_channel();
        let (sent, unconfirmed, confirms, left_out) = Default::default();
        let rounds = Rounds { publisher, link, sent, unconfirmed, confirms, left_out };
        Self { parcels, _task: AbortOnDropHandle::new(tokio::spawn(rounds.run(receiver))) }
    }

    fn publish(&self, message: Message) -> impl Future<Output = amqp::Result<Confirm>> + use<> {
        let (answer, answered) = oneshot::channel();
        let _ = self.parcels.send((message, answer));
        answered.map(|it| it.unwrap_or_else(|_| Err(amqp::Error::Lost("its channel".into()))))
    }

    /// The broker's answer for each.
    pub(super) fn confirm_each(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<Vec<Confirm>>> + use<> {
        let sent: Vec<_> = messages.into_iter().map(|message| self.publish(message)).collect();
        async move {
            let mut confirms = Vec::with_capacity(sent.len());
            for confirm in sent {
                confirms.push(confirm.await?);
            }
            Ok(confirms)
        }
    }

    /// Fails unless queues have all the messages.
    pub(super) fn store_all(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = amqp::Result<()>> + use<> {
        amqp::all_stored(
            messages.into_iter().map(|it| (it.routing_key.clone(), self.publish(it))).collect(),
        )
    }
}

struct Rounds {
    publisher: Publisher,
    /// Only for results.
    link: Option<Link>,
    sent: u64,
    /// By number, each with a copy if it is a result.
    unconfirmed: BTreeMap<u64, (Option<Message>, Answer)>,
    confirms: FuturesUnordered<BoxFuture<'static, (u64, amqp::Result<Confirm>)>>,
    /// By queue. Each task ends when its queue works again.
    left_out: HashMap<String, AbortOnDropHandle<()>>,
}

impl Rounds {
    async fn run(mut self, mut parcels: mpsc::UnboundedReceiver<(Message, Answer)>) {
        // Counted, not timed, because this process may be stopped for a while.
        let (mut second, mut waited) = (interval(Duration::from_secs(1)), 0);
        second.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let oldest = self.unconfirmed.keys().next().copied();
            let has_room = oldest.is_none_or(|oldest| self.sent - oldest < WINDOW);
            tokio::select! {
                biased;
                Some((number, confirm)) = self.confirms.next() => {
                    if Some(number) == oldest {
                        waited = 0;
                    }
                    if let Some((_, answer)) = self.unconfirmed.remove(&number) {
                        let _ = answer.send(confirm);
                    }
                }
                Some((message, answer)) = parcels.recv(), if has_room => self.send(message, answer),
                _ = second.tick(), if oldest.is_some() => {
                    let Some(link) = self.link.clone() else { continue };
                    waited = if link.publishing.is_blocked() { 0 } else { waited + 1 };
                    if waited > PATIENCE_SECS {
                        waited = 0;
                        let Ok(()) = self.start_over(&link).await else { return };
                    }
                }
                else => return,
            }
        }
    }

    fn send(&mut self, message: Message, answer: Answer) {
        if self.left_out.get(&message.routing_key).is_some_and(|trial| !trial.is_finished()) {
            let _ = answer.send(Ok(Confirm::Refused));
            return;
        }
        let number = self.sent;
        self.sent += 1;
        self.unconfirmed.insert(number, (self.link.as_ref().map(|_| message.clone()), answer));
        self.confirms.push(self.publisher.publish(message).map(move |it| (number, it)).boxed());
    }

    /// Gives up on the channel. A stuck queue can keep it from passing on any confirm, so each queue
    /// that owes one is tried by itself.
    async fn start_over(&mut self, link: &Link) -> amqp::Result<()> {
        self.left_out.retain(|_, trial| !trial.is_finished());
        self.confirms.clear();
        for (message, answer) in std::mem::take(&mut self.unconfirmed).into_values() {
            let _ = answer.send(Ok(Confirm::Refused));
            if let Some(message) = message.filter(|_| self.left_out.len() < MAX_LEFT_OUT) {
                self.left_out.entry(message.routing_key.clone()).or_insert_with(|| {
                    tracing::warn!(
                        queue = message.routing_key,
                        "leaving out a queue that confirms nothing"
                    );
                    AbortOnDropHandle::new(tokio::spawn(try_alone(link.clone(), message)))
                });
            }
        }
        self.publisher = link.publisher().await?;
        sleep(TRIAL).await;
        Ok(())
    }
}

/// Returns once the message's queue has taken it, or is gone.
async fn try_alone(link: Link, message: Message) {
    let (Ok(publisher), mut backoff) = (link.publisher().await, Backoff::default()) else { return };
    while let Ok(Confirm::Refused) = publisher.publish(message.clone()).await {
        backoff.pause().await;
    }
}
