//! What operators see of tds: metrics, the diagnosis of each pool, the HTTP API and the web page.
//!
//! A dispatcher feeds an [`Observer`]. Nothing here runs on a timer: rates, verdicts and the depth
//! of result queues are worked out when someone asks.

mod busiest;
mod diagnosis;
pub mod http;
mod meter;
mod metrics;
mod observer;
mod overview;
mod overview_cache;
mod problems;
mod results;
pub mod words;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{SystemTime, UNIX_EPOCH},
};

pub use meter::PoolMeter;
pub use observer::Observer;
pub use overview::OverviewReader;
pub use tds_wire::report;

/// Figures that a panic left half updated are still worth showing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The time now, in milliseconds since the Unix epoch.
pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
