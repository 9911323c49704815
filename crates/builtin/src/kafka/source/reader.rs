//! Reads a topic, a batch at a time.
//!
//! A record's offset is stored only once RabbitMQ has confirmed it and every record read before
//! it. That stays true whoever has the partition by then, so a rebalance needs no handling: at
//! worst the next reader submits some records again.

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
        for (submission, is_confirmed) in batch.iter().zip(confirmed) {
            if !is_confirmed {
                submitter.send_until_stored(submission).await;
            }
            store_offset(&consumer, source, submission);
        }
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

fn store_offset(consumer: &Consumer, source: &KafkaSource, submission: &Submission) {
    let mut offsets = TopicPartitionList::new();
    let next = Offset::Offset(submission.offset + 1);
    let stored = offsets
        .add_partition_offset(&source.topic, submission.partition, next)
        .and_then(|()| consumer.store_offsets(&offsets));
    if let Err(error) = stored {
        tracing::debug!(%error, "the partition has gone to another dispatcher");
    }
}
