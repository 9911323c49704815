//! A task's input as one line of JSON Lines.

use crate::MAX_BODY;

const ONE_ON_EACH_LINE: &str = "write one value on each line, as `jq -c '.[]'` does with an array";

/// It completes "line 7 …".
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("is longer than the {} MiB that a task's input may have", MAX_BODY >> 20)]
    TooLong,
    #[error("is not UTF-8: save the file as UTF-8")]
    NotUtf8,
    #[error("is not JSON {0}")]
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
            let place = error.to_string().replace(" at line 1 column ", " at column ");
            let advice = match json.contains('\r') {
                true => "end each line with a line feed, and not with a carriage return alone",
                false => advice_on(json, &error).unwrap_or(ONE_ON_EACH_LINE),
            };
            BadLine::NotJson(format!("({place}): {advice}"))
        })?;
    }
    Ok(json)
}

/// What to do about a common mistake, for which the parser only says that it expected something else.
pub fn advice_on(text: &str, error: &serde_json::Error) -> Option<&'static str> {
    let line = text.split('\n').nth(error.line().checked_sub(1)?)?;
    let (before, rest) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let mistakes: [(&[&str], _); 5] = [
        (&["```"], "remove the ``` lines that Markdown puts around code"),
        (&["//", "/*", "#"], "remove the comment, because JSON has none"),
        (&["NaN", "Infinity"], "write a number or null, because JSON has no NaN or Infinity"),
        (&["'", "\u{2018}", "\u{201c}"], "put text in straight double quotes"),
        (&["}", "]"], "remove the comma after the last entry"),
    ];
    let is_here = |start: &&str| {
        rest.starts_with(start) && (!"}]".contains(start) || before.trim_end().ends_with(','))
    };
    let found = mistakes.into_iter().find(|(starts, _)| starts.iter().any(is_here));
    found.filter(|_| error.is_syntax()).map(|(_, advice)| advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_mistake_is_named() {
        for (line, advice) in [
            ("```json", "Markdown"),
            ("// tasks", "comment"),
            (r#"{"é": NaN}"#, "no NaN"),
            (r#"{"a": -Infinity}"#, "no NaN"),
            ("{'a': 1}", "double quotes"),
            ("{\u{201c}a\u{201d}: 1}", "double quotes"),
            (r#"{"a": 1, }"#, "comma"),
            ("1\r2", "carriage return"),
            (r#"{"a": }"#, "one value on each line"),
            ("[", "one value on each line"),
        ] {
            let error = value(line.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(advice), "{line}: {error}");
        }
    }
}
