//! Archived records, for a person.

use tds_archive::{History, Visibility};
use tds_observe::words;

use crate::cli::{
    printable,
    table::{figure, or_none, table, text},
};

pub(super) fn tasks(tasks: impl IntoIterator<Item = Visibility>) -> Vec<String> {
    table(tasks.into_iter().map(|task| {
        [
            text("CLOSED", task.close_time),
            text("ID", task.id),
            text("POOL", task.pool),
            text("TYPE", or_none(task.task_type)),
            text("PRIORITY", task.priority),
            text("STATUS", task.status),
            figure("ATTEMPTS", task.attempts),
            figure("WAIT", or_none(task.wait_time.map(words::time))),
            figure("RUN", or_none(task.run_time.map(words::time))),
        ]
    }))
}

pub(super) fn history(record: &History) -> Vec<String> {
    let task = &record.task;
    let (submitted, closed) = (task.submit_time.to_string(), task.close_time.to_string());
    let worker_time = task.worker_time.map(words::time);
    let units = task.units.map(|units| units.to_string());
    let facts = [
        ("Task", Some(&task.id)),
        ("Uid", Some(&task.uid)),
        ("Pool", Some(&task.pool)),
        ("Type", task.task_type.as_ref()),
        ("Key", task.key.as_ref()),
        ("Priority", Some(&task.priority)),
        ("User", record.user.as_ref()),
        ("Submitted", Some(&submitted)),
        ("Closed", Some(&closed)),
        ("Status", Some(&task.status)),
        ("Worker time", worker_time.as_ref()),
        ("Units", units.as_ref()),
        ("Error", record.error.as_ref()),
        ("Input", record.input.as_ref()),
        ("Input, base64", record.input_base64.as_ref()),
        ("Output", record.output.as_ref()),
        ("Output, base64", record.output_base64.as_ref()),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, text)| Some(format!("{name:16}{}", printable(text?))));
    let attempts = record.history.iter().map(|attempt| {
        [
            figure("ATTEMPT", attempt.attempt),
            text("WORKER", or_none(attempt.worker.as_ref())),
            text("STARTED", attempt.start_time),
            text("ENDED", attempt.end_time),
            text("OUTCOME", &attempt.outcome),
            text("ERROR", attempt.error.as_deref().unwrap_or_default()),
        ]
    });
    facts.chain(table(attempts)).collect()
}
