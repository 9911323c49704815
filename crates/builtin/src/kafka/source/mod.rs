//! `[[kafka_sources]]`: records become tasks, and their results become records.
//!
//! Every dispatcher runs every source. Kafka's consumer group divides the partitions among them,
//! and RabbitMQ the results.

mod packing;
mod reader;
mod results;
pub(super) mod submission;
mod submitter;

use std::{fmt::Display, time::Duration};

use ring::digest::{SHA256, digest};
use tds_config::{Config, KafkaSource};
use tds_wire::{
    BrokerUrls,
    topology::{self, Queue},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::client;
use crate::Error;

/// How long a source that is told to stop gets to finish what it has begun. What it leaves is
/// read again.
const FINISH_WITHIN: Duration = Duration::from_secs(10);
const RESTART_AFTER: Duration = Duration::from_secs(2);

// These Kafka headers stand for AMQP properties, in tasks and in results.
const ID: &str = "tds-id";
const TYPE: &str = "tds-type";
const CONTENT_TYPE: &str = "content-type";

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Fails for a source that this build or librdkafka cannot take.
pub fn check_kafka_sources(config: &Config) -> Result<(), Error> {
    config.kafka_sources.iter().zip(1..).try_for_each(|(source, number)| {
        let (table, options) = (format!("kafka_sources[{number}]"), &source.options);
        client::check_options(&table, options)?;
        client::check_consumer(&table, options)?;
        match source.results_topic {
            Some(_) => client::check_producer(&table, options, results::DELIVERY_TIMEOUT),
            None => Ok(()),
        }
    })
}

/// The sources that one dispatcher runs.
pub struct KafkaSources {
    urls: BrokerUrls,
    /// Dropping the guard stops the source.
    running: Vec<(KafkaSource, DropGuard)>,
    tasks: TaskTracker,
}

impl KafkaSources {
    pub fn new(urls: BrokerUrls) -> Self {
        Self { urls, running: Vec::new(), tasks: TaskTracker::new() }
    }

    /// Runs the sources of `config` and no others. One that has not changed is left alone.
    pub fn follow(&mut self, config: &Config) {
        self.running.retain(|(source, _)| config.kafka_sources.contains(source));
        for source in &config.kafka_sources {
            if !self.running.iter().any(|(running, _)| running == source) {
                let stop = CancellationToken::new();
                let span = tracing::info_span!("kafka", topic = source.topic, pool = %source.pool);
                let running = run(source.clone(), self.urls.clone(), stop.clone());
                self.tasks.spawn(running.instrument(span));
                self.running.push((source.clone(), stop.drop_guard()));
            }
        }
    }

    /// Commits what has been submitted, and leaves the consumer groups.
    pub async fn stop(mut self) {
        self.running.clear();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

async fn run(source: KafkaSource, urls: BrokerUrls, stop: CancellationToken) {
    let reading = keep_running("read the topic", &stop, || reader::run(&source, &urls, &stop));
    let relaying = async {
        if let Some(topic) = &source.results_topic {
            let relay = || results::relay(&source, topic, &urls, &stop);
            keep_running("pass results on", &stop, relay).await;
        }
    };
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(FINISH_WITHIN).await;
    };
    tokio::select! {
        _ = futures::future::join(reading, relaying) => tracing::info!("stopped the source"),
        () = overdue => tracing::warn!("stopped the source halfway; some records may come twice"),
    }
}

async fn keep_running<F, E>(job: &str, stop: &CancellationToken, run: impl Fn() -> F)
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    while !stop.is_cancelled()
        && let Err(error) = run().await
    {
        tracing::warn!(%error, "cannot {job}; trying again");
        stop.run_until_cancelled(tokio::time::sleep(RESTART_AFTER)).await;
    }
}

/// The name must be the same on every dispatcher, and through a change of servers or options. It is
/// a hash, because the three names together are too long for a queue's and may have dots.
fn result_queue(source: &KafkaSource) -> Option<Queue> {
    source.results_topic.as_ref()?;
    let names = [source.pool.as_str(), &source.topic, &source.consumer_group].join("\n");
    let hash = u64::from_be_bytes(*digest(&SHA256, names.as_bytes()).as_ref().first_chunk()?);
    Some(topology::source_results(hash))
}
