//! Following the configuration file.

use std::sync::Arc;

use tds_config::{Config, Watcher};
use tokio::sync::watch;

use super::Process;

/// Never returns.
pub(super) async fn follow(
    watcher: Option<Watcher>,
    configure: watch::Sender<Arc<Config>>,
    process: &Process,
) {
    let Some(mut watcher) = watcher else { return std::future::pending().await };
    loop {
        match watcher.next().await {
            Ok(config) => {
                let changes = config.changes(&configure.borrow()).join("; ");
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
