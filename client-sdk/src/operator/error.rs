//! What an operator's call can fail with.

use tds_wire::stored::Refusal;

use crate::BrokerError;

/// Why a call of an [`Operator`](crate::Operator) failed. Unless it is [`Self::InDoubt`] or
/// [`Self::Partial`], nothing has changed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// A URL, name, key, value or plan cannot be used.
    #[error("{reason}")]
    Invalid {
        /// Which of the call's changes is at fault, from 0.
        index: usize,
        /// What is wrong, and what is allowed.
        reason: String,
    },

    /// What the call names does not exist.
    #[error("{0}")]
    NotFound(String),

    /// The user lacks an operator's permissions.
    #[error("only an operator may do this, and the broker has refused: {0}")]
    NotAllowed(String),

    /// No dispatcher could do it in time. It is safe to try again.
    #[error("{0}")]
    Unavailable(String),

    /// The broker could not be reached, or said no.
    #[error(transparent)]
    Broker(BrokerError),

    /// The change was sent, and may or may not have been made. It is safe to make it again.
    #[error("the change may or may not be stored, so make it again: {0}")]
    InDoubt(String),

    /// A call with very many changes failed partway.
    #[error("only the first {confirmed} changes are known to be stored: {cause}")]
    Partial {
        /// How many changes, from the first, are stored.
        confirmed: usize,
        /// Why the next one may not be.
        cause: Box<OperatorError>,
    },
}

impl OperatorError {
    pub(super) fn invalid(index: usize, reason: impl ToString) -> Self {
        Self::Invalid { index, reason: reason.to_string() }
    }

    /// For a message that began with the change at `first`.
    pub(super) fn counting_from(self, first: usize) -> Self {
        match self {
            Self::Invalid { index, reason } => Self::Invalid { index: first + index, reason },
            other => other,
        }
    }
}

impl From<BrokerError> for OperatorError {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::AccessRefused(cause) => Self::NotAllowed(cause),
            BrokerError::Precondition(cause) if cause.contains("user_id") => {
                Self::NotAllowed(format!("{cause}: write the user's name in the broker's URL"))
            }
            other => Self::Broker(other),
        }
    }
}

impl From<Refusal> for OperatorError {
    fn from(Refusal { index, reason, is_missing }: Refusal) -> Self {
        if is_missing { Self::NotFound(reason) } else { Self::Invalid { index, reason } }
    }
}
