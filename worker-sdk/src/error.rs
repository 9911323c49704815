//! Why a worker cannot start.

use crate::BrokerError;

/// Why a worker cannot start. Once it has, it reconnects for ever. No error holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, name, setting or reported cost cannot be used.
    #[error("{0}")]
    Invalid(String),

    /// The broker cannot be reached, or refuses the user or one of the permissions that it needs.
    #[error(transparent)]
    Broker(#[from] BrokerError),

    /// The process cannot listen for signals.
    #[error("cannot listen for signals: {0}")]
    Signals(std::io::Error),
}
