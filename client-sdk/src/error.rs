//! What a call can fail with.

use std::{fmt::Display, time::Duration};

use crate::{BrokerError, Finished};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. No error holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, name, option or input cannot be used. Nothing was sent.
    #[error("{0}")]
    Invalid(String),

    /// The broker could not be reached, or said no.
    #[error(transparent)]
    Broker(#[from] BrokerError),

    /// The broker confirmed nothing within the client's timeout.
    #[error(
        "{} after {:.1?}: {cause}",
        if *.maybe_sent { "sent, but not confirmed" } else { "not sent" },
        .waited
    )]
    Unconfirmed {
        /// How long the call waited.
        waited: Duration,
        /// What stood in the way.
        cause: String,
        /// Whether the broker may have the task all the same, so that it may still run.
        maybe_sent: bool,
    },

    /// A call with many tasks failed partway. Those after the confirmed ones may or may not run.
    #[error("only the first {confirmed} tasks were confirmed: {cause}")]
    Partial {
        /// How many tasks, from the first, are safe in the broker.
        confirmed: usize,
        /// Why the next one is not.
        cause: Box<Error>,
    },

    /// The task is over and did not complete.
    #[error("the task {:?} ended as {}: {}", .0.id(), .0.status_word(), .0.error())]
    Task(Box<Finished>),

    /// The task completed, with an output of another type than the one expected.
    #[error("the output of the task {id:?} cannot be read: {cause}")]
    Output {
        /// The task's id.
        id: String,
        /// What the JSON parser said.
        cause: String,
    },

    /// The queue for this client's handles was deleted or expired. The task itself is not affected.
    #[error("the result queue {0} was deleted or expired, and the result may have gone with it")]
    ResultLost(String),

    /// The pool knows no task with this id. It was never submitted, or is forgotten.
    #[error("the task {0:?} is unknown: it was never submitted, or is forgotten")]
    Unknown(String),

    /// The task with this id completed, and its output cannot be had.
    #[error(
        "the task {0:?} completed, but its output was not kept: that takes the option \
         keep-output, and an output of at most 8 MiB"
    )]
    OutputNotKept(String),

    /// A look-up got no answer within the client's timeout.
    #[error("no answer after {waited:.1?}: {cause}")]
    NoAnswer {
        /// How long the call waited.
        waited: Duration,
        /// What stood in the way.
        cause: String,
    },

    /// The pool's dispatcher refuses a look-up, as when the pool has that turned off.
    #[error("{0}")]
    Refused(String),

    /// [`Client::close`](crate::Client::close) was called.
    #[error("the client is closed")]
    Closed,
}

impl Error {
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::Invalid(reason.to_string())
    }
}
