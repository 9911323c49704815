//! The ledger: a stream in the broker that says where each domain's records are.
//!
//! All dispatchers read the same entries in the same order, so they agree on whose first use of a
//! URI came first. It also names the archive's queues, because AMQP cannot list them.

mod state;
mod uris;

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tds_amqp::{self as amqp, Channel, Connection, Consumer, Publisher};
use tds_wire::{
    BrokerUrls, Delivery, Message, Properties, control::to_json, topology::ARCHIVE_LEDGER,
};
use tokio::time::{sleep, timeout};

pub(crate) use self::state::{Entry, FeedId, LedgerState};
pub use self::uris::{Location, OtherStore, UriWarning, check, locate, relocate};

const VERSION: u32 = 1;
const PREFETCH: u16 = 1000;
/// Stands in for a marker while the broker takes none.
const SILENCE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Lets the writer recognise it.
    number: u64,
    entry: Entry,
}

pub(crate) struct Ledger {
    channel: Channel,
    consumer: Consumer,
    publishing: Connection,
    pub(crate) publisher: Publisher,
    pub(crate) state: LedgerState,
}

impl Ledger {
    /// Reads it up to the present.
    pub(crate) async fn read(channel: Channel, publishing: Connection) -> amqp::Result<Self> {
        let consumer = channel.consume_stream(ARCHIVE_LEDGER, PREFETCH, 0).await?;
        let publisher = publishing.publisher().await?;
        let mut ledger =
            Self { channel, consumer, publishing, publisher, state: LedgerState::default() };
        ledger.append_or_assume(Entry::Marker).await?;
        Ok(ledger)
    }

    /// Opens connections of its own. It gives `None` if the archive was never used.
    async fn read_once(urls: &BrokerUrls) -> amqp::Result<Option<Self>> {
        // An alarm blocks the one that publishes, and with it any reading that needs its acks.
        let connect = || Connection::open(urls, "tds archive ledger");
        let channel = connect().await?.channel().await?;
        match channel.probe(ARCHIVE_LEDGER).await? {
            Some(_) => Self::read(channel, connect().await?).await.map(Some),
            None => Ok(None),
        }
    }

    /// Works like [`Self::append`], but during an alarm it applies the entry at once, and the
    /// broker takes it afterwards. Draining the archive's queues may be what ends the alarm.
    pub(crate) async fn append_or_assume(&mut self, entry: Entry) -> amqp::Result<()> {
        let publishing = self.publishing.clone();
        let blocked = async {
            while !publishing.is_blocked() {
                sleep(SILENCE).await;
            }
        };
        tokio::select! {
            biased;
            appended = self.append(entry.clone()) => return appended,
            () = blocked => {}
        }
        while let Ok(delivery) = timeout(SILENCE, self.next()).await {
            self.apply(&delivery?);
        }
        self.state.apply(entry);
        Ok(())
    }

    /// Returns once the state includes this entry, and all that came before it.
    async fn append(&mut self, entry: Entry) -> amqp::Result<()> {
        let number = rand::random();
        let body = to_json(&Stored { version: VERSION, number, entry });
        self.publisher
            .store(Message::to_queue(ARCHIVE_LEDGER, Properties::persistent(), body))
            .await?;
        loop {
            let delivery = amqp::in_time("reading the archive's ledger", self.next()).await?;
            if self.apply(&delivery) == Some(number) {
                return Ok(());
            }
        }
    }

    async fn next(&mut self) -> amqp::Result<Delivery> {
        self.consumer.next().await.unwrap_or(Err(amqp::Error::Cancelled))
    }

    /// Takes in what others have appended, without waiting.
    pub(crate) fn catch_up(&mut self) -> amqp::Result<()> {
        while let Some(delivery) = self.next().now_or_never() {
            self.apply(&delivery?);
        }
        if self.publisher.is_open() {
            Ok(())
        } else {
            Err(amqp::Error::Lost("the archive's publishing channel is closed".into()))
        }
    }

    fn apply(&mut self, delivery: &Delivery) -> Option<u64> {
        self.channel.ack(delivery.tag);
        apply_entry(&mut self.state, &delivery.message.body)
    }
}

/// Returns the entry's number, if it can be read.
fn apply_entry(state: &mut LedgerState, body: &[u8]) -> Option<u64> {
    let stored = serde_json::from_slice::<Stored>(body).ok().filter(|it| it.version == VERSION)?;
    state.apply(stored.entry);
    Some(stored.number)
}

/// Reads the bodies of a ledger's messages, and says how many were entries.
pub fn read_ledger<'a>(bodies: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut state = LedgerState::default();
    bodies.filter_map(|body| apply_entry(&mut state, body)).count()
}
