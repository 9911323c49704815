//! Counting what happens in one pool.

mod counters;
mod figures;
mod histogram;
mod recent;
mod usage;
mod wanted;

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use tds_wire::{
    DomainName,
    status::{Observation, PoolStatus},
};

pub(crate) use self::{
    counters::{DomainCounters, LimiterDecisions, PoolCounters},
    histogram::Histogram,
    usage::UsageTable,
};
use crate::{
    lock,
    report::{PoolReport, UsageReport},
    results::ResultsByQueue,
};

/// Held by a pool's owner. Dropping it withdraws the pool's series.
pub struct PoolMeter {
    pub(crate) record: Arc<Mutex<PoolCounters>>,
    pub(crate) sent: Arc<Mutex<ResultsByQueue>>,
}

impl PoolMeter {
    pub fn record(&self, observations: &[Observation]) {
        let now = Instant::now();
        lock(&self.record).count(observations, now);
        let mut sent = None;
        for observation in observations {
            if let Observation::ResultsSent { queue, tasks, messages } = observation {
                sent.get_or_insert_with(|| lock(&self.sent)).count(queue, *tasks, *messages, now);
            }
        }
    }

    /// Call it about twice a second while the pool has work, and every few seconds otherwise.
    pub fn update(&self, status: PoolStatus) {
        lock(&self.record).update(status, Instant::now());
    }

    /// The answer to `Command::Status`.
    pub fn report(&self, status: PoolStatus) -> PoolReport {
        lock(&self.record).answer(status, Instant::now())
    }

    /// The answer to `Command::Usage`.
    pub fn usage(&self, from: u64, only: Option<&DomainName>) -> UsageReport {
        let record = lock(&self.record);
        let table = lock(&record.usage);
        only.map_or_else(|| table.page(from, UsageReport::PAGE), |domain| table.page_of(domain))
    }
}
