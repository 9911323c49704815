//! Carrying out an owner's outputs on the broker, and turning the answers into its inputs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{BoxFuture, join_all},
    stream::{FuturesOrdered, FuturesUnordered},
};
use tds_pool::{Found, Input, Operation, Output, Receipt, Source};
use tds_wire::{
    Message, Name,
    amqp::{self, Acks, Channel, Publisher},
    topology::{self, QUEUE_SETTLES},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    arrivals::Arrivals,
    courier::Courier,
    link::Link,
    shared_topology,
    subscription::{self, Event, Subscription, TAG_BITS},
};

/// How long an owner that has failed waits for what it has sent.
const LAST_CONFIRMS: Duration = Duration::from_secs(2);

type Pending = BoxFuture<'static, amqp::Result<Input>>;

struct Inlet {
    channel_number: u64,
    acks: Acks,
    due: Vec<u64>,
}

pub(super) struct Effects {
    pool: Name,
    link: Link,
    own: Courier,
    /// For results, or for the forwards of a passthrough pool.
    foreign: Courier,
    fetches: Channel,
    inlets: BTreeMap<Source, Inlet>,
    subscriptions: BTreeMap<Source, Subscription>,
    outcome_sender: mpsc::UnboundedSender<Event>,
    outcomes: mpsc::UnboundedReceiver<Event>,
    pub(super) arrivals: Arrivals,
    pending: FuturesUnordered<Pending>,
    /// An outlet's confirms must reach the owner in order.
    forwards: FuturesOrdered<Pending>,
    /// Queues that are new, and when each can be relied on.
    young: HashMap<String, Instant>,
    /// Set while the pool's first queues are young.
    acks_from: Option<Instant>,
    warned_of_probe: Arc<AtomicBool>,
}

impl Effects {
    pub(super) async fn open(
        pool: &Name,
        link: &Link,
        own: Publisher,
        journal: &Channel,
        found: &Found,
        is_passthrough: bool,
    ) -> amqp::Result<Self> {
        let (outcome_sender, outcomes) = mpsc::unbounded_channel();
        let mut effects = Self {
            pool: pool.clone(),
            link: link.clone(),
            own: Courier::new(own),
            foreign: match is_passthrough {
                true => Courier::new(link.publisher().await?),
                false => Courier::for_results(link).await?,
            },
            fetches: link.consuming.channel().await?,
            inlets: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            outcome_sender,
            outcomes,
            arrivals: Arrivals::default(),
            pending: FuturesUnordered::new(),
            forwards: FuturesOrdered::new(),
            young: HashMap::new(),
            warned_of_probe: Arc::default(),
            acks_from: (!found.missing.is_empty()).then(|| Instant::now() + QUEUE_SETTLES),
        };
        effects.opened(Source::Journal, 0, journal.clone());
        effects.opened(Source::Fetches, 0, effects.fetches.clone());
        Ok(effects)
    }

    fn opened(&mut self, source: Source, channel_number: u64, channel: Channel) {
        self.inlets
            .insert(source, Inlet { channel_number, acks: Acks::new(channel), due: Vec::new() });
    }

    pub(super) fn note_young(&mut self, queues: Vec<String>) {
        self.young.extend(queues.into_iter().map(|queue| (queue, Instant::now() + QUEUE_SETTLES)));
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self, takes_tasks: bool) -> amqp::Result<Input> {
        loop {
            let event = tokio::select! {
                biased;
                Some(input) = self.forwards.next() => return input,
                Some(input) = self.pending.next() => return input,
                event = either(&mut self.outcomes, self.arrivals.next(takes_tasks)) => event,
                () = until(self.acks_from) => {
                    self.acks_from = None;
                    self.send_acks();
                    continue;
                }
            };
            match event {
                Event::Opened(source, number, channel) => self.opened(source, number, channel),
                Event::Delivered(source, delivery, _pass) => {
                    return Ok(Input::Delivered(source, *delivery));
                }
                Event::Unsubscribed(source) => return Ok(Input::Unsubscribed(source)),
                Event::Failed(error) => return Err(error),
            }
        }
    }

