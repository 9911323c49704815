//! What a dispatcher tells about itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::{Duration, Instant},
};

use tds_wire::Name;

use crate::{
    PoolMeter, lock,
    meter::{PoolCounters, UsageTable},
    problems::policy_problems,
    report::{ProcessAnswer, ProcessReport, StoreHealth},
    results::ResultsByQueue,
    unix_ms,
    words::counted,
};

const ADVICE_LASTS: Duration = Duration::from_secs(600);
const MAX_PASSING_ADVICE: usize = 20;

/// Each dispatcher has one. Clones share it.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    process: Mutex<ProcessReport>,
    /// Each piece of advice is kept with the time at which it was given, so that it can lapse.
    passing_advice: Mutex<BTreeMap<String, Instant>>,
    pools: Mutex<BTreeMap<Name, Weak<Mutex<PoolCounters>>>>,
    sent: Arc<Mutex<ResultsByQueue>>,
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
            passing_advice: Mutex::default(),
            pools: Mutex::default(),
            sent: Arc::default(),
        }))
    }

    pub fn set_ready(&self, ready: bool) {
        lock(&self.0.process).ready = ready;
    }

    /// While there are harmful ones, the dispatcher is not ready.
    pub fn set_policies(&self, harmful: Vec<String>, advice: Vec<String>) {
        let mut process = lock(&self.0.process);
        (process.harmful_policies, process.advice) = (harmful, advice);
    }

    /// Counts a message that a policy has made the broker drop.
    pub fn count_rescued(&self) {
        lock(&self.0.process).rescued += 1;
    }

    /// The advice lapses, because it is about a mistake that tds has made up for and cannot see the
    /// end of.
    pub fn advise_for_a_while(&self, advice: String) {
        let mut all = self.passing_advice();
        if all.len() < MAX_PASSING_ADVICE {
            all.insert(advice, Instant::now());
        }
    }

    fn passing_advice(&self) -> MutexGuard<'_, BTreeMap<String, Instant>> {
        let mut all = lock(&self.0.passing_advice);
        all.retain(|_, given| given.elapsed() < ADVICE_LASTS);
        all
    }

    /// For each pool that it owns, the tasks that have lately gone missing from the lanes.
    pub fn missing_tasks(&self) -> BTreeMap<Name, u64> {
        self.of_each_pool(PoolCounters::missing_tasks)
    }

    pub(crate) fn usage_tables(&self) -> BTreeMap<Name, Arc<Mutex<UsageTable>>> {
        self.of_each_pool(|counters| Some(counters.usage.clone()))
    }

    fn of_each_pool<T>(&self, read: impl Fn(&PoolCounters) -> Option<T>) -> BTreeMap<Name, T> {
        let pools = lock(&self.0.pools).clone();
        let read = |record: Weak<Mutex<PoolCounters>>| read(&lock(&*record.upgrade()?));
        pools.into_iter().filter_map(|(pool, record)| Some((pool, read(record)?))).collect()
    }

    /// `None` if it is ready.
    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let process = self.process();
        if process.harmful_policies.is_empty() {
            return (!process.ready).then(|| "tasks cannot be submitted yet".into());
        }
        let mut causes = policy_problems(&[process]);
        let losses = self.missing_tasks().into_iter().filter(|(_, tasks)| *tasks > 0);
        causes.extend(
            losses.map(|(pool, tasks)| {
                format!("The pool {pool} has lost {}.", counted(tasks, "task"))
            }),
        );
        Some(causes.join("\n"))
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

    pub fn set_archive(&self, stores: Vec<StoreHealth>) {
        lock(&self.0.process).archive = stores;
    }

    /// Counts tasks that were rejected for naming no usable pool.
    pub fn count_unrouted(&self, tasks: u64) {
        lock(&self.0.process).unrouted += tasks;
    }

    /// Counts one message of results that no pool has sent.
    pub fn count_results_sent(&self, queue: &str, tasks: u64) {
        lock(&self.0.sent).count(queue, tasks, 1, Instant::now());
    }

    /// The result queues that it keeps figures for.
    pub fn result_queues(&self) -> BTreeSet<String> {
        lock(&self.0.sent).queues()
    }

    /// Adds one that was sent results before this dispatcher started.
    pub fn know_result_queue(&self, queue: &str) {
        lock(&self.0.sent).count(queue, 0, 0, Instant::now());
    }

    /// Returns once a result has gone to a queue that was not known at the last return.
    pub async fn new_result_queue(&self) {
        let new_queue = lock(&self.0.sent).new_queue.clone();
        new_queue.notified().await;
    }

    /// The pool's series appear with the meter's first update, and go when it is dropped.
    pub fn own(&self, pool: &Name) -> PoolMeter {
        let owner = lock(&self.0.process).dispatcher.clone();
        let record = Arc::new(Mutex::new(PoolCounters::new(owner, Instant::now())));
        let mut pools = lock(&self.0.pools);
        pools.retain(|_, record| record.strong_count() > 0);
        pools.insert(pool.clone(), Arc::downgrade(&record));
        PoolMeter { record, sent: self.0.sent.clone() }
    }

    /// Its own part of the reply to `Command::Status`.
    pub fn answer(&self) -> ProcessAnswer {
        ProcessAnswer { process: self.process(), results_sent: lock(&self.0.sent).totals() }
    }

    pub(crate) fn process(&self) -> ProcessReport {
        let mut process = lock(&self.0.process).clone();
        process.ready &= process.harmful_policies.is_empty();
        process.advice.extend(self.passing_advice().keys().cloned());
        process
    }

    /// Copies the counters one pool at a time, so that a slow reader never holds up a pool.
    pub(crate) fn owned_pools(&self) -> impl Iterator<Item = PoolCounters> + use<> {
        let pools: Vec<_> = lock(&self.0.pools).values().cloned().collect();
        pools.into_iter().filter_map(|record| record.upgrade()).map(|record| lock(&record).clone())
    }
}
