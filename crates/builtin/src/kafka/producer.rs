//! Writes records so that each gets a verdict of its own.

use std::{sync::OnceLock, time::Duration};

use rdkafka::{
    ClientConfig,
    error::KafkaResult,
    producer::{FutureRecord, Producer as _},
};
use tds_config::Options;

use super::client::{self, RawProducer};

pub(super) struct Producer {
    config: ClientConfig,
    timeout: Duration,
    batching: RawProducer,
    /// Sends one record at a time. It is made when a batch is first refused.
    single: OnceLock<RawProducer>,
}

impl Producer {
    /// A record that is not acknowledged within `timeout` fails.
    pub(super) fn new(
        servers: &[String],
        options: &Options,
        timeout: Duration,
    ) -> KafkaResult<Self> {
        let config = client::producer_config(servers, options, timeout);
        Ok(Self { batching: client::producer(&config)?, config, timeout, single: OnceLock::new() })
    }

    /// Kafka refuses a whole batch for its size or for one bad record, which may be another
    /// tenant's. So a refused record is sent again, alone.
    pub(super) async fn send<'a>(
        &self,
        record: impl Fn() -> FutureRecord<'a, [u8], [u8]>,
    ) -> KafkaResult<()> {
        let mut sent = self.batching.send(record(), self.timeout).await;
        if sent.as_ref().is_err_and(|(error, _)| client::is_bad_record(error)) {
            sent = self.single()?.send(record(), self.timeout).await;
        }
        sent.map(drop).map_err(|(error, _)| error)
    }

    fn single(&self) -> KafkaResult<&RawProducer> {
        if let Some(single) = self.single.get() {
            return Ok(single);
        }
        let single = client::producer(self.config.clone().set("batch.num.messages", "1"))?;
        Ok(self.single.get_or_init(|| single))
    }

    /// Whether it has failed for good, and must be replaced.
    pub(super) fn is_broken(&self) -> bool {
        let mut both = [&self.batching].into_iter().chain(self.single.get());
        both.any(|producer| producer.client().fatal_error().is_some())
    }
}
