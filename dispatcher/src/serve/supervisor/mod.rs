//! What a dispatcher does while it is connected: it follows the registry, and runs a task for each pool.

mod commands;
mod peers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
    time::Duration,
};

use futures::future::join_all;
use tds_amqp::{
    self as amqp, Consumer, Publisher,
    registry::{Entry, Registry},
};
use tds_wire::{
    Message, Name, Properties,
    control::{Greeting, Presence, to_json},
    topology::{self, Queue},
};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use self::peers::Peers;
use super::{
    Process,
    connections::BrokerConnections,
    policies,
    pool::{Mail, PoolHandle},
    rescue, result_queues, router, shared_topology, spawn,
    stored::{self, Keeper, KeeperHandle},
};

/// Kubernetes waits 30 s before it kills.
const HAND_OVER_DEADLINE: Duration = Duration::from_secs(25);
const HAND_OVER_DEADLINE_IN_ALARM: Duration = Duration::from_secs(3);
const CUT_OFF_AFTER: Duration = Duration::from_secs(12);
/// Each panic leaves messages in the pool's journal, and one that repeats must not fill it soon.
const REVIVAL_PAUSE: Duration = Duration::from_secs(60);
const PEERS_ANSWER_WITHIN: Duration = Duration::from_millis(900);
const ALARM: &str = "the broker is in a memory or disk alarm: nothing moves until it is over";

pub(super) struct Supervisor {
    process: Process,
    broker: BrokerConnections,
    publisher: Publisher,
    peers: Peers,
    pools: BTreeMap<Name, PoolHandle>,
    names: watch::Sender<BTreeSet<Name>>,
    registry: Registry,
    keeper: KeeperHandle,
    control: Consumer,
    control_queue: String,
    accepts_tasks_from: Instant,
    next_revival: Instant,
    /// By then the other dispatchers have answered its first greeting.
    peers_known_from: Instant,
}

impl Supervisor {
    /// `known` are the pools from before the last loss of the broker.
    pub(super) async fn start(
        process: &Process,
        broker: &BrokerConnections,
        known: &BTreeSet<Name>,
    ) -> amqp::Result<Self> {
        shared_topology::declare_registry(broker).await?;
        stored::declare(broker).await?;
        let accepts_tasks_from = shared_topology::declare(broker).await?;
        rescue::declare(broker).await?;
        let channel = broker.consuming.channel().await?;
        let control_queue = channel.declare(&Queue::exclusive()).await?.name;
        shared_topology::bind_control(broker, &control_queue).await?;
        let publisher = broker.publishing.publisher().await?;
        wait_out_alarm(broker, &publisher).await?;
        let registry = Registry::read(&broker.consuming, &publisher).await?;
        // Either the pool was deleted, and its journal with it, or the registry was.
        for pool in known.difference(&registry.pools) {
            if broker.declarations.probe(&topology::journal(pool).name).await?.is_some() {
                Entry::Created(pool.clone()).append(&publisher).await?;
            }
        }
        // No pool may be owned under the file's settings alone.
        let names = watch::Sender::new(registry.pools.clone());
        let keeper = Keeper::start(process, broker, names.subscribe()).await?;
        Ok(Self {
            keeper,
            process: process.clone(),
            broker: broker.clone(),
            registry,
            control: channel.listen(&control_queue).await?,
            publisher,
            peers: Peers::default(),
            pools: BTreeMap::new(),
            names,
            control_queue,
            accepts_tasks_from,
            next_revival: Instant::now(),
            peers_known_from: Instant::now() + PEERS_ANSWER_WITHIN,
        })
    }

    /// Runs until the shutdown, or until the broker is lost.
    pub(super) async fn run(mut self, known: &mut BTreeSet<Name>) -> amqp::Result<()> {
        let (broker, control_queue, stop_routing) =
            (self.broker.clone(), self.control_queue.clone(), CancellationToken::new());
        self.follow_registry();
        let (process, pools) = (self.process.clone(), self.names.subscribe());
        let routing =
            router::run(process.clone(), broker.clone(), pools.clone(), stop_routing.clone());
        let mut routing = spawn(routing);
        let _listing = spawn(result_queues::keep_listed(broker.clone(), process.observer.clone()));
        let watching = (
            spawn(policies::run(process.clone(), broker.clone(), control_queue.clone(), pools)),
            spawn(rescue::run(process, broker.clone())),
        );
        let router_queue = topology::router().name;
        let outcome = tokio::select! {
            outcome = self.serve(&control_queue) => outcome,
            _ = &mut routing => Err(amqp::Error::Lost("the router has panicked".into())),
            // Every dispatcher consumes the router's queue.
            error = broker.consuming.cut_off(&router_queue, CUT_OFF_AFTER) => Err(error),
            error = broker.consuming.without_majority(&control_queue, topology::PEERS, CUT_OFF_AFTER) => Err(error),
        };
        known.clone_from(&self.registry.pools);
        outcome?;

        self.process.observer.set_ready(false);
        self.greet(true);
        stop_routing.cancel();
        let pools = join_all(std::mem::take(&mut self.pools).into_values().map(PoolHandle::stop));
        drop(watching);
        let cause = tokio::select! {
            _ = async { tokio::join!(pools, routing, self.process.policies.remove_probe(&broker)) } => return Ok(()),
            () = broker.blocked_for(HAND_OVER_DEADLINE_IN_ALARM) => "is in a memory or disk alarm",
            () = sleep(HAND_OVER_DEADLINE) => "did not answer in time",
        };
        tracing::warn!(
            "no hand-over, as the broker {cause}: the last second's tasks may run again"
        );
        Ok(())
    }

