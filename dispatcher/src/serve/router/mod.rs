//! Tasks that no intake took: for a pool that is new, with a malformed key, or expired on the way.
//! Also delayed tasks whose inbox is missing or not bound.
//!
//! One dispatcher at a time reads the router's queue, so a new pool's tasks reach its inbox in order.

mod round;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::rngs::StdRng;
use tds_config::Config;
use tds_pool::{Source, admission::Origin};
use tds_wire::{
    Name,
    amqp::{self, Acks, Backoff, Publisher},
    topology,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Process,
    arrivals::Arrivals,
    courier::Courier,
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
            let mut arrivals = Arrivals::default();
            let subscription = Subscription::start(
                &link,
                Source::Intake,
                queue.clone(),
                PREFETCH,
                arrivals.sender.clone(),
            );
            let mut acks = None;
            let routing = async {
                let mut router =
                    arrivals.meanwhile(Router::open(&process, &link, &pools, origin)).await?;
                router.route_all(&subscription, &mut arrivals, &mut acks, &stop).await
            };
            if let Err(error) = routing.await {
                if link.is_open() {
                    tracing::warn!(queue, %error, "routing was interrupted");
                }
                link.repair.notify_one();
                // Still subscribed, because a router's queue with no consumer means a node that
                // is cut off. What it delivers meanwhile must not hold the gate shut.
                drop(arrivals);
                stop.run_until_cancelled(backoff.pause()).await;
            }
            if let Some(acks) = acks {
                acks.channel().close_after_acks().await;
            }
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
    registrar: Publisher,
    own: Courier,
    foreign: Courier,
    random: StdRng,
    /// The pools whose queues this router has seen to. The registry may not show them yet.
    prepared: BTreeMap<Name, Instant>,
    /// No acknowledgement goes before every queue that was written is settled.
    settled: Instant,
}

impl<'a> Router<'a> {
    async fn open(
        process: &'a Process,
        link: &'a Link,
        registered: &'a watch::Receiver<BTreeSet<Name>>,
        origin: Origin<'static>,
    ) -> amqp::Result<Self> {
        let registrar = link.publisher().await?;
        let (own, foreign) = (Courier::new(registrar.clone()), Courier::for_results(link).await?);
        let (random, prepared, settled) = (rand::make_rng(), BTreeMap::new(), Instant::now());
        Ok(Self {
            process,
            link,
            registered,
            origin,
            registrar,
            own,
            foreign,
            random,
            prepared,
            settled,
        })
    }

    async fn route_all(
        &mut self,
        subscription: &Subscription,
        arrivals: &mut Arrivals,
        acks: &mut Option<Acks>,
        stop: &CancellationToken,
    ) -> amqp::Result<()> {
        let mut unacked: VecDeque<(Instant, Vec<u64>)> = VecDeque::new();
        let (mut stopping, mut unsubscribed) = (false, false);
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
                first = arrivals.next(true) => {
                    let (mut messages, mut tags) = (Vec::new(), Vec::new());
                    let at_hand = std::iter::from_fn(|| arrivals.at_hand()).take(MOST_AT_ONCE);
                    // Collected first, because each pass that is dropped lets more arrive.
                    for event in [first].into_iter().chain(at_hand).collect::<Vec<_>>() {
                        match event {
                            Event::Opened(_, _, channel) => *acks = Some(Acks::new(channel)),
                            Event::Unsubscribed(_) => unsubscribed = true,
                            Event::Failed(error) => return Err(error),
                            Event::Delivered(_, delivery, _pass) => {
                                tags.push(delivery.tag);
                                messages.push(delivery.message);
                            }
                        }
                    }
                    arrivals.meanwhile(self.make_round(messages)).await?;
                    unacked.push_back((self.settled, tags));
                }
            }
        }
        Ok(())
    }
}
