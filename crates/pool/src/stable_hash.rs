//! Hashes that the journal stores, so they must be the same in every release.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use tds_wire::{Properties, header, record::Task};

pub(crate) fn of(parts: &[&[u8]]) -> u64 {
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    hasher.finish()
}

/// What every copy of a new task has in common. Each replay of a dead letter has another.
pub(crate) fn fingerprint(task: &Task) -> u64 {
    let replay = if task.due_us == Task::REPLAYED { task.arrived_us } else { 0 };
    if is_plain(task) && replay == 0 {
        // The broker adds a header to a message that it delivers again.
        let mut properties = Properties::decode(&task.properties).unwrap_or_default();
        properties.headers.0.retain(|name, _| !header::belongs_to_broker(name));
        let properties = properties.encode().unwrap_or_default();
        of(&[task.given_id.as_bytes(), &task.priority.to_le_bytes(), &properties, &task.body])
    } else {
        of(&[&task.uid.high.to_le_bytes(), &task.uid.low.to_le_bytes(), &replay.to_le_bytes()])
    }
}

/// Whether only its content can show that two tasks are copies of one.
pub(crate) fn is_plain(task: &Task) -> bool {
    task.terms.as_ref().is_some_and(|terms| terms.is_plain)
}

/// Whether a plain task's client promises that no other task has the same content.
pub(crate) fn has_send_id(task: &Task) -> bool {
    task.decoded_properties().headers.contains(header::SEND_ID)
}

/// Whether the broker had delivered a plain task's message before: to an owner, or to the router.
pub(crate) fn came_back(task: &Task) -> bool {
    let headers = task.decoded_properties().headers;
    header::DELIVERY_COUNTS.iter().any(|name| headers.contains(name))
}
