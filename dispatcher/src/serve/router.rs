//! Tasks that no intake took: for a pool that is new, with a malformed key, or expired on the way.
//!
//! One dispatcher at a time reads the router's queue, so a new pool's tasks reach its inbox in order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::future::try_join_all;
use rand::rngs::StdRng;
use tds_config::{Config, PoolSettings};
use tds_pool::{
    Source,
    admission::{Admission, Origin},
};
use tds_wire::{
    MAX_BODY, Message, Name, Route,
    amqp::{self, Acks, Backoff, Publisher},
    pack::{self, Packs},
    record::{Finished, Inbound, InboundKind},
    registry::Entry,
    topology::{self, QUEUE_SETTLES},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Process,
    clock::utc_now,
    link::Link,
    subscription::{Event, Subscription},
};

/// Room for a flood during the second in which a new pool's tasks cannot be acknowledged.
const PREFETCH: u16 = 16_384;
const MOST_AT_ONCE: usize = 2048;

/// Why a pool that does not exist may not be created, if it may not.
pub(super) fn why_not_create(config: &Config, pool: &Name, existing: usize) -> Option<String> {
    if pool.is_unrouted_pool() {
        Some("the pool name _unrouted is reserved".into())
    } else if config.pool_names().contains(pool) {
        None
    } else if !config.auto_create_pools {
        Some(format!("the pool {pool} is not configured, and auto_create_pools is false"))
    } else {
        (existing >= config.max_pools).then(|| {
            format!("the pool {pool} cannot be created: max_pools is {}", config.max_pools)
        })
    }
}

pub(super) async fn run(
    process: Process,
    link: Link,
    pools: watch::Receiver<BTreeSet<Name>>,
    stop: CancellationToken,
) {
    let keep_routing = async |queue: String, origin: Origin<'static>| {
        let mut backoff = Backoff::default();
        while !stop.is_cancelled() {
            let Err(error) = Router::run(&process, &link, &pools, &queue, origin, &stop).await
            else {
                return;
            };
            if link.is_open() {
                tracing::warn!(queue, %error, "routing was interrupted");
            }
            link.repair.notify_one();
            stop.run_until_cancelled(backoff.pause()).await;
        }
    };
    tokio::join!(
        keep_routing(topology::router().name, Origin::Exchange),
        keep_routing(topology::expired().name, Origin::Expired),
    );
}

struct Router<'a> {
    process: &'a Process,
    link: &'a Link,
    registered: &'a watch::Receiver<BTreeSet<Name>>,
    origin: Origin<'static>,
    publisher: Publisher,
    random: StdRng,
    /// The pools whose queues this router has seen to. The registry may not show them yet.
    prepared: BTreeMap<Name, Instant>,
    /// No acknowledgement goes before every queue that was written is settled.
    settled: Instant,
}

/// What one round of deliveries turns into.
#[derive(Default)]
struct Round {
    inboxes: BTreeMap<Name, (PoolSettings, Packs)>,
    dead_letters: Vec<Message>,
    results: Vec<Message>,
}

impl<'a> Router<'a> {
    async fn run(
        process: &'a Process,
        link: &'a Link,
        registered: &'a watch::Receiver<BTreeSet<Name>>,
        queue: &str,
        origin: Origin<'static>,
        stop: &CancellationToken,
    ) -> amqp::Result<()> {
        let (sender, mut events) = mpsc::unbounded_channel();
        let subscription =
            Subscription::start(link, Source::Intake, queue.to_owned(), PREFETCH, sender);
        let publisher = link.patiently(link.publishing.publisher()).await?;
        let (random, prepared, settled) = (rand::make_rng(), BTreeMap::new(), Instant::now());
        let mut router =
            Self { process, link, registered, origin, publisher, random, prepared, settled };
        let mut acks = None;
        let outcome = router.route_all(&subscription, &mut events, &mut acks, stop).await;
        if let Some(acks) = acks {
            acks.channel().close_after_acks().await;
        }
        outcome
    }

