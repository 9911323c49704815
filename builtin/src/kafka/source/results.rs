//! Passes the results of a source's tasks on to its `results_topic`.
//!
//! They wait in a durable queue, which they leave once Kafka has acknowledged them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use rdkafka::{
    error::KafkaResult,
    message::{Header, OwnedHeaders},
    producer::{FutureRecord, Producer as _},
};
use ring::digest::{SHA256, digest};
use tds_config::KafkaSource;
use tds_wire::{
    Delivery,
    amqp::{self, Backoff, BrokerUrls, Channel, Connection},
    header,
    record::{Status, TaskResult},
    topology::{self, Queue},
};
use tokio_util::sync::CancellationToken;

use super::{Fault, submission::ID};
use crate::kafka::client::{self, Producer};

const PREFETCH: u16 = 200;
const DELIVERY_TIMEOUT: Duration = Duration::from_mins(1);
const OUTPUT_DROPPED: &str = "tds-output-dropped";

/// The same on every dispatcher, and through a change of servers or options. The three names
/// together are too long for a queue's, and may have dots.
pub(super) fn queue(source: &KafkaSource) -> Option<Queue> {
    source.results_topic.as_ref()?;
    let names = [source.pool.as_str(), &source.topic, &source.consumer_group].join("\n");
    let hash = u64::from_be_bytes(*digest(&SHA256, names.as_bytes()).as_ref().first_chunk()?);
    Some(topology::source_results(hash))
}

/// Ends at `stop`, or when RabbitMQ or the producer is lost.
pub(super) async fn relay(
    source: &KafkaSource,
    topic: &str,
    urls: &BrokerUrls,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let Some(queue) = queue(source) else { return Ok(()) };
    let producer = client::producer(&source.servers, &source.options, DELIVERY_TIMEOUT)?;
    let name = format!("tds Kafka source {} (results)", source.topic);
    let connection = Connection::open(urls, &name).await?;
    let channel = connection.channel().await?;
    channel.declare(&queue).await?;
    let deliveries = channel.consume(&queue.name, PREFETCH).await?;
    tracing::info!(queue = queue.name, results_topic = topic, "passing results on");

    let relay = Relay { producer, topic, channel };
    let deliveries = deliveries.take_until(stop.cancelled()).map_err(Fault::from);
    deliveries.try_for_each_concurrent(None, |delivery| relay.pass_on(delivery)).await?;
    if !stop.is_cancelled() {
        return Err(amqp::Error::Cancelled.into());
    }
    relay.channel.close_after_acks().await;
    connection.close().await;
    Ok(())
}

struct Relay<'a> {
    producer: Producer,
    topic: &'a str,
    channel: Channel,
}

impl Relay<'_> {
    async fn pass_on(&self, delivery: Delivery) -> Result<(), Fault> {
        let results = TaskResult::read(&delivery.message).unwrap_or_else(|error| {
            tracing::warn!(%error, "dropped a message that is no result");
            Vec::new()
        });
        for result in &results {
            self.insist(result).await?;
        }
        self.channel.ack(delivery.tag);
        Ok(())
    }

    async fn insist(&self, result: &TaskResult) -> KafkaResult<()> {
        let mut refusal = None;
        let mut backoff = Backoff::default();
        while let Err(error) = self.send(result, refusal.as_deref()).await {
            if self.producer.client().fatal_error().is_some() {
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
        let headers = [
            (ID, Some(result.id.as_str())),
            (header::STATUS, Some(&result.status)),
            (header::DOMAIN, Some(&result.domain)),
            (header::POOL, Some(&result.pool)),
            (header::UID, Some(&uid)),
            (header::ATTEMPT, Some(&attempt)),
            (header::ERROR, (!is_completed).then_some(&result.error)),
            (OUTPUT_DROPPED, refusal),
        ];
        let headers = (headers.into_iter().filter(|(_, value)| value.is_some()))
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
        let output: &[u8] = if refusal.is_some() { &[] } else { &result.output };
        let record = FutureRecord::to(self.topic).key(&result.id).payload(output).headers(headers);
        let sent = self.producer.send(record, DELIVERY_TIMEOUT).await;
        sent.map(drop).map_err(|(error, _)| error)
    }
}
