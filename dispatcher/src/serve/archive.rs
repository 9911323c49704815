//! Runs the archive beside the pools.

use std::time::Duration;

use tds_archive::Archiver;

use super::Process;

const REPORT_EVERY: Duration = Duration::from_millis(500);

/// Archives for as long as `dispatching` runs, unless the configuration would orphan records.
pub(super) async fn beside(
    dispatching: impl Future<Output = anyhow::Result<()>>,
    process: &Process,
) -> anyhow::Result<()> {
    let config = process.config.borrow().clone();
    tds_archive::check(&process.urls, &config.archive).await?;
    let archiver = Archiver::start(process.urls.clone(), process.config.clone());
    let reporting = async {
        loop {
            process.observer.set_archive(archiver.health());
            tokio::time::sleep(REPORT_EVERY).await;
        }
    };
    let outcome = tokio::select! {
        outcome = dispatching => outcome,
        never = reporting => never,
    };
    archiver.stop().await;
    outcome
}
