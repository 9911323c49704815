//! Reads a topic, a batch at a time.
//!
//! A record's offset is stored only once RabbitMQ has confirmed it and every record read before
//! it. That stays true whoever has the partition by then, so a rebalance needs no handling: at
//! worst the next reader submits some records again.

use std::collections::BTreeMap;

use futures::FutureExt;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer as _,
    error::{KafkaError, KafkaResult},
};
use tds_config::KafkaSource;
use tds_wire::BrokerUrls;
use tokio_util::sync::CancellationToken;

use super::{submission::Submission, submitter::Submitter};
use crate::kafka::client::{self, Consumer};

/// The more there are, the more of them share a domain, and so a message.
const BATCH_RECORDS: usize = 4000;
const BATCH_BYTES: usize = 8 << 20;

/// Ends at `stop`, or with an error after which the consumer is of no more use.
pub(super) async fn run(
    source: &KafkaSource,
    urls: &BrokerUrls,
    stop: &CancellationToken,
) -> KafkaResult<()> {
    let consumer = client::consumer(source)?;
    consumer.subscribe(&[&source.topic])?;
    tracing::info!(group = source.consumer_group, "reading a Kafka topic");
    let mut submitter = Submitter::new(source, urls);
    while !stop.is_cancelled()
        && let Some(batch) = stop.run_until_cancelled(next_batch(&consumer, source)).await
    {
        let batch = batch?;
        let confirmed = submitter.try_all(&batch).await;
        let mut stored = 0;
        for (place, _) in confirmed.iter().enumerate().filter(|(_, is_confirmed)| !**is_confirmed) {
            store_offsets(&consumer, source, &batch[stored..place]);
            stored = place;
            submitter.send_until_stored(&batch[place]).await;
        }
        store_offsets(&consumer, source, &batch[stored..]);
    }
    consumer.close().await;
    Ok(())
}

/// Waits for one record, and adds those that have already arrived.
async fn next_batch(consumer: &Consumer, source: &KafkaSource) -> KafkaResult<Vec<Submission>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
        let next = match batch.is_empty() {
            true => Some(consumer.recv().await),
            false => consumer.recv().now_or_never(),
        };
        match next {
            None => break,
            Some(Ok(record)) => {
                bytes += batch.push_mut(Submission::of(&record, source)).message.size();
            }
            Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => return Err(fatal),
            Some(Err(error)) => tracing::warn!(%error, "cannot read the topic for now"),
        }
    }
    Ok(batch)
}

/// Stores for each partition the offset after its last record among these.
fn store_offsets(consumer: &Consumer, source: &KafkaSource, confirmed: &[Submission]) {
    let mut last = BTreeMap::new();
    last.extend(confirmed.iter().map(|record| (record.partition, record.offset)));
    let stored = last.into_iter().map(|(partition, offset)| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&source.topic, partition, Offset::Offset(offset + 1))?;
        consumer.store_offsets(&offsets)
    });
    for error in stored.filter_map(Result::err) {
        tracing::debug!(%error, "the partition has gone to another dispatcher");
    }
}
