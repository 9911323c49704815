//! What names a task that has been sent.

use crate::Uid;

/// Names a task that the broker has safe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) uid: Uid,
    pub(crate) given_id: String,
}

impl Receipt {
    /// The id that the task was given, else the text of its uid.
    pub fn id(&self) -> String {
        self.uid.id(&self.given_id)
    }

    /// Unique to the task, and repeated in its result.
    pub fn uid(&self) -> Uid {
        self.uid
    }
}
