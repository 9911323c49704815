//! What the ledger says of unique and debounced tasks.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::{
    faults::InjectedFault,
    ledger::{Entry, Ledger},
    reordering::met_an_exception,
    workload::{Kind, TaskId},
};
use crate::report::{Row, Target};

/// Fails if no task of a text completed, or the last debounced one was left out.
pub(super) fn judge(ledger: &Ledger, faults: &[InjectedFault]) -> Result<Vec<Row>> {
    let mut texts: BTreeMap<(Kind, u64), BTreeMap<TaskId, &Entry>> = BTreeMap::new();
    for (&id, task) in &ledger.tasks {
        if let Some(text) = id.unique_text() {
            texts.entry((id.0, text)).or_default().insert(id, task);
        }
    }
    let (mut doubled, mut outdated) = (0, 0);
    for (&(kind, text), tasks) in &texts {
        let completed = || tasks.iter().filter(|(_, task)| !task.answers.is_empty());
        let Some((winner, last)) = completed().next_back().zip(tasks.last_key_value()) else {
            bail!("no {kind:?} task of the text {text} ran: {tasks:?}");
        };
        if kind == Kind::Debounced && winner.0 != last.0 {
            ensure!(
                met_an_exception([winner.1, last.1], faults),
                "the last debounced task of the text {text} was left out: {tasks:?}"
            );
            outdated += 1;
        }
        doubled += usize::from(kind == Kind::Unique && completed().count() > 1);
    }
    let duplicates = ledger.tasks.values().filter(|task| task.is_duplicate).count();
    Ok(vec![
        Row::new("duplicates", "tasks that were left out", duplicates as f64),
        Row::new(
            "outdated",
            "debounced texts with an older input in a known exception",
            f64::from(outdated),
        ),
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
        judge(&ledger, &[]).is_ok()
    }

    #[test]
    fn a_text_with_no_run_or_without_its_last_input_fails_the_run() {
        assert!(passes(Kind::Unique, &[0]) && passes(Kind::Debounced, &[1]));
        assert!(!passes(Kind::Unique, &[]) && !passes(Kind::Debounced, &[0]));
    }
}
