//! A client's look-ups of the tasks that it has submitted.

use std::{cell::RefCell, convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use tds_client::{Client, Error};
use tokio::time::sleep;

use crate::scenario::chaos::{
    ledger::{LedgerFile, now},
    workload::TaskId,
};

const PAUSE: Duration = Duration::from_millis(250);
/// Most questions are about one of this many latest tasks, which are likely to be under way.
const LATEST: usize = 40;

pub(super) struct Finder<'a> {
    client: &'a Client,
    page: &'a LedgerFile,
    sample: RefCell<Vec<TaskId>>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(client: &'a Client, page: &'a LedgerFile) -> Self {
        Self { client, page, sample: RefCell::default() }
    }

    /// Keeps one of each run of these confirmed tasks that are of one kind.
    pub(super) fn add(&self, tasks: &[TaskId]) {
        let kinds = tasks.chunk_by(|a, b| a.0 == b.0);
        self.sample.borrow_mut().extend(kinds.filter_map(|it| it.choose(&mut rand::rng())));
    }

    pub(super) async fn run(&self) -> Result<Infallible> {
        loop {
            sleep(PAUSE).await;
            let Some(task) = self.choose() else { continue };
            match self.look_up(task).await {
                Err(error) if error.is::<Error>() => tracing::warn!(%error, "a look-up has failed"),
                outcome => outcome?,
            }
        }
    }

    fn choose(&self) -> Option<TaskId> {
        let sample = self.sample.borrow();
        let first = if rand::random_ratio(1, 4) { 0 } else { sample.len().saturating_sub(LATEST) };
        sample[first..].choose(&mut rand::rng()).copied()
    }

    async fn look_up(&self, task: TaskId) -> Result<()> {
        let (id, pool, asked) = (task.to_string(), task.0.pool(), now());
        let handle = self.client.domain(&task.domain())?.task(pool, id.clone())?;
        let Some(found) = handle.show().await? else {
            return self.page.looked_up(task, asked, "unknown", b"");
        };
        ensure!(
            (&found.id, &found.domain, &found.key) == (&id, &task.domain(), &task.options().key),
            "the look-up of {task:?} found {found:?}"
        );
        let finished = if found.has_output { handle.try_finished().await? } else { None };
        let output = finished.as_ref().map_or(&[][..], |it| it.body());
        self.page.looked_up(task, asked, &found.state, output)?;

        if found.state == "delayed" && task.may_start_early() {
            handle.start().await?;
        } else if rand::random_ratio(1, 10) {
            let seen = self.client.domain("stranger")?.task(pool, id)?.show().await?;
            ensure!(seen.is_none(), "another domain found {seen:?}");
        }
        Ok(())
    }
}
