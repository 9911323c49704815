//! The names of AMQP headers. docs/protocol.md says what each one means.

/// Every header that starts like this belongs to tds.
pub const RESERVED_PREFIX: &str = "tds-";

pub const DELAY_MS: &str = "tds-delay-ms";
pub const NOT_BEFORE: &str = "tds-not-before";
pub const DEADLINE: &str = "tds-deadline";

pub const DOMAIN: &str = "tds-domain";
pub const POOL: &str = "tds-pool";
pub const UID: &str = "tds-uid";
pub const ATTEMPT: &str = "tds-attempt";
pub const USER: &str = "tds-user";

pub const OUTCOME: &str = "tds-outcome";
pub const ERROR: &str = "tds-error";
pub const RUN_US: &str = "tds-run-us";
pub const STATUS: &str = "tds-status";

/// Marks a message whose body is a pack.
pub const PACK: &str = "tds-pack";
/// Holds everything about a dead letter but its input, which is the body.
pub const RECORD: &str = "tds-record";
/// Stands in for properties that could not be parsed, and holds their first bytes.
pub const MALFORMED: &str = "tds-malformed";

/// The queue that RabbitMQ last dead-lettered a message from. The broker overwrites a forged one.
pub const LAST_DEATH_QUEUE: &str = "x-last-death-queue";
pub const LAST_DEATH_REASON: &str = "x-last-death-reason";
pub const FIRST_DEATH_QUEUE: &str = "x-first-death-queue";

/// Whether RabbitMQ routes by this header, or writes it itself.
pub fn belongs_to_broker(name: &str) -> bool {
    matches!(name, "CC" | "BCC" | "x-death" | "x-delivery-count" | "x-acquired-count")
        || name.starts_with("x-first-death-")
        || name.starts_with("x-last-death-")
}
