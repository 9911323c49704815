//! The client of a chaos run that cancels and purges.
//!
//! From outside, a forward cannot be seen, only a start, which may come much later. So each round has
//! new domains, which are paused before they get a task. Whatever of theirs starts was forwarded
//! after the resume.

use std::{convert::Infallible, path::Path, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::try_join_all};
use tds_client::Client;
use tokio::time::sleep;

use super::{finder::Finder, persist, submit_all};
use crate::{
    scenario::chaos::{
        ledger::LedgerFile,
        rounds::{MOST_BEHIND, released},
        workload::{Kind, Submitter, TaskId, WITHDRAWN},
    },
    trial::Program,
};

/// How long a domain stays paused after its cancels or its purge, for a fault to strike meanwhile.
const LINGER: Duration = Duration::from_millis(600);
/// So few that their pack stays in memory.
const FRESH: usize = 5;

pub(super) struct Withdrawer<'a> {
    pub(super) urls: &'a str,
    pub(super) client: &'a Client,
    pub(super) finder: &'a Finder<'a>,
    pub(super) page: &'a LedgerFile,
}

impl Withdrawer<'_> {
    /// Plays each round as it is released, but for those that outages have left far behind.
    pub(super) async fn play(&self, directory: &Path) -> Result<Infallible> {
        let mut done = 0;
        loop {
            while done < released(directory)?.0 {
                done = done.max(released(directory)?.0.saturating_sub(MOST_BEHIND));
                // They take turns to go first, since a fault aims at the round's first ending.
                let mut both = [self.cancel(done).boxed_local(), self.purge(done).boxed_local()];
                both.rotate_left(usize::from(done % 3 == 2));
                for part in both {
                    part.await?;
                }
                done += 1;
                self.page.round_done(Submitter::Withdrawer, done)?;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Cancels every second task: first in a pack that has only just arrived, then deep in a lane, and
    /// last while they may run.
    async fn cancel(&self, round: u64) -> Result<()> {
        let (doomed, spared) = (Kind::Cancelled.of_round(round), Kind::Spared.of_round(round));
        let mixed: Vec<TaskId> = doomed.iter().zip(&spared).flat_map(|(a, b)| [*a, *b]).collect();
        let domain = doomed[0].domain();
        let cancel = async |tasks: &[TaskId]| {
            let domain = self.client.domain(&domain)?;
            let each = async |task: &TaskId| domain.cancel(WITHDRAWN, &task.to_string()).await;
            persist(async || Ok(try_join_all(tasks.iter().map(each)).await?)).await
        };
        let (fresh, rest) = doomed.split_at(FRESH);
        let (late, deep): (Vec<_>, Vec<_>) = rest.iter().partition(|task| task.1 % 3 == 0);

        self.command(&["pause"], &domain).await?;
        self.submit(&mixed[..2 * FRESH]).await?;
        cancel(fresh).await?;
        sleep(LINGER).await;
        self.submit(&mixed[2 * FRESH..]).await?;
        cancel(&deep).await?;
        self.page.resuming(&[fresh, &deep].concat())?;
        self.command(&["resume"], &domain).await?;
        cancel(&late).await.map(drop)
    }

    /// Purges a backlog, and then submits tasks that the purge must not cover.
    async fn purge(&self, round: u64) -> Result<()> {
        let doomed = Kind::Purged.of_round(round);
        let domain = doomed[0].domain();
        self.command(&["pause"], &domain).await?;
        self.submit(&doomed).await?;
        let answer = self.command(&["purge", "--yes"], &domain).await?;
        // A purge covers only what the owner has read, so after a fault it may have missed some.
        if answer.contains(&format!("with {} tasks", doomed.len())) {
            self.page.purged(&doomed)?;
        }
        sleep(LINGER).await;
        self.page.resuming(&doomed)?;
        self.command(&["resume"], &domain).await?;
        self.submit(&Kind::AfterPurge.of_round(round)).await
    }

    async fn submit(&self, tasks: &[TaskId]) -> Result<()> {
        persist(async || submit_all(self.client, tasks).await).await?;
        self.finder.add(tasks);
        self.page.confirmed(tasks)
    }

    /// Runs a `tds` command on the domain until it succeeds, and returns what it printed.
    async fn command(&self, words: &[&str], domain: &str) -> Result<String> {
        let arguments = [words, &[WITHDRAWN, "--domain", domain]].concat();
        persist(async || {
            let program = Program::spawn(self.urls, None, &arguments, "")?;
            program.finish().await?;
            Ok(program.output())
        })
        .await
    }
}
