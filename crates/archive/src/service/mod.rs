//! The service in each dispatcher that drains the archive's queues into their stores.

mod batch;
mod broker;
mod feed;
mod feed_settings;
mod health;
mod merger;
mod repair;
mod supervisor;

use std::sync::Arc;

use tds_config::Config;
use tds_wire::{BrokerUrls, report::StoreHealth};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{health::HealthTable, supervisor::Supervisor};

/// Any number may run against one broker. While the archive has never been used and is disabled,
/// it holds no connection and does no work.
pub struct Archiver {
    health: HealthTable,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Archiver {
    /// Follows `config`, and reconnects by itself. Needs a tokio runtime.
    pub fn start(urls: BrokerUrls, config: watch::Receiver<Arc<Config>>) -> Self {
        let (health, stop, tasks) =
            (HealthTable::default(), CancellationToken::new(), TaskTracker::new());
        let supervisor = Supervisor::new(urls, config, health.clone(), tasks.clone());
        tasks.spawn(stop.clone().run_until_cancelled_owned(supervisor.run()));
        Self { health, stop, tasks }
    }

    /// It is empty while the archive is disabled and no record waits.
    pub fn health(&self) -> Vec<StoreHealth> {
        self.health.snapshot()
    }

    /// Writes the records in hand, for a few seconds at most. All others stay in the broker.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Drop for Archiver {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
