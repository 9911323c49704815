//! Gets a source's submissions confirmed by RabbitMQ, however long that takes.

use futures::future::join_all;
use tds_config::KafkaSource;
use tds_wire::{
    Message,
    amqp::{self, Backoff, BrokerUrls, Connection, Publisher},
    topology,
};

use super::{results, submission::Submission};

pub(super) struct Submitter<'a> {
    source: &'a KafkaSource,
    urls: &'a BrokerUrls,
    link: Option<(Connection, Publisher)>,
}

impl<'a> Submitter<'a> {
    pub(super) fn new(source: &'a KafkaSource, urls: &'a BrokerUrls) -> Self {
        Self { source, urls, link: None }
    }

    /// Sends them all at once, and says of each whether it is confirmed.
    pub(super) async fn try_all(&mut self, batch: &[Submission]) -> Vec<bool> {
        match self.link().await {
            Ok(link) => {
                join_all(
                    batch
                        .iter()
                        .map(|one| async { store(link, one.message.clone()).await.is_ok() }),
                )
                .await
            }
            Err(_) => vec![false; batch.len()],
        }
    }

    /// Sends one alone, so that no other is repeated with it, until it is confirmed.
    pub(super) async fn insist(&mut self, submission: &Submission) {
        let mut message = submission.message.clone();
        let mut backoff = Backoff::default();
        loop {
            let stored = async { store(self.link().await?, message.clone()).await };
            let Err(error) = stored.await else { return };
            if matches!(&error, amqp::Error::Precondition(why) if why.contains("message size")) {
                message = submission.rejection_for_size();
            }
            let record = submission.place();
            tracing::warn!(%error, record, "cannot submit a Kafka record yet; the rest wait");
            backoff.pause().await;
        }
    }

    async fn link(&mut self) -> amqp::Result<&(Connection, Publisher)> {
        let link = match self.link.take() {
            Some(link) if link.1.is_open() => link,
            _ => self.connect().await?,
        };
        Ok(self.link.insert(link))
    }

    async fn connect(&self) -> amqp::Result<(Connection, Publisher)> {
        let name = format!("tds Kafka source {} (tasks)", self.source.topic);
        let connection = Connection::open(self.urls, &name).await?;
        // A result whose queue is missing would be dropped.
        if let Some(queue) = results::queue(self.source) {
            connection.channel().await?.declare(&queue).await?;
            tokio::time::sleep(topology::QUEUE_SETTLES).await;
        }
        let publisher = connection.publisher().await?;
        Ok((connection, publisher))
    }
}

/// Waits out an alarm: the broker reads the message when that ends, so another would be a repeat.
async fn store(
    (connection, publisher): &(Connection, Publisher),
    message: Message,
) -> amqp::Result<()> {
    let key = message.routing_key.clone();
    let mut confirm = std::pin::pin!(publisher.publish(message));
    loop {
        match tokio::time::timeout(amqp::DEADLINE, &mut confirm).await {
            Ok(Ok(amqp::Confirm::Stored)) => return Ok(()),
            Ok(Ok(amqp::Confirm::Returned)) => return Err(amqp::Error::Unroutable(key)),
            Ok(Ok(amqp::Confirm::Refused)) => return Err(amqp::Error::Refused(key)),
            Ok(Err(error)) => return Err(error),
            Err(_) if connection.is_open() && connection.is_blocked() => {}
            Err(_) => {
                connection.close().await;
                return Err(amqp::Error::Timeout("confirming a message"));
            }
        }
    }
}