    pub(super) async fn begin(&mut self, output: Output) -> amqp::Result<()> {
        match output {
            Output::Publish(operation, messages) => self.publish(operation, messages),
            Output::Ack(receipts) => {
                receipts.into_iter().for_each(|receipt| self.acknowledge(receipt))
            }
            Output::Subscribe(source, queue, prefetch) => self.subscribe(source, queue, prefetch),
            Output::Unsubscribe(source) => {
                self.subscriptions.get(&source).into_iter().for_each(|it| it.set_prefetch(None))
            }
            Output::Fetch(fetch, queue) => {
                let channel = self.fetches.clone();
                self.pending.push(
                    async move { Ok(Input::Fetched(fetch, channel.get(&queue).await?)) }.boxed(),
                );
            }
            Output::Probe { target, queue, ours } => {
                let (probes, warned) = (self.link.probes.clone(), self.warned_of_probe.clone());
                self.pending.push(Box::pin(async move {
                    match probes.probe(&queue).await {
                        Ok(None) if ours => {
                            Err(amqp::Error::NotFound(format!("the queue {queue} is gone")))
                        }
                        Err(error) if ours => Err(error),
                        Err(error) => {
                            if !warned.swap(true, Ordering::Relaxed) {
                                tracing::warn!(queue, %error, "cannot look at a queue, so it counts as missing");
                            }
                            Ok(Input::Probed(target, None))
                        }
                        Ok(state) => Ok(Input::Probed(target, state)),
                    }
                }));
            }
            Output::DeclareLane(number) => {
                let lane = topology::lane(&self.pool, number);
                self.arrivals.meanwhile(self.link.declarations.declare(&lane)).await?;
                self.note_young(vec![lane.name]);
            }
            Output::BindIntake => {
                let (link, pool) = (self.link.clone(), self.pool.clone());
                self.pending.push(Box::pin(async move {
                    shared_topology::bind_pool(&link, &pool).await.map(|()| Input::IntakeBound)
                }));
            }
            Output::Divert { domains, bound } => {
                let (declarations, pool) = (self.link.declarations.clone(), self.pool.clone());
                self.pending.push(Box::pin(async move {
                    let queue = topology::flood(&pool).name;
                    for key in domains.iter().map(|domain| topology::flood_binding(&pool, domain)) {
                        match bound {
                            true => declarations.bind(&queue, topology::TASKS, &key).await?,
                            false => declarations.unbind(&queue, topology::TASKS, &key).await?,
                        }
                    }
                    Ok(Input::Diverted)
                }));
            }
            Output::Done(..) | Output::Status(..) => {}
        }
        Ok(())
    }

    fn publish(&mut self, operation: Operation, messages: Vec<Message>) {
        let published = move |confirms| Input::Published(operation, confirms);
        match operation {
            Operation::Forward(..) => {
                let stored = self.link.patiently(self.own.store_all(messages));
                self.forwards
                    .push_back(async move { stored.await.map(|()| published(Vec::new())) }.boxed());
            }
            Operation::Journal | Operation::Tick(_) | Operation::Store(_) => {
                let settled = self.settled_for(&messages);
                let stored = self.link.patiently(self.own.store_all(messages));
                self.pending.push(Box::pin(async move {
                    stored.await?;
                    if let Some(settled) = settled {
                        sleep_until(settled).await;
                    }
                    Ok(published(Vec::new()))
                }));
            }
            Operation::Notice => {
                let confirms = self.link.patiently(self.own.confirm_each(messages));
                self.pending.push(confirms.map_ok(published).boxed());
            }
            Operation::Results(_) => {
                self.pending.push(self.foreign.confirm_each(messages).map_ok(published).boxed())
            }
            Operation::Passthrough(..) => self
                .forwards
                .push_back(self.foreign.confirm_each(messages).map_ok(published).boxed()),
        }
    }

    fn settled_for(&mut self, messages: &[Message]) -> Option<Instant> {
        self.young.retain(|_, settled| *settled > Instant::now());
        messages.iter().filter_map(|message| self.young.get(&message.routing_key)).max().copied()
    }

    fn subscribe(&mut self, source: Source, queue: String, prefetch: u16) {
        if let Some(subscription) = self.subscriptions.get(&source) {
            return subscription.set_prefetch(Some(prefetch));
        }
        let events = match subscription::is_gated(&source) {
            true => self.arrivals.sender.clone(),
            false => self.outcome_sender.clone(),
        };
        self.subscriptions.insert(
            source.clone(),
            Subscription::start(&self.link, source, queue, prefetch, events),
        );
    }

    fn acknowledge(&mut self, Receipt { source, tag }: Receipt) {
        if let Some(inlet) =
            self.inlets.get_mut(&source).filter(|it| it.channel_number == tag >> TAG_BITS)
        {
            inlet.due.push(tag & ((1 << TAG_BITS) - 1));
        }
    }

    pub(super) fn send_acks(&mut self) {
        if self.acks_from.is_none() {
            self.inlets.values_mut().for_each(|inlet| inlet.acks.send(&mut inlet.due));
        }
    }

    /// Closes all but the journal's channel, whose closing passes the pool on.
    pub(super) async fn close(mut self, released: bool) {
        self.subscriptions.clear();
        self.arrivals = Arrivals::default();
        if !released {
            let _ = timeout(LAST_CONFIRMS, self.pending.by_ref().count()).await;
        }
        if let Some(settled) = self.acks_from.take().filter(|_| released) {
            sleep_until(settled).await;
            self.send_acks();
        }
        // A subscription may have opened a channel that is still among these; dropping closes that.
        drop((self.outcome_sender, self.outcomes, self.foreign));
        self.inlets.remove(&Source::Journal);
        join_all(self.inlets.values().map(|inlet| inlet.acks.channel().close_after_acks())).await;
    }
}

/// Picks at random when both have something, so that neither can starve the other.
async fn either(
    outcomes: &mut mpsc::UnboundedReceiver<Event>,
    arrival: impl Future<Output = Event>,
) -> Event {
    tokio::select! {
        Some(event) = outcomes.recv() => event,
        event = arrival => event,
    }
}

async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
