//! Dead letters for a person, and as JSON.

use std::io::{self, BufWriter, Write};

use tds_operate::dead::{time, to_json};
use tds_wire::record::Finished;

use crate::cli::{
    print_line,
    table::{Cell, figure, table, text},
};

/// A table is lined up in memory, so a long list is several.
const ROWS_PER_TABLE: usize = 1000;
const INPUT_WIDTH: usize = 40;
const ERROR_WIDTH: usize = 160;

pub(super) fn tables(
    letters: impl Iterator<Item = anyhow::Result<Finished>>,
) -> anyhow::Result<()> {
    let mut rows = letters.map(|letter| letter.map(row)).peekable();
    if rows.peek().is_none() {
        eprintln!("no dead letters");
    }
    while rows.peek().is_some() {
        let page = rows.by_ref().take(ROWS_PER_TABLE).collect::<anyhow::Result<Vec<_>>>()?;
        print_line(table(page).join("\n"))?;
    }
    Ok(())
}

fn row(Finished { task, status, error, closed_us, .. }: Finished) -> [Cell; 7] {
    let input = match str::from_utf8(&task.body) {
        Ok(text) => shortened(text, INPUT_WIDTH),
        Err(_) => format!("({} bytes)", task.body.len()),
    };
    [
        text("CLOSED", time(closed_us)),
        text("DOMAIN", &task.domain),
        text("ID", task.id()),
        text("STATUS", status),
        figure("ATTEMPTS", task.attempts),
        text("INPUT", input),
        text("ERROR", shortened(&error, ERROR_WIDTH)),
    ]
}

fn shortened(text: &str, width: usize) -> String {
    match text.trim_end().char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.trim_end().to_owned(),
    }
}

pub(super) fn json(letters: impl Iterator<Item = anyhow::Result<Finished>>) -> anyhow::Result<()> {
    let mut output = BufWriter::new(io::stdout());
    for letter in letters {
        writeln!(output, "{}", to_json(&letter?))?;
    }
    Ok(output.flush()?)
}
