//! One message to be: a pack of tasks, or a cancel.

use std::sync::Arc;

use bytes::Bytes;
use tds_wire::{Action, Priority, pack::Pack, record::Submission};
use tokio::{sync::SetOnce, time::Instant};

use crate::{Error, Result, result_queues::ReplyTo};

pub(super) const MAX_TASKS: usize = 1000;
/// A larger batch is worth a message of its own.
const MAX_MIXED_BYTES: usize = 32 << 10;

/// The broker's answer about a batch, which all its callers share.
pub(crate) type Confirmation = Arc<SetOnce<Result<()>>>;

/// What the tasks of one batch have in common, besides their line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class {
    pub(crate) priority: Priority,
    pub(crate) reply_to: ReplyTo,
    pub(crate) at_most_once: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Tasks(Class),
    Cancel { id: String },
}

impl Content {
    pub(crate) fn action(&self) -> Action {
        match self {
            Self::Tasks(class) => Action::Submit(class.priority),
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
    /// It is on its way in a mixed pack, which the broker may return.
    pub(super) is_mixed: bool,
    pub(super) tasks: usize,
    open: Pack,
    /// The body, once it has gone out. A second try sends the same bytes, and so the same uids.
    sealed: Option<Bytes>,
}

impl Batch {
    pub(super) fn tasks(class: Class) -> Self {
        Self::new(Content::Tasks(class))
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
            is_mixed: false,
            tasks: 0,
            open: Pack::default(),
            sealed: None,
        }
    }

    /// Whether a later task of this priority must not overtake it.
    pub(super) fn must_precede(&self, priority: Priority) -> bool {
        [Action::Cancel, Action::Submit(priority)].contains(&self.content.action())
    }

    pub(super) fn has_room_for(&self, class: Class, task: &Submission) -> bool {
        self.content == Content::Tasks(class)
            && self.sealed.is_none()
            && self.tasks < MAX_TASKS
            && self.open.has_room_for(task.id.len() + task.properties.len() + task.body.len())
    }

    pub(super) fn add(&mut self, task: &Submission) -> Confirmation {
        self.open.push(task);
        self.tasks += 1;
        self.confirmation.clone()
    }

    /// Where its results go, if it is tasks and few enough for a mixed pack.
    pub(super) fn small(&self) -> Option<ReplyTo> {
        let Content::Tasks(Class { reply_to, .. }) = self.content else { return None };
        let bytes = self.sealed.as_ref().map_or(self.open.bytes(), Bytes::len);
        (bytes <= MAX_MIXED_BYTES && self.tasks < MAX_TASKS).then_some(reply_to)
    }

    pub(super) fn seal(&mut self) -> Bytes {
        self.sealed.get_or_insert_with(|| self.open.finish()).clone()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.confirmation) == 1
    }

    /// Fails it if sending it again could start a task twice that must not, and says whether it did.
    pub(super) fn fail_if_in_doubt(&self) -> bool {
        let is_in_doubt = self.maybe_stored
            && matches!(self.content, Content::Tasks(class) if class.at_most_once);
        if is_in_doubt {
            let cause =
                "the connection was lost, and an at-most-once task is not sent twice".into();
            let waited = self.created.elapsed();
            self.answer(Err(Error::Unconfirmed { waited, cause, maybe_sent: true }));
        }
        is_in_doubt
    }

    pub(super) fn answer(&self, answer: Result<()>) {
        let _ = self.confirmation.set(answer);
    }
}
