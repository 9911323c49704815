//! `tds bench chaos`: a short run that must pass, and one that must not.

use std::time::Duration;

use crate::support::{Output, Process, System, poll, within};

const LONGEST_RUN: Duration = Duration::from_secs(400);

async fn chaos(arguments: &str) -> Output {
    let system = System::new().await;
    let arguments: Vec<&str> =
        ["bench", "chaos", "--json"].into_iter().chain(arguments.split(' ')).collect();
    let mut run: Process = system.spawn(&arguments);
    within(LONGEST_RUN, "the run to end", poll(async || (!run.is_running()).then_some(()))).await;
    run.wait().await
}

#[tokio::test]
async fn one_fault_of_each_kind_loses_no_task_and_breaks_no_limit_or_cancel() {
    let report = chaos("--seed 1 --tasks 15000 --faults 11").await.json();
    let rows = report["rows"].as_array().unwrap();
    let figure =
        |name: &str| rows.iter().find(|row| row["name"] == name).unwrap()["tds"].as_f64().unwrap();
    assert_eq!((figure("faults"), figure("lost")), (11.0, 0.0));
    assert!(figure("cancelled") > 0.0 && figure("purged") > 0.0, "{report}");
    assert!(figure("confirmed") > 15_000.0 && figure("most-running") == 2.0, "{report}");
    assert!(figure("ticks") > 1.0 && figure("found") > 0.0, "{report}");
    assert_eq!(figure("keyed"), 11.0 * 45.0);
    let once = rows.iter().find(|row| row["name"] == "in-doubt").unwrap()["baseline"].as_f64();
    assert!(Some(figure("in-doubt")) < once, "no at-most-once task completed: {report}");
}

#[tokio::test]
async fn the_ledger_fails_a_run_in_which_tasks_are_really_dropped() {
    let output = chaos("--tasks 100 --faults 1 --only sabotage --patience 10s").await;
    let error = output.failure(1);
    assert!(error.contains("are lost or stalled") && error.contains("TaskId(Delayed"), "{error}");
}
