//! The hostile domain's client, and the operator who acts on its backlog.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tds_amqp::Console;
use tds_client::{Bytes, Client, Request, Status};
use tds_wire::control::{Command, Covered};
use tokio::time::timeout;

use crate::trial::{PATIENCE, Trial, wait_for};

pub(super) const HOSTILE: &str = "hostile";
const TASKS_PER_CALL: usize = 1000;
const CALLS_AT_ONCE: usize = 8;
const CANCELS_AT_ONCE: usize = 256;

pub(super) struct Neighbour<'a> {
    pub(super) trial: &'a Trial,
    pub(super) pool: String,
    client: Client,
}

impl<'a> Neighbour<'a> {
    pub(super) async fn connect(trial: &'a Trial, pool: &str) -> Result<Self> {
        // A million handles would slow this process, and with it the bystanders.
        let builder = Client::builder(trial.urls(), &trial.name("hostile")).pack_stream(true);
        let client = builder.timeout(PATIENCE).connect().await?;
        Ok(Self { trial, pool: pool.to_owned(), client })
    }

    pub(super) fn task(&self, input: Bytes) -> Request<Bytes> {
        Request::raw(&self.pool, input)
    }

    /// Submits copies of `task` as fast as the broker takes them. Their ids count from 0.
    pub(super) async fn submit(
        &self,
        domain: &str,
        task: Request<Bytes>,
        count: usize,
    ) -> Result<()> {
        let domain = self.client.domain(domain)?;
        let call = async |first: usize| {
            let ids = first..count.min(first + TASKS_PER_CALL);
            let tasks = ids.map(|id| task.clone().id(id.to_string()));
            domain.submit_all_for_stream(tasks).await.map(drop)
        };
        let calls = stream::iter((0..count).step_by(TASKS_PER_CALL)).map(call);
        Ok(calls.buffered(CALLS_AT_ONCE).try_collect().await?)
    }

    /// Pauses the domain, submits, and waits until the pool's owner has read it all.
    pub(super) async fn pile_up(
        &self,
        domain: &str,
        task: Request<Bytes>,
        count: usize,
    ) -> Result<()> {
        let mut console = self.console().await?;
        self.ask(&mut console, Command::Pause, domain).await?;
        self.submit(domain, task, count).await?;
        // Each pause is answered with the size of the backlog.
        let mut read = 0;
        while read < count {
            let before = read;
            wait_for("the dispatcher to read a backlog", async || {
                read = self.ask(&mut console, Command::Pause, domain).await?;
                Ok(read > before)
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn command(&self, command: Command) -> Result<()> {
        self.ask(&mut self.console().await?, command, HOSTILE).await.map(drop)
    }

    async fn console(&self) -> Result<Console> {
        Ok(Console::open(&self.trial.connect("operator").await?).await?)
    }

    /// Returns the number of tasks that the command covers.
    async fn ask(&self, console: &mut Console, command: Command, domain: &str) -> Result<usize> {
        let (pool, domain) = (self.pool.parse()?, domain.parse()?);
        let Covered { tasks } = console.ask_owner(command, &pool, Some(&domain)).await?;
        Ok(tasks.try_into()?)
    }

    pub(super) async fn cancel_each(&self, count: usize) -> Result<()> {
        let domain = self.client.domain(HOSTILE)?;
        let cancel = async |id: usize| domain.cancel(&self.pool, &id.to_string()).await;
        Ok(stream::iter(0..count).map(cancel).buffered(CANCELS_AT_ONCE).try_collect().await?)
    }

    /// Waits until each of the hostile domain's tasks has ended, in one of those ways.
    pub(super) async fn results(&self, count: usize, expected: &[Status]) -> Result<()> {
        let mut results = self.client.results().await?;
        let (mut has_ended, mut missing) = (vec![false; count], count);
        while missing > 0 {
            let result = timeout(PATIENCE, results.next()).await.with_context(|| {
                format!("{missing} of {count} results are missing, and none came for {PATIENCE:?}")
            });
            let result = result??.ack();
            let (status, error) = (result.status_word(), result.error());
            ensure!(expected.contains(&result.status()), "a hostile task is {status}: {error}");
            let ended = has_ended.get_mut(result.id().parse::<usize>()?);
            let ended = ended.context("a result came for a task that was never submitted")?;
            missing -= usize::from(!std::mem::replace(ended, true));
        }
        Ok(())
    }
}
