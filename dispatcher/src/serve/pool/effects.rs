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
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{BoxFuture, OptionFuture, join_all},
    stream::{FuturesOrdered, FuturesUnordered},
};
use tds_amqp::{self as amqp, Channel, Publisher};
use tds_pool::{DeclaredQueues, Input, Operation, Output, Receipt, Source};
use tds_wire::{
    Delivery, Message, Name,
    pack::compressed,
    topology::{self, QUEUE_SETTLES},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    compression::PackReaders,
    lanes::NewLanes,
    step::{Step, begin_after},
};
use crate::serve::{
    arrivals::Arrivals,
    channel_acks::ChannelAcks,
    connections::BrokerConnections,
    index::Index,
    publishing::{ResultPublisher, WindowedPublisher},
    shared_topology,
    subscription::{self, Event, Subscription},
};

/// How long an owner that has failed waits for what it has sent.
const LAST_CONFIRMS: Duration = Duration::from_secs(2);

type Pending = BoxFuture<'static, amqp::Result<Input>>;

pub(super) struct Effects {
    pool: Name,
    broker: BrokerConnections,
    own: WindowedPublisher,
    results: ResultPublisher,
    /// For the forwards of a passthrough pool, whose queue is not tds's own.
    passthrough: Option<WindowedPublisher>,
    index: Index,
    fetches: Channel,
    acks: BTreeMap<Source, ChannelAcks>,
    subscriptions: BTreeMap<Source, Subscription>,
    outcome_sender: mpsc::UnboundedSender<Event>,
    outcomes: mpsc::UnboundedReceiver<Event>,
    pub(super) arrivals: Arrivals,
    pub(super) pack_readers: PackReaders,
    pending: FuturesUnordered<Pending>,
    /// A worker queue's confirms must reach the owner in order.
    forwards: FuturesOrdered<Pending>,
    /// Queues that are new, and when each can be relied on.
    new_queues: HashMap<String, Instant>,
    new_lanes: NewLanes,
    /// Set until the queues that this owner has declared can be relied on.
    acks_from: Option<Instant>,
    warned_of_probe: Arc<AtomicBool>,
    last_binding_change: Option<Step>,
}

impl Effects {
    pub(super) async fn open(
        pool: &Name,
        broker: &BrokerConnections,
        own: Publisher,
        journal: &Channel,
        found: &DeclaredQueues,
        is_passthrough: bool,
    ) -> amqp::Result<Self> {
        let (outcome_sender, outcomes) = mpsc::unbounded_channel();
        let passthrough = OptionFuture::from(is_passthrough.then(|| broker.publisher())).await;
        let mut effects = Self {
            pool: pool.clone(),
            broker: broker.clone(),
            own: WindowedPublisher::widening(own, &broker.progress, broker.wide.offer(pool)),
            results: broker.result_publisher(),
            passthrough: passthrough
                .transpose()?
                .map(|it| WindowedPublisher::new(it, &Default::default())),
            index: Index::start(pool, &broker.index),
            fetches: broker.consuming.channel().await?,
            acks: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            outcome_sender,
            outcomes,
            arrivals: Arrivals::default(),
            pack_readers: PackReaders::default(),
            pending: FuturesUnordered::new(),
            forwards: FuturesOrdered::new(),
            new_queues: HashMap::new(),
            new_lanes: NewLanes::default(),
            warned_of_probe: Arc::default(),
            last_binding_change: None,
            acks_from: (!found.missing.is_empty()).then(|| Instant::now() + QUEUE_SETTLES),
        };
        effects.opened(Source::Journal, 0, journal.clone());
        effects.opened(Source::Fetches, 0, effects.fetches.clone());
        Ok(effects)
    }

    fn opened(&mut self, source: Source, channel_number: u64, channel: Channel) {
        self.acks.insert(source, ChannelAcks::new(channel_number, channel));
    }

