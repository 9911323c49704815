//! Keeps a feed running for each queue, across reloads and lost connections.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tds_amqp::{self as amqp, Backoff};
use tds_config::{ArchiveState, Config, Options};
use tds_wire::BrokerUrls;
use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{HealthTable, broker::SharedBroker, feed::Feed, feed_settings::FeedSettings};
use crate::ledger::FeedId;

const LOOK_AT_LEDGER_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    urls: BrokerUrls,
    config: watch::Receiver<Arc<Config>>,
    health: HealthTable,
    tasks: TaskTracker,
    /// Each URI's options are kept, because records may still wait when their store leaves the
    /// file.
    options: BTreeMap<String, Options>,
    backoff: Backoff,
}

/// Dropping one tells its feed to stop.
type RunningFeeds = BTreeMap<FeedId, (FeedSettings, DropGuard)>;

impl Supervisor {
    pub(super) fn new(
        urls: BrokerUrls,
        config: watch::Receiver<Arc<Config>>,
        health: HealthTable,
        tasks: TaskTracker,
    ) -> Self {
        Self { urls, config, health, tasks, options: BTreeMap::new(), backoff: Backoff::default() }
    }

    pub(super) async fn run(mut self) {
        let mut last_complaint = String::new();
        loop {
            let outcome = match SharedBroker::connect(&self.urls, self.is_wanted()).await {
                Ok(Some(broker)) => {
                    last_complaint.clear();
                    self.serve(Arc::new(broker)).await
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

    async fn serve(&mut self, broker: Arc<SharedBroker>) -> amqp::Result<()> {
        let mut feeds = RunningFeeds::new();
        loop {
            let config = self.config.borrow_and_update().clone();
            for target in config.archive.targets() {
                self.options.extend(target.uri.clone().map(|uri| (uri, target.options.clone())));
            }
            let mut ledger = broker.ledger.lock().await;
            if let Some(news) = ledger.state.entry_for(&config.archive) {
                ledger.append_or_assume(news).await?;
            }
            drop(ledger);
            // Other dispatchers may tell of queues that this configuration does not have.
            loop {
                self.restart_changed_feeds(&broker, &config, &mut feeds).await?;
                let changed = tokio::time::timeout(LOOK_AT_LEDGER_EVERY, self.config_changed());
                if changed.await.is_ok() {
                    break;
                }
                self.backoff.reset();
            }
        }
    }

    async fn restart_changed_feeds(
        &self,
        broker: &Arc<SharedBroker>,
        config: &Config,
        feeds: &mut RunningFeeds,
    ) -> amqp::Result<()> {
        let mut ledger = broker.ledger.lock().await;
        ledger.catch_up()?;
        for (id, settings) in FeedSettings::for_all(&config.archive, &ledger.state, &self.options) {
            if feeds.get(&id).is_none_or(|(running, _)| *running != settings) {
                let stop = CancellationToken::new();
                let health = self.health.add_feed(&settings);
                self.tasks
                    .spawn(Feed::new(broker.clone(), settings.clone(), health, stop.clone()).run());
                feeds.insert(id, (settings, stop.drop_guard()));
            }
        }
        Ok(())
    }
}
