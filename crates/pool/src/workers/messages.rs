//! A task as each kind of worker gets it.

use tds_config::PoolSettings;
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Message, Value, header,
    record::{Assignment, Outcome, Task, Ticket},
};

use crate::span;

const LONGEST_HEARTBEAT_MS: u64 = 30_000;

/// The `expiration` of a forward that comes back if no worker has taken it within `time`.
pub(super) fn expiration(time: Micros) -> Option<String> {
    Some((time / MILLISECOND).max(1).to_string())
}

pub(super) fn plain(
    task: &Task,
    ticket: Ticket,
    queue: &str,
    outcomes: &str,
    time_to_live: Micros,
) -> Message {
    let mut message = passthrough(task, queue);
    let properties = &mut message.properties;
    properties.priority = None;
    properties.expiration = expiration(time_to_live);
    properties.message_id = Some(task.id());
    properties.correlation_id = Some(Outcome::ticket_text(ticket));
    properties.reply_to = Some(outcomes.to_owned());
    properties.headers.set_integer(header::ATTEMPT, i64::from(task.attempts) + 1);
    if let Some(checkpoint) = task.checkpoint() {
        properties.headers.set(header::CHECKPOINT, Value::LongString(checkpoint.to_vec().into()));
    }
    span::pass_on(task, properties);
    message
}

/// The framework's own message, less what would make the broker refuse or copy it.
pub(super) fn passthrough(task: &Task, queue: &str) -> Message {
    let mut properties = task.decoded_properties();
    let (priority, expiration) = (properties.priority, properties.expiration.take());
    properties.disarm();
    properties.priority = priority;
    // As a number again, because the broker closes the channel over any other spelling.
    properties.expiration =
        expiration.and_then(|text| text.parse::<u32>().ok()).map(|ms| ms.to_string());
    // A pack can carry this name, which the broker refuses from a channel that does not consume it.
    properties.reply_to.take_if(|queue| queue == "amq.rabbitmq.reply-to");
    properties.persistent = true;
    let headers = &mut properties.headers;
    headers.set_text(header::DOMAIN, &task.domain).set_text(header::UID, task.uid.to_string());
    if !task.user.is_empty() {
        headers.set_text(header::USER, &task.user);
    }
    Message::to_queue(queue, properties, task.body.clone())
}

pub(super) fn assignment(
    task: &Task,
    ticket: Ticket,
    settings: &PoolSettings,
    report_start: bool,
) -> Assignment {
    Assignment {
        ticket,
        uid: task.uid,
        id: task.given_id.clone(),
        domain: task.domain.clone(),
        priority: task.priority,
        attempt: task.attempts.saturating_add(1),
        properties: span::passed_on(task),
        body: task.body.clone(),
        user: task.user.clone(),
        report_start,
        checkpoint: task.checkpoint().cloned().unwrap_or_default(),
        timeout_ms: settings.timeout.map(millis),
        heartbeat_ms: heartbeat_ms(settings),
    }
}

pub(super) fn heartbeat_ms(settings: &PoolSettings) -> u64 {
    (millis(settings.heartbeat_timeout) / 4).clamp(1, LONGEST_HEARTBEAT_MS)
}

fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
