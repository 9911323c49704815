//! `tds dead replay`

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::ensure;
use tds_observe::words::counted;
use tds_wire::{
    Message, Name, Route, header,
    pack::{self, Pack},
    record::{Finished, Inbound, InboundKind, Task, Uid},
    topology,
};

use super::{
    Filter,
    letters::{self, Letters},
};
use crate::cli::{Globals, batch::Batch};

const NOT_SENT_HERE: &str = "that no domain sent to this pool";
const PARTIAL: &str = "with only a part of the task, which its sender has to submit again";

pub(super) async fn run(globals: &Globals, filter: &Filter) -> anyhow::Result<()> {
    // All are read before any is sent, so a task that dies again is not replayed again.
    let Letters { mut hold, found, .. } = Letters::read(globals, filter).await?;
    let publishing = globals.connect("dead replay").await?;
    let mut batch = Batch::new(&publishing.publisher().await?);
    let (mut replayed, mut left) = (0, BTreeMap::<_, u64>::new());
    let outcome = async {
        let mut letters = letters::in_order(found)?.peekable();
        while let Some(letter) = letters.next() {
            let (tag, letter) = letter?;
            match revive(letter, &filter.pool) {
                Ok(message) => batch.push(tag, vec![message], Vec::new()),
                Err(why) => *left.entry(why).or_default() += 1,
            }
            if batch.is_full() || letters.peek().is_none() {
                let tags = batch.send().await?;
                replayed += tags.len() as u64;
                hold.take(tags).await?;
            }
        }
        anyhow::Ok(())
    };
    outcome.await.and(hold.release().await)?;
    publishing.close().await;
    writeln!(io::stdout(), "replayed {}", counted(replayed, "dead letter"))?;
    let left = left.iter().map(|(why, count)| format!("{} {why}", counted(*count, "dead letter")));
    let left: Vec<_> = left.collect();
    ensure!(left.is_empty(), "left {}", left.join(", and "));
    Ok(())
}

/// An error completes "left 2 dead letters …".
fn revive(letter: Finished, pool: &Name) -> Result<Message, &'static str> {
    let Finished { task, routing_key, is_partial, .. } = letter;
    if is_partial {
        return Err(PARTIAL);
    }
    // With no domain it is damaged, or posed as another's: a replay would make that true.
    Name::new(&task.domain).map_err(|_| NOT_SENT_HERE)?;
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
        let body = Pack::single(&Inbound::from(InboundKind::Task(task)));
        return Ok(Message::to_queue(topology::inbox(pool).name, pack::properties(), body));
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
    Ok(message)
}