    pub(super) fn note_new_queues(&mut self, queues: Vec<String>) {
        let settled = Instant::now() + QUEUE_SETTLES;
        self.new_queues.extend(queues.into_iter().map(|queue| (queue, settled)));
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self, takes_tasks: bool) -> amqp::Result<Input> {
        if takes_tasks {
            self.fetch_dropped_arrivals();
        }
        loop {
            let event = tokio::select! {
                biased;
                Some(input) = self.forwards.next() => return input,
                Some(input) = self.pending.next() => return input,
                Some(report) = self.index.reports.recv() => return Ok(Input::Index(report)),
                event = either(&mut self.outcomes, self.arrivals.next(takes_tasks)) => event,
                Some(()) = OptionFuture::from(self.acks_from.map(sleep_until)) => {
                    self.acks_from = None;
                    self.send_acks();
                    continue;
                }
            };
            match event {
                Event::Opened(source, number, channel) => self.opened(source, number, channel),
                Event::Delivered(source, delivery, _held) => {
                    return Ok(Input::Delivered(source, *delivery));
                }
                Event::Unsubscribed(source) => return Ok(Input::Unsubscribed(source)),
                Event::Failed(error) => return Err(error),
            }
        }
    }

    fn fetch_dropped_arrivals(&mut self) {
        let is_settled = |source: &Source, tag| {
            self.acks.get(source).is_some_and(|acks| acks.has_sent_all_before(tag))
        };
        for source in self.arrivals.take_due_returns(is_settled) {
            self.subscriptions.get(&source).into_iter().for_each(Subscription::start_over);
        }
    }

    pub(super) async fn begin(&mut self, output: Output) -> amqp::Result<()> {
        let new_lane = self.new_lanes.newest(|lane| match &output {
            Output::Publish(Operation::Store(_), messages) => {
                messages.iter().any(|it| it.routing_key == lane)
            }
            Output::Fetch(_, queue) => queue == lane,
            _ => false,
        });
        if let Some(lane) = &new_lane {
            self.arrivals.meanwhile(lane.declared.clone()).await?;
        }
        match output {
            Output::Publish(operation, messages) => {
                self.publish(operation, messages, new_lane.map(|it| it.settled))
            }
            Output::Ack(receipts) => {
                receipts.into_iter().for_each(|receipt| self.acknowledge(receipt))
            }
            Output::Subscribe(source, queue, prefetch) => self.subscribe(source, queue, prefetch),
            Output::Unsubscribe(source) => {
                self.subscriptions.get(&source).into_iter().for_each(|it| it.set_prefetch(None))
            }
            Output::Fetch(fetch, queue) => {
                let channel = self.fetches.clone();
                self.start(async move { Ok(Input::Fetched(fetch, channel.get(&queue).await?)) });
            }
            Output::Recall(queue_id, queue) => {
                let taken = take_all(self.fetches.clone(), queue);
                self.start(taken.map_ok(move |taken| Input::Recalled(queue_id, taken)));
            }
            Output::Probe { target, queue, ours } => {
                let (probes, warned) = (self.broker.probes.clone(), self.warned_of_probe.clone());
                self.start(async move {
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
                });
            }
            Output::DeclareLane(number) => {
                self.new_lanes.add(&self.broker.declarations, &self.pool, number)
            }
            Output::BindIntake { diverted } => {
                let (broker, pool) = (self.broker.clone(), self.pool.clone());
                self.change_bindings(Input::IntakeBound, async move {
                    shared_topology::bind_pool(&broker, &pool, &diverted).await
                });
            }
            Output::Divert { domains, bound } => {
                let (broker, pool) = (self.broker.clone(), self.pool.clone());
                self.change_bindings(Input::Diverted, async move {
                    match bound {
                        true => shared_topology::divert(&broker, &pool, &domains).await,
                        false => shared_topology::end_diversion(&broker, &pool, &domains).await,
                    }
                });
            }
            Output::Index(request) => self.index.request(request),
            Output::Done(..) | Output::Status(..) | Output::LookedUp(..) => {}
        }
        Ok(())
    }

    /// Its result becomes an input of the owner's.
    fn start(&self, operation: impl Future<Output = amqp::Result<Input>> + Send + 'static) {
        self.pending.push(operation.boxed());
    }

    /// Changes take turns, so that an earlier one cannot open a shard that a later one has closed.
    fn change_bindings(
        &mut self,
        done: Input,
        change: impl Future<Output = amqp::Result<()>> + Send + 'static,
    ) {
        let change = begin_after(self.last_binding_change.take(), change);
        self.last_binding_change = Some(change.clone());
        self.start(change.map_ok(|()| done));
    }

