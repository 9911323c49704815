//! `tds bench chaos`: a short run that must pass, and one that must not.

use std::time::Duration;

use crate::support::{Output, Process, System};

const LONGEST_RUN: Duration = Duration::from_secs(400);

async fn chaos(arguments: &str) -> Output {
    let system = System::new().await;
    let arguments: Vec<&str> =
        ["bench", "chaos", "--json"].into_iter().chain(arguments.split(' ')).collect();
    let mut run: Process = system.spawn(&arguments);
    let began = tokio::time::Instant::now();
    while run.is_running() {
        assert!(began.elapsed() < LONGEST_RUN, "the run has not ended");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    run.wait().await
}

#[tokio::test]
async fn one_fault_of_each_kind_loses_no_task_and_breaks_no_limit() {
    let report = chaos("--seed 1 --tasks 15000 --faults 10").await.json();
    let rows = report["rows"].as_array().unwrap();
    let figure =
        |name: &str| rows.iter().find(|row| row["name"] == name).unwrap()["tds"].as_f64().unwrap();
    assert_eq!((figure("faults"), figure("lost")), (10.0, 0.0));
    assert!(figure("confirmed") > 15_000.0 && figure("most-running") == 2.0, "{report}");
}

#[tokio::test]
async fn the_ledger_fails_a_run_in_which_tasks_are_really_dropped() {
    let output = chaos("--tasks 100 --faults 1 --only sabotage --patience 10s").await;
    assert!(output.failure(1).contains("confirmed tasks are lost or stalled, such as"));
    assert!(output.stderr.contains("TaskId(Delayed"), "{}", output.stderr);
}
