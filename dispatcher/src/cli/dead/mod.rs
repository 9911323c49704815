//! `tds dead`: listing, replaying and dropping dead letters. None of it needs a dispatcher.

mod print;

use anyhow::ensure;
use tds_amqp::Connection;
use tds_observe::words::counted;
use tds_operate::dead::{DeadLetters, Replayed, Selection};
use tds_wire::{DomainName, Name};

use super::{Globals, owner, print_line, terminal::confirm};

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
        /// Do not ask before dropping all of a pool's letters. Needed when there is no terminal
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
    domain: Option<DomainName>,
    /// Only those of the tasks with this id
    #[arg(long)]
    id: Option<String>,
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { filter, json } => list(globals, &filter, json).await,
        Command::Replay(filter) => replay(globals, &filter).await,
        Command::Drop { filter, yes } => discard(globals, &filter, yes).await,
    }
}

/// What to do about tasks that are over, and not yet dead letters.
#[derive(PartialEq)]
enum Coming {
    Await,
    Mention,
}

impl Filter {
    async fn read(
        &self,
        globals: &Globals,
        coming: Coming,
    ) -> anyhow::Result<(Connection, DeadLetters)> {
        let Self { pool, domain, id } = self;
        let selection =
            Selection { domain: domain.clone(), id: id.clone(), ..Selection::default() };
        let retention = globals.load_config()?.map(|config| config.pool(pool).retention);
        let connection = globals.connect("dead").await?;
        let mut ending = owner::still_ending(&connection, pool).await;
        if ending > 0 && coming == Coming::Await {
            eprintln!("note: waiting for the dead letters of {}", counted(ending, "task"));
            ending = owner::await_endings(&connection, pool, ending).await;
        }
        if ending > 0 {
            let tasks = counted(ending, "task");
            eprintln!("note: the dead letters of up to {tasks} are still to come: run this again");
        }
        let letters = DeadLetters::read(&connection, pool, &selection, retention).await?;
        Ok((connection, letters))
    }
}

async fn list(globals: &Globals, filter: &Filter, json: bool) -> anyhow::Result<()> {
    let (connection, letters) = filter.read(globals, Coming::Mention).await?;
    let letters = letters.list().await?;
    connection.close().await;
    if json { print::json(letters) } else { print::tables(letters) }
}

async fn replay(globals: &Globals, filter: &Filter) -> anyhow::Result<()> {
    let (connection, letters) = filter.read(globals, Coming::Await).await?;
    let publishing = globals.connect("dead replay").await?;
    let Replayed { replayed, left } = letters.replay(&publishing).await?;
    tokio::join!(connection.close(), publishing.close());
    print_line(format!("replayed {}", counted(replayed, "dead letter")))?;
    let left = left.iter().map(|(why, count)| format!("{} {why}", counted(*count, "dead letter")));
    let left: Vec<_> = left.collect();
    ensure!(left.is_empty(), "left {}", left.join(", and "));
    Ok(())
}

async fn discard(globals: &Globals, filter: &Filter, yes: bool) -> anyhow::Result<()> {
    if !yes && filter.domain.is_none() && filter.id.is_none() {
        let question = format!("Drop every dead letter of {}, for good?", filter.pool);
        confirm(&question, "nothing was dropped")?;
    }
    let (connection, letters) = filter.read(globals, Coming::Await).await?;
    let dropped = letters.discard().await?;
    connection.close().await;
    print_line(format!("dropped {}", counted(dropped, "dead letter")))
}
