//! Why a configuration cannot be put to work.

/// No error holds the value of an option.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{place}: {problem}")]
    Setting { place: String, problem: String },
    #[error("cannot set up HTTPS; are the system's CA certificates installed?")]
    Https(#[source] reqwest::Error),
    #[error(transparent)]
    Worker(#[from] tds_worker::Error),
}
