//! Counting what happens in one pool.

mod figures;
mod histogram;
mod recent;
mod record;
mod roster;
mod wanted;

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use tds_wire::status::{Observation, PoolStatus};

pub(crate) use self::{
    histogram::Histogram,
    record::{Decisions, DomainRecord, PoolRecord},
    roster::{OTHER, Roster},
    wanted::DRAIN_SECS,
};
use crate::{lock, results::SentResults};

/// Held by a pool's owner. Dropping it withdraws the pool's series.
pub struct PoolMeter {
    pub(crate) record: Arc<Mutex<PoolRecord>>,
    pub(crate) sent: Arc<Mutex<SentResults>>,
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

    /// A [`PoolReport`](crate::report::PoolReport), for `Reply::answers`.
    pub fn report(&self, status: PoolStatus) -> serde_json::Value {
        let report = lock(&self.record).answer(status, Instant::now());
        serde_json::json!(report)
    }
}
