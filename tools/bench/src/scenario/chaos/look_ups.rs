//! What the ledger says of look-ups. Each answer must fit what workers and clients saw.

use anyhow::{Result, ensure};

use super::ledger::{Entry, Ledger, LookUp};
use crate::report::Row;

/// Fails if an answer was untrue. `unknown` never is.
pub(super) fn judge(ledger: &Ledger) -> Result<Vec<Row>> {
    for look_up in &ledger.look_ups {
        let task = ledger.tasks.get(&look_up.task);
        ensure!(
            task.is_some_and(|task| is_true(look_up, task)),
            "a look-up was answered wrongly: {look_up:?} of {task:?}"
        );
    }
    let count = |is: fn(&LookUp) -> bool| ledger.look_ups.iter().filter(|it| is(it)).count() as f64;
    Ok(vec![
        Row::new("found", "look-ups that found their task", count(|it| it.state != "unknown"))
            .against("unknown", count(|it| it.state == "unknown")),
        Row::new("outputs", "kept outputs that were fetched", count(|it| it.run.is_some())),
    ])
}

fn is_true(look_up: &LookUp, task: &Entry) -> bool {
    let kind = look_up.task.0;
    match look_up.state.as_str() {
        "unknown" => true,
        // Its end was still to come, or a crash has made it end once more.
        "waiting" | "delayed" | "running" => task.last_result > look_up.asked,
        "completed" => task.starts.iter().any(|&start| {
            start < look_up.answered && look_up.run.is_none_or(|started| started == start)
        }),
        "cancelled" => kind.is_withdrawn(),
        "failed" => kind.is_at_most_once(),
        "duplicate" => look_up.task.unique_text().is_some(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The task runs from 10 to 20, and its result comes at 30.
    fn passes(answer: &str) -> bool {
        let mut ledger = Ledger::new("unused".as_ref(), 3);
        let lines = ["started 0-7 10", "result 0-7 30 0 completed 0-7 10 20"];
        lines.into_iter().for_each(|line| ledger.enter(line).unwrap());
        ledger.enter(&format!("looked-up 0-7 {answer}")).is_ok() && judge(&ledger).is_ok()
    }

    #[test]
    fn an_answer_that_is_stale_early_or_invented_fails_the_run() {
        for fair in ["1 2 waiting", "25 40 running", "21 22 completed 0-7 10 20", "40 41 unknown"] {
            assert!(passes(fair), "{fair}");
        }
        for wrong in [
            "40 41 waiting",
            "1 2 completed",
            "40 41 completed 0-7 11 20",
            "40 41 completed 0-8 10 20",
            "40 41 cancelled",
        ] {
            assert!(!passes(wrong), "{wrong}");
        }
    }
}
