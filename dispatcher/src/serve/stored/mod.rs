//! Keeps this dispatcher's copy of the stored settings and schedules, and the stream that holds them.

mod answers;
mod stream;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tds_amqp::{self as amqp, Backoff, Connection, Publisher};
use tds_config::{Stored, stored::Seen};
use tds_wire::{Message, Name, stored::MESSAGE_TYPE, topology};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use self::stream::SettingsStream;
use super::{Process, connections::BrokerConnections, spawn};

/// An operator whose question finds no room asks again.
const WAITING_QUESTIONS: usize = 256;
/// A policy can shorten the stream at any time, and nothing tells of that.
const UPKEEP_EVERY: Duration = Duration::from_secs(30);
/// Upkeep also follows new entries, after a random time so that mostly one dispatcher does it.
const UPKEEP_AFTER_MS: std::ops::Range<u64> = 300..1500;
/// A snapshot from which no page has come for this long was given up.
const PAGE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn declare(broker: &BrokerConnections) -> amqp::Result<()> {
    let (exchange, stream) = topology::settings();
    broker.declarations.declare_exchange(&exchange).await?;
    broker.declarations.declare(&stream).await?;
    broker.declarations.bind(&stream.name, &exchange.name, "").await
}

/// What is stored, for a command that has a dispatcher's permissions and needs no dispatcher.
pub(crate) async fn read_stored(
    connection: &Connection,
    publisher: &Publisher,
) -> amqp::Result<Stored> {
    if connection.channel().await?.probe(topology::SETTINGS).await?.is_none() {
        return Ok(Stored::default());
    }
    let mut stream = SettingsStream::read(connection, publisher.clone()).await?;
    stream.log.salvage();
    Ok(stream.log.stored().clone())
}

pub(super) fn is_question(message: &Message) -> bool {
    message.properties.kind.as_deref() == Some(MESSAGE_TYPE)
}

struct Asked {
    message: Message,
    /// A running dispatcher that would ignore a change.
    outdated_peer: Option<String>,
}

/// Dropping it ends the keeper.
pub(super) struct KeeperHandle {
    questions: mpsc::Sender<Asked>,
    task: AbortOnDropHandle<()>,
}

impl KeeperHandle {
    /// Unless the question is for another dispatcher than the one with this `id`.
    pub(super) fn ask(&self, message: Message, id: &str, outdated_peer: Option<&str>) {
        if message.routing_key.is_empty() || message.routing_key == id {
            let outdated_peer = outdated_peer.map(Into::into);
            let _ = self.questions.try_send(Asked { message, outdated_peer });
        }
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.task.is_finished()
    }
}

pub(super) struct Keeper {
    process: Process,
    broker: BrokerConnections,
    pools: watch::Receiver<BTreeSet<Name>>,
    stream: SettingsStream,
    replies: Publisher,
    next_upkeep: Instant,
    /// Until then, someone's snapshot may be under way.
    awaits_page_until: Instant,
    upkeep: Option<AbortOnDropHandle<()>>,
}

impl Keeper {
    /// Returns once [`Process::stored`] is up to date.
    pub(super) async fn start(
        process: &Process,
        broker: &BrokerConnections,
        pools: watch::Receiver<BTreeSet<Name>>,
    ) -> amqp::Result<KeeperHandle> {
        let keeper = Self::open(process, broker, pools).await?;
        let (sender, questions) = mpsc::channel(WAITING_QUESTIONS);
        Ok(KeeperHandle { questions: sender, task: spawn(keeper.run(questions)) })
    }

    async fn open(
        process: &Process,
        broker: &BrokerConnections,
        pools: watch::Receiver<BTreeSet<Name>>,
    ) -> amqp::Result<Self> {
        let mut stream = SettingsStream::read(&broker.consuming, broker.publisher().await?).await?;
        let known = process.stored.borrow().clone();
        stream.repair(&known).await?;
        let stored = stream.log.stored();
        if stored.revision() != known.revision() {
            let (domains, schedules) = (stored.domain_count(), stored.schedule_count());
            tracing::info!(domains, schedules, "read the stored settings");
            warn_of_missing_plans(process, stored);
        }
        process.stored.send_replace(Arc::new(stored.clone()));
        Ok(Self {
            process: process.clone(),
            broker: broker.clone(),
            pools,
            stream,
            replies: broker.publisher().await?,
            next_upkeep: soon(),
            awaits_page_until: Instant::now(),
            upkeep: None,
        })
    }

