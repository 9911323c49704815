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

#![warn(missing_docs)]

mod client;
mod domain;
mod error;
mod finished;
mod handle;
mod listener;
mod outbox;
mod request;
mod result_queues;
mod sender;
mod stream;

pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use domain::Domain;
pub use error::{Error, Result};
pub use finished::Finished;
pub use handle::{Handle, Receipt};
pub use request::Request;
pub use stream::{Received, Results};
pub use tds_wire::{
    Priority, Task,
    amqp::{BrokerUrls, Error as BrokerError, ToBrokerUrls},
    record::{Status, Uid},
};

/// No code here panics halfway through a change, so a poisoned lock still guards good state.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
