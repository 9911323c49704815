//! `tds pause`, `tds resume` and `tds purge`

use tds_observe::words::counted;
use tds_wire::{
    DomainName, Name,
    control::{Command, Covered, FromAnswer},
    report::PoolReport,
};

use super::{Globals, owner, print_line, terminal::confirm};

#[derive(clap::Args)]
pub(super) struct Scope {
    pool: Name,
    /// Only this domain
    #[arg(long)]
    domain: Option<DomainName>,
}

#[derive(clap::Args)]
pub(super) struct Purge {
    #[command(flatten)]
    scope: Scope,
    /// Do not ask first. Needed when there is no terminal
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
    async fn ask<T: FromAnswer>(&self, globals: &Globals, command: Command) -> anyhow::Result<T> {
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
        let Covered { tasks } = self.ask(globals, command).await?;
        let backlog = counted(tasks, "task");
        print_line(format!("{done} {self}, with {backlog} waiting or delayed"))
    }
}

pub(super) async fn pause(globals: &Globals, scope: Scope) -> anyhow::Result<()> {
    scope.carry_out(globals, Command::Pause, "paused").await
}

pub(super) async fn resume(globals: &Globals, scope: Scope) -> anyhow::Result<()> {
    scope.carry_out(globals, Command::Resume, "resumed").await?;
    // A pool's pause and a domain's are separate, which is easy to forget.
    let Ok(report) = scope.ask::<Box<PoolReport>>(globals, Command::Status).await else {
        return Ok(());
    };
    let backlogs = report.domains.iter().filter_map(|domain| domain.backlog.as_ref());
    let paused = backlogs.filter(|backlog| backlog.paused).count() as u64;
    if report.status.paused {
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
    let connection = globals.connect("purge").await?;
    if !owner::has_read_all(&connection, &scope.pool).await? {
        eprintln!("note: tasks are still arriving, and the purge does not cover those unread");
    }
    connection.close().await;
    if !yes {
        confirm(
            &format!("Cancel every waiting and delayed task of {scope}?"),
            "nothing was purged",
        )?;
    }
    scope.carry_out(globals, Command::Purge, "purged").await
}
