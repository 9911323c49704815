//! `tds worker builtin`

use std::time::Duration;

use anyhow::{bail, ensure};
use tds_builtin::BuiltinWorker;
use tds_config::{SecretsOf, Watcher};
use tds_wire::Name;
use tds_worker::shutdown_signal;

use crate::cli::{Globals, WrongCall, duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The group of workers to join. It runs the pools whose `groups` name it
    #[arg(long, default_value = "shared")]
    group: Name,
    /// How long running tasks get to finish after SIGTERM. The rest run again elsewhere
    #[arg(long, value_name = "DURATION", default_value = "25s")]
    #[arg(value_parser = duration)]
    drain_timeout: Duration,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let Some(file) = &globals.config else {
        bail!(WrongCall("give --config FILE: the file says which pools are built in".into()));
    };
    let (config, mut watcher) = Watcher::start_with(file, &[SecretsOf::Builtins])?;
    ensure!(
        !config.builtins.is_empty(),
        "no pool in {} has a builtin; add one such as \
         builtin = {{ kind = \"http\", allow = [\"api.example.com\"] }}",
        file.display()
    );
    let mut stop = Box::pin(shutdown_signal()?);
    let urls = globals.broker_urls()?;
    let mut worker = BuiltinWorker::start(urls, args.group, args.drain_timeout, &config)?;
    let mut in_force = config;
    loop {
        let reload = tokio::select! {
            reload = watcher.next() => reload,
            error = worker.failure() => return Err(error.into()),
            () = &mut stop => break,
        };
        let applied = reload.map_err(anyhow::Error::from).and_then(|config| {
            worker.reload(&config)?;
            Ok(config)
        });
        match applied {
            Ok(config) => {
                let changes = config.changes(&in_force).join("; ");
                tracing::info!(changes, "reloaded the configuration");
                in_force = config;
            }
            Err(error) => tracing::error!(%error, "kept the last good configuration"),
        }
    }
    let second_signal = shutdown_signal()?;
    tokio::select! {
        () = worker.drain() => {}
        () = second_signal => {}
    }
    Ok(())
}