    async fn route_all(
        &mut self,
        subscription: &Subscription,
        events: &mut mpsc::UnboundedReceiver<Event>,
        acks: &mut Option<Acks>,
        stop: &CancellationToken,
    ) -> amqp::Result<()> {
        let mut unacked: VecDeque<(Instant, Vec<u64>)> = VecDeque::new();
        let (mut batch, mut stopping, mut unsubscribed) = (Vec::new(), false, false);
        while !(unsubscribed && unacked.is_empty()) {
            let next_ack = unacked.front().map(|(settled, _)| *settled);
            tokio::select! {
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    subscription.set_prefetch(None);
                }
                () = sleep_until(next_ack.unwrap_or(self.settled)), if next_ack.is_some() => {
                    acks.iter_mut().zip(unacked.pop_front()).for_each(|(acks, (_, mut tags))| acks.send(&mut tags));
                }
                _ = events.recv_many(&mut batch, MOST_AT_ONCE) => {
                    let (mut round, mut tags, mut passes) = (Round::default(), Vec::new(), Vec::new());
                    for event in batch.drain(..) {
                        match event {
                            Event::Opened(_, _, channel) => *acks = Some(Acks::new(channel)),
                            Event::Unsubscribed(_) => unsubscribed = true,
                            Event::Failed(error) => return Err(error),
                            Event::Delivered(_, delivery, pass) => {
                                self.route(&delivery.message, &mut round).await?;
                                tags.push(delivery.tag);
                                passes.push(pass);
                            }
                        }
                    }
                    self.publish(round).await?;
                    unacked.push_back((self.settled, tags));
                }
            }
        }
        Ok(())
    }

    async fn route(&mut self, message: &Message, round: &mut Round) -> amqp::Result<()> {
        // Only dispatchers may publish to this exchange directly.
        let is_marker = message.exchange == topology::UNROUTED;
        let words: Vec<&str> = message.routing_key.split('.').collect();
        let pool = match words[..] {
            [pool] if is_marker => Name::new(pool).ok(),
            [_, pool, _] => Name::new(pool).ok(),
            _ => None,
        };
        let pool =
            match (pool.filter(|pool| self.exists(pool)), message.routing_key.parse::<Route>()) {
                (Some(pool), _) => pool,
                (None, _) if is_marker => return Ok(()),
                (None, Err(error)) => return self.reject(message, &error.to_string(), round).await,
                // A pool that does not exist has nothing to cancel.
                (None, Ok(route)) if route.action == tds_wire::Action::Cancel => return Ok(()),
                (None, Ok(Route { pool, .. })) => match self.why_not_create(&pool) {
                    Some(reason) => return self.reject(message, &reason, round).await,
                    None => self.register(pool).await?,
                },
            };
        self.prepare(&pool).await?;
        let (settings, inbox) = round.inboxes.entry(pool.clone()).or_insert_with(|| {
            let mut inbox = Packs::default();
            inbox.push(&Inbound::from(InboundKind::Rebind(true)));
            (self.process.config.borrow().pool(&pool), inbox)
        });
        if is_marker {
            let marker =
                message.properties.correlation_id.as_deref().and_then(|text| text.parse().ok());
            inbox.push(&Inbound::from(InboundKind::RouterMarker(marker.unwrap_or(0))));
            return Ok(());
        }
        let (origin, now, random) = (self.origin, utc_now(), &mut self.random);
        let mut too_large = Vec::new();
        for record in (Admission { pool: &pool, settings, origin, now, random }).read(message) {
            match record {
                // Wrapped in a record, it might be more than the broker takes.
                InboundKind::Rejected(rejection) if rejection.task.body.len() > MAX_BODY => {
                    too_large.push(rejection)
                }
                record => inbox.push(&Inbound::from(record)),
            }
        }
        too_large.into_iter().for_each(|rejection| self.bury(rejection, round));
        Ok(())
    }

    fn exists(&self, pool: &Name) -> bool {
        self.registered.borrow().contains(pool) || self.just_prepared().any(|it| it == pool)
    }

    fn just_prepared(&self) -> impl Iterator<Item = &Name> {
        let recent = self.prepared.iter().filter(|(_, at)| at.elapsed() < amqp::DEADLINE);
        recent.map(|(pool, _)| pool).filter(|pool| !pool.is_unrouted_pool())
    }

    fn why_not_create(&self, pool: &Name) -> Option<String> {
        let registered = self.registered.borrow();
        let existing =
            registered.len() + self.just_prepared().filter(|it| !registered.contains(*it)).count();
        why_not_create(&self.process.config.borrow(), pool, existing)
    }

    async fn register(&mut self, pool: Name) -> amqp::Result<Name> {
        Entry::Created(pool.clone()).append(&self.publisher).await?;
        self.prepared.remove(&pool);
        Ok(pool)
    }

    /// The owner checks these queues' arguments, so that a wrong one stops only its own pool.
    async fn prepare(&mut self, pool: &Name) -> amqp::Result<()> {
        if self.prepared.get(pool).is_some_and(|at| at.elapsed() < amqp::DEADLINE) {
            return Ok(());
        }
        let inbox = (!pool.is_unrouted_pool()).then(|| topology::inbox(pool));
        for queue in inbox.into_iter().chain([topology::dead_letters(pool)]) {
            if self.link.declarations.probe(&queue.name).await?.is_none() {
                self.link.declarations.declare(&queue).await?;
            }
        }
        // Its owner may have declared them a moment ago.
        self.settled = Instant::now() + QUEUE_SETTLES;
        self.prepared.retain(|_, at| at.elapsed() < amqp::DEADLINE);
        self.prepared.insert(pool.clone(), Instant::now());
        Ok(())
    }

    async fn reject(
        &mut self,
        message: &Message,
        reason: &str,
        round: &mut Round,
    ) -> amqp::Result<()> {
        let (pool, settings) = (Name::unrouted_pool(), PoolSettings::default());
        self.prepare(&pool).await?;
        let (origin, now, random) = (self.origin, utc_now(), &mut self.random);
        for rejection in (Admission { pool: &pool, settings: &settings, origin, now, random })
            .reject_each(message, reason)
        {
            self.process.observer.count_unrouted(1);
            self.bury(rejection, round);
        }
        Ok(())
    }

    fn bury(&self, rejection: Finished, round: &mut Round) {
        let pool = Name::new(&rejection.pool).unwrap_or_else(|_| Name::unrouted_pool());
        round
            .dead_letters
            .push(rejection.to_dead_letter(self.process.config.borrow().pool(&pool).retention));
        round
            .results
            .extend(rejection.into_result().map(|(queue, result)| result.into_plain(queue)));
    }

    async fn publish(
        &mut self,
        Round { inboxes, dead_letters, results }: Round,
    ) -> amqp::Result<()> {
        let packs = inboxes.into_iter().flat_map(|(pool, (_, packs))| {
            let inbox = topology::inbox(&pool).name;
            packs
                .finish()
                .into_iter()
                .map(move |body| Message::to_queue(&inbox, pack::properties(), body))
        });
        let stored = self.publisher.store_all(packs.chain(dead_letters).collect());
        let answered =
            try_join_all(results.into_iter().map(|result| self.publisher.publish(result)));
        self.link.patiently(stored).await?;
        // The dead letters are safe, and a client's queue that does not answer must not stop the router.
        let _ = tokio::time::timeout(QUEUE_SETTLES, answered).await;
        Ok(())
    }
}
