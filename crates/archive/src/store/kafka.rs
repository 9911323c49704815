//! A Kafka topic, with one message for each record.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::{
    ClientConfig,
    producer::{FutureProducer, FutureRecord},
};
use tds_config::Options;

use super::{Chunk, Redactor};
use crate::{Error, Result, record::RecordLine};

const MESSAGES_IN_FLIGHT: usize = 1000;
const WAIT_FOR_ROOM: Duration = Duration::from_secs(10);

pub(crate) struct Topic {
    producer: FutureProducer,
    name: String,
    redactor: Redactor,
}

impl Topic {
    /// `address` is `HOST:PORT[,HOST:PORT…]/TOPIC`.
    pub(super) fn open(uri: &str, address: &str, options: &Options) -> Result<Self> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let (servers, name) = address
            .split_once('/')
            .filter(|(_, name)| !name.is_empty() && name.bytes().all(is_legal))
            .ok_or_else(|| Error::setup(uri, "write kafka://HOST:PORT/TOPIC"))?;
        let mut config = ClientConfig::new();
        config
            .set("compression.type", "lz4")
            .set("message.timeout.ms", "10000")
            // The topic's own limit is the one that counts.
            .set("message.max.bytes", (64 << 20).to_string())
            .extend(options.0.clone());
        // Idempotence implies `acks=all`, and refuses an option that would weaken it.
        config.set("bootstrap.servers", servers).set("enable.idempotence", "true");
        let redactor = Redactor::new(uri, options);
        let producer = config.create().map_err(|error| redactor.setup(&error))?;
        Ok(Self { producer, name: name.to_owned(), redactor })
    }

    async fn send(&self, chunk: &Chunk, line: RecordLine<'_>) -> Result<()> {
        let key = format!("{}/{}/{}", chunk.kind.as_str(), chunk.domain, line.key.uid);
        let message = FutureRecord::to(&self.name).key(&key).payload(line.json);
        let delivery = self.producer.send(message, WAIT_FOR_ROOM).await;
        delivery.map(drop).map_err(|(error, _)| self.redactor.failure(&error))
    }

    pub(crate) async fn write(&self, chunk: &Chunk) -> Result<()> {
        let lines = stream::iter(Vec::from_iter(chunk.lines.iter())).map(Ok);
        lines.try_for_each_concurrent(MESSAGES_IN_FLIGHT, |line| self.send(chunk, line)).await
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, Consumer},
        mocking::MockCluster,
    };
    use tds_config::ArchiveKind;

    use super::*;
    use crate::{
        Time,
        record::{Lines, RecordWriter, tests::finished},
        store::{self, Store},
    };

    #[tokio::test]
    async fn a_write_succeeds_only_once_kafka_has_the_record() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("audit", 1, 1).unwrap();
        let uri = format!("kafka://{}/audit", cluster.bootstrap_servers());
        let open = |options: &Options| match store::open(&uri, options).unwrap() {
            Store::Topic(topic) => topic,
            Store::Bucket(_) => panic!("{uri} is a topic"),
        };
        let (kind, domain) = (ArchiveKind::History, "acme".parse().unwrap());
        let mut writer = RecordWriter::new(kind);
        let line = writer.line(&finished(7, "job", Time::now()));
        let chunk = Chunk { kind, domain, lines: Lines::from_iter([line]).into() };

        cluster.broker_down(1).unwrap();
        let impatient = Options([("message.timeout.ms".into(), "200".into())].into());
        assert!(open(&impatient).write(&chunk).await.is_err());
        cluster.broker_up(1).unwrap();
        open(&Options::default()).write(&chunk).await.unwrap();

        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .set("group.id", "reader")
            .create()
            .unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset("audit", 0, Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let message = consumer.poll(Duration::from_mins(1)).unwrap().unwrap();
        assert_eq!(message.key(), Some(format!("history/acme/{}", line.key.uid).as_bytes()));
        assert_eq!(message.payload(), Some(line.json));
    }

    #[test]
    fn an_option_cannot_weaken_the_acknowledgement() {
        let options = Options([("acks".into(), "0".into())].into());
        let error = store::open("kafka://127.0.0.1:9/audit", &options).err().unwrap();
        assert!(error.to_string().contains("acks"), "{error}");
    }
}
