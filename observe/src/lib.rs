//! What operators see of tds: metrics, the diagnosis of each pool, the HTTP API and the web page.
//!
//! A dispatcher feeds an [`Observer`]. Nothing here runs on a timer: rates, verdicts and the depth
//! of result queues are worked out when someone asks.

mod diagnosis;
mod http;
mod meter;
mod metrics;
mod observer;
mod overview;
mod peers;
pub mod report;
mod results;
pub mod words;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use meter::PoolMeter;
pub use observer::{Observer, unix_ms};
pub use overview::Surveyor;

/// Figures that a panic left half updated are still worth showing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
