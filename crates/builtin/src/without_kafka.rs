//! Stands in for the module `kafka` in a build without that feature, and refuses whatever needs it.

use tds_config::{Config, KafkaBuiltin};
use tds_wire::{BrokerUrls, Name};
use tds_worker::{Failure, Output};

use crate::Error;

fn missing(place: String) -> Error {
    let problem = "this tds was built without Kafka; build it with the cargo feature \"kafka\"";
    Error::Setting { place, problem: problem.into() }
}

pub(crate) enum KafkaTask {}

impl KafkaTask {
    pub(crate) fn new(pool: &Name, _: &KafkaBuiltin) -> Result<Self, Error> {
        Err(missing(format!("pools.{pool}.builtin")))
    }

    pub(crate) async fn run(&self, _: &[u8]) -> Result<Output, Failure> {
        match *self {}
    }
}

pub(crate) fn check_input(_: &[u8], _: &KafkaBuiltin) -> Result<(), Failure> {
    Err(Failure::permanent(missing("builtin".into())))
}

pub fn check_kafka_sources(config: &Config) -> Result<(), Error> {
    if config.kafka_sources.is_empty() { Ok(()) } else { Err(missing("kafka_sources".into())) }
}

pub struct KafkaSources;

impl KafkaSources {
    pub fn new(_: BrokerUrls) -> Self {
        Self
    }

    pub fn follow(&mut self, _: &Config) {}

    pub async fn stop(self) {}
}
