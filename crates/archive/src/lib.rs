//! The archive of tds: a record of every finished task, kept in a store and searchable.
//!
//! Pools publish finished tasks to durable queues. The [`Archiver`] drains those into stores, and
//! acknowledges a record only once its store has it. A [`DomainArchive`] is what one domain has of
//! one kind of record in a file or object store: it can be searched and erased.

mod compute;
mod domain_archive;
mod error;
mod ledger;
mod query;
mod record;
mod service;
mod store;
mod time;

pub use domain_archive::{DomainArchive, Erased, Search, Unreadable, day_of_object, read_object};
pub use error::{Error, Result};
pub use ledger::{Location, OtherStore, UriWarning, check, locate, read_ledger, relocate};
pub use query::{InvalidQuery, Query};
pub use record::{AttemptRecord, History, Visibility};
pub use service::Archiver;
pub use store::check_options;
pub use time::{InvalidTime, Time};
