//! Submitting and cancelling for one tenant.

mod handle;

use std::sync::Arc;

use tds_wire::{Action, DomainName, Name};
use tokio::task::coop::consume_budget;

pub use self::handle::Handle;
use crate::{
    Client, Error, Receipt, Request, Result,
    outbox::{Class, Confirmation, LineKey},
    request::{self, Checked},
    result_queues::ReplyTo,
    template,
};

/// Submits for one tenant. It is cheap to make and to clone.
///
/// Each method takes a reference to a [`Task`](crate::Task), or a [`Request`], and returns once the
/// broker has the tasks safe. Tasks of one pool and priority keep the order of the calls. A task
/// whose call is dropped early may or may not be sent.
///
/// The methods for many tasks check them all before they send any.
#[derive(Clone, Debug)]
pub struct Domain {
    pub(crate) client: Client,
    pub(crate) name: DomainName,
}

impl Client {
    /// The tenant to submit for: any text of 1 to 128 bytes without control characters. It needs
    /// no registration, and this costs no call to the broker.
    pub fn domain(&self, name: &str) -> Result<Domain> {
        let name =
            DomainName::new(name).map_err(|cause| Error::Invalid(format!("the domain {cause}")))?;
        Ok(Domain { client: self.clone(), name })
    }
}

impl Domain {
    /// The tenant's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Submits a task, and gives a handle to await its result.
    pub async fn submit<O>(&self, task: impl Into<Request<O>>) -> Result<Handle<O>> {
        self.one(task.into(), ReplyTo::Handles, Self::handle).await
    }

