//! What operators see of tds: metrics, the diagnosis of each pool, the HTTP API and the web page.

mod http;
mod observer;

pub use observer::{Observer, PoolMeter};
