//! The roles that the Python package plays. What a task does is still decided in `workload`.

use std::{
    convert::Infallible,
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{SLOTS, submit_rounds};
use crate::scenario::chaos::{
    ledger::LedgerFile,
    workload::{BULK, Kind, LIMITED, PATTERN, Submitter, TaskId, WITHDRAWN},
};

const SCRIPT: &str = "chaos_roles.py";

/// Puts the Python side where the roles will look for it.
pub(crate) fn install(directory: &Path) -> Result<()> {
    Ok(fs::write(directory.join(SCRIPT), include_str!("chaos_roles.py"))?)
}

fn command(python: &Path, directory: &Path, role: &str) -> Command {
    let behaviour = |task: TaskId| {
        json!([task.is_flaky(), task.0.run_time().as_secs_f64(), task.reported_cost()])
    };
    let of_kind = |kind| (0..PATTERN).map(|number| behaviour(TaskId(kind, number))).collect();
    let workload = json!({
        "pools": [BULK, LIMITED, WITHDRAWN],
        "slots": SLOTS,
        "submitter": Submitter::Python as usize,
        "behaviours": Kind::ALL.map::<_, Value>(of_kind),
    });
    let mut command = Command::new(python);
    command.arg(directory.join(SCRIPT)).arg(role);
    command.env("CHAOS_WORKLOAD", workload.to_string());
    command
}

/// This process becomes the worker, so that the faults' signals reach it.
pub(super) fn worker(python: &Path, directory: &Path, role: &str) -> Result<Infallible> {
    Err(command(python, directory, role).exec()).context("cannot run Python")
}

/// The Python client submits each line of tasks that it is given, and notes their results itself.
pub(super) async fn client(
    python: &Path,
    directory: &Path,
    page: &LedgerFile,
) -> Result<Infallible> {
    let mut command = tokio::process::Command::from(command(python, directory, "client"));
    let mut client = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run Python")?;
    let mut input = client.stdin.take().context("it has no input")?;
    let mut answers = BufReader::new(client.stdout.take().context("it has no output")?).lines();
    let submit = async |tasks: &[TaskId]| {
        let describe = |task: &TaskId| {
            json!([task.to_string(), task.0.pool(), task.domain(), task.0.is_at_most_once()])
        };
        let line: Value = tasks.iter().map(describe).collect();
        input.write_all(format!("{line}\n").as_bytes()).await?;
        let answer = answers.next_line().await?.unwrap_or_default();
        ensure!(answer == "confirmed", "the Python client says: {answer}");
        Ok(())
    };
    tokio::select! {
        ended = submit_rounds(Submitter::Python, directory, page, submit) => ended,
        status = client.wait() => bail!("the Python client ended with {}", status?),
    }
}
