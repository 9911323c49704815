//! The registry: a stream that names each pool before its queues are declared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tds_wire::{Message, Name, Properties, topology};

use crate::{Connection, Consumer, Publisher};

const VERSION: u32 = 1;
const PREFETCH: u16 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Created(Name),
    Deleted(Name),
    /// A stream has no end to find, so a reader writes one.
    Marker(u64),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    entry: Entry,
}

impl Entry {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let stored = serde_json::from_slice::<Stored>(body).ok()?;
        (stored.version == VERSION).then_some(stored.entry)
    }

    /// Returns once the registry has the entry.
    pub async fn append(self, publisher: &Publisher) -> crate::Result<()> {
        let body = tds_wire::control::to_json(&Stored { version: VERSION, entry: self });
        let message = Message::to_queue(topology::registry().name, Properties::persistent(), body);
        publisher.store(message).await
    }
}

/// Follows the registry.
pub struct Registry {
    consumer: Consumer,
    pub pools: BTreeSet<Name>,
}

impl Registry {
    /// Reads it up to the present. Fails with [`crate::Error::NotFound`] if tds never ran here.
    pub async fn read(connection: &Connection, publisher: &Publisher) -> crate::Result<Self> {
        let channel = connection.channel().await?;
        let consumer = channel.consume_stream(&topology::registry().name, PREFETCH, 0).await?;
        let mut registry = Self { consumer, pools: BTreeSet::new() };
        let marker = Entry::Marker(rand::random());
        marker.clone().append(publisher).await?;
        while crate::in_time("reading the registry", registry.next()).await? != marker {}
        Ok(registry)
    }

    /// Waits for the next entry, and applies it to `pools`. Safe to cancel.
    pub async fn next(&mut self) -> crate::Result<Entry> {
        loop {
            let delivery = self.consumer.receive_and_ack().await?;
            let Some(entry) = Entry::parse(&delivery.message.body) else { continue };
            match &entry {
                Entry::Created(pool) => self.pools.insert(pool.clone()),
                Entry::Deleted(pool) => self.pools.remove(pool),
                Entry::Marker(_) => false,
            };
            return Ok(entry);
        }
    }
}
