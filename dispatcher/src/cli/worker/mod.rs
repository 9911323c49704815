//! `tds worker`: workers that need no Rust.

mod builtin;
mod exec;

use super::Globals;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a program for each task of a pool
    ///
    /// The task's input is its standard input, and its standard output is the task's output. Exit
    /// status 65 fails the task for good; any other but 0 retries it. TDS_TASK_ID, TDS_DOMAIN and
    /// TDS_ATTEMPT are set.
    Exec(exec::Args),
    /// Run the http and kafka tasks of the pools that have a `builtin` in the configuration
    Builtin(builtin::Args),
    /// Kill the programs of a `tds worker exec` that has died
    #[command(hide = true)]
    Reaper,
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Exec(args) => exec::run(globals, args).await,
        Command::Builtin(args) => builtin::run(globals, args).await,
        Command::Reaper => exec::reap().await,
    }
}
