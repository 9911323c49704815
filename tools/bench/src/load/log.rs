//! The handler that every worker runs, and its record of attempts.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::job::{Input, now};
use crate::trial::lock;

/// The output is the input, up to this size.
const MAX_OUTPUT: usize = 64 << 10;

/// One run of a handler. Times are those of [`now`].
#[derive(Clone, Debug)]
pub struct Attempt {
    pub domain: String,
    /// The submit call, plus the task's delay.
    pub due: Duration,
    pub start: Duration,
    pub end: Duration,
}

impl Attempt {
    pub fn wait(&self) -> Duration {
        self.start.saturating_sub(self.due)
    }

    /// For how much of a period it held a slot.
    pub fn time_between(&self, from: Duration, to: Duration) -> Duration {
        self.end.min(to).saturating_sub(self.start.max(from))
    }
}

/// Clones share the record.
#[derive(Clone, Default)]
pub struct Log {
    attempts: Arc<Mutex<Vec<Attempt>>>,
    hurry: CancellationToken,
}

impl Log {
    /// The attempts that ended since the last call.
    pub fn take(&self) -> Vec<Attempt> {
        std::mem::take(&mut lock(&self.attempts))
    }

    /// Tasks that start from now on take no time, so that what is left of a backlog ends soon.
    pub fn hurry(&self) {
        self.hurry.cancel();
    }

    pub(crate) async fn handle(&self, input: Bytes) -> Result<Bytes> {
        let start = now();
        let Input { due, run, domain, .. } = Input::read(&input)?;
        if !run.is_zero() && !self.hurry.is_cancelled() {
            sleep(run).await;
        }
        lock(&self.attempts).push(Attempt { domain, due, start, end: now() });
        Ok(input.slice(..input.len().min(MAX_OUTPUT)))
    }
}
