//! The configuration file of tds: reading it strictly, resolving each pool's settings, and
//! reloading it.
//!
//! ```
//! let config = tds_config::Config::parse("[domains.acme]\nweight = 3")?;
//! let render = config.pool(&"render".parse()?);
//! assert_eq!(render.domain("acme").weight, 3.0);
//! assert_eq!(render.domain("anyone-else").weight, 1.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allow;
mod archive;
mod assignment;
mod builtin;
mod changes;
mod clients;
pub mod conductor;
mod describe;
mod error;
mod file;
mod forms;
mod host_key;
mod in_force;
mod layer;
mod maps;
mod names;
mod options;
mod plans;
mod pools;
mod reader;
mod references;
mod root;
mod schedule;
mod secret_reader;
mod settings;
mod signing;
mod sources;
pub mod stored;
mod units;
mod watch;

pub use allow::AllowList;
pub use archive::{Archive, ArchiveKind, ArchiveState, ArchiveTarget};
pub use assignment::parse_assignment;
pub use builtin::{Builtin, BuiltinKind, HttpBuiltin, IsolationGroup, KafkaBuiltin, Proxy};
pub use clients::Clients;
pub use describe::{describe, read_description};
pub use error::Error;
pub use in_force::Difference;
pub use layer::flatten;
pub use options::Options;
pub use root::Config;
pub use schedule::{Overlap, Schedule, ScheduleId, ScheduleName, Schedules, rfc_3339};
pub use secret_reader::SecretsOf;
pub use settings::*;
pub use signing::{InvalidSecret, SigningSecret, SigningSecrets};
pub use sources::{DomainFrom, KafkaSource};
pub use stored::Stored;
pub use units::parse_duration;
pub use watch::Watcher;
