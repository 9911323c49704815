//! What the ledger says of unique and debounced tasks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{
    ledger::{Entry, Ledger},
    workload::{Kind, TaskId},
};
use crate::report::{Row, Target};

/// Fails if no task of a text completed, or the last debounced one was left out.
pub(super) fn judge(ledger: &Ledger) -> Result<Vec<Row>> {
    let mut texts: BTreeMap<(Kind, u64), BTreeMap<TaskId, &Entry>> = BTreeMap::new();
    for (&id, task) in &ledger.tasks {
        if let Some(text) = id.unique_text() {
            texts.entry((id.0, text)).or_default().insert(id, task);
        }
    }
    let mut doubled = 0;
    for (&(kind, text), tasks) in &texts {
        let completed = || tasks.iter().filter(|(_, task)| !task.answers.is_empty());
        let last_completed = completed().next_back().map(|(id, _)| id);
        ensure!(last_completed.is_some(), "no {kind:?} task of the text {text} ran: {tasks:?}");
        ensure!(
            kind == Kind::Unique || last_completed == tasks.keys().next_back(),
            "the last debounced task of the text {text} was left out: {tasks:?}"
        );
        doubled += usize::from(kind == Kind::Unique && completed().count() > 1);
    }
    let duplicates = ledger.tasks.values().filter(|task| task.is_duplicate).count();
    Ok(vec![
        Row::new("duplicates", "tasks that were left out", duplicates as f64),
        Row::new("doubled", "unique texts of which two tasks completed", doubled as f64)
            .target(Target::AtMost(0.0)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the run passes if just these of a text's two tasks complete.
    fn passes(kind: Kind, completed: &[u64]) -> bool {
        let mut ledger = Ledger::new("unused".as_ref(), 3);
        for id in [0, 1].map(|number| TaskId(kind, number)) {
            let line = match completed.contains(&id.1) {
                true => format!("result {id} 9 0 completed {id} 1 2"),
                false => format!("result {id} 9 0 duplicate"),
            };
            ledger.enter(&line).unwrap();
        }
        judge(&ledger).is_ok()
    }

    #[test]
    fn a_text_with_no_run_or_without_its_last_input_fails_the_run() {
        assert!(passes(Kind::Unique, &[0]) && passes(Kind::Debounced, &[1]));
        assert!(!passes(Kind::Unique, &[]) && !passes(Kind::Debounced, &[0]));
    }
}
