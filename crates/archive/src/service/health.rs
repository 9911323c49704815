//! How each queue and its store are doing.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use tds_config::{ArchiveKind, ArchiveState};
use tds_wire::report::StoreHealth;

use super::feed_settings::FeedSettings;
use crate::Time;

/// Holds each store under its URI and kind of record. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct HealthTable(Arc<Mutex<BTreeMap<(String, ArchiveKind), StoreFeeds>>>);

#[derive(Debug, Default)]
struct StoreFeeds {
    /// It outlives the feeds, so that the count never falls.
    written: Arc<AtomicU64>,
    queues: Vec<Weak<FeedHealth>>,
}

/// One queue's part. It counts for as long as it lives.
#[derive(Debug)]
pub(super) struct FeedHealth {
    queue: String,
    state: ArchiveState,
    written: Arc<AtomicU64>,
    figures: Mutex<FeedFigures>,
}

#[derive(Debug, Default)]
struct FeedFigures {
    ready_messages: u64,
    held_messages: u64,
    records_per_message: f64,
    failure: Option<(Time, String)>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl HealthTable {
    pub(super) fn snapshot(&self) -> Vec<StoreHealth> {
        let stores = lock(&self.0);
        stores.iter().filter_map(|((uri, kind), feeds)| feeds.snapshot(uri, *kind)).collect()
    }

    /// It takes the place of an earlier feed of the same queue.
    pub(super) fn add_feed(&self, settings: &FeedSettings) -> Arc<FeedHealth> {
        let queue = settings.queue();
        let mut stores = lock(&self.0);
        let store =
            stores.entry((settings.uri.clone().unwrap_or_default(), settings.kind)).or_default();
        store.queues.retain(|health| health.upgrade().is_some_and(|health| health.queue != queue));
        let written = store.written.clone();
        let health = Arc::new(FeedHealth {
            queue,
            state: settings.state,
            written,
            figures: Mutex::default(),
        });
        store.queues.push(Arc::downgrade(&health));
        health
    }
}

impl StoreFeeds {
    fn snapshot(&self, uri: &str, kind: ArchiveKind) -> Option<StoreHealth> {
        let mut health = StoreHealth {
            uri: uri.to_owned(),
            kind: kind.to_string(),
            written: self.written.load(Ordering::Relaxed),
            ..StoreHealth::default()
        };
        let mut is_in_use = false;
        let mut failures = Vec::new();
        for feed in self.queues.iter().filter_map(Weak::upgrade) {
            let figures = lock(&feed.figures);
            let messages = (figures.ready_messages + figures.held_messages) as f64;
            health.waiting += (messages * figures.records_per_message.max(1.0)).round() as u64;
            health.paused |= feed.state == ArchiveState::Paused;
            is_in_use |= feed.state != ArchiveState::Disabled;
            failures.extend(figures.failure.clone());
        }
        if let Some((since, cause)) = failures.into_iter().min() {
            health.failing_since_unix_ms = Some(since.micros().cast_unsigned() / 1000);
            health.last_error = Some(cause);
        }
        (is_in_use || health.waiting > 0).then_some(health)
    }
}

impl FeedHealth {
    pub(super) fn set_ready(&self, messages: u32) {
        lock(&self.figures).ready_messages = messages.into();
    }

    /// Changes the count of messages that this dispatcher holds.
    pub(super) fn change_held(&self, change: impl FnOnce(u64) -> u64) {
        let mut figures = lock(&self.figures);
        figures.held_messages = change(figures.held_messages);
    }

    pub(super) fn note_pack_size(&self, records: usize, messages: usize) {
        lock(&self.figures).records_per_message = records as f64 / messages.max(1) as f64;
    }

    pub(super) fn wrote(&self, records: usize) {
        self.written.fetch_add(records as u64, Ordering::Relaxed);
    }

    /// Only the start of a failure is logged; the snapshot has its latest cause.
    pub(super) fn failed(&self, cause: impl ToString) {
        let (cause, failure) = (cause.to_string(), &mut lock(&self.figures).failure);
        if failure.is_none() {
            tracing::warn!(queue = self.queue, "archive records wait in the broker: {cause}");
        }
        let since = failure.take().map_or_else(Time::now, |(since, _)| since);
        *failure = Some((since, cause));
    }

    pub(super) fn recovered(&self) {
        if lock(&self.figures).failure.take().is_some() {
            tracing::info!(queue = self.queue, "the archive works again");
        }
    }
}
