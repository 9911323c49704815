//! Printing ids and results.

use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tds_client::{Finished, Receipt};

use crate::cli::printable;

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

    pub(in crate::cli) async fn result(
        &self,
        line: Option<u64>,
        finished: &Finished,
    ) -> io::Result<()> {
        if self.json {
            return print(format!("{}\n", to_json(line, finished)).into()).await;
        }
        if !finished.is_completed() {
            let task = line.map_or("the task".into(), |line| format!("the task of line {line}"));
            let (status, error) = (finished.status_word(), finished.error().trim_end());
            let report = printable(&format!("{task} ended as {status}: {error}"));
            let _ = writeln!(io::stderr(), "tds: {report}");
            return Ok(());
        }
        let mut output =
            if self.to_terminal { harmless(finished.body()) } else { finished.body().to_vec() };
        // The output of a single task goes to a file or pipe exactly as it is.
        if (line.is_some() || self.to_terminal) && !output.ends_with(b"\n") {
            output.push(b'\n');
        }
        print(output).await
    }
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
