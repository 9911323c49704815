//! Reading and writing the stream `tds.settings`. [`Log`] says what its entries mean.

use std::time::Duration;

use tds_amqp::{self as amqp, Connection, Consumer, Publisher};
use tds_config::{
    Stored,
    stored::{Entry, Log, Seen, UnreadableEntry},
};
use tds_wire::{Delivery, Message, Properties, topology};
use tokio::time::timeout;

const PREFETCH: u16 = 64;
const OFFSET: &str = "x-stream-offset";
/// How long to wait for another dispatcher to write again what the stream has lost.
const REPAIR_PATIENCE: Duration = Duration::from_secs(4);

pub(super) struct SettingsStream {
    pub(super) log: Log,
    consumer: Consumer,
    publisher: Publisher,
}

impl SettingsStream {
    /// Reads it from its last snapshot to the present. If that is gone, the log is not whole.
    pub(super) async fn read(connection: &Connection, publisher: Publisher) -> amqp::Result<Self> {
        let marker = rand::random();
        let end = connection.channel().await?.follow_stream(topology::SETTINGS, PREFETCH).await?;
        let mut stream =
            Self { log: Log::default(), consumer: end.closing_its_channel(), publisher };
        stream.append(stream.log.marker(marker)).await?;
        let (mut from, mut step) = (i64::MAX, 2);
        loop {
            while amqp::in_time("reading the stored settings", stream.next()).await?
                != Seen::Marker(marker)
            {}
            if stream.log.is_whole() || from == 0 {
                return Ok(stream);
            }
            // Most entries name the base. Those of a reader that has only just started do not.
            let first = stream.log.first_offset().unwrap_or(0);
            from = match stream.log.base().filter(|&base| base < first) {
                _ if first > from => 0,
                Some(base) => base.max(0),
                None => (first - step).max(0),
            };
            step = step.saturating_mul(8);
            (stream.log, stream.consumer) = (Log::default(), consume(connection, from).await?);
        }
    }

    /// Writes again what the stream has lost, as far as `known` or any dispatcher still has it.
    pub(super) async fn repair(&mut self, known: &Stored) -> amqp::Result<()> {
        let is_recalled = self.log.recall(known);
        if !self.log.is_whole() {
            let others = async {
                while !self.log.is_whole() {
                    // A snapshot that is still coming is waited for.
                    let Ok(seen) = timeout(REPAIR_PATIENCE, self.next()).await else { break };
                    seen?;
                }
                amqp::Result::Ok(())
            };
            timeout(amqp::DEADLINE, others).await.unwrap_or(Ok(()))?;
            if self.log.is_whole() {
                return Ok(());
            }
            self.log.salvage();
            tracing::error!(
                "the stream tds.settings has lost stored settings, most likely to a policy, and no \
                 dispatcher has them: see what is left with `tds domain list`, and set the rest again"
            );
        } else if is_recalled {
            tracing::warn!("the stream tds.settings had lost stored settings: writing them again");
        } else {
            return Ok(());
        }
        self.write_snapshot().await
    }

    /// Waits for the next message, and gives it to the log. Safe to cancel.
    pub(super) async fn next(&mut self) -> amqp::Result<Seen> {
        let delivery = self.consumer.receive_and_ack().await?;
        let Message { exchange, body, .. } = &delivery.message;
        self.log.pass(offset_of(&delivery), body.len());
        if exchange != topology::SETTINGS {
            return Ok(Seen::Other);
        }
        match Entry::parse(body).and_then(|entry| self.log.read(entry)) {
            Err(later @ UnreadableEntry::Later(_)) => {
                Err(amqp::Error::Precondition(later.to_string()))
            }
            Err(error) => {
                tracing::warn!(%error, "passed over");
                Ok(Seen::Other)
            }
            Ok(seen) => Ok(seen),
        }
    }

    pub(super) fn append(&self, entry: Entry) -> impl Future<Output = amqp::Result<()>> + use<> {
        append(&self.publisher, &entry)
    }

    /// It writes one page at a time, so that the pools' messages do not wait behind it.
    pub(super) fn write_snapshot(&self) -> impl Future<Output = amqp::Result<()>> + use<> {
        let (pages, publisher) = (self.log.snapshot(rand::random()), self.publisher.clone());
        async move {
            for page in pages {
                append(&publisher, &page).await?;
            }
            tracing::info!("wrote a snapshot of the stored settings");
            Ok(())
        }
    }
}

/// Whether the stream still reaches back to that offset.
pub(super) async fn has_offset(connection: &Connection, offset: i64) -> amqp::Result<bool> {
    let channel = connection.channel().await?;
    let mut consumer =
        channel.consume_stream(topology::SETTINGS, 1, offset).await?.closing_its_channel();
    let first = amqp::in_time("reading the stored settings", consumer.receive()).await?;
    Ok(offset_of(&first) <= offset)
}

async fn consume(connection: &Connection, offset: i64) -> amqp::Result<Consumer> {
    let channel = connection.channel().await?;
    Ok(channel.consume_stream(topology::SETTINGS, PREFETCH, offset).await?.closing_its_channel())
}

fn append(publisher: &Publisher, entry: &Entry) -> impl Future<Output = amqp::Result<()>> + use<> {
    let name = topology::SETTINGS;
    publisher.store(Message::new(name, name, Properties::persistent(), entry.to_body()))
}

fn offset_of(delivery: &Delivery) -> i64 {
    delivery.message.properties.headers.integer(OFFSET).unwrap_or_default()
}
