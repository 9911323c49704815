//! One spell on the broker: following the registry, and running a task for each pool in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use tds_wire::{
    Message, Name, Properties,
    amqp::{self, Channel, Consumer, Publisher},
    control::{Greeting, Presence, to_json},
    registry::{Entry, Registry},
    topology::{self, Queue},
};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Process, commands, link::Link, mailbox::Mail, peers::Peers, pool::PoolHandle, router,
    shared_topology,
};

/// Kubernetes waits 30 s before it kills.
const HAND_OVER_DEADLINE: Duration = Duration::from_secs(25);
const HAND_OVER_DEADLINE_IN_ALARM: Duration = Duration::from_secs(3);
const CUT_OFF_AFTER: Duration = Duration::from_secs(12);
/// Each panic leaves messages in the pool's journal, and one that repeats must not fill it soon.
const REVIVAL_PAUSE: Duration = Duration::from_secs(60);
const ALARM: &str = "the broker is in a memory or disk alarm: nothing moves until it is over";

pub(super) struct Supervisor {
    pub(super) process: Process,
    pub(super) link: Link,
    pub(super) publisher: Publisher,
    pub(super) peers: Peers,
    pub(super) pools: BTreeMap<Name, PoolHandle>,
    names: watch::Sender<BTreeSet<Name>>,
    registry: Registry,
    control: Consumer,
    control_queue: String,
    _control_channel: Channel,
    entrance_opens: Instant,
    next_revival: Instant,
}

impl Supervisor {
    /// `known` are the pools from before the last loss of the broker.
    pub(super) async fn start(
        process: &Process,
        link: &Link,
        known: &BTreeSet<Name>,
    ) -> amqp::Result<Self> {
        let entrance_opens = shared_topology::declare(link).await?;
        link.declarations.declare(&topology::registry()).await?;
        let channel = link.consuming.channel().await?;
        let control_queue = channel.declare(&Queue::exclusive()).await?.name;
        shared_topology::bind_control(link, &control_queue).await?;
        let publisher = link.publishing.publisher().await?;
        wait_out_alarm(link, &publisher).await?;
        let registry = Registry::read(&link.consuming, &publisher).await?;
        // Either the pool was deleted, and its journal with it, or the registry was.
        for pool in known.difference(&registry.pools) {
            if link.declarations.probe(&topology::journal(pool).name).await?.is_some() {
                Entry::Created(pool.clone()).append(&publisher).await?;
            }
        }
        Ok(Self {
            process: process.clone(),
            link: link.clone(),
            registry,
            control: channel.listen(&control_queue).await?,
            publisher,
            peers: Peers::default(),
            pools: BTreeMap::new(),
            names: watch::Sender::default(),
            control_queue,
            _control_channel: channel,
            entrance_opens,
            next_revival: Instant::now(),
        })
    }

    /// Runs until the shutdown, or until the broker is lost.
    pub(super) async fn run(mut self, known: &mut BTreeSet<Name>) -> amqp::Result<()> {
        let (link, control_queue, stop_routing) =
            (self.link.clone(), self.control_queue.clone(), CancellationToken::new());
        self.follow_registry();
        let routing = router::run(
            self.process.clone(),
            link.clone(),
            self.names.subscribe(),
            stop_routing.clone(),
        );
        let mut routing = AbortOnDropHandle::new(tokio::spawn(routing));
        let router_queue = topology::router().name;
        let outcome = tokio::select! {
            outcome = self.serve(&control_queue) => outcome,
            _ = &mut routing => Err(amqp::Error::Lost("the router has panicked".into())),
            // Every dispatcher consumes the router's queue.
            error = link.consuming.cut_off(&router_queue, CUT_OFF_AFTER) => Err(error),
            error = link.consuming.outvoted(&control_queue, topology::PEERS, CUT_OFF_AFTER) => Err(error),
        };
        known.clone_from(&self.registry.pools);
        outcome?;

        self.process.observer.set_ready(false);
        self.greet(true);
        stop_routing.cancel();
        let pools = join_all(std::mem::take(&mut self.pools).into_values().map(PoolHandle::stop));
        let cause = tokio::select! {
            _ = async { tokio::join!(pools, routing) } => return Ok(()),
            () = link.blocked_for(HAND_OVER_DEADLINE_IN_ALARM) => "is in a memory or disk alarm",
            () = sleep(HAND_OVER_DEADLINE) => "did not answer in time",
        };
        tracing::warn!(
            "no hand-over, as the broker {cause}: the last second's tasks may run again"
        );
        Ok(())
    }

