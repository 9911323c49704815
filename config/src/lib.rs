//! The configuration file of tds.

mod archive;
mod builtin;
mod options;
mod settings;
mod sources;

pub use archive::{Archive, ArchiveKind, ArchiveState, ArchiveTarget};
pub use builtin::{Builtin, BuiltinKind, HttpBuiltin, IsolationGroup, KafkaBuiltin};
pub use options::Options;
pub use settings::*;
pub use sources::{DomainFrom, KafkaSource};
