//! `[[queue_sources]]` and `[[kafka_sources]]`.

use tds_wire::Name;

use crate::Options;

/// A Kafka topic whose records become tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaSource {
    pub pool: Name,
    /// Bootstrap servers. Never empty.
    pub servers: Vec<String>,
    pub topic: String,
    pub consumer_group: String,
    pub domain: DomainFrom,
    pub results_topic: Option<String>,
    pub options: Options,
}

/// Where the domain of a Kafka record comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DomainFrom {
    Key,
    Header(String),
    Constant(Name),
}