    async fn serve(&mut self, control_queue: &str) -> amqp::Result<()> {
        let (link, mut config) = (self.link.clone(), self.process.config.clone());
        config.mark_changed();
        let entrance_opens = self.entrance_opens;
        let mut opening = std::pin::pin!(async {
            sleep_until(entrance_opens).await;
            shared_topology::declare_entrance(&link).await
        });
        let mut repairs = std::pin::pin!(shared_topology::keep_declared(&link, control_queue));
        let (mut second, mut is_open) = (interval(Duration::from_secs(1)), false);
        let mut was_blocked = false;
        second.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = self.process.shutdown.cancelled() => return Ok(()),
                opened = &mut opening, if !is_open => {
                    opened?;
                    is_open = true;
                    self.process.observer.set_ready(true);
                    tracing::info!(pools = self.pools.len(), "ready");
                }
                () = &mut repairs, if is_open => {}
                entry = self.registry.next() => {
                    entry?;
                    self.follow_registry();
                }
                Ok(()) = config.changed() => {
                    let names = config.borrow_and_update().pool_names();
                    names.into_iter().for_each(|pool| self.register(pool));
                }
                delivery = self.control.next() => self.hear(delivery.unwrap_or(Err(amqp::Error::Cancelled))?.message),
                _ = second.tick() => {
                    self.every_second().await?;
                    let is_blocked = link.publishing.is_blocked();
                    match (std::mem::replace(&mut was_blocked, is_blocked), is_blocked) {
                        (false, true) => tracing::warn!("{ALARM}"),
                        (true, false) => tracing::info!("the broker's alarm is over"),
                        _ => {}
                    }
                    self.process.observer.set_ready(is_open && !is_blocked);
                }
            }
        }
    }

    fn follow_registry(&mut self) {
        // A deleted pool's task is dropped as it is: whoever deleted it had it vacated first.
        self.pools.retain(|pool, _| self.registry.pools.contains(pool));
        for pool in &self.registry.pools {
            let start = || {
                PoolHandle::start(pool.clone(), &self.process, &self.link, self.names.subscribe())
            };
            self.pools.entry(pool.clone()).or_insert_with(start);
        }
        self.names.send_replace(self.registry.pools.clone());
    }

    /// The pool starts when the entry comes back. If it is lost, so is the link.
    fn register(&self, pool: Name) {
        if !self.pools.contains_key(&pool) {
            let publisher = self.publisher.clone();
            tokio::spawn(async move {
                if let Err(error) = Entry::Created(pool.clone()).append(&publisher).await {
                    tracing::warn!(%pool, %error, "cannot register the pool");
                }
            });
        }
    }

    fn hear(&mut self, message: Message) {
        match message.exchange.as_str() {
            topology::COMMANDS => commands::answer(self, &message),
            topology::PRESENCE => serde_json::from_slice(&message.body)
                .into_iter()
                .for_each(|it| self.hear_worker(it)),
            topology::PEERS => {
                let greeting = serde_json::from_slice::<Greeting>(&message.body).ok();
                let from_other =
                    greeting.filter(|greeting| greeting.dispatcher != *self.process.id);
                if from_other.is_some_and(|greeting| self.peers.hear(Instant::now(), greeting)) {
                    self.greet(false);
                }
            }
            _ => {}
        }
    }

    fn hear_worker(&self, presence: Presence) {
        match self.pools.get(&presence.pool) {
            Some(pool) if pool.is_owned() => pool.send(Mail::Presence(presence)),
            Some(_) => {}
            None if router::why_not_create(
                &self.process.config.borrow(),
                &presence.pool,
                self.pools.len(),
            )
            .is_none() =>
            {
                self.register(presence.pool);
            }
            None => {}
        }
    }

    async fn every_second(&mut self) -> amqp::Result<()> {
        if !self.link.is_open() {
            return Err(amqp::Error::Lost("a connection has closed".into()));
        }
        if Instant::now() >= self.next_revival
            && self.pools.extract_if(.., |_, pool| pool.has_panicked()).count() > 0
        {
            self.next_revival = Instant::now() + REVIVAL_PAUSE;
            self.follow_registry();
        }
        if self.link.publishing.is_blocked() {
            return Ok(());
        }
        // A publish to an exchange that someone has deleted closes the channel.
        if !self.publisher.is_open() {
            self.link.repair.notify_one();
            self.publisher = self.link.publishing.publisher().await?;
        }
        self.greet(false);
        let owned: Vec<&PoolHandle> = self.pools.values().filter(|pool| pool.is_owned()).collect();
        let excess = self.peers.excess(Instant::now(), owned.len());
        owned
            .into_iter()
            .rev()
            .take(excess)
            .for_each(|pool| pool.send(Mail::Vacate(Duration::ZERO)));
        Ok(())
    }

    fn greet(&self, leaving: bool) {
        let pools = self.pools.values().filter(|pool| pool.is_owned()).count();
        let pools = pools.try_into().unwrap_or(u16::MAX);
        let greeting = Greeting { dispatcher: self.process.id.to_string(), pools, leaving };
        let message = Message::new(topology::PEERS, "", Properties::default(), to_json(&greeting));
        tokio::spawn(self.publisher.publish(message));
    }
}

/// The broker tells of an alarm only once a connection publishes. This message has no reader.
async fn wait_out_alarm(link: &Link, publisher: &Publisher) -> amqp::Result<()> {
    let nothing = Message::to_queue("", Properties::default(), Vec::new());
    // The broker still reads the message at which it blocks a connection.
    let twice = async {
        publisher.publish(nothing.clone()).await?;
        publisher.publish(nothing).await.map(drop)
    };
    let mut confirmed = std::pin::pin!(link.patiently(twice));
    tokio::select! {
        confirmed = &mut confirmed => return confirmed,
        () = link.blocked_for(Duration::ZERO) => tracing::warn!("{ALARM}"),
    }
    confirmed.await
}
