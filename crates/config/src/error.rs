//! What is wrong with a file, on one line.

use std::{fmt::Display, path::Path};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the file, the place in it, and what would be right. It never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// `place` is the path of a key, or a line and column.
    pub(crate) fn at(place: impl Display, problem: impl Display) -> Self {
        Self(format!("{place}: {problem}"))
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self::at(path.to_string_lossy().escape_debug(), self)
    }
}

/// Text from a file, quoted, shortened and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    if text.contains("://") {
        // A URL in the wrong place still holds its password.
        return "a URL".to_owned();
    }
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The one of `known` that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.chars().take(100).collect::<String>().to_lowercase();
    known
        .into_iter()
        .map(|known| (strsim::normalized_damerau_levenshtein(&word, &known.to_lowercase()), known))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}
