//! The ledger: a stream in the broker that says where each domain's records are.
//!
//! All dispatchers read the same entries in the same order, so they agree on whose first use of a
//! URI came first. It also names the archive's queues, because AMQP cannot list them.

mod book;

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tds_config::{Archive, ArchiveKind, ArchiveState, Options};
use tds_wire::{
    Delivery, Headers, Message, Name, Properties,
    amqp::{self, BrokerUrls, Channel, Connection, Consumer, Publisher},
    control::to_json,
    topology::{self, Queue},
};
use tokio::time::{sleep, timeout};

pub(crate) use self::book::{Book, Entry, FeedId};
use crate::{Error, Result, store};

/// The name of the stream. It exists once the archive has been enabled or paused.
pub const LEDGER: &str = "tds.archive.ledger";
const VERSION: u32 = 1;
const PREFETCH: u16 = 1000;
/// Stands in for a marker while the broker takes none.
const SILENCE: Duration = Duration::from_millis(250);
/// A reload must not hang on a broker that is away.
const CHECK_DEADLINE: Duration = Duration::from_secs(10);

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
    pub(crate) book: Book,
}

impl Ledger {
    pub(crate) fn queue() -> Queue {
        Queue { name: LEDGER.into(), ..topology::registry() }
    }

    /// Reads it up to the present.
    pub(crate) async fn read(channel: Channel, publishing: Connection) -> amqp::Result<Self> {
        let mut arguments = Headers::default();
        arguments.set_text("x-stream-offset", "first");
        let consumer = channel.consume_with(LEDGER, PREFETCH, arguments).await?;
        let publisher = publishing.publisher().await?;
        let mut ledger = Self { channel, consumer, publishing, publisher, book: Book::default() };
        ledger.append_or_assume(Entry::Marker).await?;
        Ok(ledger)
    }

    /// For one question, on a connection of its own. `None` if the archive was never used.
    async fn visit(urls: &BrokerUrls) -> amqp::Result<Option<Self>> {
        let connection = Connection::open(urls, "tds archive ledger").await?;
        let channel = connection.channel().await?;
        match channel.probe(LEDGER).await? {
            Some(_) => Self::read(channel, connection).await.map(Some),
            None => Ok(None),
        }
    }

    /// Like [`Self::append`], but during an alarm it puts the entry into the book at once; the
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
        self.book.apply(entry);
        Ok(())
    }

    /// Returns once the book has this entry, and all that came before it.
    async fn append(&mut self, entry: Entry) -> amqp::Result<()> {
        let number = rand::random();
        let body = to_json(&Stored { version: VERSION, number, entry });
        self.publisher.store(Message::to_queue(LEDGER, Properties::persistent(), body)).await?;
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
        let stored = serde_json::from_slice::<Stored>(&delivery.message.body).ok();
        let stored = stored.filter(|stored| stored.version == VERSION)?;
        self.book.apply(stored.entry);
        Some(stored.number)
    }
}

/// Fails if a configuration must be refused: a store cannot be set up, or a domain would lose
/// sight of its records.
///
/// It passes if the broker gives no answer. That is safe, since each write checks the URI again.
pub async fn check(urls: &BrokerUrls, archive: &Archive) -> Result<()> {
    let mut checked = Vec::new();
    for target in archive.targets().filter(|target| target.state != ArchiveState::Disabled) {
        if let Some(uri) = &target.uri
            && !checked.contains(&(uri, &target.options))
        {
            store::open(uri, &target.options)?;
            checked.push((uri, &target.options));
        }
    }
    if archive.targets().all(|target| target.uri.is_none()) {
        return Ok(());
    }
    match timeout(CHECK_DEADLINE, Ledger::visit(urls)).await {
        Ok(Ok(Some(ledger))) => ledger.book.allow_all(archive),
        Ok(Ok(None) | Err(_)) | Err(_) => Ok(()),
    }
}

/// Where a domain's records of one kind are.
#[derive(Clone, Debug)]
pub struct Location {
    pub uri: String,
    pub options: Options,
    /// Whether the configuration lets them be read.
    pub read: bool,
}

/// Asks the broker only if `archive` names no store.
pub async fn locate(
    urls: &BrokerUrls,
    archive: &Archive,
    kind: ArchiveKind,
    domain: &Name,
) -> Result<Location> {
    let target = archive.target(kind, domain);
    let options = target.options.clone();
    if let Some(uri) = target.uri.clone() {
        return Ok(Location { uri, options, read: target.read });
    }
    let book = Ledger::visit(urls).await?.map(|ledger| ledger.book).unwrap_or_default();
    let in_force = book.target(kind, domain);
    let uri = book.fixed_uri(kind, domain).or(in_force.and_then(|target| target.uri.as_deref()));
    let uri = uri.ok_or_else(|| Error::NoStore { kind, domain: domain.clone() })?.to_owned();
    Ok(Location { uri, options, read: target.read && in_force.is_none_or(|target| target.read) })
}

/// Declares that the records at `from`, of one domain or of all, are now at `to`.
pub async fn relocate(urls: &BrokerUrls, domain: Option<Name>, from: &str, to: &str) -> Result<()> {
    match Ledger::visit(urls).await? {
        Some(mut ledger) if ledger.book.uses(from, domain.as_ref()) => {
            Ok(ledger.append(Entry::Relocated { domain, from: from.into(), to: to.into() }).await?)
        }
        _ => Err(Error::NothingToRelocate(from.to_owned())),
    }
}
