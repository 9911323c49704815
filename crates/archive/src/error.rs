//! What can go wrong with the archive. No error holds a credential.

use tds_amqp as amqp;
use tds_config::ArchiveKind;
use tds_wire::DomainName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the archive {uri} cannot be set up: {cause}")]
    Setup { uri: String, cause: String },
    #[error("the archive {uri} failed: {cause}")]
    Store { uri: String, cause: String },
    #[error("the archive {0} is write only: its records are for Kafka's consumers")]
    WriteOnly(String),
    #[error(
        "the domain {domain} has its {kind} records in {fixed}, and {wanted} would orphan them: \
         keep the first URI, or copy the records and run `tds archive relocate`"
    )]
    UriIsFixed { kind: ArchiveKind, domain: DomainName, fixed: String, wanted: String },
    #[error(
        "no store is known for the {kind} records of the domain {domain}: set `uri` in [archive], \
         and name the file with --config"
    )]
    NoStore { kind: ArchiveKind, domain: DomainName },
    #[error("no records were written to {0}, so there are none to relocate")]
    NothingToRelocate(String),
    #[error(transparent)]
    Broker(#[from] amqp::Error),
}

impl Error {
    pub(crate) fn setup(uri: &str, cause: impl ToString) -> Self {
        Self::Setup { uri: uri.to_owned(), cause: cause.to_string() }
    }
}
