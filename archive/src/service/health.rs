//! How each queue and its store are doing.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use tds_config::{ArchiveKind, ArchiveState};
use tds_wire::status::{ArchiveHealth, StoreHealth};

use super::plan::Plan;
use crate::Time;

/// By URI and kind. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct Health(Arc<Mutex<BTreeMap<(String, ArchiveKind), StoreMeters>>>);

#[derive(Debug, Default)]
struct StoreMeters {
    /// It outlives the queues' meters, so that it never falls.
    written: Arc<AtomicU64>,
    queues: Vec<Weak<Meter>>,
}

/// One queue's part. It counts for as long as it lives.
#[derive(Debug)]
pub(super) struct Meter {
    queue: String,
    state: ArchiveState,
    written: Arc<AtomicU64>,
    readings: Mutex<Readings>,
}

#[derive(Debug, Default)]
struct Readings {
    ready_messages: u64,
    held_messages: u64,
    records_per_message: f64,
    failure: Option<(Time, String)>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Health {
    pub(super) fn snapshot(&self) -> ArchiveHealth {
        let stores = lock(&self.0);
        let stores = stores.iter().filter_map(|((uri, kind), meters)| meters.snapshot(uri, *kind));
        ArchiveHealth { stores: stores.collect() }
    }

    /// It takes the place of the queue's earlier meter.
    pub(super) fn meter(&self, plan: &Plan) -> Arc<Meter> {
        let queue = plan.queue();
        let mut stores = lock(&self.0);
        let store = stores.entry((plan.uri.clone().unwrap_or_default(), plan.kind)).or_default();
        store.queues.retain(|meter| meter.upgrade().is_some_and(|meter| meter.queue != queue));
        let written = store.written.clone();
        let meter =
            Arc::new(Meter { queue, state: plan.state, written, readings: Mutex::default() });
        store.queues.push(Arc::downgrade(&meter));
        meter
    }
}

impl StoreMeters {
    fn snapshot(&self, uri: &str, kind: ArchiveKind) -> Option<StoreHealth> {
        let mut health = StoreHealth {
            uri: uri.to_owned(),
            kind: kind.as_str().to_owned(),
            written: self.written.load(Ordering::Relaxed),
            ..StoreHealth::default()
        };
        let mut is_in_use = false;
        let mut failures = Vec::new();
        for meter in self.queues.iter().filter_map(Weak::upgrade) {
            let readings = lock(&meter.readings);
            let messages = (readings.ready_messages + readings.held_messages) as f64;
            health.waiting += (messages * readings.records_per_message.max(1.0)).round() as u64;
            health.paused |= meter.state == ArchiveState::Paused;
            is_in_use |= meter.state != ArchiveState::Disabled;
            failures.extend(readings.failure.clone());
        }
        if let Some((since, cause)) = failures.into_iter().min() {
            health.failing_since_unix_ms = Some(since.micros().cast_unsigned() / 1000);
            health.last_error = Some(cause);
        }
        (is_in_use || health.waiting > 0).then_some(health)
    }
}

impl Meter {
    pub(super) fn set_ready(&self, messages: u32) {
        lock(&self.readings).ready_messages = messages.into();
    }

    /// Changes the count of messages that this dispatcher holds.
    pub(super) fn change_held(&self, change: impl FnOnce(u64) -> u64) {
        let mut readings = lock(&self.readings);
        readings.held_messages = change(readings.held_messages);
    }

    pub(super) fn saw(&self, records: usize, messages: usize) {
        lock(&self.readings).records_per_message = records as f64 / messages.max(1) as f64;
    }

    pub(super) fn wrote(&self, records: usize) {
        self.written.fetch_add(records as u64, Ordering::Relaxed);
    }

    /// Only the start of a failure is logged; the snapshot has its latest cause.
    pub(super) fn failed(&self, cause: impl ToString) {
        let (cause, failure) = (cause.to_string(), &mut lock(&self.readings).failure);
        if failure.is_none() {
            tracing::warn!(queue = self.queue, "archive records wait in the broker: {cause}");
        }
        let since = failure.take().map_or_else(Time::now, |(since, _)| since);
        *failure = Some((since, cause));
    }

    pub(super) fn recovered(&self) {
        if lock(&self.readings).failure.take().is_some() {
            tracing::info!(queue = self.queue, "the archive works again");
        }
    }
}
