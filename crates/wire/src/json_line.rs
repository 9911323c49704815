//! A task's input as one line of JSON Lines.

use crate::MAX_BODY;

/// It completes "line 7 …".
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("is longer than the {} MiB that a task's input may have", MAX_BODY >> 20)]
    TooLong,
    #[error("is not UTF-8: save the file as UTF-8")]
    NotUtf8,
    #[error("is not JSON ({0}): write one value on each line, as `jq -c '.[]'` does with an array")]
    NotJson(String),
}

/// The line's one value, as it is written. It is empty for a blank line.
pub fn value(line: &[u8]) -> Result<&str, BadLine> {
    let text = str::from_utf8(line).map_err(|_| BadLine::NotUtf8)?;
    // Files that were joined have a byte-order mark in the middle too.
    let json = text.trim_start_matches('\u{feff}').trim();
    if json.len() > MAX_BODY {
        return Err(BadLine::TooLong);
    }
    if !json.is_empty() {
        serde_json::from_str::<serde::de::IgnoredAny>(json).map_err(|error| {
            BadLine::NotJson(error.to_string().replace(" at line 1 column ", " at column "))
        })?;
    }
    Ok(json)
}
