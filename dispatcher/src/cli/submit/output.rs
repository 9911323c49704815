//! Printing ids and results.

use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tds_client::{Finished, Receipt};

use crate::cli::printable;

const MAX_UNPRINTED: usize = 256 << 10;

pub(in crate::cli) struct Printer {
    json: bool,
    to_terminal: bool,
}

impl Printer {
    pub(in crate::cli) fn new(json: bool) -> Self {
        Self { json, to_terminal: io::stdout().is_terminal() }
    }

    pub(super) async fn receipts(&self, receipts: &[Receipt]) -> io::Result<()> {
        let line = |receipt: &Receipt| match self.json {
            true => {
                format!("{}\n", json!({ "id": receipt.id(), "uid": receipt.uid().to_string() }))
            }
            false => printable(&receipt.id()) + "\n",
        };
        print(receipts.iter().map(line).collect::<String>().into()).await
    }

    pub(in crate::cli) async fn result(&self, finished: &Finished) -> io::Result<()> {
        let mut unprinted = Vec::new();
        self.add_result(None, finished, &mut unprinted).await?;
        flush(&mut unprinted).await
    }

    /// Adds to what is yet to be printed, because a write for each result would cost more than
    /// its task. The caller has to [`flush`] that before it waits.
    pub(super) async fn add_result(
        &self,
        line: Option<u64>,
        finished: &Finished,
        unprinted: &mut Vec<u8>,
    ) -> io::Result<()> {
        if self.json {
            serde_json::to_writer(&mut *unprinted, &to_json(line, finished))?;
            unprinted.push(b'\n');
        } else if finished.is_completed() {
            let harmless = self.to_terminal.then(|| harmless(finished.body()));
            let output = harmless.as_deref().unwrap_or(finished.body());
            unprinted.extend_from_slice(output);
            // The output of a single task goes to a file or pipe exactly as it is.
            if (line.is_some() || self.to_terminal) && !output.ends_with(b"\n") {
                unprinted.push(b'\n');
            }
        } else {
            flush(unprinted).await?;
            let task = line.map_or("the task".into(), |line| format!("the task of line {line}"));
            let (status, error) = (finished.status_word(), finished.error().trim_end());
            let report = printable(&format!("{task} ended as {status}: {error}"));
            let _ = writeln!(io::stderr(), "tds: {report}");
        }
        if unprinted.len() >= MAX_UNPRINTED { flush(unprinted).await } else { Ok(()) }
    }
}

pub(super) async fn flush(unprinted: &mut Vec<u8>) -> io::Result<()> {
    if unprinted.is_empty() { Ok(()) } else { print(std::mem::take(unprinted)).await }
}

fn to_json(line: Option<u64>, finished: &Finished) -> serde_json::Value {
    let mut object = json!({
        "id": finished.id(),
        "uid": finished.uid().to_string(),
        "status": finished.status_word(),
        "attempt": finished.attempt(),
    });
    if let Some(line) = line {
        object["line"] = line.into();
    }
    let properties = [
        ("duplicate_of", finished.duplicate_of().map(|it| it.id())),
        ("content_type", finished.content_type().map(Into::into)),
        ("content_encoding", finished.content_encoding()),
        ("type", finished.output_type()),
    ];
    for (key, text) in properties {
        if let Some(text) = text {
            object[key] = text.into();
        }
    }
    match str::from_utf8(finished.body()) {
        _ if !finished.is_completed() => object["error"] = finished.error().into(),
        Ok(text) => object["output"] = text.into(),
        Err(_) => object["output_base64"] = BASE64_STANDARD.encode(finished.body()).into(),
    }
    object
}

fn harmless(output: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(output).lines().map(printable).collect::<Vec<_>>().join("\n").into()
}

/// A reader that has left, as `head` does, must not keep the remaining tasks from being submitted.
async fn print(bytes: Vec<u8>) -> io::Result<()> {
    let write = move || io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
    match tokio::task::spawn_blocking(write).await? {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
