//! What can go wrong with the broker. No error holds a password.

use deadpool::managed::PoolError;
use lapin::{
    ErrorKind,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
};
use tds_wire::InvalidProperties;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the broker at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// A wrong password, virtual host, certificate or version: trying again will not help.
    #[error("cannot use the broker at {address}: {cause}")]
    Unusable { address: String, cause: String },
    #[error("the broker gave no answer while {0}")]
    Timeout(&'static str),
    #[error("{0}")]
    NotFound(String),
    /// Another connection's exclusive queue.
    #[error("{0}")]
    Locked(String),
    /// For instance a queue that exists with other arguments. The text names both.
    #[error("{0}")]
    Precondition(String),
    #[error("{0}")]
    AccessRefused(String),
    #[error("the broker has no queue for a message to {0:?}")]
    Unroutable(String),
    #[error("the broker refused a message to {0:?}")]
    Refused(String),
    #[error("the queue {queue} is unavailable, as when most of its nodes are down: {cause}")]
    Unavailable { queue: String, cause: String },
    #[error("the broker cancelled a consumer, as it does when the queue is deleted")]
    Cancelled,
    #[error("lost the broker: {0}")]
    Lost(String),
    #[error(transparent)]
    Invalid(#[from] InvalidProperties),
}

impl From<lapin::Error> for Error {
    fn from(error: lapin::Error) -> Self {
        let protocol = match error.kind() {
            ErrorKind::ProtocolError(protocol) => protocol,
            ErrorKind::SerialisationError(_) => return InvalidProperties::Headers.into(),
            _ => return Self::Lost(error.to_string()),
        };
        let text = protocol.get_message().to_string();
        match protocol.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => Self::NotFound(text),
            AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED) => Self::Locked(text),
            // A stream's replica starts some time after the stream or the node does.
            _ if text.contains("does not have a running replica") => Self::Lost(text),
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => Self::Precondition(text),
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
            | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Self::AccessRefused(text),
            _ => Self::Lost(text),
        }
    }
}

impl From<PoolError<Error>> for Error {
    fn from(error: PoolError<Error>) -> Self {
        match error {
            PoolError::Backend(error) => error,
            other => Self::Lost(other.to_string()),
        }
    }
}
