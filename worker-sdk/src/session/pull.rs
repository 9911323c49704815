//! Attempts that a program's own threads take, in place of the worker's slots. It is for bindings to
//! other languages, whose handlers cannot run on the runtime.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tokio::{sync::Notify, time::Instant};

use super::Session;
use crate::{
    Context, Failure, Reply, handlers::Answer, lock, submitted::LastSubmitted, task_table::Seat,
};

/// The tasks of a worker that was made with [`Worker::pull`](crate::Worker::pull). It outlasts
/// connections, and needs no runtime.
#[derive(Clone, Default)]
pub struct Attempts {
    pub(super) session: Arc<Mutex<Weak<Session>>>,
    pub(super) may_start: Arc<Notify>,
    last_submitted: Arc<Mutex<LastSubmitted>>,
}

/// A task that holds a slot. Dropping it unfinished is a failed attempt.
pub struct Attempt {
    /// The task's input.
    pub input: Bytes,
    /// Everything else about it.
    pub context: Context,
    seat: Option<(Weak<Session>, Seat)>,
}

impl Attempts {
    /// Starts the next task, if one waits and a slot is free. Its run time counts from this call.
    pub fn try_start(&self) -> Option<Attempt> {
        let session = self.session()?;
        let start = session.table().start(Instant::now());
        let Some(start) = start else {
            session.release_acks_if_free();
            return None;
        };
        let (input, context, seat) = session.open_attempt(start, &mut lock(&self.last_submitted));
        Some(Attempt { input, context, seat: Some((Arc::downgrade(&session), seat)) })
    }

    /// Returns when [`Self::try_start`] may succeed. It is safe to cancel, and serves one waiter.
    pub async fn ready(&self) {
        while !self.is_ready() {
            self.may_start.notified().await;
        }
    }

    fn is_ready(&self) -> bool {
        let Some(session) = self.session() else { return false };
        let is_ready = session.table().can_start();
        if !is_ready {
            session.release_acks_if_free();
        }
        is_ready
    }

    fn session(&self) -> Option<Arc<Session>> {
        lock(&self.session).upgrade()
    }
}

impl Attempt {
    /// Reports the answer. It is ignored if the attempt was told to stop and its grace has passed.
    pub fn finish(mut self, answer: Result<Reply, Failure>) {
        self.end(answer.and_then(Reply::check));
    }

    fn end(&mut self, answer: Answer) {
        let Some((session, seat)) = self.seat.take() else { return };
        let Some(session) = session.upgrade() else { return };
        seat.attempt.note_answer(&answer);
        let mut table = session.table();
        let was_full = table.free_slots() == 0;
        let is_first_report = table.finish(&seat, answer, Instant::now());
        drop(table);
        if is_first_report {
            session.reports_due.notify_one();
        }
        if was_full {
            session.tasks_arrived.notify_one();
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.seat.is_some() {
            self.end(Err(Failure::retry("the handler gave no answer")));
        }
    }
}
