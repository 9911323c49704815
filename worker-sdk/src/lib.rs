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

mod board;
mod context;
mod deliveries;
mod error;
mod failure;
mod handlers;
mod presence;
mod reporter;
mod session;
mod shutdown;
mod slot;
mod testing;
mod worker;

pub use bytes::Bytes;
pub use context::Context;
pub use error::Error;
pub use failure::{Failure, FailureKind};
pub use handlers::Output;
pub use shutdown::shutdown_signal;
pub use tds_wire::{
    Headers, Priority, Task,
    amqp::{BrokerUrls, Error as BrokerError, ToBrokerUrls},
    record::Uid,
};
pub use worker::Worker;
