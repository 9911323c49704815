//! The handles that have no result yet.

use std::sync::Mutex;

use foldhash::HashMap;
use tds_wire::record::TaskResult;
use tokio::sync::{SetOnce, oneshot};

use crate::{Error, Finished, Result, Uid, lock};

#[derive(Default)]
pub(crate) struct Waiters {
    by_uid: Mutex<HashMap<Uid, oneshot::Sender<Result<Finished>>>>,
    /// A client that awaits no result has no queue and no connection for them.
    queue_declared: SetOnce<()>,
}

impl Waiters {
    pub(crate) fn expect(&self, uid: Uid) -> oneshot::Receiver<Result<Finished>> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.by_uid).insert(uid, sender);
        receiver
    }

    pub(crate) fn forget(&self, uid: Uid) {
        lock(&self.by_uid).remove(&uid);
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.queue_declared.initialized()
    }

    pub(crate) fn start_listening(&self) {
        let _ = self.queue_declared.set(());
    }

    pub(crate) async fn wait_for_queue(&self) {
        self.queue_declared.wait().await;
    }

    /// A duplicate, or the result of a dropped handle, finds nobody.
    pub(crate) fn resolve(&self, results: Vec<TaskResult>) {
        let waiters: Vec<_> = {
            let mut by_uid = lock(&self.by_uid);
            results.iter().map(|result| by_uid.remove(&result.uid)).collect()
        };
        // The callers that wake may submit again at once, so the lock is free by now.
        for (waiter, result) in waiters.into_iter().zip(results) {
            if let Some(waiter) = waiter {
                let _ = waiter.send(Ok(Finished(result)));
            }
        }
    }

    pub(crate) fn fail_all(&self, error: &Error) {
        for (_, waiter) in lock(&self.by_uid).drain() {
            let _ = waiter.send(Err(error.clone()));
        }
    }
}
