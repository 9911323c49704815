//! Finding a domain's tasks by id, from any process.

mod questions;

use std::time::Duration;

use bytes::Bytes;
use tds_wire::{
    Name, Route,
    lookup::{Answer, Question},
};

pub(crate) use self::questions::Questions;
use self::questions::Reply;
use crate::{
    Domain, Error, Finished, Result, Started, Status, Task, TaskInfo, TaskList, Which,
    request::{self, Decode},
    template,
};

/// A wait asks again after a quarter of the time that it has taken so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The way to a task that any process may have submitted. `O` is its output.
///
/// Each call asks the task's pool, and fails with [`Error::NoAnswer`] after the client's timeout.
#[derive(Debug)]
pub struct TaskRef<O> {
    domain: Domain,
    pool: Name,
    which: Which,
    decode: Decode<O>,
}

impl Domain {
    /// A handle for the newest task with this id, or for the one that a [`Which`] names. Making it
    /// costs no call to the broker.
    ///
    /// ```no_run
    /// # async fn example(acme: tds_client::Domain) -> tds_client::Result<()> {
    /// let export = acme.task("reports", "export-17")?;
    /// if let Some(task) = export.show().await? {
    ///     println!("{} with {:?} ahead", task.state, task.ahead);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn task(&self, pool: &str, id: impl Into<Which>) -> Result<TaskRef<Bytes>> {
        self.task_ref(pool, id.into(), |finished| finished.completed_body().cloned())
    }

    /// Like [`Self::task`], for a task of the type `T`.
    pub fn task_of<T: Task>(&self, id: impl Into<Which>) -> Result<TaskRef<T::Output>> {
        self.task_ref(T::POOL, id.into(), Finished::output)
    }

    /// Given the result of a duplicate, waits for that of the task that ran in its place. Any other
    /// result is returned as it is. It fails as [`TaskRef::finished`] does.
    pub async fn follow(&self, mut finished: Finished) -> Result<Finished> {
        // A debounced task may be replaced by one that is replaced in turn.
        while let Some(other) = finished.duplicate_of() {
            let which = Which::from(other.id()).with_uid(other.uid());
            finished = self.task(finished.pool(), which)?.finished().await?;
        }
        Ok(finished)
    }

    /// This domain's running tasks in `pool`, and those next in line: up to 100 of each.
    pub async fn list(&self, pool: &str) -> Result<TaskList> {
        match self.ask(&template::pool_name(pool)?, Question::List).await? {
            Reply::Answer(Answer::List(list)) => Ok(list),
            _ => Err(unexpected()),
        }
    }

    fn task_ref<O>(&self, pool: &str, which: Which, decode: Decode<O>) -> Result<TaskRef<O>> {
        request::check_id(&which.id)?;
        Ok(TaskRef { domain: self.clone(), pool: template::pool_name(pool)?, which, decode })
    }

    async fn ask(&self, pool: &Name, question: Question) -> Result<Reply> {
        let (domain, pool) = (self.name.clone(), pool.clone());
        let key = Route { domain, pool, action: question.action() }.to_key();
        let shared = &self.client.shared;
        let (urls, patience) = (&shared.urls, shared.outbox.timeout);
        let asking = shared.questions.ask(urls, key.map_err(Error::invalid)?, question, patience);
        shared.closing.run_until_cancelled(asking).await.unwrap_or(Err(Error::Closed))
    }
}

impl<O> TaskRef<O> {
    /// The id that it was made with.
    pub fn id(&self) -> &str {
        &self.which.id
    }

    /// Where the task is, or how it ended. `None` if it is unknown: it was never submitted, or is
    /// forgotten.
    pub async fn show(&self) -> Result<Option<TaskInfo>> {
        self.describe(Question::Show).await
    }

    /// Like [`Self::show`], with [`TaskInfo::input`].
    pub async fn show_with_input(&self) -> Result<Option<TaskInfo>> {
        self.describe(Question::Input).await
    }

    /// Ends the task's delay, or its wait for a retry. `None` if it is unknown.
    pub async fn start(&self) -> Result<Option<Started>> {
        match self.domain.ask(&self.pool, Question::Start(self.which.clone())).await? {
            Reply::Answer(Answer::Started(started)) => Ok(Some(started)),
            Reply::Answer(Answer::Task(None)) => Ok(None),
            _ => Err(unexpected()),
        }
    }

    /// [`Domain::cancel`], which covers every task with this id.
    pub async fn cancel(&self) -> Result<()> {
        self.domain.cancel(&self.pool, self.id()).await
    }

    /// Waits for the output, however long the task takes. Fails with [`Error::Task`] if the task
    /// does not complete.
    pub async fn result(&self) -> Result<O> {
        (self.decode)(&self.finished().await?)
    }

    /// Waits until the task is over, whatever its status. It fails as [`Self::try_finished`] does.
    /// A later task with the same id does not take the place of the one that was found first.
    pub async fn finished(&self) -> Result<Finished> {
        let (mut which, began) = (self.which.clone(), tokio::time::Instant::now());
        loop {
            match self.ask_for_result(which).await? {
                Ok(finished) => return Ok(finished),
                Err(unfinished) => which = unfinished,
            }
            tokio::time::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// The task's result, or `None` if it is not over. Fails with [`Error::Unknown`] if the task is
    /// unknown, and with [`Error::OutputNotKept`] if it has completed and its output cannot be had.
    pub async fn try_finished(&self) -> Result<Option<Finished>> {
        Ok(self.ask_for_result(self.which.clone()).await?.ok())
    }

    async fn describe(&self, question: fn(Which) -> Question) -> Result<Option<TaskInfo>> {
        match self.domain.ask(&self.pool, question(self.which.clone())).await? {
            Reply::Answer(Answer::Task(task)) => Ok(task.map(|task| *task)),
            _ => Err(unexpected()),
        }
    }

    /// The result, or else the exact name of the task that is not over.
    async fn ask_for_result(&self, which: Which) -> Result<Result<Finished, Which>> {
        let task = match self.domain.ask(&self.pool, Question::Result(which)).await? {
            Reply::Result(result) => return Ok(Ok(Finished(*result))),
            Reply::Answer(Answer::Task(task)) => task,
            Reply::Answer(_) => return Err(unexpected()),
        };
        let task = task.ok_or_else(|| Error::Unknown(self.id().to_owned()))?;
        match task.status() {
            None => Ok(Err(self.which.clone().with_uid(task.uid))),
            Some(Status::Completed) => Err(Error::OutputNotKept(task.id)),
            Some(_) => Ok(Ok(Finished(task.to_result()))),
        }
    }
}

impl<O> Clone for TaskRef<O> {
    fn clone(&self) -> Self {
        let Self { domain, pool, which, decode } = self;
        Self { domain: domain.clone(), pool: pool.clone(), which: which.clone(), decode: *decode }
    }
}

fn unexpected() -> Error {
    Error::Refused("the answer does not fit the question".into())
}
