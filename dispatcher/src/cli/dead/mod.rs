//! `tds dead`: listing, replaying and dropping dead letters. None of it needs a dispatcher.

mod letters;
mod print;
mod replay;

use std::io::{self, IsTerminal, Write};

use tds_observe::words::counted;
use tds_wire::Name;

use self::letters::Letters;
use super::{Globals, terminal::confirm};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show dead letters, oldest first, and change nothing
    List {
        #[command(flatten)]
        filter: Filter,
        /// Print a line of JSON for each, with the whole input and every attempt
        #[arg(long)]
        json: bool,
    },
    /// Submit dead letters again, with fresh attempts and no deadline
    Replay(Filter),
    /// Delete dead letters for good
    Drop {
        #[command(flatten)]
        filter: Filter,
        /// Do not ask before dropping all of a pool's letters
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Filter {
    /// A pool, or _unrouted for the tasks that named no usable one
    pool: Name,
    /// Only this domain's
    #[arg(long)]
    domain: Option<Name>,
    /// Only those of the tasks with this id
    #[arg(long)]
    id: Option<String>,
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { filter, json } => list(globals, &filter, json).await,
        Command::Replay(filter) => replay::run(globals, &filter).await,
        Command::Drop { filter, yes } => discard(globals, &filter, yes).await,
    }
}

async fn list(globals: &Globals, filter: &Filter, json: bool) -> anyhow::Result<()> {
    let Letters { hold, found, .. } = Letters::read(globals, filter).await?;
    // A slow reader of the output must not keep the letters from anyone else.
    hold.release().await?;
    let letters = letters::in_order(found)?.map(|letter| Ok(letter?.1));
    if json { print::json(letters) } else { print::text(letters) }
}

async fn discard(globals: &Globals, filter: &Filter, yes: bool) -> anyhow::Result<()> {
    if !yes && filter.domain.is_none() && filter.id.is_none() && io::stdin().is_terminal() {
        let question = format!("Drop every dead letter of {}, for good?", filter.pool);
        confirm(&question, "nothing was dropped")?;
    }
    let Letters { mut hold, found, tags } = Letters::read(globals, filter).await?;
    hold.take(tags).await?;
    hold.release().await?;
    Ok(writeln!(io::stdout(), "dropped {}", counted(found.len() as u64, "dead letter"))?)
}
