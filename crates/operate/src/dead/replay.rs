//! Submitting dead letters again.

use std::collections::BTreeMap;

use tds_amqp::Connection;
use tds_wire::{
    DomainName, Message, Name, Route, header,
    pack::{self, Pack},
    record::{Finished, Inbound, InboundKind, Task, Uid},
    topology,
};

use super::{DeadLetters, in_order};
use crate::batch::PublishBatch;

const NOT_SENT_HERE: &str = "that no domain sent to this pool";
const PARTIAL: &str = "with only a part of the task, which its sender has to submit again";

#[derive(Default)]
pub struct Replayed {
    pub replayed: u64,
    /// Those that cannot be replayed, by a phrase that completes "left 2 dead letters …".
    pub left: BTreeMap<&'static str, u64>,
}

/// An interrupted replay leaves at most so many both submitted and dead.
const MOST_IN_DOUBT: u64 = 2048;

enum Resubmission {
    Inbox(Box<Inbound>),
    Intake(Box<Message>),
}

/// Tasks for the inbox share messages, because the broker's cost is for each message.
#[derive(Default)]
struct PackedLetters {
    pack: Pack,
    tags: Vec<u64>,
}

impl PackedLetters {
    fn move_to(&mut self, batch: &mut PublishBatch<Vec<u64>>, pool: &Name) {
        if !self.pack.is_empty() {
            let (inbox, body) = (topology::inbox(pool).name, self.pack.finish());
            let message = Message::to_queue(inbox, pack::properties(), body);
            batch.push(std::mem::take(&mut self.tags), vec![message]);
        }
    }
}

impl DeadLetters {
    /// All were read before any is sent, so a task that dies again is not replayed again.
    pub async fn replay(self, publishing: &Connection) -> anyhow::Result<Replayed> {
        let Self { pool, mut lock, found, .. } = self;
        let mut batch = PublishBatch::new(&publishing.publisher().await?);
        let (mut counts, mut packed) = (Replayed::default(), PackedLetters::default());
        let outcome = async {
            let mut letters = (1..).zip(in_order(found)?).peekable();
            while let Some((number, letter)) = letters.next() {
                let (tag, letter) = letter?;
                match resubmission(letter, &pool) {
                    Ok(Resubmission::Inbox(record)) => {
                        if !packed.pack.has_room_for(pack::size_of(&*record)) {
                            packed.move_to(&mut batch, &pool);
                        }
                        packed.pack.push(&*record);
                        packed.tags.push(tag);
                    }
                    Ok(Resubmission::Intake(message)) => batch.push(vec![tag], vec![*message]),
                    Err(why) => *counts.left.entry(why).or_default() += 1,
                }
                if batch.is_full() || number % MOST_IN_DOUBT == 0 || letters.peek().is_none() {
                    packed.move_to(&mut batch, &pool);
                    let tags = batch.send().await?.concat();
                    counts.replayed += tags.len() as u64;
                    lock.take(tags).await?;
                }
            }
            anyhow::Ok(())
        };
        outcome.await.and(lock.release().await)?;
        Ok(counts)
    }
}

fn resubmission(letter: Finished, pool: &Name) -> Result<Resubmission, &'static str> {
    let Finished { task, routing_key, is_partial, .. } = letter;
    if is_partial {
        return Err(PARTIAL);
    }
    // With no domain it is damaged, or posed as another's: a replay would make that true.
    DomainName::new(&task.domain).map_err(|_| NOT_SENT_HERE)?;
    let task = Task {
        // It is a task of its own, to the archive and to a client that has the first result.
        given_id: task.id(),
        uid: Uid::random(),
        arrived_us: 0,
        due_us: Task::REPLAYED,
        deadline_us: None,
        attempts: 0,
        retries: 0,
        interruptions: 0,
        history: Vec::new(),
        order: 0,
        ..task
    };
    let Some(key) = routing_key else {
        return Ok(Resubmission::Inbox(Box::new(InboundKind::Task(task).into())));
    };
    // The original of a CC or BCC copy went to its own pool.
    let is_copy = key.parse::<Route>().is_ok_and(|route| route.pool != *pool);
    if is_copy && !pool.is_unrouted_pool() {
        return Err(NOT_SENT_HERE);
    }
    // It was refused on arrival, so it has to pass the same checks again.
    let mut message = Message { routing_key: key, ..task.as_submitted(pool) };
    if topology::is_source_results(&task.reply_to) {
        message.exchange = topology::SOURCES.into();
    }
    if let Some(version) = task.decoded_properties().headers.0.remove(header::PACK) {
        message.properties.headers.set(header::PACK, version);
    }
    Ok(Resubmission::Intake(message.into()))
}
