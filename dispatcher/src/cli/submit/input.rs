//! The inputs of the tasks: an argument, all of standard input, or JSON Lines.

use std::io::{self, IsTerminal};

use tds_client::Bytes;
use tds_wire::{
    MAX_BODY,
    json_line::{self, BadLine},
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Stdin, stdin};

use super::Args;

const BUFFER: usize = 1 << 20;
const MAX_BATCH: usize = 4000;
/// Enough to tell a line of the largest size, with its mark and ending, from a longer one.
const READ_LIMIT: u64 = MAX_BODY as u64 + 8;

#[derive(Debug, PartialEq)]
pub(super) struct Body {
    pub(super) line: Option<u64>,
    pub(super) bytes: Bytes,
}

#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", .line.map_or("standard input".into(), |line| format!("line {line}")))]
pub(super) struct BadInput {
    pub(super) line: Option<u64>,
    problem: String,
}

pub(super) enum Input {
    Argument(Bytes),
    Whole,
    Lines(JsonLines<Stdin>),
    Ended,
}

impl Input {
    pub(super) fn new(args: &Args) -> Self {
        if let Some(body) = &args.body {
            return Self::Argument(body.clone().into_encoded_bytes().into());
        }
        if io::stdin().is_terminal() {
            eprintln!("Reading from standard input. End with Ctrl-D.");
        }
        if args.raw { Self::Whole } else { Self::Lines(JsonLines::new(stdin())) }
    }

    /// The batch is empty at the end of the input.
    pub(super) async fn next_batch(&mut self) -> Result<Vec<Body>, BadInput> {
        let bytes = match self {
            Self::Lines(lines) => return lines.next_batch().await,
            Self::Ended => return Ok(Vec::new()),
            Self::Argument(body) => body.clone(),
            Self::Whole => {
                read_whole().await.map_err(|problem| BadInput { line: None, problem })?
            }
        };
        *self = Self::Ended;
        Ok(vec![Body { line: None, bytes }])
    }
}

async fn read_whole() -> Result<Bytes, String> {
    let mut bytes = Vec::new();
    stdin().take(READ_LIMIT).read_to_end(&mut bytes).await.map_err(unreadable)?;
    if bytes.len() > MAX_BODY { Err(BadLine::TooLong.to_string()) } else { Ok(bytes.into()) }
}

pub(super) struct JsonLines<R> {
    reader: BufReader<R>,
    lines_read: u64,
    /// A broken line, kept until the lines before it have been handed out.
    broken: Option<BadInput>,
}

impl<R: AsyncRead + Unpin> JsonLines<R> {
    fn new(source: R) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER, source), lines_read: 0, broken: None }
    }

    /// Waits for one task, and adds those that have already arrived.
    async fn next_batch(&mut self) -> Result<Vec<Body>, BadInput> {
        let mut batch = Vec::new();
        while self.broken.is_none()
            && batch.len() < MAX_BATCH
            && (batch.is_empty() || self.reader.buffer().contains(&b'\n'))
        {
            self.lines_read += 1;
            let line = Some(self.lines_read);
            match self.read_line().await {
                Ok(None) => break,
                Ok(Some(blank)) if blank.is_empty() => {}
                Ok(Some(bytes)) => batch.push(Body { line, bytes }),
                Err(problem) => self.broken = Some(BadInput { line, problem }),
            }
        }
        self.broken.take_if(|_| batch.is_empty()).map_or(Ok(batch), Err)
    }

    async fn read_line(&mut self) -> Result<Option<Bytes>, String> {
        let mut line = Vec::new();
        let mut limited = (&mut self.reader).take(READ_LIMIT);
        match limited.read_until(b'\n', &mut line).await.map_err(unreadable)? {
            0 => return Ok(None),
            _ if limited.limit() == 0 => return Err(BadLine::TooLong.to_string()),
            _ => {}
        }
        let line = Bytes::from(line);
        match json_line::value(&line) {
            Ok(json) => Ok(Some(line.slice_ref(json.as_bytes()))),
            Err(bad @ BadLine::NotJson(_)) => Err(format!("{bad}, or use --raw for a single task")),
            Err(bad) => Err(bad.to_string()),
        }
    }
}

fn unreadable(error: io::Error) -> String {
    format!("cannot be read: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn marks_line_endings_and_blank_lines_are_no_part_of_a_task() {
        let mut lines = JsonLines::new("\u{feff}{\"a\": 1}\r\n\r\n \n\u{feff}[2] \n3".as_bytes());
        let mut read = lines.next_batch().await.unwrap();
        read.extend(lines.next_batch().await.unwrap());
        let body =
            |(line, text): (u64, &'static str)| Body { line: Some(line), bytes: text.into() };
        assert_eq!(read, [(1, "{\"a\": 1}"), (4, "[2]"), (5, "3")].map(body));
        assert_eq!(lines.next_batch().await.unwrap(), []);
    }

    #[tokio::test]
    async fn a_broken_line_is_named_after_the_good_ones_before_it() {
        for (broken, reason) in [
            (&b"{\"a\": }"[..], "line 2 is not JSON (expected value at column 7)"),
            (b"1 2", "line 2 is not JSON"),
            (b"\"caf\xe9\"", "line 2 is not UTF-8"),
        ] {
            let text = [b"1\n", broken, b"\n3\n"].concat();
            let mut lines = JsonLines::new(&text[..]);
            assert_eq!(lines.next_batch().await.unwrap().len(), 1);
            let error = lines.next_batch().await.unwrap_err().to_string();
            assert!(error.starts_with(reason), "{error}");
        }
    }

    #[tokio::test]
    async fn a_line_with_no_end_is_refused_at_the_size_limit() {
        let error = JsonLines::new(tokio::io::repeat(b'1')).next_batch().await.unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than the 15 MiB"), "{error}");
    }
}
