//! Tasks that no intake took: for a pool that is new, with a malformed key, or expired on the way.
//! Also delayed tasks whose inbox is missing or not bound.
//!
//! One dispatcher at a time reads the router's queue, so a new pool's tasks reach its inbox in order.

mod endings;
mod queues;
mod quota;
mod reading;
mod round;
mod unrouted;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use rand::rngs::StdRng;
use tds_amqp::{self as amqp, Backoff, Publisher};
use tds_config::PoolSettings;
use tds_pool::admission::Origin;
use tds_wire::{Name, topology};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use self::{queues::Queues, quota::RejectionQuota};
use super::{
    Process,
    connections::BrokerConnections,
    publishing::{ResultPublisher, WindowedPublisher},
};

pub(super) async fn run(
    process: Process,
    broker: BrokerConnections,
    registered: watch::Receiver<BTreeSet<Name>>,
    stop: CancellationToken,
) {
    let results = broker.result_publisher();
    let shared = Shared { process, broker, registered, results, stop };
    tokio::join!(
        reading::keep_routing(&shared, topology::router().name, Origin::Exchange),
        reading::keep_routing(&shared, topology::expired().name, Origin::Expired),
        unrouted::keep_ending(&shared),
    );
}

/// What the readers of the router's three queues have in common.
struct Shared {
    process: Process,
    broker: BrokerConnections,
    registered: watch::Receiver<BTreeSet<Name>>,
    results: ResultPublisher,
    stop: CancellationToken,
}

impl Shared {
    async fn pause_after(&self, error: &amqp::Error, queue: &str, backoff: &mut Backoff) {
        if self.broker.is_open() {
            tracing::warn!(queue, %error, "routing was interrupted");
        }
        if let amqp::Error::Refused(full) = error {
            self.process.policies.note_refusal(full);
        }
        self.broker.repair.notify_one();
        self.stop.run_until_cancelled(backoff.pause()).await;
    }
}

/// Messages that are on their way, and the deliveries that they replace.
struct PendingWrite {
    confirmed: BoxFuture<'static, amqp::Result<()>>,
    bytes: usize,
    tags: Vec<u64>,
    /// No acknowledgement goes before the queues that were written can be relied on.
    settled: Instant,
}

/// The state of one reader. It is made anew after any error.
struct Router<'a> {
    shared: &'a Shared,
    registrar: Publisher,
    own: WindowedPublisher,
    random: StdRng,
    queues: Queues,
    quota: RejectionQuota,
    /// The pools that this router has registered, and that the registry does not show yet.
    created: BTreeMap<Name, Instant>,
}

impl<'a> Router<'a> {
    async fn open(shared: &'a Shared) -> amqp::Result<Self> {
        let registrar = shared.broker.publisher().await?;
        Ok(Self {
            shared,
            own: WindowedPublisher::new(registrar.clone(), &shared.broker.progress),
            registrar,
            random: rand::make_rng(),
            queues: Queues::new(&shared.broker),
            quota: RejectionQuota::new(Instant::now()),
            created: BTreeMap::new(),
        })
    }

    fn settings(&self, pool: &Name) -> Arc<PoolSettings> {
        let settings = self.shared.process.settings(pool);
        if !pool.is_unrouted_pool() || settings.passthrough_queue.is_none() {
            return settings;
        }
        // A task with no pool gets its result even if pools are passthrough by default.
        Arc::new(PoolSettings { passthrough_queue: None, ..(*settings).clone() })
    }
}
