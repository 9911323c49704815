//! Sets librdkafka's clients up from the configuration's `options`.

use std::{ops::Deref, time::Duration};

use rdkafka::{
    ClientConfig, ClientContext, TopicPartitionList,
    consumer::{ConsumerContext, StreamConsumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::FutureProducer,
    types::RDKafkaConfRes,
};
use tds_config::{KafkaSource, Options};

use crate::Error;

/// tds's guarantees rest on these, under each name that librdkafka has for them.
const RESERVED_OPTIONS: [&str; 11] = [
    "acks",
    "bootstrap.servers",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "group.id",
    "message.timeout.ms",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

pub(super) type Producer = Client<FutureProducer<Log>>;
pub(super) type Consumer = Client<StreamConsumer<Log>>;

/// Says which key librdkafka refuses. Its own message would quote the value.
pub(super) fn check_options(table: &str, options: &Options) -> Result<(), Error> {
    for (key, value) in options.iter() {
        let problem = match ClientConfig::new().set(key, value).create_native_config() {
            _ if RESERVED_OPTIONS.contains(&key.trim_start_matches("topic.")) => {
                "is set by tds itself: remove it"
            }
            Ok(_) => continue,
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                "is not a property of librdkafka"
            }
            Err(_) => "has a value that this build of librdkafka does not take",
        };
        let place = format!("{table}.options.{key:?}");
        return Err(Error::Setting { place, problem: problem.into() });
    }
    Ok(())
}

/// A record that is not acknowledged within `timeout` fails.
pub(super) fn producer(
    servers: &[String],
    options: &Options,
    timeout: Duration,
) -> KafkaResult<Producer> {
    // Java's partitioner, so that a key goes where Conductor would have put it.
    let mut config = configure(servers, &[("partitioner", "murmur2_random")], options);
    config.set("acks", "all").set("message.timeout.ms", timeout.as_millis().to_string());
    config.create_with_context(Log).map(Client::new)
}

/// It commits the offsets that it is told to store, and no others.
pub(super) fn consumer(source: &KafkaSource) -> KafkaResult<Consumer> {
    let defaults = [
        ("auto.commit.interval.ms", "200"),
        ("auto.offset.reset", "earliest"),
        ("max.poll.interval.ms", "60000"),
        ("session.timeout.ms", "10000"),
        ("topic.metadata.refresh.interval.ms", "10000"),
    ];
    configure(&source.servers, &defaults, &source.options)
        .set("group.id", &source.consumer_group)
        .set("enable.auto.commit", "true")
        .set("enable.auto.offset.store", "false")
        .create_with_context(Log)
        .map(Client::new)
}

fn configure(servers: &[String], defaults: &[(&str, &str)], options: &Options) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("client.id", "tds").set("bootstrap.servers", servers.join(","));
    config.extend(defaults.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    config.extend(options.0.clone());
    config
}

/// Whether Kafka refuses this very record, so that sending it again cannot help.
pub(super) fn is_bad_record(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    let code = error.rdkafka_error_code();
    matches!(code, Some(InvalidRecord | MessageBatchTooLarge | MessageSizeTooLarge))
}

/// Closing a client waits for Kafka, so it happens on a thread that may block.
pub(super) struct Client<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Client<T> {
    fn new(client: T) -> Self {
        Self(Some(client))
    }

    pub(super) async fn close(mut self) {
        let client = self.0.take();
        let _ = tokio::task::spawn_blocking(|| drop(client)).await;
    }
}

impl<T: Send + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only closing takes the client")
    }
}

impl<T: Send + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        if let (Some(client), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(|| drop(client));
        }
    }
}

/// Why a connection or a login fails is told only here.
pub(super) struct Log;

impl ClientContext for Log {
    fn error(&self, _: KafkaError, reason: &str) {
        tracing::warn!(reason, "trouble with Kafka");
    }
}

impl ConsumerContext for Log {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result
            && error.rdkafka_error_code() != Some(RDKafkaErrorCode::NoOffset)
        {
            tracing::warn!(%error, "could not commit Kafka offsets; records may be read again");
        }
    }
}
