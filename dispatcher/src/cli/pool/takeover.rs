//! Taking a pool from the dispatchers, by becoming the consumer of its journal.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use tds_amqp::{
    self as amqp, Acks, AskError, Consumer,
    registry::{Entry, Registry},
};
use tds_config::PoolSettings;
use tds_pool::{Candidate, Drain, journal::Recovery, unrouted};
use tds_scheduler::Lease;
use tds_wire::{
    Delivery, Name,
    control::Command,
    topology::{self, Queue},
};
use tokio::time::{Instant, sleep, timeout};

use super::{broker::BrokerAccess, shared_queues};
use crate::{
    cli::{Globals, owner},
    serve::{read_stored, utc_now},
};

/// It is short, so that the dispatchers are soon back if this command dies.
const VACATE_SECS: u64 = 2;
/// Longer than the broker takes to notice that an owner has gone silent.
const PATIENCE: Duration = Duration::from_secs(45);

/// While it lasts, no dispatcher reads or writes the pool's queues.
pub(super) struct PoolTakeover {
    pub(super) pool: Name,
    pub(super) drain: Drain,
    pub(super) groups: BTreeSet<Name>,
    journal: Consumer,
    acks: Acks,
}

impl PoolTakeover {
    pub(super) async fn take(
        globals: &Globals,
        broker: &BrokerAccess,
        pool: &Name,
    ) -> anyhow::Result<Self> {
        let (mut settings, mut groups) = settings(globals, broker, pool).await?;
        require(broker, pool).await?;
        let feeds = settings.all_domains().flat_map(|domain| &domain.archive);
        let mut queues: Vec<Queue> = feeds.map(|feed| Queue::quorum(&feed.queue)).collect();
        queues
            .extend([topology::journal, topology::inbox, topology::dead_letters].map(|q| q(pool)));
        // Without a file, only the dispatchers know the archive's feeds, if there has ever been an
        // archive.
        if globals.load_config()?.is_none()
            && broker.channels.probe(topology::ARCHIVE_LEDGER).await?.is_some()
        {
            unrouted::leave_archiving_to_router(&mut settings);
            queues.push(topology::unrouted_inbox());
        }
        broker.declare_missing(&queues).await?;

        let channel = broker.consuming.channel().await?;
        let queue = topology::journal(pool).name;
        let mut journal = channel.consume(&queue, Candidate::PREFETCH).await?.closing_its_channel();
        let recovery = replay(broker, pool, &mut journal).await?;
        if !recovery.contents.released {
            sleep(Duration::from_micros(Lease::LENGTH)).await;
        }
        let drain = Drain::new(recovery, &settings, utc_now());
        groups.extend(drain.groups());
        Ok(Self { pool: pool.clone(), drain, groups, journal, acks: Acks::new(channel) })
    }

    /// Makes the journal say that the pool has no task.
    pub(super) async fn seal(&mut self, broker: &BrokerAccess) -> anyhow::Result<()> {
        let entries = broker.publisher.store_all(self.drain.seal());
        amqp::in_time("writing the journal", entries).await?;
        while !self.drain.is_sealed() {
            let delivery = next(&mut self.journal).await?;
            self.acks.send(&mut self.drain.read_journal(&delivery)?);
        }
        Ok(())
    }

    pub(super) async fn release(self) {
        self.acks.channel().close_after_acks().await;
    }
}

/// The file's settings or the defaults, with what is stored, and with what a running owner says of
/// retention and groups.
async fn settings(
    globals: &Globals,
    broker: &BrokerAccess,
    pool: &Name,
) -> anyhow::Result<(PoolSettings, BTreeSet<Name>)> {
    let stored = read_stored(&broker.consuming, &broker.publisher).await?;
    let config = globals.load_config()?.unwrap_or_default();
    let mut settings = PoolSettings::clone(&config.pool_in_force(pool, &stored));
    let Some(in_force) = owner::settings_if_there(&broker.consuming, pool).await else {
        return Ok((settings, BTreeSet::new()));
    };
    settings.retention = in_force.retention;
    Ok((settings, in_force.groups().into_iter().collect()))
}

/// A pool whose first tasks came while no dispatcher ran is registered here.
async fn require(broker: &BrokerAccess, pool: &Name) -> anyhow::Result<()> {
    if broker.channels.probe(&topology::journal(pool).name).await?.is_some() {
        return Ok(());
    }
    let missing = AskError::NoSuchPool(pool.clone());
    ensure!(broker.channels.probe(&topology::registry().name).await?.is_some(), missing);
    if !Registry::read(&broker.consuming, &broker.publisher).await?.pools.contains(pool) {
        ensure!(
            !pool.is_unrouted_pool() && shared_queues::is_awaited(broker, pool).await?,
            missing
        );
        Entry::Created(pool.clone()).append(&broker.publisher).await?;
    }
    Ok(())
}

async fn replay(
    broker: &BrokerAccess,
    pool: &Name,
    journal: &mut Consumer,
) -> anyhow::Result<Recovery> {
    let (mut candidate, knock) = Candidate::new(pool.clone(), rand::random());
    broker.publisher.store(knock).await?;
    let mut delivery = first_delivery(broker, pool, journal).await?;
    loop {
        let claim = candidate.read(utc_now(), &delivery).context("cannot read the journal")?;
        if let Some(claim) = claim {
            broker.publisher.store(claim).await?;
        }
        if candidate.is_at_end() {
            return Ok(candidate.recover());
        }
        delivery = next(journal).await?;
    }
}

async fn first_delivery(
    broker: &BrokerAccess,
    pool: &Name,
    journal: &mut Consumer,
) -> anyhow::Result<Delivery> {
    let vacate = |seconds| owner::ask_if_there(&broker.consuming, Command::Vacate(seconds), pool);
    let give_up = Instant::now() + PATIENCE;
    while Instant::now() < give_up {
        vacate(VACATE_SECS).await;
        if let Ok(delivery) = timeout(Duration::from_secs(1), next(journal)).await {
            // They now wait behind this consumer, and take over the moment that it leaves.
            vacate(0).await;
            return Ok(delivery?);
        }
    }
    bail!("whoever owns the pool {pool} does not let go of it: is another `tds pool` running?")
}

async fn next(journal: &mut Consumer) -> amqp::Result<Delivery> {
    let delivery = async { journal.next().await.unwrap_or(Err(amqp::Error::Cancelled)) };
    amqp::in_time("reading the journal", delivery).await
}
