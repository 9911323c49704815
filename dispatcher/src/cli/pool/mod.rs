//! `tds pool`: the way out. Both commands work with or without dispatchers.

mod broker;
mod contents;
mod delete;
mod drain;
mod shared_queues;
mod takeover;

use tds_wire::Name;

use super::Globals;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Move every unfinished task to an ordinary queue, as it was submitted
    Drain {
        pool: Name,
        /// The queue. If it is missing, it is declared as a quorum queue
        #[arg(long, value_name = "QUEUE")]
        to: String,
    },
    /// Remove a pool that has no tasks and no dead letters, with its queues
    Delete { pool: Name },
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Drain { pool, to } => drain::run(globals, &pool, &to).await,
        Command::Delete { pool } => delete::run(globals, &pool).await,
    }
}
