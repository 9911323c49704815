//! One message to be: a pack of tasks, or a cancel.

use std::sync::Arc;

use bytes::Bytes;
use tds_wire::{Action, Priority, pack::Pack, record::Submission};
use tokio::{sync::SetOnce, time::Instant};

use crate::{Result, result_queues::ReplyTo};

pub(super) const MAX_TASKS: usize = 1000;

/// The broker's answer about a batch, which all its callers share.
pub(crate) type Confirmation = Arc<SetOnce<Result<()>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Tasks(Priority, ReplyTo),
    Cancel { id: String },
}

impl Content {
    pub(crate) fn action(&self) -> Action {
        match self {
            Self::Tasks(priority, _) => Action::Submit(*priority),
            Self::Cancel { .. } => Action::Cancel,
        }
    }
}

pub(super) struct Batch {
    pub(super) content: Content,
    pub(super) confirmation: Confirmation,
    pub(super) created: Instant,
    /// It went out on a channel that was lost before the answer.
    pub(super) maybe_stored: bool,
    open: Pack,
    /// The body, once it has gone out. A second try sends the same bytes, and so the same uids.
    sealed: Option<Bytes>,
}

impl Batch {
    pub(super) fn tasks(priority: Priority, reply_to: ReplyTo) -> Self {
        Self::new(Content::Tasks(priority, reply_to))
    }

    pub(super) fn cancel(id: &str) -> Self {
        Self::new(Content::Cancel { id: id.to_owned() })
    }

    fn new(content: Content) -> Self {
        Self {
            content,
            confirmation: Confirmation::default(),
            created: Instant::now(),
            maybe_stored: false,
            open: Pack::default(),
            sealed: None,
        }
    }

    /// Whether a later task of this priority must not overtake it.
    pub(super) fn must_precede(&self, priority: Priority) -> bool {
        [Action::Cancel, Action::Submit(priority)].contains(&self.content.action())
    }

    pub(super) fn has_room_for(
        &self,
        priority: Priority,
        reply_to: ReplyTo,
        task: &Submission,
    ) -> bool {
        self.content == Content::Tasks(priority, reply_to)
            && self.sealed.is_none()
            && self.open.len() < MAX_TASKS
            && self.open.has_room_for(task.id.len() + task.properties.len() + task.body.len())
    }

    pub(super) fn add(&mut self, task: &Submission) -> Confirmation {
        self.open.push(task);
        self.confirmation.clone()
    }

    pub(super) fn seal(&mut self) -> Bytes {
        self.sealed.get_or_insert_with(|| self.open.finish()).clone()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.confirmation) == 1
    }

    pub(super) fn answer(&self, answer: Result<()>) {
        let _ = self.confirmation.set(answer);
    }
}
