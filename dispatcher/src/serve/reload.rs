//! Following the configuration file.

use std::sync::Arc;

use tds_config::{Config, Stored, Watcher};
use tds_observe::words::counted;
use tokio::sync::watch;

use super::Process;

/// Never returns.
pub(super) async fn follow(
    watcher: Option<Watcher>,
    configure: watch::Sender<Arc<Config>>,
    process: &Process,
) {
    let Some(mut watcher) = watcher else { return std::future::pending().await };
    let mut stored = process.stored.subscribe();
    // A valid file that lacks a plan which is still stored. It is taken once that has changed.
    let mut waiting = None;
    loop {
        // Dropping this could lose a change of the file.
        let mut reading = std::pin::pin!(next_config(&mut watcher, process));
        let read = loop {
            tokio::select! {
                read = &mut reading => break read,
                Ok(()) = stored.changed(), if waiting.is_some() => {
                    let is_free = |it: &mut Config| check_plans(it, process).is_ok();
                    if let Some(config) = waiting.take_if(is_free) {
                        put_in_force(config, &configure, process);
                    }
                }
            }
        };
        waiting = None;
        let error = match read.map(|config| (check_plans(&config, process), config)) {
            Ok((Ok(()), config)) => {
                put_in_force(config, &configure, process);
                continue;
            }
            Ok((Err(error), config)) => {
                waiting = Some(config);
                error
            }
            Err(error) => error,
        };
        tracing::error!(%error, "refused the changed configuration; the last good one stays in force");
        process.observer.set_reload_refused(Some(error.to_string()));
    }
}

fn put_in_force(config: Config, configure: &watch::Sender<Arc<Config>>, process: &Process) {
    let changes = config.changes(&configure.borrow()).join("; ");
    let changes = if changes.is_empty() { "none" } else { &changes };
    tracing::info!(changes, "reloaded the configuration");
    process.observer.set_reload_refused(None);
    configure.send_replace(Arc::new(config));
}

/// Fails if the file takes a plan away from domains that have it stored.
fn check_plans(config: &Config, process: &Process) -> anyhow::Result<()> {
    let stored: Arc<Stored> = process.stored.borrow().clone();
    let missing_already = process.config.borrow().missing_plans(&stored);
    let mut missing = config.missing_plans(&stored).into_iter();
    match missing.find(|(plan, _)| !missing_already.contains_key(plan)) {
        None => Ok(()),
        Some((plan, count)) => anyhow::bail!(
            "it lacks the plan {plan}, which is stored for {}: put the plan back, or move them \
             with `tds domain set`; `tds domain list` names them",
            counted(count as u64, "domain")
        ),
    }
}

async fn next_config(watcher: &mut Watcher, process: &Process) -> anyhow::Result<Config> {
    let config = watcher.next().await?;
    tds_builtin::check_kafka_sources(&config)?;
    if config.archive != process.config.borrow().archive {
        tds_archive::check(&process.urls, &config.archive).await?;
    }
    Ok(config)
}
