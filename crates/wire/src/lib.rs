//! The names and records that the parts of tds share.
//!
//! Programs that submit or run tasks want `tds-client` or `tds-worker` instead.

mod broker_answer;
pub mod control;
mod death;
mod domain_name;
pub mod header;
pub mod json_line;
pub mod lookup;
mod message;
pub mod mixed;
mod name;
pub mod options;
pub mod pack;
mod properties;
pub mod record;
pub mod report;
mod route;
pub mod secret;
pub mod status;
pub mod stored;
pub mod topology;
pub mod trace;
pub mod typed;
mod urls;
mod words;

pub use broker_answer::{Confirm, QueueState};
pub use death::{Death, restore_routing_key};
pub use domain_name::{ClientName, DomainName, InvalidDomain};
pub use message::{Delivery, Message};
pub use name::{InvalidName, Name};
pub use options::TaskOptions;
pub use properties::{Headers, InvalidProperties, Properties, Value, short_string};
pub use route::{Action, InvalidRoute, Priority, Route};
pub use typed::Task;
pub use urls::{BrokerUrl, BrokerUrls, InvalidUrl, ToBrokerUrls};

/// The largest input or output. With what tds adds, it fits RabbitMQ's default limit of 16 MiB.
pub const MAX_BODY: usize = 15 << 20;

/// The most that a task's encoded properties may take. The rest of a frame is for tds's own headers.
pub const MAX_PROPERTIES: usize = 64 << 10;

/// AMQP's limit for a routing key, in bytes.
const MAX_KEY: usize = 255;

/// The furthest that a delay or an earliest start may lie ahead, in milliseconds: 366 days.
pub const MAX_DELAY_MS: u64 = 366 * 24 * 3600 * 1000;

/// The furthest that a deadline may lie ahead, in milliseconds.
pub const MAX_DEADLINE_MS: u64 = 10 * MAX_DELAY_MS;

/// The most units that one attempt may be said to cost.
pub const MAX_COST: u64 = 1_000_000_000_000;

/// The longest `tds-key`, in bytes.
pub const MAX_TASK_KEY: u64 = 256;

/// The longest start of `text` that fits in `max_bytes`.
pub fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