    /// The pools keep the last settings while the stream cannot be read.
    async fn run(mut self, mut questions: mpsc::Receiver<Asked>) {
        let mut backoff = Backoff::default();
        loop {
            let Err(mut error) = self.serve(&mut questions).await;
            let (process, broker, pools) =
                (self.process.clone(), self.broker.clone(), self.pools.clone());
            drop(self);
            let mut last_error = String::new();
            self = loop {
                if std::mem::replace(&mut last_error, error.to_string()) != last_error
                    && broker.is_open()
                {
                    tracing::warn!(%error, "reading the stored settings again");
                }
                backoff.pause().await;
                let again = async {
                    declare(&broker).await?;
                    Self::open(&process, &broker, pools.clone()).await
                };
                match again.await {
                    Ok(keeper) => break keeper,
                    Err(again) => error = again,
                }
            };
            backoff.reset();
        }
    }

    async fn serve(
        &mut self,
        questions: &mut mpsc::Receiver<Asked>,
    ) -> amqp::Result<std::convert::Infallible> {
        loop {
            tokio::select! {
                seen = self.stream.next() => drop(self.follow(seen?)?),
                Some(asked) = questions.recv() => self.answer(asked).await?,
                () = sleep_until(self.next_upkeep) => self.begin_upkeep(),
            }
        }
    }

    /// Puts in force what an entry has changed.
    fn follow(&mut self, seen: Seen) -> amqp::Result<Seen> {
        if !self.stream.log.is_whole() {
            return Err(amqp::Error::Lost("some entries of tds.settings were missed".into()));
        }
        self.next_upkeep = self.next_upkeep.min(soon());
        if seen == Seen::Page {
            self.awaits_page_until = Instant::now() + PAGE_PATIENCE;
        }
        let stored = self.stream.log.stored();
        if stored.revision() != self.process.stored.borrow().revision() {
            let earlier = self.process.stored.send_replace(Arc::new(stored.clone()));
            if let Seen::Change { user, .. } = &seen {
                log_change(stored, &earlier, user);
            }
        }
        Ok(seen)
    }

    /// Writes a snapshot if much has come since the last, or if the stream has dropped that.
    fn begin_upkeep(&mut self) {
        let is_busy = self.upkeep.as_ref().is_some_and(|task| !task.is_finished());
        if is_busy || Instant::now() < self.awaits_page_until {
            self.next_upkeep = soon();
            return;
        }
        self.next_upkeep = Instant::now() + UPKEEP_EVERY;
        let log = &self.stream.log;
        let (is_due, base) = (log.is_snapshot_due(), log.base().unwrap_or(0));
        if !is_due && log.stored().revision() == 0 {
            return;
        }
        let (connection, writing) = (self.broker.consuming.clone(), self.stream.write_snapshot());
        let upkeep = async move {
            if !is_due {
                if stream::has_offset(&connection, base).await? {
                    return Ok(());
                }
                tracing::warn!(
                    "a policy has shortened tds.settings: writing the stored settings again"
                );
            }
            writing.await
        };
        self.upkeep = Some(spawn(async {
            if let Err(error) = upkeep.await {
                tracing::warn!(%error, "cannot keep a snapshot of the stored settings; trying on");
            }
        }));
    }
}

fn soon() -> Instant {
    Instant::now() + Duration::from_millis(rand::random_range(UPKEEP_AFTER_MS))
}

/// Every dispatcher logs it, because the one that wrote it may die first.
fn log_change(stored: &Stored, earlier: &Stored, user: &str) {
    for it in stored.alterations_since(earlier) {
        let (domain, pool, changes) = (it.domain.as_str(), it.pool.as_deref(), it.changes.as_str());
        let Some(schedule) = it.schedule.map(|name| name.as_str()) else {
            tracing::info!(domain, pool, user, changes, "changed a domain's stored settings");
            continue;
        };
        tracing::info!(schedule, domain, user, changes, "changed a schedule");
        if let Some(error) = it.problem {
            tracing::error!(schedule, domain, error, "cannot follow a schedule");
        }
    }
}

fn warn_of_missing_plans(process: &Process, stored: &Stored) {
    for (plan, domains) in process.config.borrow().missing_plans(stored) {
        tracing::warn!(%plan, domains, "the file lacks a stored plan, so its domains get the plan that the file gives them");
    }
}
