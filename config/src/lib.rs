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
mod builtin;
mod changes;
pub mod conductor;
mod describe;
mod domain_layer;
mod error;
mod file;
mod keys;
mod options;
mod pool_layer;
mod pools;
mod reader;
mod retry_layer;
mod root;
mod settings;
mod sources;
mod units;
mod watch;

pub use allow::AllowList;
pub use archive::{Archive, ArchiveKind, ArchiveState, ArchiveTarget};
pub use builtin::{Builtin, BuiltinKind, HttpBuiltin, IsolationGroup, KafkaBuiltin};
pub use describe::describe;
pub use error::Error;
pub use options::Options;
pub use root::Config;
pub use settings::*;
pub use sources::{DomainFrom, KafkaSource};
pub use units::parse_duration;
pub use watch::Watcher;
