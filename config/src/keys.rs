//! The keys of the main tables, and what to say about one that is not among them.

use crate::error::closest;

pub(crate) const TOP: &[&str] = &[
    "broker",
    "listen",
    "auto_create_pools",
    "max_pools",
    "defaults",
    "pools",
    "domains",
    "isolation_groups",
    "queue_sources",
    "kafka_sources",
    "archive",
];

pub(crate) const POOL: &[&str] = &[
    "throttle_ahead",
    "prefetch_count",
    "max_in_memory",
    "spill_at",
    "max_task_size",
    "retry",
    "timeout",
    "heartbeat_timeout",
    "max_interruptions",
    "retention",
    "rate_limit",
    "burst",
    "shadow",
    "max_running",
    "groups",
    "passthrough_queue",
    "builtin",
    "each_domain",
    "domains",
];

pub(crate) const DOMAIN: &[&str] = &[
    "weight",
    "priority_weights",
    "rate_limit",
    "burst",
    "shadow",
    "max_running",
    "max_backlog",
    "groups",
];

/// These rest on outcomes or on tds's own worker queues, and a passthrough pool has neither.
pub(crate) const NOT_FOR_PASSTHROUGH: &[&str] = &[
    "retry",
    "timeout",
    "heartbeat_timeout",
    "max_running",
    "max_interruptions",
    "groups",
    "builtin",
];

const HOMES: &[(&[&str], &str)] = &[
    (&["archive"], "in [archive] or [domains.NAME.archive]"),
    (TOP, "at the top of the file, outside any table"),
    (POOL, "in [defaults] or [pools.NAME]"),
    (DOMAIN, "in [domains.NAME], [pools.NAME.domains.NAME] or [pools.NAME.each_domain]"),
];

/// Why `key` is refused in a table that takes `known`.
pub(crate) fn explain_unknown(key: &str, known: &[&str]) -> String {
    if let Some((_, home)) = HOMES.iter().find(|(keys, _)| keys.contains(&key)) {
        format!("is in the wrong table; it belongs {home}")
    } else if let Some(meant) = closest(key, known.iter().copied()) {
        format!("unknown key; did you mean {meant}?")
    } else {
        format!("unknown key; this table takes {}", known.join(", "))
    }
}
