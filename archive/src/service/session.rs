//! Keeps a feed running for each queue, across reloads and lost connections.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tds_config::{ArchiveState, Config, Options};
use tds_wire::amqp::{self, Backoff, BrokerUrls, ChannelPool, Connection, Publisher};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{Health, feed::Feed, plan::Plan};
use crate::ledger::{FeedId, LEDGER, Ledger};

const LOOK_AT_LEDGER_EVERY: Duration = Duration::from_secs(1);
const PROBE_CHANNELS: usize = 4;
/// Each holds some tens of megabytes at most.
const PARALLEL_MERGES: usize = 4;

/// What the feeds share while the broker stays connected.
pub(super) struct Session {
    pub(super) urls: BrokerUrls,
    pub(super) channels: ChannelPool,
    pub(super) publisher: Publisher,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) merges: Semaphore,
}

pub(super) struct Supervisor {
    urls: BrokerUrls,
    config: watch::Receiver<Arc<Config>>,
    health: Health,
    tasks: TaskTracker,
    /// By URI, for records that still wait when their store leaves the configuration.
    options: BTreeMap<String, Options>,
    backoff: Backoff,
}

/// Dropping one tells its feed to stop.
type RunningFeeds = BTreeMap<FeedId, (Plan, DropGuard)>;

impl Supervisor {
    pub(super) fn new(
        urls: BrokerUrls,
        config: watch::Receiver<Arc<Config>>,
        health: Health,
        tasks: TaskTracker,
    ) -> Self {
        Self { urls, config, health, tasks, options: BTreeMap::new(), backoff: Backoff::default() }
    }

    pub(super) async fn run(mut self) {
        let mut last_complaint = String::new();
        loop {
            let outcome = match self.connect().await {
                Ok(Some(session)) => {
                    last_complaint.clear();
                    self.serve(Arc::new(session)).await
                }
                Ok(None) => {
                    while !self.is_wanted() {
                        self.config_changed().await;
                    }
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                if error.to_string() != last_complaint {
                    tracing::warn!("the archive waits for the broker: {error}");
                    last_complaint = error.to_string();
                }
                self.backoff.pause().await;
            }
        }
    }

    fn is_wanted(&self) -> bool {
        self.config.borrow().archive.targets().any(|target| target.state != ArchiveState::Disabled)
    }

    async fn config_changed(&mut self) {
        if self.config.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// `None` if the archive is disabled and always was.
    async fn connect(&self) -> amqp::Result<Option<Session>> {
        let connection = Connection::open(&self.urls, "tds archive").await?;
        let channels = ChannelPool::new(&connection, PROBE_CHANNELS);
        if self.is_wanted() {
            channels.declare(&Ledger::queue()).await?;
        } else if channels.probe(LEDGER).await?.is_none() {
            connection.close().await;
            return Ok(None);
        }
        let publishing = Connection::open(&self.urls, "tds archive publisher").await?;
        let ledger = Ledger::read(connection.channel().await?, publishing).await?;
        Ok(Some(Session {
            urls: self.urls.clone(),
            channels,
            publisher: ledger.publisher.clone(),
            ledger: Mutex::new(ledger),
            merges: Semaphore::new(PARALLEL_MERGES),
        }))
    }

    async fn serve(&mut self, session: Arc<Session>) -> amqp::Result<()> {
        let mut feeds = RunningFeeds::new();
        loop {
            let config = self.config.borrow_and_update().clone();
            for target in config.archive.targets() {
                self.options.extend(target.uri.clone().map(|uri| (uri, target.options.clone())));
            }
            let mut ledger = session.ledger.lock().await;
            if let Some(news) = ledger.book.news_of(&config.archive) {
                ledger.append_or_assume(news).await?;
            }
            drop(ledger);
            // Other dispatchers may tell of queues that this configuration does not have.
            loop {
                self.follow_plans(&session, &config, &mut feeds).await?;
                let changed = tokio::time::timeout(LOOK_AT_LEDGER_EVERY, self.config_changed());
                if changed.await.is_ok() {
                    break;
                }
                self.backoff.reset();
            }
        }
    }

    async fn follow_plans(
        &self,
        session: &Arc<Session>,
        config: &Config,
        feeds: &mut RunningFeeds,
    ) -> amqp::Result<()> {
        let mut ledger = session.ledger.lock().await;
        ledger.catch_up()?;
        for (id, plan) in Plan::for_all(&config.archive, &ledger.book, &self.options) {
            if feeds.get(&id).is_none_or(|(running, _)| *running != plan) {
                let stop = CancellationToken::new();
                let meter = self.health.meter(&plan);
                self.tasks
                    .spawn(Feed::new(session.clone(), plan.clone(), meter, stop.clone()).run());
                feeds.insert(id, (plan, stop.drop_guard()));
            }
        }
        Ok(())
    }
}
