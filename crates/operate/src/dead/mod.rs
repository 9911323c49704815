//! Listing, replaying and dropping dead letters. None of it needs a dispatcher.

mod json;
mod replay;

use std::time::Duration;

use anyhow::ensure;
use tds_amqp::{self as amqp, AskError, Connection};
use tds_archive::Time;
use tds_wire::{
    DomainName, Message, Name,
    pack::{self, Pack},
    record::{Finished, Task},
    topology,
};

pub use self::{
    json::{time, to_json},
    replay::Replayed,
};
use crate::{disk_sorter::DiskSorter, owner, queue_scan::QueueScan};

/// When the task ended, when it arrived, and the letter's delivery tag.
type SortKey = (u64, u64, u64);

/// Which of a pool's letters are meant. The default is all.
#[derive(Default)]
pub struct Selection {
    pub domain: Option<DomainName>,
    pub id: Option<String>,
    pub uid: Option<String>,
    /// The whole text of the error.
    pub error: Option<String>,
}

/// The selected letters. Nobody else can read any of the pool's until this is used up.
pub struct DeadLetters {
    pool: Name,
    lock: DeadLetterLock,
    /// The letters that match, and that the retention still covers.
    found: DiskSorter<SortKey>,
    /// The delivery tags of all that match, however old they are.
    tags: Vec<u64>,
}

/// It has no scan if there is no queue.
struct DeadLetterLock(Option<QueueScan>);

impl Selection {
    fn covers(&self, Finished { task, error, .. }: &Finished) -> bool {
        self.domain.as_deref().is_none_or(|domain| task.domain == domain)
            && self.id.as_ref().is_none_or(|id| task.id() == *id)
            && self.uid.as_ref().is_none_or(|uid| task.uid.to_string() == *uid)
            && self.error.as_ref().is_none_or(|selected| error == selected)
    }
}

impl DeadLetters {
    /// `retention` is the file's, which counts unless the pool's owner tells its own.
    pub async fn read(
        connection: &Connection,
        pool: &Name,
        selection: &Selection,
        retention: Option<Duration>,
    ) -> anyhow::Result<Self> {
        let in_force = owner::settings_if_there(connection, pool).await;
        let retention = in_force.map(|settings| settings.retention).or(retention);
        let mut scan = QueueScan::start(connection, &topology::dead_letters(pool).name).await?;
        ensure!(scan.is_some() || pool.is_unrouted_pool(), AskError::NoSuchPool(pool.clone()));
        let (mut found, mut tags) = (DiskSorter::new()?, Vec::new());
        let now = Time::now().micros().cast_unsigned();
        while let Some(scan) = &mut scan
            && let Some(delivery) = scan.next().await?
        {
            let letter = decode(&delivery.message, pool);
            if !selection.covers(&letter) {
                continue;
            }
            tags.push(delivery.tag);
            // The broker removes a letter only once those before it are gone too.
            let own = delivery.message.properties.expiration.and_then(|ms| ms.parse().ok());
            let kept_for = own.map(Duration::from_millis).into_iter().chain(retention).min();
            let age = if letter.closed_us == 0 { 0 } else { now.saturating_sub(letter.closed_us) };
            if kept_for.is_none_or(|kept_for| Duration::from_micros(age) <= kept_for) {
                let key = (letter.closed_us, letter.task.arrived_us, delivery.tag);
                found.push(key, &Pack::single(&letter))?;
            }
        }
        Ok(Self { pool: pool.clone(), lock: DeadLetterLock(scan), found, tags })
    }

    /// Gives them oldest first. It lets go of the queue before that, so that a slow reader keeps
    /// the letters from nobody.
    pub async fn list(
        self,
    ) -> anyhow::Result<impl ExactSizeIterator<Item = anyhow::Result<Finished>>> {
        self.lock.release().await?;
        Ok(in_order(self.found)?.map(|letter| Ok(letter?.1)))
    }

    /// Deletes them for good, and says how many there were.
    pub async fn discard(mut self) -> anyhow::Result<u64> {
        self.lock.take(self.tags).await?;
        self.lock.release().await?;
        Ok(self.found.len() as u64)
    }
}

impl DeadLetterLock {
    async fn take(&mut self, tags: Vec<u64>) -> amqp::Result<()> {
        let Some(scan) = &mut self.0 else { return Ok(()) };
        scan.take(tags).await
    }

    async fn release(self) -> anyhow::Result<()> {
        let Some(scan) = self.0 else { return Ok(()) };
        scan.finish().await
    }
}

/// Gives the letters oldest first, each with its delivery tag.
fn in_order(
    found: DiskSorter<SortKey>,
) -> anyhow::Result<impl ExactSizeIterator<Item = anyhow::Result<(u64, Finished)>>> {
    Ok(found.into_sorted()?.map(|record| {
        let ((_, _, tag), bytes) = record?;
        Ok((tag, pack::unpack(&bytes)?.remove(0)))
    }))
}

/// A message that is no dead letter is shown as one that has no domain, and can only be dropped.
fn decode(message: &Message, pool: &Name) -> Finished {
    Finished::from_dead_letter(message).unwrap_or_else(|error| Finished {
        task: Task {
            given_id: message.properties.correlation_id.clone().unwrap_or_default(),
            body: message.body.clone(),
            ..Task::default()
        },
        pool: pool.to_string(),
        status: "unreadable".into(),
        error: format!("its record cannot be read: {error}"),
        ..Finished::default()
    })
}
