//! The messages of an index's stream: chunks, the summaries that close blocks of them, and markers.

use std::ops::Range;

use bytes::Bytes;
use tds_amqp::{self as amqp, Connection, Publisher};
use tds_pool::index::{Chunk, Summary};
use tds_wire::{Delivery, Message, Properties, topology::Queue};

const OFFSET: &str = "x-stream-offset";
/// On a chunk or a summary: the offset at which its block begins.
const BLOCK: &str = "tds-block";
const CHUNK: &str = "tds-chunk";
const SUMMARY: &str = "tds-summary";
/// A block has far fewer messages, unless someone else has written to the stream.
const MOST_AT_ONCE: i64 = 4096;

#[derive(Clone)]
pub(super) struct Stream {
    connection: Connection,
    name: String,
    publisher: Publisher,
}

/// One message of the stream.
pub(super) struct Entry {
    pub(super) offset: i64,
    message: Message,
}

impl Stream {
    pub(super) async fn open(connection: Connection, queue: Queue) -> amqp::Result<Self> {
        // One that an operator has declared may have other arguments.
        if connection.channel().await?.probe(&queue.name).await?.is_none() {
            connection.channel().await?.declare(&queue).await?;
        }
        Ok(Self { publisher: connection.publisher().await?, connection, name: queue.name })
    }

    pub(super) fn append(
        &self,
        chunk: &Chunk,
        block: i64,
    ) -> impl Future<Output = amqp::Result<()>> + use<> {
        self.publisher.store(self.message(CHUNK, block, chunk.to_body()))
    }

    /// Returns its offset.
    pub(super) async fn append_summary(&self, summary: &Summary, block: i64) -> amqp::Result<i64> {
        self.append_and_locate(self.message(SUMMARY, block, summary.to_body())).await
    }

    /// Nothing marks the end of a stream, so this adds a marker, and returns its offset.
    pub(super) async fn find_end(&self) -> amqp::Result<i64> {
        self.append_and_locate(Message::to_queue(&self.name, Properties::persistent(), "")).await
    }

    /// The messages at these offsets, but for those that the broker has dropped. One must follow them.
    pub(super) async fn read(&self, offsets: Range<i64>) -> amqp::Result<Vec<Entry>> {
        let (first, mut entries) =
            (offsets.start.max(offsets.end - MOST_AT_ONCE).max(0), Vec::new());
        let Ok(count @ 1..) = u16::try_from(offsets.end - first) else { return Ok(entries) };
        // With no acknowledgements, the broker sends no more than was asked for.
        let channel = self.connection.channel().await?;
        let mut consumer =
            channel.consume_stream(&self.name, count, first).await?.closing_its_channel();
        amqp::in_time("reading a pool's index", async {
            loop {
                let entry = Entry::from(consumer.receive().await?);
                let is_last = entry.offset + 1 >= offsets.end;
                entries.extend(offsets.contains(&entry.offset).then_some(entry));
                if is_last {
                    return amqp::Result::Ok(entries);
                }
            }
        })
        .await
    }

    /// A confirm does not give the offset, so this reads the message back.
    async fn append_and_locate(&self, mut message: Message) -> amqp::Result<i64> {
        let id = Some(rand::random::<u64>().to_string());
        message.properties.correlation_id.clone_from(&id);
        let channel = self.connection.channel().await?;
        let mut consumer = channel.follow_stream(&self.name, 16).await?.closing_its_channel();
        self.publisher.store(message).await?;
        amqp::in_time("reading a pool's index", async {
            loop {
                let entry = Entry::from(consumer.receive_and_ack().await?);
                if entry.message.properties.correlation_id == id {
                    return amqp::Result::Ok(entry.offset);
                }
            }
        })
        .await
    }

    fn message(&self, kind: &str, block: i64, body: Bytes) -> Message {
        let mut properties = Properties { kind: Some(kind.into()), ..Properties::persistent() };
        properties.headers.set_integer(BLOCK, block);
        Message::to_queue(&self.name, properties, body)
    }
}

impl From<Delivery> for Entry {
    fn from(Delivery { message, .. }: Delivery) -> Self {
        Self { offset: message.properties.headers.integer(OFFSET).unwrap_or_default(), message }
    }
}

impl Entry {
    /// The offset at which its block begins. A marker has none.
    pub(super) fn block(&self) -> Option<i64> {
        self.message.properties.headers.integer(BLOCK).filter(|it| (0..=self.offset).contains(it))
    }

    pub(super) fn chunk(&self) -> Option<Chunk> {
        self.body_if(CHUNK).and_then(Chunk::from_body)
    }

    pub(super) fn summary(&self) -> Option<Summary> {
        Summary::from_body(self.body_if(SUMMARY)?)
    }

    fn body_if(&self, kind: &str) -> Option<&Bytes> {
        (self.message.properties.kind.as_deref() == Some(kind)).then_some(&self.message.body)
    }
}