    async fn serve(&mut self, control_queue: &str) -> amqp::Result<()> {
        let (broker, mut config) = (self.broker.clone(), self.process.config.clone());
        config.mark_changed();
        let mut stored = self.process.stored.subscribe();
        stored.mark_changed();
        let mut restored = self.process.rescue.restored.subscribe();
        let (accepts_tasks_from, policies) =
            (self.accepts_tasks_from, self.process.policies.clone());
        let mut opening = std::pin::pin!(async {
            sleep_until(accepts_tasks_from).await;
            policies.look().await;
            shared_topology::declare_tasks_exchange(&broker).await
        });
        let mut repairs = std::pin::pin!(shared_topology::keep_declared(&broker, control_queue));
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
                Ok(()) = stored.changed() => {
                    let stored = stored.borrow_and_update().clone();
                    stored.pools_with_schedules().for_each(|pool| self.create(pool));
                }
                Ok(()) = restored.changed() => {
                    self.pools.values().filter(|pool| pool.is_owned()).for_each(|pool| pool.send(Mail::Restored));
                }
                delivery = self.control.receive() => self.hear(delivery?.message),
                _ = second.tick() => {
                    self.every_second().await?;
                    let is_blocked = broker.publishing.is_blocked();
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
        let (process, broker, names) = (&self.process, &self.broker, &self.names);
        for pool in &self.registry.pools {
            let start = || PoolHandle::start(pool.clone(), process, broker, names.subscribe());
            self.pools.entry(pool.clone()).or_insert_with(start);
        }
        self.names.send_replace(self.registry.pools.clone());
    }

    /// The pool starts when the entry comes back. If it is lost, so is the connection.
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
            topology::COMMANDS if stored::is_question(&message) => {
                self.keeper.ask(message, &self.process.id, self.peers.ignoring_stored());
            }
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
            _ => self.create(&presence.pool),
        }
    }

    /// Unless it exists, or the file forbids it.
    fn create(&self, pool: &Name) {
        if self.process.config.borrow().why_not_create(pool, self.pools.len()).is_none() {
            self.register(pool.clone());
        }
    }

    async fn every_second(&mut self) -> amqp::Result<()> {
        if !self.broker.is_open() {
            return Err(amqp::Error::Lost("a connection has closed".into()));
        }
        if self.keeper.has_panicked() {
            return Err(amqp::Error::Lost("the keeper of the stored settings has panicked".into()));
        }
        if Instant::now() >= self.next_revival
            && self.pools.extract_if(.., |_, pool| pool.has_panicked()).count() > 0
        {
            self.next_revival = Instant::now() + REVIVAL_PAUSE;
            self.follow_registry();
        }
        if self.broker.publishing.is_blocked() {
            return Ok(());
        }
        // A publish to an exchange that someone has deleted closes the channel.
        if !self.publisher.is_open() {
            self.broker.repair.notify_one();
            self.publisher = self.broker.publishing.publisher().await?;
        }
        self.greet(false);
        let are_upgraded = Instant::now() >= self.peers_known_from && self.peers.all_read_mixed();
        self.broker.peers_are_upgraded.store(are_upgraded, Ordering::Relaxed);
        if are_upgraded {
            let declarations = self.broker.declarations.clone();
            // Clients do without it until a later second succeeds.
            tokio::spawn(async move { declarations.declare_exchange(&topology::mixed()).await });
        }
        let owned: Vec<&PoolHandle> = self.pools.values().filter(|pool| pool.is_owned()).collect();
        if self.process.policies.refuse_tasks() {
            owned.iter().for_each(|pool| pool.send(Mail::TasksRefused));
        }
        let excess = self.peers.excess(Instant::now(), owned.len());
        owned.iter().rev().take(excess).for_each(|pool| pool.send(Mail::Vacate(Duration::ZERO)));
        Ok(())
    }

    fn greet(&self, leaving: bool) {
        let pools = self.pools.values().filter(|pool| pool.is_owned()).count();
        let pools = pools.try_into().unwrap_or(u16::MAX);
        let greeting = Greeting {
            dispatcher: self.process.id.to_string(),
            pools,
            leaving,
            reads_mixed: true,
            reads_stored: true,
        };
        let message = Message::new(topology::PEERS, "", Properties::default(), to_json(&greeting));
        tokio::spawn(self.publisher.publish(message));
    }
}

/// The broker tells of an alarm only once a connection publishes. This message has no reader.
async fn wait_out_alarm(broker: &BrokerConnections, publisher: &Publisher) -> amqp::Result<()> {
    let nothing = Message::to_queue("", Properties::default(), Vec::new());
    // The broker still reads the message at which it blocks a connection.
    let twice = async {
        publisher.publish(nothing.clone()).await?;
        publisher.publish(nothing).await.map(drop)
    };
    let mut confirmed = std::pin::pin!(broker.with_deadline(twice));
    tokio::select! {
        confirmed = &mut confirmed => return confirmed,
        () = broker.blocked_for(Duration::ZERO) => tracing::warn!("{ALARM}"),
    }
    confirmed.await
}
