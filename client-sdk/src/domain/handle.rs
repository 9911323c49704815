//! What a caller holds after a submit.

use tds_wire::Name;
use tokio::sync::oneshot;

use super::Domain;
use crate::{Error, Finished, Receipt, Result, Uid, request::Decode};

/// A task that the broker has safe, and the way to its result. `O` is its output.
///
/// It survives the loss of a connection and a restart of the broker. Dropping it discards the
/// result and lets the task run on.
#[derive(Debug)]
pub struct Handle<O> {
    domain: Domain,
    pool: Name,
    receipt: Receipt,
    decode: Decode<O>,
    result: oneshot::Receiver<Result<Finished>>,
}

impl<O> Handle<O> {
    pub(crate) fn new(domain: Domain, pool: Name, receipt: Receipt, decode: Decode<O>) -> Self {
        let result = domain.client.shared.waiters.expect(receipt.uid);
        Self { domain, pool, receipt, decode, result }
    }

    /// The id that the task was given, else the text of its uid.
    pub fn id(&self) -> String {
        self.receipt.id()
    }

    /// Unique to the task, and repeated in its result.
    pub fn uid(&self) -> Uid {
        self.receipt.uid
    }

    /// Waits for the output, however long the task takes. Fails with [`Error::Task`] if the task
    /// does not complete. A duplicate gives the output of the task that ran in its place.
    pub async fn result(mut self) -> Result<O> {
        let mut finished = self.own_result().await?;
        if finished.0.duplicate_of.is_some() {
            // Boxed, so that the future of every other task stays small.
            finished = Box::pin(self.domain.follow(finished)).await?;
        }
        (self.decode)(&finished)
    }

    /// Waits until the task is over, whatever its status.
    pub async fn finished(mut self) -> Result<Finished> {
        self.own_result().await
    }

    async fn own_result(&mut self) -> Result<Finished> {
        (&mut self.result).await.unwrap_or(Err(Error::Closed))
    }

    /// [`Domain::cancel`] for this task's id. The result says whether it came in time.
    pub async fn cancel(&self) -> Result<()> {
        self.domain.cancel(&self.pool, &self.id()).await
    }
}

impl<O> Drop for Handle<O> {
    fn drop(&mut self) {
        if !self.result.is_terminated() {
            self.domain.client.shared.waiters.forget(self.receipt.uid);
        }
    }
}
