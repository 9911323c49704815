//! Passes the results of a source's tasks on to its `results_topic`.
//!
//! They wait in a durable queue, which they leave once Kafka has acknowledged them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use rdkafka::{
    error::KafkaResult,
    message::{Header, OwnedHeaders},
    producer::FutureRecord,
};
use tds_amqp::{self as amqp, Backoff, Channel, Connection};
use tds_config::KafkaSource;
use tds_wire::{
    BrokerUrls, Delivery, Properties, header,
    record::{Status, TaskResult},
};
use tokio_util::sync::CancellationToken;

use super::{AnyError, CONTENT_TYPE, ID, TYPE, result_queue};
use crate::kafka::{client, producer::Producer};

const PREFETCH: u16 = 200;
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_mins(1);
const CONTENT_ENCODING: &str = "content-encoding";
const OUTPUT_DROPPED: &str = "tds-output-dropped";

/// Ends at `stop`, or when RabbitMQ or the producer is lost.
pub(super) async fn relay(
    source: &KafkaSource,
    topic: &str,
    urls: &BrokerUrls,
    stop: &CancellationToken,
) -> Result<(), AnyError> {
    let Some(queue) = result_queue(source) else { return Ok(()) };
    let producer = Producer::new(&source.servers, &source.options, DELIVERY_TIMEOUT)?;
    let name = format!("tds Kafka source {} (results)", source.topic);
    let connection = Connection::open(urls, &name).await?;
    let channel = connection.channel().await?;
    channel.declare(&queue).await?;
    let deliveries = channel.consume(&queue.name, PREFETCH).await?;
    tracing::info!(queue = queue.name, results_topic = topic, "passing results on");

    let relay = ResultRelay { producer, topic, channel };
    let deliveries = deliveries.take_until(stop.cancelled()).map_err(AnyError::from);
    deliveries.try_for_each_concurrent(None, |delivery| relay.pass_on(delivery)).await?;
    if !stop.is_cancelled() {
        return Err(amqp::Error::Cancelled.into());
    }
    relay.channel.close_after_acks().await;
    connection.close().await;
    Ok(())
}

struct ResultRelay<'a> {
    producer: Producer,
    topic: &'a str,
    channel: Channel,
}

impl ResultRelay<'_> {
    async fn pass_on(&self, delivery: Delivery) -> Result<(), AnyError> {
        let results = TaskResult::read(&delivery.message).unwrap_or_else(|error| {
            tracing::warn!(%error, "dropped a message that is no result");
            Vec::new()
        });
        for result in &results {
            self.send_until_stored(result).await?;
        }
        self.channel.ack(delivery.tag);
        Ok(())
    }

    async fn send_until_stored(&self, result: &TaskResult) -> KafkaResult<()> {
        let mut refusal = None;
        let mut backoff = Backoff::default();
        while let Err(error) = self.send(result, refusal.as_deref()).await {
            if self.producer.is_broken() {
                return Err(error);
            }
            tracing::warn!(%error, id = result.id, "Kafka has not taken a result yet");
            if client::is_bad_record(&error) {
                refusal = Some(error.to_string());
            }
            backoff.pause().await;
        }
        Ok(())
    }

    /// `refusal` says why the output has to be left out.
    async fn send(&self, result: &TaskResult, refusal: Option<&str>) -> KafkaResult<()> {
        let (uid, attempt) = (result.uid.to_string(), result.attempt.to_string());
        let is_completed = result.status == Status::Completed.as_str();
        let reply =
            if refusal.is_some() { Properties::default() } else { result.format().to_properties() };
        let own = reply.headers.0.keys().map(|name| (name.as_str(), reply.headers.bytes(name)));
        let headers = [
            (CONTENT_TYPE, reply.content_type.as_deref()),
            (CONTENT_ENCODING, reply.content_encoding.as_deref()),
            (TYPE, reply.kind.as_deref()),
            (ID, Some(result.id.as_str())),
            (header::STATUS, Some(&result.status)),
            (header::DOMAIN, Some(&result.domain)),
            (header::POOL, Some(&result.pool)),
            (header::UID, Some(&uid)),
            (header::ATTEMPT, Some(&attempt)),
            (header::ERROR, (!is_completed).then_some(&result.error)),
            (OUTPUT_DROPPED, refusal),
        ];
        let headers = headers.map(|(name, value)| (name, value.map(str::as_bytes)));
        let headers = (own.chain(headers).filter(|(_, value)| value.is_some()))
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
        let output: &[u8] = if refusal.is_some() { &[] } else { &result.output };
        let key = result.id.as_bytes();
        let record =
            || FutureRecord::to(self.topic).key(key).payload(output).headers(headers.clone());
        self.producer.send(record).await
    }
}