    fn publish(
        &mut self,
        operation: Operation,
        mut messages: Vec<Message>,
        lane_settled: Option<Step>,
    ) {
        let published = move |confirms| Input::Published(operation, confirms);
        match operation {
            Operation::Forward(..) => {
                if self.broker.peers_are_upgraded.load(Ordering::Relaxed) {
                    self.pack_readers.prepare(&mut messages, Instant::now());
                }
                let stored = self.broker.with_deadline(self.own.store_all(messages));
                self.forwards.push_back(stored.map_ok(move |()| published(Vec::new())).boxed());
            }
            Operation::Journal | Operation::Tick(_) | Operation::Store(_) => {
                if self.broker.peers_are_upgraded.load(Ordering::Relaxed) {
                    // Lanes and delays may outlast a return to tds 0.1 by far, so they stay as they are.
                    let feeds = topology::archive("", None);
                    let records =
                        messages.iter_mut().filter(|it| it.routing_key.starts_with(&feeds));
                    records.for_each(compressed::compress);
                }
                let settled = self.settled_for(&messages);
                let stored = self.broker.with_deadline(match operation {
                    Operation::Store(_) => self.own.store_in_bulk(messages).left_future(),
                    _ => self.own.store_all(messages).right_future(),
                });
                self.start(async move {
                    stored.await?;
                    OptionFuture::from(settled.map(sleep_until)).await;
                    OptionFuture::from(lane_settled).await.transpose()?;
                    Ok(published(Vec::new()))
                });
            }
            Operation::Notice => {
                let confirms = self.broker.with_deadline(self.own.confirm_each(messages));
                self.start(confirms.map_ok(published));
            }
            Operation::Results(_) | Operation::Answer(_) => {
                self.start(self.results.confirm_each(messages).map_ok(published))
            }
            Operation::Passthrough(..) => {
                let confirms =
                    self.passthrough.as_ref().unwrap_or(&self.own).confirm_each(messages);
                self.forwards.push_back(confirms.map_ok(published).boxed());
            }
        }
    }

    /// When all the queues of these messages can be relied on, if one of them is new.
    fn settled_for(&mut self, messages: &[Message]) -> Option<Instant> {
        self.new_queues.retain(|_, settled| *settled > Instant::now());
        messages.iter().filter_map(|it| self.new_queues.get(&it.routing_key)).max().copied()
    }

    fn subscribe(&mut self, source: Source, queue: String, prefetch: u16) {
        if let Some(subscription) = self.subscriptions.get(&source) {
            return subscription.set_prefetch(Some(prefetch));
        }
        let (connection, events) = match subscription::carries_new_tasks(&source) {
            true => (&self.broker.arrivals, self.arrivals.sender.clone()),
            false => (&self.broker.consuming, self.outcome_sender.clone()),
        };
        let subscription = Subscription::start(connection, source.clone(), queue, prefetch, events);
        self.subscriptions.insert(source, subscription);
    }

    fn acknowledge(&mut self, Receipt { source, tag }: Receipt) {
        self.acks.get_mut(&source).into_iter().for_each(|acks| acks.acknowledge(tag));
    }

    pub(super) fn send_acks(&mut self) {
        if self.acks_from.is_none() {
            self.acks.values_mut().for_each(ChannelAcks::send_acks);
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
        drop((self.outcome_sender, self.outcomes, self.results, self.passthrough));
        self.acks.remove(&Source::Journal);
        let closing = join_all(self.acks.values().map(|acks| acks.channel().close_after_acks()));
        let lanes_settled = self.new_lanes.newest(|_| released).map(|lane| lane.settled);
        let _ = tokio::join!(closing, self.index.close(), OptionFuture::from(lanes_settled));
    }
}

/// A new consumer is given all that waits in the queue in one step, which no worker can come between.
async fn take_all(channel: Channel, queue: String) -> amqp::Result<Vec<Delivery>> {
    let consumer = channel.consume(&queue, u16::MAX).await?;
    // The answer to this follows the deliveries, which a cancel would send back.
    let straggler = channel.get(&queue).await?;
    let cancelled = consumer.cancel();
    let deliveries = amqp::in_time("taking tasks back", consumer.try_collect::<Vec<_>>());
    let ((), mut deliveries) = tokio::try_join!(cancelled, deliveries)?;
    deliveries.extend(straggler);
    Ok(deliveries)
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
