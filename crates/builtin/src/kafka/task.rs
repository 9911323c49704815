//! The `kafka` task: it completes once Kafka has acknowledged its record.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use rdkafka::{error::KafkaResult, producer::FutureRecord};
use tds_config::KafkaBuiltin;
use tds_wire::Name;
use tds_worker::{Failure, Output};

use super::{client, producer::Producer, record::Record};
use crate::Error;

/// Each has threads of its own, and tenants choose the lists of servers.
const MAX_PRODUCERS: usize = 8;

pub(crate) struct KafkaTask {
    settings: KafkaBuiltin,
    /// Each is kept with its servers, and the one used last comes first.
    producers: Mutex<VecDeque<(Vec<String>, Arc<Producer>)>>,
}

impl KafkaTask {
    pub(crate) fn new(pool: &Name, settings: &KafkaBuiltin) -> Result<Self, Error> {
        let table = format!("pools.{pool}.builtin");
        client::check_options(&table, &settings.options)?;
        client::check_producer(&table, &settings.options, settings.max_timeout)?;
        Ok(Self { settings: settings.clone(), producers: Mutex::default() })
    }

    pub(crate) async fn run(&self, input: &[u8]) -> Result<Output, Failure> {
        let Record { servers, topic, key, value, headers } = Record::read(input, &self.settings)?;
        let producer = self.producer(servers)?;
        let record = || {
            FutureRecord::to(&topic)
                .key(&key[..])
                .payload(value.as_bytes())
                .headers(headers.clone())
        };
        match producer.send(record).await {
            Ok(()) => Ok(Output::json("{}")),
            Err(error) if client::is_bad_record(&error) => Err(Failure::permanent(error)),
            Err(error) => Err(Failure::retry(error)),
        }
    }

    fn producer(&self, servers: Vec<String>) -> KafkaResult<Arc<Producer>> {
        let mut producers = self.producers.lock().unwrap_or_else(PoisonError::into_inner);
        let place = producers.iter().position(|(known, _)| *known == servers);
        let producer = match place.and_then(|place| producers.remove(place)) {
            Some((_, producer)) if !producer.is_broken() => producer,
            _ => {
                let KafkaBuiltin { options, max_timeout, .. } = &self.settings;
                Arc::new(Producer::new(&servers, options, *max_timeout)?)
            }
        };
        producers.push_front((servers, producer.clone()));
        producers.truncate(MAX_PRODUCERS);
        Ok(producer)
    }
}

pub(crate) fn check_input(input: &[u8], settings: &KafkaBuiltin) -> Result<(), Failure> {
    Record::read(input, settings).map(drop)
}
