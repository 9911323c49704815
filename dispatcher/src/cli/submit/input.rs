//! The inputs of the tasks: an argument, all of standard input, or JSON Lines.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use tds_client::Bytes;
use tds_wire::{
    MAX_BODY,
    json_line::{self, BadLine},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, stdin},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
};

use super::Args;

const BUFFER: usize = 1 << 20;
/// Reading gets this far ahead of submitting, which also makes it the size of the largest batch.
const AHEAD_BYTES: usize = 8 << 20;
/// A line counts as at least this much, which bounds the tasks in a batch.
const LEAST_LINE_BYTES: usize = 1 << 10;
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
    Lines(ReadAhead),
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
        if args.raw { Self::Whole } else { Self::Lines(ReadAhead::start(stdin())) }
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

/// Reads lines while those before them are being submitted. A pipe holds too few to be worth a
/// round trip to the broker.
pub(super) struct ReadAhead {
    lines: mpsc::UnboundedReceiver<Result<(Body, OwnedSemaphorePermit), BadInput>>,
    /// A broken line, kept until the lines before it have been handed out.
    broken: Option<BadInput>,
}

impl ReadAhead {
    fn start(source: impl AsyncRead + Unpin + Send + 'static) -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        let mut source =
            JsonLines { reader: BufReader::with_capacity(BUFFER, source), lines_read: 0 };
        tokio::spawn(async move {
            let room = Arc::new(Semaphore::new(AHEAD_BYTES));
            while let Some(next) = source.next().await.transpose() {
                let body = match next {
                    Ok(body) => body,
                    Err(broken) => return drop(sender.send(Err(broken))),
                };
                let size = body.bytes.len().clamp(LEAST_LINE_BYTES, AHEAD_BYTES) as u32;
                let place = room.clone().acquire_many_owned(size).await.expect("it stays open");
                if sender.send(Ok((body, place))).is_err() {
                    return;
                }
            }
        });
        Self { lines, broken: None }
    }

    /// Waits for one task, and adds those that have already arrived.
    async fn next_batch(&mut self) -> Result<Vec<Body>, BadInput> {
        let (mut arrived, mut batch) = (Vec::new(), Vec::new());
        self.lines.recv_many(&mut arrived, usize::MAX).await;
        for line in arrived {
            match line {
                Ok((body, _)) => batch.push(body),
                Err(broken) => self.broken = Some(broken),
            }
        }
        self.broken.take_if(|_| batch.is_empty()).map_or(Ok(batch), Err)
    }
}

struct JsonLines<R> {
    reader: BufReader<R>,
    lines_read: u64,
}

impl<R: AsyncRead + Unpin> JsonLines<R> {
    /// Passes over blank lines.
    async fn next(&mut self) -> Result<Option<Body>, BadInput> {
        loop {
            self.lines_read += 1;
            let line = Some(self.lines_read);
            match self.read_line().await.map_err(|problem| BadInput { line, problem })? {
                Some(blank) if blank.is_empty() => {}
                bytes => return Ok(bytes.map(|bytes| Body { line, bytes })),
            }
        }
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
        let mut lines = ReadAhead::start("\u{feff}{\"a\": 1}\r\n\r\n \n\u{feff}[2] \n3".as_bytes());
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
            let mut lines = ReadAhead::start(io::Cursor::new(text));
            assert_eq!(lines.next_batch().await.unwrap().len(), 1);
            let error = lines.next_batch().await.unwrap_err().to_string();
            assert!(error.starts_with(reason), "{error}");
        }
    }

    #[tokio::test]
    async fn reading_stays_a_bounded_way_ahead() {
        let most = AHEAD_BYTES / LEAST_LINE_BYTES;
        let mut lines = ReadAhead::start(io::Cursor::new("1\n".repeat(2 * most)));
        // The reader gives way after each few lines, and so has as many turns as it can use.
        for _ in 0..2 * most {
            tokio::task::yield_now().await;
        }
        assert_eq!(lines.next_batch().await.unwrap().len(), most);
        assert_eq!(lines.next_batch().await.unwrap()[0].line, Some(most as u64 + 1));
    }

    #[tokio::test]
    async fn a_line_with_no_end_is_refused_at_the_size_limit() {
        let error = ReadAhead::start(tokio::io::repeat(b'1')).next_batch().await.unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than the 15 MiB"), "{error}");
    }
}
