//! A dead letter as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tds_archive::Time;
use tds_wire::record::{Attempt, Finished};

pub fn to_json(letter: &Finished) -> Value {
    let task = &letter.task;
    let mut object = json!({
        "id": task.id(),
        "uid": task.uid.to_string(),
        "domain": task.domain,
        "pool": letter.pool,
        "priority": task.priority(),
        "type": task.decoded_properties().kind,
        "status": letter.status,
        "error": letter.error,
        "arrived": time(task.arrived_us),
        "closed": time(letter.closed_us),
        "attempts": task.attempts,
        "history": task.history.iter().map(attempt_to_json).collect::<Value>(),
    });
    if let Some(key) = &letter.routing_key {
        object["routing_key"] = key.as_str().into();
    }
    match str::from_utf8(&task.body) {
        Ok(text) => object["input"] = text.into(),
        Err(_) => object["input_base64"] = BASE64_STANDARD.encode(&task.body).into(),
    }
    object
}

fn attempt_to_json(attempt: &Attempt) -> Value {
    json!({
        "number": attempt.number,
        "worker": attempt.worker,
        "started": time(attempt.started_us),
        "ended": time(attempt.ended_us),
        "outcome": attempt.outcome,
        "error": attempt.error,
    })
}

/// In RFC 3339.
pub fn time(since_epoch_us: u64) -> String {
    Time::from_micros(since_epoch_us.cast_signed()).to_string()
}