    /// Submits many tasks, and gives their handles in the same order.
    ///
    /// ```no_run
    /// # use tds_client::{Domain, Request};
    /// # async fn example(acme: Domain) -> tds_client::Result<()> {
    /// let pages = (1..=100).map(|page| Request::raw("render", format!("page {page}")));
    /// for handle in acme.submit_all(pages).await? {
    ///     println!("{} bytes", handle.result().await?.len());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn submit_all<O>(
        &self,
        tasks: impl IntoIterator<Item: Into<Request<O>>>,
    ) -> Result<Vec<Handle<O>>> {
        let tasks = self.check_all(tasks)?;
        self.many(tasks, ReplyTo::Handles, Self::handle).await
    }

    /// Submits a task whose result nobody wants. If it fails, it is still kept as a dead letter.
    pub async fn send<O>(&self, task: impl Into<Request<O>>) -> Result<Receipt> {
        self.one(task.into(), ReplyTo::Nobody, Self::receipt).await
    }

    /// Like [`Self::send`], for many tasks.
    pub async fn send_all<O>(
        &self,
        tasks: impl IntoIterator<Item: Into<Request<O>>>,
    ) -> Result<Vec<Receipt>> {
        let tasks = self.check_all(tasks)?;
        self.many(tasks, ReplyTo::Nobody, Self::receipt).await
    }

    /// Submits a task whose result outlives this process, and is read with [`Client::results`].
    pub async fn submit_for_stream<O>(&self, task: impl Into<Request<O>>) -> Result<Receipt> {
        self.one(task.into(), ReplyTo::Stream, Self::receipt).await
    }

    /// Like [`Self::submit_for_stream`], for many tasks.
    pub async fn submit_all_for_stream<O>(
        &self,
        tasks: impl IntoIterator<Item: Into<Request<O>>>,
    ) -> Result<Vec<Receipt>> {
        let tasks = self.check_all(tasks)?;
        self.many(tasks, ReplyTo::Stream, Self::receipt).await
    }

    /// Cancels this domain's tasks in `pool` that have this id and were submitted before the call,
    /// whether they wait, are delayed or run. Their result is then `cancelled`.
    ///
    /// It returns once the broker has the request, and does not say whether such a task exists.
    ///
    /// ```no_run
    /// # use tds_client::{Domain, Request, Status};
    /// # async fn example(acme: Domain) -> tds_client::Result<()> {
    /// let handle = acme.submit(Request::raw("render", "page 1").id("preview")).await?;
    /// acme.cancel("render", "preview").await?;
    /// let came_in_time = handle.finished().await?.status() == Status::Cancelled;
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, pool: &str, id: &str) -> Result<()> {
        request::check_id(id)?;
        let pool = template::pool_name(pool)?;
        self.check_key(&pool, Action::Cancel)?;
        let outbox = &self.client.shared.outbox;
        let confirmation = outbox.push_cancel(self.line(pool), id);
        outbox.flush();
        confirmation.wait().await.clone()
    }

    async fn one<O, T>(
        &self,
        task: Request<O>,
        reply_to: ReplyTo,
        track: fn(&Self, &Checked<O>) -> T,
    ) -> Result<T> {
        let task = self.check(task)?;
        let tracked = track(self, &task);
        let confirmation = self.push(task, reply_to);
        self.client.shared.outbox.flush();
        confirmation.wait().await.clone().map(|()| tracked)
    }

    async fn many<O, T>(
        &self,
        tasks: Vec<Checked<O>>,
        reply_to: ReplyTo,
        track: fn(&Self, &Checked<O>) -> T,
    ) -> Result<Vec<T>> {
        let mut tracked = Vec::with_capacity(tasks.len());
        // Each run of tasks that share a pack, with the number of tasks before it.
        let mut runs: Vec<(usize, Confirmation)> = Vec::new();
        for (before, task) in tasks.into_iter().enumerate() {
            tracked.push(track(self, &task));
            let confirmation = self.push(task, reply_to);
            if !runs.last().is_some_and(|(_, last)| Arc::ptr_eq(last, &confirmation)) {
                runs.push((before, confirmation));
                if before > 0 {
                    self.client.shared.outbox.flush();
                    consume_budget().await;
                }
            }
        }
        self.client.shared.outbox.flush();
        for (confirmed, confirmation) in runs {
            confirmation.wait().await.clone().map_err(|cause| match confirmed {
                0 => cause,
                _ => Error::Partial { confirmed, cause: Box::new(cause) },
            })?;
        }
        Ok(tracked)
    }

    fn push<O>(&self, mut task: Checked<O>, reply_to: ReplyTo) -> Confirmation {
        let shared = &self.client.shared;
        task.submission.packed_result = match reply_to {
            ReplyTo::Nobody => false,
            ReplyTo::Handles => true,
            ReplyTo::Stream => shared.pack_stream,
        };
        let Checked { pool, priority, at_most_once, submission, .. } = task;
        shared.outbox.push_task(
            self.line(pool),
            Class { priority, reply_to, at_most_once },
            &submission,
        )
    }

    fn line(&self, pool: Name) -> LineKey {
        LineKey { domain: self.name.clone(), pool }
    }

    fn receipt<O>(&self, task: &Checked<O>) -> Receipt {
        Receipt { uid: task.submission.uid, given_id: task.submission.id.clone() }
    }

    fn handle<O>(&self, task: &Checked<O>) -> Handle<O> {
        Handle::new(self.clone(), task.pool.clone(), self.receipt(task), task.decode)
    }

    fn check<O>(&self, task: Request<O>) -> Result<Checked<O>> {
        let task = task.into_checked()?;
        self.check_key(&task.pool, Action::Submit(task.priority))?;
        Ok(task)
    }

    fn check_all<O>(
        &self,
        tasks: impl IntoIterator<Item: Into<Request<O>>>,
    ) -> Result<Vec<Checked<O>>> {
        let check = |(index, task): (usize, Request<O>)| {
            self.check(task)
                .map_err(|cause| Error::Invalid(format!("the task at index {index}: {cause}")))
        };
        tasks.into_iter().map(Into::into).enumerate().map(check).collect()
    }

    fn check_key(&self, pool: &Name, action: Action) -> Result<()> {
        if self.name.fits_every_key() {
            return Ok(());
        }
        self.line(pool.clone()).route(action).to_key().map(drop).map_err(Error::invalid)
    }
}
