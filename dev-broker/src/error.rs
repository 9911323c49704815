/// The result of anything that this crate does.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a broker could not be started or controlled. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No source of RabbitMQ delivered. Holds the reason of each.
    #[error(
        "found no way to run RabbitMQ 4: install micromamba, Docker or rabbitmq-server 4.x, \
         or set TDS_BROKER to the URL of a running broker ({})",
        .0.join("; ")
    )]
    NoSource(Vec<String>),
    /// A URL was not of the expected form.
    #[error("the {name} is not valid: expected the form {example}")]
    BadUrl {
        /// Which URL it was.
        name: &'static str,
        /// A valid one.
        example: &'static str,
    },
    /// The management API was out of reach or refused a request.
    #[error(
        "RabbitMQ's management API at {url} failed: {reason}; it needs the rabbitmq_management \
         plugin and an administrator, and TDS_BROKER_MANAGEMENT sets its URL"
    )]
    Management {
        /// What was requested.
        url: String,
        /// The answer, or why there was none.
        reason: String,
    },
    /// A program is missing or ended with an error.
    #[error("{program} failed: {reason}")]
    Program {
        /// Its name.
        program: String,
        /// The end of its output, or why it did not run.
        reason: String,
    },
    /// Something that was awaited did not happen.
    #[error("gave up waiting for {0}")]
    Timeout(&'static str),
    /// A file, pipe or socket could not be used.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn program(program: &str, reason: impl ToString) -> Self {
        Self::Program { program: program.to_owned(), reason: reason.to_string() }
    }
}
