//! What a running handler and its slot tell each other.

use std::{
    mem,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::{Failure, Hold, lock};

/// Shared by an attempt's slot and by every clone of its context.
#[derive(Debug, Default)]
pub(crate) struct AttemptState {
    is_stopped: AtomicBool,
    stopping: Notify,
    notes: Mutex<Notes>,
}

/// What the handler wants tds to know besides its answer.
#[derive(Debug, Default)]
struct Notes {
    cost: Option<f64>,
    /// Those that have not been sent, and at most one of each kind.
    holds: Vec<(Hold, Duration)>,
    latest: Progress,
    /// What has changed since it was last sent.
    unsent: Progress,
}

/// How far a handler has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub(crate) text: String,
    pub(crate) checkpoint: Option<Bytes>,
}

impl AttemptState {
    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.stopping.notify_waiters();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    pub(crate) async fn stopped(&self) {
        let stopping = self.stopping.notified();
        if !self.is_stopped() {
            stopping.await;
        }
    }

    pub(crate) fn set_cost(&self, units: f64) {
        lock(&self.notes).cost = Some(units);
    }

    pub(crate) fn cost(&self) -> Option<f64> {
        lock(&self.notes).cost
    }

    pub(crate) fn set_progress(&self, text: &str) {
        let notes = &mut *lock(&self.notes);
        if notes.latest.text != text {
            text.clone_into(&mut notes.latest.text);
            text.clone_into(&mut notes.unsent.text);
        }
    }

    pub(crate) fn set_checkpoint(&self, checkpoint: Bytes) {
        let notes = &mut *lock(&self.notes);
        if notes.latest.checkpoint.as_ref() != Some(&checkpoint) {
            notes.latest.checkpoint = Some(checkpoint.clone());
            notes.unsent.checkpoint = Some(checkpoint);
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        lock(&self.notes).latest.clone()
    }

    pub(crate) fn has_unsent_progress(&self) -> bool {
        lock(&self.notes).unsent != Progress::default()
    }

    pub(crate) fn take_unsent_progress(&self) -> Progress {
        mem::take(&mut lock(&self.notes).unsent)
    }

    pub(crate) fn hold(&self, what: Hold, time: Duration) {
        let holds = &mut lock(&self.notes).holds;
        match holds.iter_mut().find(|(held, _)| *held == what) {
            Some((_, longest)) => *longest = time.max(*longest),
            None => holds.push((what, time)),
        }
    }

    pub(crate) fn note_answer<T>(&self, answer: &Result<T, Failure>) {
        if let Some((what, time)) = answer.as_ref().err().and_then(Failure::held) {
            self.hold(what, time);
        }
    }

    pub(crate) fn holds(&self) -> Vec<(Hold, Duration)> {
        lock(&self.notes).holds.clone()
    }

    pub(crate) fn take_holds(&self) -> Vec<(Hold, Duration)> {
        mem::take(&mut lock(&self.notes).holds)
    }
}
