//! Finding the dead letters that a filter asks for.

use std::time::Duration;

use anyhow::ensure;
use tds_scheduler::{Micros, micros};
use tds_wire::{
    Message, Name,
    amqp::{self, Connection},
    control::{AskError, Command},
    pack::{self, Pack},
    record::{Finished, Task},
    topology,
};

use super::Filter;
use crate::{
    cli::{Globals, owner, spool::Spool, sweep::Sweep},
    serve::utc_now,
};

/// When the task ended, when it arrived, and the letter's delivery tag.
type Place = (Micros, Micros, u64);

pub(super) struct Letters {
    pub(super) hold: Hold,
    /// Those that match, and that the retention still covers.
    pub(super) found: Spool<Place>,
    /// Of all that match.
    pub(super) tags: Vec<u64>,
}

/// Keeps all the pool's letters from everyone else.
pub(super) struct Hold {
    connection: Connection,
    sweep: Option<Sweep>,
}

impl Letters {
    pub(super) async fn read(globals: &Globals, filter: &Filter) -> anyhow::Result<Self> {
        let Filter { pool, domain, id } = filter;
        let connection = globals.connect("dead").await?;
        let retention = retention_in_force(globals, &connection, pool).await?;
        let mut sweep = Sweep::start(&connection, &topology::dead_letters(pool).name).await?;
        ensure!(sweep.is_some() || pool.is_unrouted_pool(), AskError::NoSuchPool(pool.clone()));
        let (mut found, mut tags, now) = (Spool::new()?, Vec::new(), utc_now());
        while let Some(sweep) = &mut sweep
            && let Some(delivery) = sweep.next().await?
        {
            let letter = decode(&delivery.message, pool);
            if domain.as_deref().is_some_and(|domain| letter.task.domain != domain)
                || id.as_ref().is_some_and(|id| letter.task.id() != *id)
            {
                continue;
            }
            tags.push(delivery.tag);
            // The broker removes a letter only once those before it are gone too.
            let own = delivery.message.properties.expiration.and_then(|ms| ms.parse().ok());
            let kept_for = own.map(Duration::from_millis).into_iter().chain(retention).min();
            let age = if letter.closed_us == 0 { 0 } else { now.saturating_sub(letter.closed_us) };
            if kept_for.is_none_or(|kept_for| age <= micros(kept_for)) {
                let place = (letter.closed_us, letter.task.arrived_us, delivery.tag);
                found.push(place, &Pack::single(&letter))?;
            }
        }
        Ok(Self { hold: Hold { connection, sweep }, found, tags })
    }
}

impl Hold {
    pub(super) async fn take(&mut self, tags: Vec<u64>) -> amqp::Result<()> {
        let Some(sweep) = &mut self.sweep else { return Ok(()) };
        sweep.take(tags).await
    }

    pub(super) async fn release(self) -> anyhow::Result<()> {
        if let Some(sweep) = self.sweep {
            sweep.finish().await?;
        }
        self.connection.close().await;
        Ok(())
    }
}

/// Oldest first, each with its delivery tag.
pub(super) fn in_order(
    found: Spool<Place>,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(u64, Finished)>>> {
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

async fn retention_in_force(
    globals: &Globals,
    connection: &Connection,
    pool: &Name,
) -> anyhow::Result<Option<Duration>> {
    if let Some(settings) = owner::ask_if_there(connection, Command::ShowConfig, pool).await {
        return Ok(owner::retention(&settings));
    }
    Ok(globals.load_config()?.map(|config| config.pool(pool).retention))
}
