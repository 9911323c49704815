//! Following the configuration file.

use std::sync::Arc;

use tds_config::{Config, Watcher};
use tds_wire::amqp::BrokerUrls;
use tokio::sync::watch;

use super::Process;

/// Never returns.
pub(super) async fn follow(
    watcher: Option<Watcher>,
    configure: watch::Sender<Arc<Config>>,
    process: &Process,
    urls: &BrokerUrls,
) {
    let Some(mut watcher) = watcher else { return std::future::pending().await };
    loop {
        match next_config(&mut watcher, process, urls).await {
            Ok(config) => {
                let changes = config.changes(&configure.borrow()).join("; ");
                let changes = if changes.is_empty() { "none" } else { &changes };
                tracing::info!(changes, "reloaded the configuration");
                process.observer.set_reload_refused(None);
                configure.send_replace(Arc::new(config));
            }
            Err(error) => {
                tracing::error!(%error, "refused the changed configuration; the last good one stays in force");
                process.observer.set_reload_refused(Some(error.to_string()));
            }
        }
    }
}

async fn next_config(
    watcher: &mut Watcher,
    process: &Process,
    urls: &BrokerUrls,
) -> anyhow::Result<Config> {
    let config = watcher.next().await?;
    tds_builtin::check_kafka_sources(&config)?;
    if config.archive != process.config.borrow().archive {
        tds_archive::check(urls, &config.archive).await?;
    }
    Ok(config)
}
