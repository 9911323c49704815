//! Archived records, for a person.

use tds_archive::{History, Visibility};
use tds_observe::words;

use crate::cli::{
    printable,
    table::{
        Column::{Figure, Text},
        table,
    },
};

const NOTHING: &str = "-";

pub(super) fn tasks(tasks: impl IntoIterator<Item = Visibility>) -> Vec<String> {
    let columns = [
        Text("CLOSED"),
        Text("ID"),
        Text("POOL"),
        Text("TYPE"),
        Text("PRIORITY"),
        Text("STATUS"),
        Figure("ATTEMPTS"),
        Figure("WAIT"),
        Figure("RUN"),
    ];
    let row = |task: Visibility| {
        [
            task.close_time.to_string(),
            task.id,
            task.pool,
            or_nothing(task.task_type),
            task.priority,
            task.status,
            task.attempts.to_string(),
            or_nothing(task.wait_time.map(words::time)),
            or_nothing(task.run_time.map(words::time)),
        ]
    };
    table(columns, tasks.into_iter().map(row))
}

pub(super) fn history(record: &History) -> Vec<String> {
    let task = &record.task;
    let (submitted, closed) = (task.submit_time.to_string(), task.close_time.to_string());
    let facts = [
        ("Task", Some(&task.id)),
        ("Uid", Some(&task.uid)),
        ("Pool", Some(&task.pool)),
        ("Type", task.task_type.as_ref()),
        ("Priority", Some(&task.priority)),
        ("User", record.user.as_ref()),
        ("Submitted", Some(&submitted)),
        ("Closed", Some(&closed)),
        ("Status", Some(&task.status)),
        ("Error", record.error.as_ref()),
        ("Input", record.input.as_ref()),
        ("Input, base64", record.input_base64.as_ref()),
        ("Output", record.output.as_ref()),
        ("Output, base64", record.output_base64.as_ref()),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, text)| Some(format!("{name:16}{}", printable(text?))));
    let columns = [
        Figure("ATTEMPT"),
        Text("WORKER"),
        Text("STARTED"),
        Text("ENDED"),
        Text("OUTCOME"),
        Text("ERROR"),
    ];
    let attempts = record.history.iter().cloned().map(|attempt| {
        [
            attempt.attempt.to_string(),
            or_nothing(attempt.worker),
            attempt.start_time.to_string(),
            attempt.end_time.to_string(),
            attempt.outcome,
            attempt.error.unwrap_or_default(),
        ]
    });
    facts.chain(table(columns, attempts)).collect()
}

fn or_nothing(text: Option<String>) -> String {
    text.unwrap_or_else(|| NOTHING.to_owned())
}
