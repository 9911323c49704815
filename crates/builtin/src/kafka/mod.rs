//! The `kafka` task, and `[[kafka_sources]]`.

mod client;
mod producer;
mod record;
mod source;
mod task;

pub use source::{KafkaSources, check_kafka_sources, submission::submission_of};
pub(crate) use task::{KafkaTask, check_input};
