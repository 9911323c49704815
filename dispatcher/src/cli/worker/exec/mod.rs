//! `tds worker exec`

mod program;
mod reaper;
mod report;

use std::{ffi::OsString, sync::Arc, time::Duration};

use tds_wire::Name;
use tds_worker::{Error, Worker};

use self::program::Program;
pub(super) use self::reaper::reap;
use crate::cli::{Globals, WrongCall, duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    pool: Name,
    /// How many programs run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    slots: usize,
    /// The group of workers to join
    #[arg(long, default_value = "shared")]
    group: Name,
    /// How long running programs get to finish after SIGTERM. The rest run again elsewhere
    #[arg(long, value_name = "DURATION", default_value = "25s")]
    #[arg(value_parser = duration)]
    drain_timeout: Duration,
    /// How long a program that has to stop gets between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "500ms")]
    #[arg(value_parser = duration)]
    grace: Duration,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let worker = Worker::new(globals.broker_urls()?)
        .slots(args.slots)
        .group(&args.group)
        .drain_timeout(args.drain_timeout)
        .grace(args.grace);
    let program = Arc::new(Program::find(args.command, globals.broker_variables())?);
    let worker = worker.handle_raw(&args.pool, move |input, cx| program.clone().run(input, cx));
    worker.run().await.map_err(|error| match error {
        Error::Invalid(reason) => WrongCall(reason).into(),
        other => other.into(),
    })
}
