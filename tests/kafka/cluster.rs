//! A mock cluster, written and read with `kcat`.

use std::{ffi::OsStr, process::Command};

use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    mocking::MockCluster,
    producer::DefaultProducerContext,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};
use serde_json::Value;

use crate::support::{DEADLINE, Process, tools};

pub(super) struct Kafka {
    pub(super) mock: MockCluster<'static, DefaultProducerContext>,
    pub(super) server: String,
}

impl Kafka {
    /// Each topic comes with its number of partitions.
    pub(super) fn with_topics(topics: &[(&str, i32)]) -> Self {
        let mock = MockCluster::new(1).unwrap();
        for &(topic, partitions) in topics {
            mock.create_topic(topic, partitions, 1).unwrap();
        }
        Self { server: mock.bootstrap_servers(), mock }
    }

    /// Gives that answer to so many of the next batches.
    pub(super) fn refuse_as_too_large(&self, batches: usize) {
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
        self.mock.request_errors(RDKafkaApiKey::Produce, &vec![refusal; batches]);
    }

    /// Writes a record for each line, which is `key=value` or only a value.
    pub(super) async fn produce(&self, topic: &str, arguments: &[impl AsRef<OsStr>], lines: &str) {
        let mut kcat = self.kcat(topic);
        kcat.args(["-P", "-K", "="]).args(arguments);
        Process::spawn_with_stdin(&mut kcat, lines.as_bytes()).wait().await.success();
    }

    /// Waits for the first `count` records. Each has `key`, `payload` and `headers`.
    pub(super) async fn records(&self, topic: &str, count: usize) -> Vec<Value> {
        let mut kcat = self.kcat(topic);
        kcat.args(["-C", "-J", "-o", "beginning", "-c", &count.to_string()]);
        Process::spawn(&mut kcat).wait().await.json_lines()
    }

    /// The committed offset of each partition; 0 if there is none.
    pub(super) async fn committed(&self, group: &str, topic: &str, partitions: i32) -> Vec<i64> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.server).set("group.id", group);
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition_range(topic, 0, partitions - 1);
        let ask = move || config.create::<BaseConsumer>()?.committed_offsets(wanted, DEADLINE);
        let found = tokio::task::spawn_blocking(ask).await.unwrap().unwrap();
        let number = |offset| if let Offset::Offset(number) = offset { number } else { 0 };
        found.elements().iter().map(|partition| number(partition.offset())).collect()
    }

    fn kcat(&self, topic: &str) -> Command {
        let mut kcat = tools::kcat();
        kcat.args(["-b", &self.server, "-t", topic]);
        kcat
    }
}

/// `kcat` lists a record's headers as name, value, name, value.
pub(super) fn header<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    let pair = record["headers"].as_array()?.chunks(2).find(|pair| pair[0] == name)?;
    pair[1].as_str()
}
