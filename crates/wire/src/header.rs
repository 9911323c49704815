//! The names of AMQP headers. docs/protocol.md says what each one means.

/// Every header that starts like this belongs to tds.
pub const RESERVED_PREFIX: &str = "tds-";

pub const DELAY_MS: &str = "tds-delay-ms";
pub const NOT_BEFORE: &str = "tds-not-before";
pub const DEADLINE: &str = "tds-deadline";
pub const COST: &str = "tds-cost";
pub const KEY: &str = "tds-key";
pub const AT_MOST_ONCE: &str = "tds-at-most-once";
pub const REPORTS_START: &str = "tds-reports-start";
pub const UNIQUE: &str = "tds-unique";
pub const UNIQUE_MS: &str = "tds-unique-ms";
pub const DEBOUNCE_MS: &str = "tds-debounce-ms";
pub const KEEP_OUTPUT: &str = "tds-keep-output";
pub const RETURN_TO: &str = "tds-return-to";
/// A plain client's own random text, which is the same only when it publishes one task again.
pub const SEND_ID: &str = "x-tds-send-id";

pub const DOMAIN: &str = "tds-domain";
pub const POOL: &str = "tds-pool";
pub const UID: &str = "tds-uid";
pub const ATTEMPT: &str = "tds-attempt";
pub const HEARTBEAT_MS: &str = "tds-heartbeat-ms";
pub const USER: &str = "tds-user";

pub const OUTCOME: &str = "tds-outcome";
pub const ERROR: &str = "tds-error";
pub const RUN_US: &str = "tds-run-us";
pub const HOLD: &str = "tds-hold";
pub const PROGRESS: &str = "tds-progress";
pub const CHECKPOINT: &str = "tds-checkpoint";
pub const STATUS: &str = "tds-status";
pub const DUPLICATE_OF: &str = "tds-duplicate-of";
pub const DUPLICATE_OF_UID: &str = "tds-duplicate-of-uid";

/// Marks a message whose body is a pack.
pub const PACK: &str = "tds-pack";
/// On a pack for SDK workers: the dispatchers read compressed packs of outcomes.
pub const COMPRESS: &str = "tds-compress";
/// Holds everything about a dead letter but its input, which is the body.
pub const RECORD: &str = "tds-record";
/// Stands in for properties that could not be parsed, and holds their first bytes.
pub const MALFORMED: &str = "tds-malformed";

/// The queue that RabbitMQ last dead-lettered a message from. The broker overwrites a forged one.
pub const LAST_DEATH_QUEUE: &str = "x-last-death-queue";
pub const LAST_DEATH_REASON: &str = "x-last-death-reason";
pub const FIRST_DEATH_QUEUE: &str = "x-first-death-queue";
/// RabbitMQ adds one of these to a message that it delivers again.
pub const DELIVERY_COUNTS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// Whether RabbitMQ routes by this header, or counts one queue's deliveries in it.
pub fn belongs_to_broker(name: &str) -> bool {
    matches!(name, "CC" | "BCC") || DELIVERY_COUNTS.contains(&name)
}

/// Whether RabbitMQ notes in this header where a message was dead-lettered.
pub fn is_death_record(name: &str) -> bool {
    name == "x-death" || name.starts_with("x-first-death-") || name.starts_with("x-last-death-")
}

/// Whether an SDK refuses to send a header of this name, because tds or RabbitMQ would act on it.
pub fn is_reserved(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX) || belongs_to_broker(name) || is_death_record(name)
}
