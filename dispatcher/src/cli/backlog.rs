//! `tds pause`, `tds resume` and `tds purge`

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use tds_observe::words::counted;
use tds_wire::{Name, control::Command};
use tokio::time::{Instant, sleep};

use super::{Globals, WrongCall, owner, terminal::confirm};

const READING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Scope {
    pool: Name,
    /// Only this domain
    #[arg(long)]
    domain: Option<Name>,
}

#[derive(clap::Args)]
pub(super) struct Purge {
    #[command(flatten)]
    scope: Scope,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.domain {
            Some(domain) => write!(f, "the domain {domain} in the pool {}", self.pool),
            None => write!(f, "the pool {}", self.pool),
        }
    }
}

impl Scope {
    async fn ask(&self, globals: &Globals, command: Command) -> anyhow::Result<serde_json::Value> {
        let connection = globals.connect(&format!("{command:?}").to_lowercase()).await?;
        let answer = owner::ask(&connection, command, &self.pool, self.domain.as_ref()).await?;
        connection.close().await;
        Ok(answer)
    }

    async fn carry_out(
        &self,
        globals: &Globals,
        command: Command,
        done: &str,
    ) -> anyhow::Result<()> {
        let tasks = owner::tasks(&self.ask(globals, command).await?, &["tasks"]);
        let backlog = counted(tasks, "task");
        Ok(writeln!(io::stdout(), "{done} {self}, with {backlog} waiting or delayed")?)
    }
}

pub(super) async fn pause(globals: &Globals, scope: Scope) -> anyhow::Result<()> {
    scope.carry_out(globals, Command::Pause, "paused").await
}

pub(super) async fn resume(globals: &Globals, scope: Scope) -> anyhow::Result<()> {
    scope.carry_out(globals, Command::Resume, "resumed").await?;
    // A pool's pause and a domain's are separate, which is easy to forget.
    let status = scope.ask(globals, Command::Status).await.unwrap_or_default();
    let domains = status["domains"].as_array().into_iter().flatten();
    let paused = domains.filter(|domain| domain["backlog"]["paused"] == true).count() as u64;
    if status["paused"] == true {
        eprintln!("note: the whole pool is still paused: `tds resume {}` releases it", scope.pool);
    } else if paused > 0 && scope.domain.is_none() {
        eprintln!(
            "note: a pause of its own still holds {}: use --domain",
            counted(paused, "domain")
        );
    }
    Ok(())
}

pub(super) async fn purge(globals: &Globals, Purge { scope, yes }: Purge) -> anyhow::Result<()> {
    // A purge covers only what the owner has read.
    let give_up = Instant::now() + READING_PATIENCE;
    while owner::tasks(&scope.ask(globals, Command::Status).await?, &["unread"]) > 0 {
        if Instant::now() > give_up {
            eprintln!("note: tasks are still arriving, and the purge does not cover those unread");
            break;
        }
        sleep(Duration::from_millis(200)).await;
    }
    if !yes {
        if !io::stdin().is_terminal() {
            let refusal = "nothing was purged: there is no terminal to ask on, so add --yes";
            return Err(WrongCall(refusal.into()).into());
        }
        confirm(
            &format!("Cancel every waiting and delayed task of {scope}?"),
            "nothing was purged",
        )?;
    }
    scope.carry_out(globals, Command::Purge, "purged").await
}
