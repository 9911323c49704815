//! Running a short-lived program.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use crate::{Error, Result};

/// Runs `command` to its end and returns its standard output, trimmed.
pub(crate) async fn run(command: Command, limit: Duration) -> Result<String> {
    let name = Path::new(command.get_program()).display().to_string();
    let mut command = tokio::process::Command::from(command);
    let output =
        tokio::time::timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await
            .map_err(|_| Error::program(&name, format!("no answer within {limit:?}")))?
            .map_err(|error| Error::program(&name, error))?;
    if !output.status.success() {
        return Err(Error::program(&name, end_of_output(&[output.stdout, output.stderr].concat())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The end of a program's output, where it says why it failed, as one line.
pub(crate) fn end_of_output(output: &[u8]) -> String {
    const WORDS: usize = 150;
    let text = String::from_utf8_lossy(output);
    // Erlang may follow the reason with pages of crash reports.
    let reports = ["supervisor:", "crasher:"].iter().filter_map(|start| text.find(start)).min();
    let words: Vec<_> = text[..reports.unwrap_or(text.len())].split_whitespace().collect();
    words[words.len().saturating_sub(WORDS)..].join(" ")
}
