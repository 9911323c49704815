//! Keeps `[[kafka_sources]]` running as the configuration changes.

use tds_builtin::KafkaSources;

use super::Process;

/// Ends after the shutdown, once the sources have committed their offsets.
pub(super) async fn run(process: &Process) {
    let mut sources = KafkaSources::new(process.urls.clone());
    let mut config = process.config.clone();
    loop {
        sources.follow(&config.borrow_and_update());
        tokio::select! {
            Ok(()) = config.changed() => {}
            () = process.shutdown.cancelled() => return sources.stop().await,
        }
    }
}
