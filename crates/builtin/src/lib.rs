//! The built-in `http` and `kafka` tasks of tds, and Kafka topics as a source of tasks.
//!
//! Everything about Kafka needs the cargo feature `kafka`.

mod error;
mod http;
mod input;
#[cfg_attr(not(feature = "kafka"), path = "without_kafka.rs")]
mod kafka;
mod runner;
mod worker;

pub use error::Error;
pub use http::check_response;
#[cfg(feature = "kafka")]
pub use kafka::submission_of;
pub use kafka::{KafkaSources, check_kafka_sources};
pub use runner::{check_builtins, check_input};
pub use worker::BuiltinWorker;
