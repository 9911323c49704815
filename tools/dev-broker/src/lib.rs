//! A throwaway RabbitMQ for `tds dev`, and for the demo, benchmarks and tests of tds.
//!
//! ```no_run
//! # async fn example() -> tds_dev_broker::Result<()> {
//! let broker = tds_dev_broker::Broker::start().await?;
//! let vhost = broker.vhost().await?;
//! println!("connect to {}", vhost.url());
//! # Ok(())
//! # }
//! ```
//!
//! Whatever this crate starts ends with the process that started it, however that process ends.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `TDS_BROKER` | A broker for [`Broker::start`] to use instead of starting one |
//! | `TDS_BROKER_MANAGEMENT` | That broker's management URL, if [`Endpoint::new`] guesses wrong |
//! | `TDS_BROKER_IMAGE` | The Docker image of a private broker |
//! | `TDS_BROKER_VERSION` | The version of conda-forge's RabbitMQ that private brokers and clusters run |
//! | `TDS_MICROMAMBA_URL` | Where to download micromamba, if RabbitMQ must be installed and it is not on `PATH` |
#![warn(missing_docs)]

mod alarm;
mod broker;
mod cleanup;
mod cluster;
mod command;
mod conda;
mod container;
mod endpoint;
mod error;
mod home;
mod image;
mod native;
mod options;
mod port;
mod private;
mod proxy;
mod source;
mod tls;
mod vhost;
mod wait;

pub use alarm::Alarm;
pub use broker::Broker;
pub use cluster::Cluster;
pub use conda::cache_dir;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use options::Options;
pub use port::Port;
pub use private::PrivateBroker;
pub use proxy::Proxy;
pub use tds_management::{Management, http_client};
pub use tls::{Certificates, Tls};
pub use vhost::{Permissions, Queue, User, Vhost};
