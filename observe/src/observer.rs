//! What a dispatcher tells about itself and its pools.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::Serialize;
use tds_wire::{
    Name,
    amqp::BrokerUrls,
    status::{Observation, PoolStatus},
};
use tokio::net::TcpListener;

/// One for each dispatcher. Clones share it.
#[derive(Clone)]
pub struct Observer(Arc<Mutex<Process>>);

#[derive(Default, Serialize)]
struct Process {
    dispatcher: String,
    ready: bool,
    reload_refused: Option<String>,
    troubles: BTreeMap<Name, String>,
    unrouted: u64,
}

impl Observer {
    pub fn new(dispatcher: impl Into<String>) -> Self {
        Self(Arc::new(Mutex::new(Process { dispatcher: dispatcher.into(), ..Process::default() })))
    }

    /// Serves HTTP until the future is dropped.
    pub fn serve_http(
        &self,
        listener: TcpListener,
        _broker: BrokerUrls,
    ) -> impl Future<Output = io::Result<()>> + Send + use<> {
        axum::serve(listener, crate::http::router(self.clone())).into_future()
    }

    pub fn set_ready(&self, ready: bool) {
        self.process().ready = ready;
    }

    pub fn set_reload_refused(&self, reason: Option<String>) {
        self.process().reload_refused = reason;
    }

    pub fn set_pool_trouble(&self, pool: &Name, trouble: Option<String>) {
        match trouble {
            Some(trouble) => self.process().troubles.insert(pool.clone(), trouble),
            None => self.process().troubles.remove(pool),
        };
    }

    /// Counts tasks that were rejected for naming no usable pool.
    pub fn count_unrouted(&self, tasks: u64) {
        self.process().unrouted += tasks;
    }

    pub fn own(&self, _pool: &Name) -> PoolMeter {
        PoolMeter(())
    }

    pub fn process_report(&self) -> serde_json::Value {
        serde_json::json!(*self.process())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.process().ready
    }

    fn process(&self) -> MutexGuard<'_, Process> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Held by a pool's owner. Dropping it withdraws the pool's series.
pub struct PoolMeter(());

impl PoolMeter {
    pub fn record(&self, _observations: &[Observation]) {}

    pub fn update(&self, _status: PoolStatus) {}

    pub fn report(&self, status: PoolStatus) -> serde_json::Value {
        serde_json::json!({ "status": status })
    }
}
