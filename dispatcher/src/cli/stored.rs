//! What the commands for stored settings and schedules share.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::json;
use tds_client::{Changed, Operator, OperatorError};
use tds_observe::words::counted;
use tds_wire::json_line;
use tokio::io::AsyncReadExt;

use super::{Globals, WrongCall, print_line, printable};

/// It is twice what can be stored.
const MAX_INPUT: u64 = 128_000_000;

pub(super) async fn connect(globals: &Globals) -> anyhow::Result<Operator> {
    Ok(Operator::connect(globals.broker_urls()?).await?)
}

/// All of standard input, as JSON Lines. Nothing is changed before the last line has been read.
pub(super) struct Lines<T> {
    pub(super) values: Vec<T>,
    pub(super) numbers: LineNumbers,
}

/// The line that each value came from. It is empty for what came from the command line.
#[derive(Default)]
pub(super) struct LineNumbers(Vec<usize>);

impl<T: DeserializeOwned> Lines<T> {
    pub(super) async fn read(example: &str) -> anyhow::Result<Self> {
        if io::stdin().is_terminal() {
            eprintln!("Reading lines such as {example}. End with Ctrl-D.");
        }
        let mut input = Vec::new();
        let mut limited = tokio::io::stdin().take(MAX_INPUT + 1);
        limited.read_to_end(&mut input).await.context("cannot read standard input")?;
        let megabytes = MAX_INPUT / 1_000_000;
        ensure!(limited.limit() > 0, "standard input has more than {megabytes} MB: split it");
        let mut lines = Self { values: Vec::new(), numbers: LineNumbers::default() };
        for (line, number) in input.split(|&byte| byte == b'\n').zip(1..) {
            let text = json_line::value(line)
                .map_err(|bad| anyhow!("nothing was changed: line {number} {bad}"))?;
            if !text.is_empty() {
                let value = serde_json::from_str(text).and_then(serde_json::from_value);
                lines.values.push(value.map_err(|cause| {
                    anyhow!("nothing was changed: line {number} must be like {example}: {cause}")
                })?);
                lines.numbers.0.push(number);
            }
        }
        Ok(lines)
    }
}

impl LineNumbers {
    /// Prints what came of `given` changes, each of which is a `noun`, or says which line is at fault.
    pub(super) fn report(
        &self,
        outcome: Result<Changed, OperatorError>,
        given: usize,
        noun: &str,
        json: bool,
    ) -> anyhow::Result<()> {
        let Changed { changed, unknown_pools } = outcome.map_err(|error| match &error {
            OperatorError::Invalid { index, reason } => match self.0.get(*index) {
                Some(line) => anyhow!("nothing was changed: line {line}: {reason}"),
                None => anyhow!("nothing was changed: {reason}"),
            },
            _ => error.into(),
        })?;
        for pool in &unknown_pools {
            eprintln!("note: the pool {} did not exist yet", printable(pool));
        }
        let stored = format!("stored {}", counted(changed as u64, noun));
        print_line(match given.saturating_sub(changed) {
            same if json => json!({"changed": changed, "unchanged": same}).to_string(),
            0 => stored,
            _ if changed == 0 => "nothing to change: it was already so".into(),
            same => format!("{stored}; {same} more made no difference"),
        })
    }
}

pub(super) fn print_lines(lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    let mut output = BufWriter::new(io::stdout());
    lines.into_iter().try_for_each(|line| writeln!(output, "{line}"))?;
    Ok(output.flush()?)
}

pub(super) fn wrong_call(problem: impl Into<String>) -> anyhow::Error {
    WrongCall(problem.into()).into()
}
