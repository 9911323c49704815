//! Taking a pool from the dispatchers, by becoming the consumer of its journal.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use tds_config::PoolSettings;
use tds_pool::{Candidate, Evacuation, journal::Recovery};
use tds_scheduler::Lease;
use tds_wire::{
    Delivery, Name,
    amqp::{self, Acks, ChannelPool, Connection, Consumer, Publisher},
    control::{AskError, Command},
    registry::{Entry, Registry},
    topology::{self, QUEUE_SETTLES, Queue},
};
use tokio::time::{Instant, sleep, timeout};

use super::gather;
use crate::{
    cli::{Globals, owner},
    serve::utc_now,
};

/// Short, so that the dispatchers are soon back if this command dies.
const ABSENCE_SECS: u64 = 2;
/// Longer than the broker takes to notice that an owner has gone silent.
const PATIENCE: Duration = Duration::from_secs(45);

pub(super) struct Broker {
    pub(super) consuming: Connection,
    publishing: Connection,
    pub(super) publisher: Publisher,
    pub(super) channels: ChannelPool,
}

impl Broker {
    pub(super) async fn connect(globals: &Globals, command: &str) -> anyhow::Result<Self> {
        let (consuming, publishing) =
            (globals.connect(command).await?, globals.connect(command).await?);
        let (publisher, channels) =
            (publishing.publisher().await?, ChannelPool::new(&consuming, 1));
        Ok(Self { consuming, publishing, publisher, channels })
    }

    /// Declares those that are missing, and waits until they can be trusted with a task.
    pub(super) async fn provide(&self, queues: &[Queue]) -> amqp::Result<()> {
        let mut settling = Duration::ZERO;
        for queue in queues {
            if self.channels.probe(&queue.name).await?.is_none() {
                self.channels.declare(queue).await?;
                settling = QUEUE_SETTLES;
            }
        }
        sleep(settling).await;
        Ok(())
    }

    pub(super) async fn close(self) {
        tokio::join!(self.consuming.close(), self.publishing.close());
    }
}

/// The queues through which tasks come into a pool.
pub(super) fn entrances(pool: &str) -> [Queue; 3] {
    [topology::inbox, topology::intake, topology::flood].map(|queue| queue(pool))
}

/// While it lasts, no dispatcher reads or writes the pool's queues.
pub(super) struct Custody {
    pub(super) pool: Name,
    pub(super) evacuation: Evacuation,
    pub(super) groups: BTreeSet<Name>,
    journal: Consumer,
    acks: Acks,
}

impl Custody {
    pub(super) async fn take(
        globals: &Globals,
        broker: &Broker,
        pool: &Name,
    ) -> anyhow::Result<Self> {
        let (settings, mut groups) = settings(globals, broker, pool).await?;
        require(broker, pool).await?;
        let feeds = settings.all_domains().flat_map(|domain| &domain.archive);
        let mut queues: Vec<Queue> = feeds.map(|feed| Queue::quorum(&feed.queue)).collect();
        queues
            .extend([topology::journal, topology::inbox, topology::dead_letters].map(|q| q(pool)));
        broker.provide(&queues).await?;

        let channel = broker.consuming.channel().await?;
        let queue = topology::journal(pool).name;
        let mut journal = channel.consume(&queue, Candidate::PREFETCH).await?.closing_its_channel();
        let recovery = replay(broker, pool, &mut journal).await?;
        if !recovery.contents.released {
            sleep(Duration::from_micros(Lease::LENGTH)).await;
        }
        let evacuation = Evacuation::new(recovery, &settings, utc_now());
        groups.extend(evacuation.groups());
        Ok(Self { pool: pool.clone(), evacuation, groups, journal, acks: Acks::new(channel) })
    }

    /// Makes the journal say that the pool has no task.
    pub(super) async fn seal(&mut self, broker: &Broker) -> anyhow::Result<()> {
        let entries = broker.publisher.store_all(self.evacuation.seal());
        amqp::in_time("writing the journal", entries).await?;
        while !self.evacuation.is_sealed() {
            let delivery = next(&mut self.journal).await?;
            self.acks.send(&mut self.evacuation.read_journal(&delivery)?);
        }
        Ok(())
    }

    pub(super) async fn release(self) {
        self.acks.channel().close_after_acks().await;
    }
}

/// The file's settings or the defaults, with what a running owner says of retention and groups.
async fn settings(
    globals: &Globals,
    broker: &Broker,
    pool: &Name,
) -> anyhow::Result<(PoolSettings, BTreeSet<Name>)> {
    let mut settings = globals.load_config()?.map(|config| config.pool(pool)).unwrap_or_default();
    let shown = owner::ask_if_there(&broker.consuming, Command::ShowConfig, pool).await;
    let shown = shown.unwrap_or_default();
    settings.retention = owner::retention(&shown).unwrap_or(settings.retention);
    let named = shown["domains"].as_object().into_iter().flat_map(|domains| domains.values());
    let lists = named.chain([&shown]).filter_map(|table| table["groups"].as_array());
    Ok((settings, lists.flatten().filter_map(|group| group.as_str()?.parse().ok()).collect()))
}

/// A pool whose first tasks came while no dispatcher ran is registered here.
async fn require(broker: &Broker, pool: &Name) -> anyhow::Result<()> {
    if broker.channels.probe(&topology::journal(pool).name).await?.is_some() {
        return Ok(());
    }
    let missing = AskError::NoSuchPool(pool.clone());
    ensure!(broker.channels.probe(&topology::registry().name).await?.is_some(), missing);
    if !Registry::read(&broker.consuming, &broker.publisher).await?.pools.contains(pool) {
        ensure!(!pool.is_unrouted_pool() && gather::is_awaited(broker, pool).await?, missing);
        Entry::Created(pool.clone()).append(&broker.publisher).await?;
    }
    Ok(())
}

async fn replay(broker: &Broker, pool: &Name, journal: &mut Consumer) -> anyhow::Result<Recovery> {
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
    broker: &Broker,
    pool: &Name,
    journal: &mut Consumer,
) -> anyhow::Result<Delivery> {
    let vacate = |seconds| owner::ask_if_there(&broker.consuming, Command::Vacate(seconds), pool);
    let give_up = Instant::now() + PATIENCE;
    while Instant::now() < give_up {
        vacate(ABSENCE_SECS).await;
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
