//! Gets a source's submissions confirmed by RabbitMQ, however long that takes.

use futures::future::join_all;
use tds_amqp::{self as amqp, Backoff, Connection, Publisher};
use tds_config::KafkaSource;
use tds_wire::{BrokerUrls, Message, topology};

use super::{packing::pack_all, result_queue, submission::Submission};

pub(super) struct Submitter<'a> {
    source: &'a KafkaSource,
    urls: &'a BrokerUrls,
    publishing: Option<(Connection, Publisher)>,
}

impl<'a> Submitter<'a> {
    pub(super) fn new(source: &'a KafkaSource, urls: &'a BrokerUrls) -> Self {
        Self { source, urls, publishing: None }
    }

    /// Sends them all at once, and says of each whether it is confirmed.
    pub(super) async fn try_all(&mut self, batch: &[Submission]) -> Vec<bool> {
        let mut confirmed = vec![false; batch.len()];
        let Ok(publishing) = self.publishing().await else { return confirmed };
        let messages: Vec<_> = batch.iter().map(|one| &one.message).collect();
        let (messages, places): (Vec<_>, Vec<_>) = pack_all(&messages).into_iter().unzip();
        let confirms = join_all(messages.into_iter().map(|it| store(publishing, it))).await;
        for (places, confirm) in places.into_iter().zip(confirms) {
            places.into_iter().for_each(|place| confirmed[place] = confirm.is_ok());
        }
        confirmed
    }

    /// Sends one alone, so that no other is repeated with it, until it is confirmed.
    pub(super) async fn send_until_stored(&mut self, submission: &Submission) {
        let mut message = submission.message.clone();
        let mut backoff = Backoff::default();
        loop {
            let stored = async { store(self.publishing().await?, message.clone()).await };
            let Err(error) = stored.await else { return };
            if matches!(&error, amqp::Error::Precondition(why) if why.contains("message size")) {
                message = submission.rejection_for_size();
            }
            let record = submission.place();
            tracing::warn!(%error, record, "cannot submit a Kafka record yet; the rest wait");
            backoff.pause().await;
        }
    }

    async fn publishing(&mut self) -> amqp::Result<&(Connection, Publisher)> {
        let publishing = match self.publishing.take() {
            Some(publishing) if publishing.1.is_open() => publishing,
            _ => self.connect().await?,
        };
        Ok(self.publishing.insert(publishing))
    }

    async fn connect(&self) -> amqp::Result<(Connection, Publisher)> {
        let name = format!("tds Kafka source {} (tasks)", self.source.topic);
        let connection = Connection::open(self.urls, &name).await?;
        // A result whose queue is missing would be dropped.
        if let Some(queue) = result_queue(self.source) {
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
            Ok(Ok(tds_wire::Confirm::Stored)) => return Ok(()),
            Ok(Ok(tds_wire::Confirm::Returned)) => return Err(amqp::Error::Unroutable(key)),
            Ok(Ok(tds_wire::Confirm::Refused)) => return Err(amqp::Error::Refused(key)),
            Ok(Err(error)) => return Err(error),
            Err(_) if connection.is_open() && connection.is_blocked() => {}
            Err(_) => {
                connection.close().await;
                return Err(amqp::Error::Timeout("confirming a message"));
            }
        }
    }
}
