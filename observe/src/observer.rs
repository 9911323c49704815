//! What a dispatcher tells about itself.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, Weak},
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use tds_wire::{Name, amqp::BrokerUrls, status::ArchiveHealth};
use tokio::net::TcpListener;

use crate::{
    PoolMeter, http, lock, meter::PoolRecord, overview::ProcessAnswer, report::ProcessReport,
    results::SentResults,
};

/// One for each dispatcher. Clones share it.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    process: Mutex<ProcessReport>,
    pools: Mutex<BTreeMap<Name, Weak<Mutex<PoolRecord>>>>,
    sent: Arc<Mutex<SentResults>>,
}

impl Observer {
    pub fn new(dispatcher: impl Into<String>) -> Self {
        let process = ProcessReport {
            dispatcher: dispatcher.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_unix_ms: unix_ms(),
            ..ProcessReport::default()
        };
        Self(Arc::new(Shared {
            process: Mutex::new(process),
            pools: Mutex::default(),
            sent: Arc::default(),
        }))
    }

    /// Serves HTTP until the future is dropped. The broker is needed only to ask other dispatchers
    /// and to look at result queues.
    pub fn serve_http(
        &self,
        listener: TcpListener,
        broker: BrokerUrls,
    ) -> impl Future<Output = io::Result<()>> + Send + use<> {
        axum::serve(listener, http::router(self.clone(), broker)).into_future()
    }

    pub fn set_ready(&self, ready: bool) {
        lock(&self.0.process).ready = ready;
    }

    /// `None` once the file is in force again.
    pub fn set_reload_refused(&self, reason: Option<String>) {
        lock(&self.0.process).reload_refused = reason;
    }

    /// Why this dispatcher cannot run the pool, or `None` once it can.
    pub fn set_pool_trouble(&self, pool: &Name, trouble: Option<String>) {
        let troubles = &mut lock(&self.0.process).pool_troubles;
        match trouble {
            Some(trouble) => troubles.insert(pool.clone(), trouble),
            None => troubles.remove(pool),
        };
    }

    pub fn set_archive(&self, health: ArchiveHealth) {
        lock(&self.0.process).archive = health.stores;
    }

    /// Counts tasks that were rejected for naming no usable pool.
    pub fn count_unrouted(&self, tasks: u64) {
        lock(&self.0.process).unrouted += tasks;
    }

    /// The pool's series appear with the meter's first update, and go when it is dropped.
    pub fn own(&self, pool: &Name) -> PoolMeter {
        let owner = lock(&self.0.process).dispatcher.clone();
        let record = Arc::new(Mutex::new(PoolRecord::new(owner, Instant::now())));
        let mut pools = lock(&self.0.pools);
        pools.retain(|_, record| record.strong_count() > 0);
        pools.insert(pool.clone(), Arc::downgrade(&record));
        PoolMeter { record, sent: self.0.sent.clone() }
    }

    /// For `Reply::process`.
    pub fn process_report(&self) -> serde_json::Value {
        serde_json::json!(self.answer())
    }

    pub(crate) fn answer(&self) -> ProcessAnswer {
        ProcessAnswer { process: self.process(), results_sent: lock(&self.0.sent).totals() }
    }

    pub(crate) fn process(&self) -> ProcessReport {
        lock(&self.0.process).clone()
    }

    /// Copies, made one at a time, so that a slow reader never holds up a pool.
    pub(crate) fn owned_pools(&self) -> impl Iterator<Item = PoolRecord> + use<> {
        let pools: Vec<_> = lock(&self.0.pools).values().cloned().collect();
        pools.into_iter().filter_map(|record| record.upgrade()).map(|record| lock(&record).clone())
    }
}

/// The time now, in milliseconds since the Unix epoch.
pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
