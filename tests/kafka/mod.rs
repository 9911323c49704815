//! Kafka sources and the built-in `kafka` task, on librdkafka's mock cluster.

mod cluster;
mod source;
mod task;
