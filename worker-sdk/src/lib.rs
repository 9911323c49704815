//! Run tasks from tds.
//!
//! ```no_run
//! use tds_worker::{Task, Worker};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct WordCount {
//!     path: String,
//! }
//!
//! impl Task for WordCount {
//!     const POOL: &str = "texts";
//!     type Output = usize;
//! }
//!
//! # async fn example() -> Result<(), tds_worker::Error> {
//! Worker::new("amqp://guest:guest@127.0.0.1:5672/%2f")
//!     .slots(16)
//!     .handle(|task: WordCount, _cx| async move {
//!         // `?` retries by the pool's policy.
//!         let text = tokio::fs::read_to_string(&task.path).await?;
//!         Ok(text.split_whitespace().count())
//!     })
//!     .run()
//!     .await
//! # }
//! ```
//!
//! A task runs at least once, so write handlers that can be repeated. They share the runtime's
//! threads: move blocking or long CPU work to [`tokio::task::spawn_blocking`].

#![warn(missing_docs)]

mod attempt;
mod context;
mod error;
mod failure;
mod handlers;
mod prefetch;
mod reply;
mod session;
mod shutdown;
mod submitted;
mod task_table;
mod testing;
#[cfg(feature = "opentelemetry")]
mod trace;
mod worker;

pub use bytes::Bytes;
pub use context::Context;
pub use error::Error;
pub use failure::{Failure, FailureKind};
pub use reply::{Output, Reply};
#[doc(hidden)]
pub use session::{Attempt, Attempts};
pub use shutdown::shutdown_signal;
pub use tds_amqp::Error as BrokerError;
pub use tds_wire::{
    BrokerUrls, Headers, Priority, Task, ToBrokerUrls,
    record::{Hold, Uid},
};
pub use worker::Worker;

/// A handler never runs under a lock, so what a poisoned one guards is still whole.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
