//! Reads a file as text, and the text as a tree of TOML values.

use std::{fs::File, io::Read, path::Path};

use config::{FileFormat, Format, ValueKind};

use crate::{
    error::{Error, Result, quoted},
    reader::is_bare_key,
};

const MAX_FILE_MIB: usize = 8;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let fail = |message: String| Error::new(message).in_file(path);
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(format!("cannot be read: {error}")))?;
    if bytes.len() > limit {
        return Err(fail(format!("is larger than the limit of {MAX_FILE_MIB} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| fail("is not UTF-8 text: save it as UTF-8".to_owned()))
}

pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Stops short of `config::Config`, which reads keys as paths and turns `0.4` into `0`.
pub(crate) fn parse_toml(text: &str) -> Result<ValueKind> {
    let text = without_bom(text);
    match FileFormat::Toml.parse(None, text) {
        Ok(table) => Ok(ValueKind::Table(table)),
        Err(error) => Err(match error.downcast_ref::<toml::de::Error>() {
            Some(error) => syntax_error(text, error),
            None => Error::new(format!("a number cannot be read: {error}")),
        }),
    }
}

/// The parser's own message quotes the whole line, which may hold a password.
fn syntax_error(text: &str, error: &toml::de::Error) -> Error {
    let span = error.span().unwrap_or_default();
    let before = text.get(..span.start).unwrap_or(text);
    let line_start = before.rsplit('\n').next().unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let place = format!("line {line}, column {}", line_start.chars().count() + 1);
    let problem = error.message().replace(char::is_control, " ");

    if let Some(key) = text.get(span).filter(|_| problem == "duplicate key") {
        return Error::at(place, format!("{problem} {}", quoted(key)));
    }
    if line_start.starts_with("```") {
        return Error::at(place, "remove the ``` lines that Markdown puts around code");
    }
    let after = &text[before.len()..];
    let near = [line_start.chars().last(), after.chars().next()];
    let problem = near.into_iter().flatten().find_map(lookalike).map_or(problem, str::to_owned);
    match line_start.split_once('=').map(|(key, _)| key.trim()) {
        Some(key) if key.len() <= 200 && key.split('.').all(is_bare_key) => {
            Error::at(place, format!("{key}: {problem}"))
        }
        _ if after.starts_with([':', '@']) => {
            Error::at(place, format!("{problem}; a name with : or @ needs quotes"))
        }
        _ if line_start.contains("domains.") => {
            let rule = "a domain with any character outside A-Z a-z 0-9 _ - needs quotes";
            Error::at(place, format!("{problem}; {rule}"))
        }
        _ => Error::at(place, problem),
    }
}

/// What a web page or a word processor puts in, and the eye does not see.
fn lookalike(character: char) -> Option<&'static str> {
    match character {
        '\u{a0}' | '\u{202f}' => Some("a no-break space: type an ordinary one"),
        '\u{2018}'..='\u{201e}' => Some("a curly quote: type a straight one"),
        _ => None,
    }
}
