//! Dead letters for a person, and as JSON.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tds_archive::Time;
use tds_wire::record::{Attempt, Finished};

use crate::cli::table::{
    Column::{Figure, Text},
    table,
};

/// A table is lined up in memory, so a long list is several.
const ROWS_PER_TABLE: usize = 1000;
const INPUT_WIDTH: usize = 40;
const ERROR_WIDTH: usize = 160;

pub(super) fn text(letters: impl Iterator<Item = anyhow::Result<Finished>>) -> anyhow::Result<()> {
    let columns = [
        Text("CLOSED"),
        Text("DOMAIN"),
        Text("ID"),
        Text("STATUS"),
        Figure("ATTEMPTS"),
        Text("INPUT"),
        Text("ERROR"),
    ];
    let mut rows = letters.map(|letter| letter.map(row)).peekable();
    if rows.peek().is_none() {
        eprintln!("no dead letters");
    }
    while rows.peek().is_some() {
        let page = rows.by_ref().take(ROWS_PER_TABLE).collect::<anyhow::Result<Vec<_>>>()?;
        writeln!(io::stdout(), "{}", table(columns, page).join("\n"))?;
    }
    Ok(())
}

fn row(Finished { task, status, error, closed_us, .. }: Finished) -> [String; 7] {
    let input = match str::from_utf8(&task.body) {
        Ok(text) => shortened(text, INPUT_WIDTH),
        Err(_) => format!("({} bytes)", task.body.len()),
    };
    let (id, attempts) = (task.id(), task.attempts.to_string());
    [time(closed_us), task.domain, id, status, attempts, input, shortened(&error, ERROR_WIDTH)]
}

fn shortened(text: &str, width: usize) -> String {
    match text.trim_end().char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.trim_end().to_owned(),
    }
}

pub(super) fn json(letters: impl Iterator<Item = anyhow::Result<Finished>>) -> anyhow::Result<()> {
    let mut output = BufWriter::new(io::stdout());
    for letter in letters {
        writeln!(output, "{}", to_json(&letter?))?;
    }
    Ok(output.flush()?)
}

fn to_json(letter: &Finished) -> Value {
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

fn time(since_epoch_us: u64) -> String {
    Time::from_micros(since_epoch_us.cast_signed()).to_string()
}
