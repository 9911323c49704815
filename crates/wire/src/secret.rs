//! Secrets that come from a file or a variable. This is the only module of the crate that does I/O.

use std::{
    collections::HashMap,
    env::{self, VarError},
    fmt::{self, Display},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

const MAX_MIB: usize = 1;

/// Where a secret comes from. Neither `Display` nor `Debug` shows it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Text(String),
    File(PathBuf),
    Variable(String),
}

/// Names the file or variable, and never quotes what it holds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Source {
    /// The variable `name`, or else the file that `<name>_FILE` names. An empty one counts as unset.
    pub fn of_variable(name: &str) -> Option<Self> {
        let get = |name: &str| {
            env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
        };
        match get(name) {
            Some(_) => Some(Self::Variable(name.into())),
            None => get(&format!("{name}_FILE")).map(|path| Self::File(path.into())),
        }
    }

    /// The secret as it is now. White space around it in a file or a variable is no part of it.
    pub fn read(&self) -> Result<String, Error> {
        let bytes = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::File(path) => read_file(path).map_err(|error| format!("cannot be read: {error}")),
            Self::Variable(name) => match env::var(name) {
                Ok(text) => Ok(text.into_bytes()),
                Err(VarError::NotPresent) => Err("is not set".into()),
                Err(VarError::NotUnicode(_)) => Err("is not UTF-8 text".into()),
            },
        };
        let secret = bytes.and_then(|bytes| text_of(&bytes).map(str::to_owned));
        secret.map_err(|problem| Error(format!("{self} {problem}")))
    }

    fn refuses(&self, cause: impl Display) -> Error {
        Error(format!("{self}: {cause}"))
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe could block for ever, and could not be read a second time.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The secret in a file that has these bytes. An error completes "the file …".
pub fn text_of(bytes: &[u8]) -> Result<&str, String> {
    if bytes.len() > MAX_MIB << 20 {
        return Err(format!("is larger than the limit of {MAX_MIB} MiB"));
    }
    // UTF-16 with no byte-order mark passes for UTF-8, but is full of NULs.
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("is not UTF-8 text: save it as UTF-8")?;
    match text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}') {
        "" => Err("is empty".into()),
        secret => Ok(secret),
    }
}

/// HTTP headers as `NAME=VALUE`, with commas or line breaks between them.
pub fn headers_of(text: &str) -> Result<HashMap<String, String>, &'static str> {
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"!$%&'*+-.^_`|~".contains(&byte);
    let header = |entry: &str| {
        let (name, value) = entry.split_once('=').map(|(a, b)| (a.trim(), b.trim()))?;
        let is_name = !name.is_empty() && name.bytes().all(is_in_name);
        let is_value = !value.is_empty() && !value.contains(char::is_control);
        (is_name && is_value).then(|| (name.to_owned(), value.to_owned()))
    };
    let entries = text.split([',', '\n', '\r']).filter(|entry| !entry.trim().is_empty());
    entries.map(header).collect::<Option<_>>().ok_or("write each header as NAME=VALUE")
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the given text"),
            Self::File(path) => match path.to_string_lossy() {
                // A URL in the wrong place still holds its password.
                path if path.contains("://") => f.write_str("the file, whose path is a URL,"),
                path => write!(f, "the file {}", path.escape_debug()),
            },
            Self::Variable(name) => write!(f, "the variable {}", name.escape_debug()),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// What was made of the last good version of a secret.
pub struct Rotating<T> {
    source: Source,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    /// It may be later than `value`, if it was refused.
    last_reading: Result<String, Error>,
}

impl<T: Clone> Rotating<T> {
    /// The errors of `parse` must not quote the secret.
    pub fn new<E: Display>(
        source: Source,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Self, Error> {
        let text = source.read()?;
        let value = parse(&text).map_err(|cause| source.refuses(cause))?;
        Ok(Self { source, state: State { value, last_reading: Ok(text) }.into() })
    }

    pub fn current(&self) -> T {
        self.state().value.clone()
    }

    /// Whether it comes from a file, and so can change.
    pub fn can_rotate(&self) -> bool {
        matches!(self.source, Source::File(_))
    }

    /// Reads the source again, which blocks. Each change is logged once, whether or not it is taken.
    pub fn renew<E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) {
        let reading = self.source.read();
        let mut state = self.state();
        if reading == state.last_reading {
            return;
        }
        state.last_reading = reading.clone();
        let parsed = reading.and_then(|it| parse(&it).map_err(|cause| self.source.refuses(cause)));
        let outcome = parsed.map(|value| state.value = value);
        drop(state);
        match outcome {
            Ok(()) => tracing::info!("took the new secret in {}", self.source),
            Err(error) => tracing::error!(%error, "kept the last good secret"),
        }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_puts_around_a_secret_is_no_part_of_it() {
        for file in ["a b", "a b\n", "\u{feff}a b\r\n\r\n", "\n  a b \t\n"] {
            assert_eq!(text_of(file.as_bytes()), Ok("a b"));
        }
        assert_eq!(text_of(b"-----\nkey\n-----\n"), Ok("-----\nkey\n-----"));
    }

    #[test]
    fn a_file_that_holds_no_text_is_refused() {
        for (file, problem) in [
            (&b""[..], "is empty"),
            (b"\xef\xbb\xbf \n", "is empty"),
            (b"p\xe4ss", "UTF-8"),
            (b"p\0w\0", "UTF-8"),
            (&vec![b'a'; (1 << 20) + 1], "1 MiB"),
        ] {
            assert!(text_of(file).unwrap_err().contains(problem), "{problem}");
        }
    }

    #[test]
    fn a_header_that_would_not_be_sent_is_refused() {
        let headers = headers_of("a=1, b = Basic eA==\r\nc=3,").unwrap();
        assert_eq!(["a", "b", "c"].map(|name| &headers[name]), ["1", "Basic eA==", "3"]);
        for text in ["token", "Authorization: Basic eA==", "a=", "=1"] {
            assert!(headers_of(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_in_the_place_of_a_path_is_not_shown() {
        let error = Source::File("amqp://me:hunter2@mq".into()).read().unwrap_err().to_string();
        assert!(error.contains("is a URL") && !error.contains("hunter2"), "{error}");
    }
}
