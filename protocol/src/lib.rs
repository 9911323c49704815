//! The names, records and broker access that the parts of tds share.
//!
//! Programs that submit or run tasks want `tds-client` or `tds-worker` instead.

pub mod amqp;
pub mod control;
pub mod header;
pub mod json_line;
mod message;
mod name;
pub mod pack;
mod properties;
pub mod record;
pub mod registry;
mod route;
pub mod status;
pub mod topology;
pub mod typed;

pub use message::{Delivery, Message};
pub use name::{InvalidName, Name};
pub use properties::{Headers, InvalidProperties, Properties, Value};
pub use route::{Action, InvalidRoute, Priority, Route};
pub use typed::Task;

/// The largest input or output. With what tds adds, it fits RabbitMQ's default limit of 16 MiB.
pub const MAX_BODY: usize = 15 << 20;

/// The most that a task's encoded properties may take. The rest of a frame is for tds's own headers.
pub const MAX_PROPERTIES: usize = 64 << 10;

/// The furthest that a delay or an earliest start may lie ahead, in milliseconds: 366 days.
pub const MAX_DELAY_MS: u64 = 366 * 24 * 3600 * 1000;

/// The furthest that a deadline may lie ahead, in milliseconds.
pub const MAX_DEADLINE_MS: u64 = 10 * MAX_DELAY_MS;

/// The longest start of `text` that fits in `max_bytes`.
pub fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
