//! What the system tests share. Every helper panics on failure and waits with a deadline.
//!
//! ```ignore
//! let system = System::new().await;
//! let _dispatcher = system.serve("").await;
//! let mut client = system.client("web").await;
//! client.submit(Task::new("acme.echo.default", "hello")).await;
//! system.worker("echo", 1).await.next().await.complete("HELLO").await;
//! assert_eq!(client.result().await.text(), "HELLO");
//! ```

mod amqp;
mod client;
mod dispatcher;
mod examples;
mod lingering;
mod metrics;
mod process;
mod starts;
mod system;
pub(crate) mod tools;
mod wait;
mod worker;

pub(crate) use amqp::{Amqp, Message, text};
pub(crate) use client::{PlainClient, Task, TaskResult};
pub(crate) use dispatcher::{Dispatcher, http_get};
pub(crate) use metrics::Metrics;
pub(crate) use nix::sys::signal::Signal;
pub(crate) use process::{Output, Process};
pub(crate) use starts::{Start, Starts, arrived, most_at_once, naps};
pub(crate) use system::System;
pub(crate) use wait::{
    DEADLINE, eventually, eventually_some, holds_for, poll, within, within_deadline,
};
pub(crate) use worker::{Attempt, Outcome, PlainWorker, RunningWorker};
