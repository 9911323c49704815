//! The file that tells the clients how many rounds they may submit.

use std::{fs, path::Path};

use anyhow::{Context, Result};

/// The system may be this many releases behind when a fault strikes.
pub(super) const MOST_BEHIND: u64 = 4;
const RELEASED: &str = "released";

pub(super) fn release(directory: &Path, round: u64, no_ops: u64) -> Result<()> {
    let draft = directory.join("draft");
    fs::write(&draft, format!("{round} {no_ops}"))?;
    Ok(fs::rename(draft, directory.join(RELEASED))?)
}

/// The last round that was released, and the no-op tasks up to it.
pub(super) fn released(directory: &Path) -> Result<(u64, u64)> {
    let text = fs::read_to_string(directory.join(RELEASED))?;
    let (round, no_ops) = text.split_once(' ').context("the file of rounds is damaged")?;
    Ok((round.parse()?, no_ops.parse()?))
}
