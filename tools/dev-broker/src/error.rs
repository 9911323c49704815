use std::path::PathBuf;

/// The result of anything that this crate does.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a broker could not be started or controlled. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No source of RabbitMQ delivered. Holds the reason of each.
    #[error(
        "found no way to run RabbitMQ 4: install micromamba, Docker, rabbitmq-server 4.x, or \
         Python 3.10 or later with its venv module, and check the network ({})",
        .0.join("; ")
    )]
    NoSource(Vec<String>),
    /// The same for a broker with a folder, which never runs in Docker.
    #[error(
        "found no way to run RabbitMQ 4 with a folder: install micromamba, rabbitmq-server 4.x, or \
         Python 3.10 or later with its venv module, and check the network ({0})"
    )]
    NoNativeSource(String),
    /// Another process runs a broker on that folder.
    #[error("another tds dev is using {}: stop it, or choose another folder", .0.display())]
    FolderInUse(PathBuf),
    /// A folder could not be made, read or written.
    #[error("cannot keep data in {}: {reason}", .folder.display())]
    Folder {
        /// As it was given.
        folder: PathBuf,
        /// What the system said.
        reason: std::io::Error,
    },
    /// A port that was asked for, or the management API's port that goes with it, is not free.
    #[error("RabbitMQ cannot listen on port {port}, so choose another with --port: {reason}")]
    Port {
        /// Its number.
        port: u16,
        /// What the system said.
        reason: std::io::Error,
    },
    /// The broker's URL was not of the expected form.
    #[error("the broker URL is not valid: expected the form amqp://user:password@host:5672/%2f")]
    BadUrl,
    /// `TDS_BROKER_VERSION` was not of the expected form.
    #[error("TDS_BROKER_VERSION is not valid: expected a version such as 4.1 or 4.1.3")]
    BadVersion,
    /// The management API was out of reach or refused a request.
    #[error(
        "{0}; it needs the rabbitmq_management plugin and an administrator, and \
         TDS_BROKER_MANAGEMENT sets its URL"
    )]
    Management(tds_management::Error),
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

// Not a `source`, which would be printed a second time.
impl From<tds_management::Error> for Error {
    fn from(error: tds_management::Error) -> Self {
        Self::Management(error)
    }
}

impl Error {
    pub(crate) fn program(program: &str, reason: impl ToString) -> Self {
        Self::Program { program: program.to_owned(), reason: reason.to_string() }
    }
}
