//! Sets librdkafka's clients up from the configuration's `options`.

use std::{ops::Deref, time::Duration};

use rdkafka::{
    ClientConfig, ClientContext, TopicPartitionList,
    config::FromClientConfig,
    consumer::{BaseConsumer, ConsumerContext, StreamConsumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseProducer, FutureProducer},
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

/// A topic's own limit is the one that counts, so librdkafka's is above any task or output.
const MAX_RECORD_BYTES: &str = "67108864";
/// An error does not show the value of an option that has one of these in its name.
const SECRET_WORDS: [&str; 5] = ["password", "passphrase", "secret", "key", "sasl.oauth"];

pub(super) type RawProducer = Client<FutureProducer<ErrorLogger>>;
pub(super) type Consumer = Client<StreamConsumer<ErrorLogger>>;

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

/// Fails if options that pass singly make no producer together.
pub(super) fn check_producer(
    table: &str,
    options: &Options,
    timeout: Duration,
) -> Result<(), Error> {
    check_together::<BaseProducer>(table, options, |options| producer_config(&[], options, timeout))
}

pub(super) fn check_consumer(table: &str, options: &Options) -> Result<(), Error> {
    check_together::<BaseConsumer>(table, options, |options| consumer_config(&[], options))
}

/// librdkafka checks options together only when it makes a client. This one has no servers, so it
/// connects to nothing.
fn check_together<C: FromClientConfig>(
    table: &str,
    options: &Options,
    config: impl Fn(&Options) -> ClientConfig,
) -> Result<(), Error> {
    // The machine that checks the configuration may not have the files that it names.
    let mut options = options.clone();
    options.0.retain(|key, _| !key.ends_with(".location"));
    let Err(error) = config(&options).create::<C>() else { return Ok(()) };
    let mut problem = match error {
        KafkaError::ClientCreation(reason) => {
            format!("librdkafka cannot work with these: {reason}")
        }
        _ => "librdkafka cannot work with these".into(),
    };
    for (key, value) in options.iter().filter(|(_, value)| !value.is_empty()) {
        if SECRET_WORDS.iter().any(|word| key.contains(word)) {
            problem = problem.replace(value, "***");
        }
    }
    Err(Error::Setting { place: format!("{table}.options"), problem })
}

/// A record that is not acknowledged within `timeout` fails.
pub(super) fn producer_config(
    servers: &[String],
    options: &Options,
    timeout: Duration,
) -> ClientConfig {
    // This is Java's partitioner, so that a key goes where Conductor would have put it.
    let defaults = [("partitioner", "murmur2_random"), ("message.max.bytes", MAX_RECORD_BYTES)];
    let mut config = configure(servers, &defaults, options);
    config.set("acks", "all").set("message.timeout.ms", timeout.as_millis().to_string());
    config
}

pub(super) fn producer(config: &ClientConfig) -> KafkaResult<RawProducer> {
    config.create_with_context(ErrorLogger).map(Client::new)
}

/// It commits the offsets that it is told to store, and no others.
pub(super) fn consumer(source: &KafkaSource) -> KafkaResult<Consumer> {
    let mut config = consumer_config(&source.servers, &source.options);
    config.set("group.id", &source.consumer_group).create_with_context(ErrorLogger).map(Client::new)
}

fn consumer_config(servers: &[String], options: &Options) -> ClientConfig {
    let mut defaults = vec![
        ("auto.commit.interval.ms", "200"),
        ("auto.offset.reset", "earliest"),
        // librdkafka's own second would leave the source idle whenever its buffer had been full.
        ("fetch.queue.backoff.ms", "10"),
        // librdkafka means to change its own default, to one that needs Kafka 4.
        ("group.protocol", "classic"),
        ("max.poll.interval.ms", "60000"),
        ("topic.metadata.refresh.interval.ms", "10000"),
    ];
    // Under the other protocol the broker sets it, and a client must not.
    if options.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
        defaults.push(("session.timeout.ms", "10000"));
    }
    let mut config = configure(servers, &defaults, options);
    config.set("enable.auto.commit", "true").set("enable.auto.offset.store", "false");
    config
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
pub(super) struct ErrorLogger;

impl ClientContext for ErrorLogger {
    fn error(&self, _: KafkaError, reason: &str) {
        tracing::warn!(reason, "trouble with Kafka");
    }
}

impl ConsumerContext for ErrorLogger {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result
            && error.rdkafka_error_code() != Some(RDKafkaErrorCode::NoOffset)
        {
            tracing::warn!(%error, "could not commit Kafka offsets; records may be read again");
        }
    }
}
