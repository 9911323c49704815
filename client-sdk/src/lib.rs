//! Submit tasks to tds and receive their results.
//!
//! ```no_run
//! use tds_client::{Client, Task};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Resize {
//!     url: String,
//!     width: u32,
//! }
//!
//! impl Task for Resize {
//!     const POOL: &str = "images";
//!     type Output = String;
//! }
//!
//! # async fn example() -> Result<(), tds_client::Error> {
//! let client = Client::connect("amqp://guest:guest@127.0.0.1:5672/%2f", "web").await?;
//! let task = Resize { url: "https://example.com/cat.png".into(), width: 64 };
//! let handle = client.domain("acme")?.submit(&task).await?;
//! println!("{}", handle.result().await?);
//! # Ok(()) }
//! ```
//!
//! Every way to submit returns once the broker has the tasks safe. They differ in the result:
//!
//! | Method | The result |
//! | --- | --- |
//! | [`Domain::submit`] | comes to a [`Handle`] in this process |
//! | [`Domain::submit_for_stream`] | waits in the broker for [`Client::results`], in any process |
//! | [`Domain::send`] | is never made |
//!
//! Any process can also find a task by its id, with [`Domain::task`].
//!
//! [`testing`] gives an application's tests a broker and a dispatcher.

#![warn(missing_docs)]

mod client;
mod domain;
mod error;
mod finished;
mod listener;
mod lookup;
mod operator;
mod outbox;
mod output;
mod receipt;
mod request;
mod result_queues;
mod sender;
mod shared;
mod stream;
mod template;
pub mod testing;
#[cfg(feature = "opentelemetry")]
mod trace;
mod waiters;

pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use domain::{Domain, Handle};
pub use error::{Error, Result};
pub use finished::Finished;
pub use lookup::TaskRef;
pub use operator::{Operator, OperatorError};
pub use receipt::Receipt;
pub use request::Request;
pub use stream::{Received, Results};
pub use tds_amqp::Error as BrokerError;
pub use tds_wire::{
    BrokerUrls, Headers, Priority, Task, ToBrokerUrls,
    lookup::{AttemptInfo, Moment, Started, TaskInfo, TaskList, Which},
    record::{Status, Uid},
    status::WaitReason,
    stored::{
        Changed, DomainChange, DomainReport, ListedSchedule, Page, ScheduleDefinition,
        ScheduleFilter,
    },
};

/// No code here panics halfway through a change, so a poisoned lock still guards good state.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
