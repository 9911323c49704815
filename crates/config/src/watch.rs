//! Reloads the file when its content or one of its secrets changes, or on SIGHUP.
//!
//! Content is polled by path, so it makes no difference whether the file is rewritten, renamed
//! over, or reached through a symbolic link that is replaced.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use crate::{
    Config,
    error::{Error, Result},
    file,
    secret_reader::{Readings, SecretReader, SecretsOf},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A writer that pauses for less than these polls span (750 ms) is never caught halfway.
const POLLS_TO_SETTLE: u32 = 4;

#[derive(Clone, PartialEq)]
struct Reading {
    /// The file's text, or why there is none.
    text: Result<String>,
    secrets: Readings,
}

struct WatchedFile {
    path: PathBuf,
    wanted: Vec<SecretsOf>,
    settling: Settling<Reading>,
}

/// Yields each new version of a configuration file. It stops watching when dropped.
#[derive(Debug)]
pub struct Watcher {
    reloads: mpsc::Receiver<Result<Config>>,
}

impl Watcher {
    /// Loads a dispatcher's file, and watches for what differs from that version. Needs a tokio runtime.
    pub fn start(path: impl Into<PathBuf>) -> Result<(Config, Self), Error> {
        Self::start_with(path, &[SecretsOf::Archive, SecretsOf::KafkaSources, SecretsOf::Schedules])
    }

    /// The same for a program that uses other secrets.
    pub fn start_with(
        path: impl Into<PathBuf>,
        wanted: &[SecretsOf],
    ) -> Result<(Config, Self), Error> {
        let path = path.into();
        let hangups = signal(SignalKind::hangup())
            .map_err(|error| Error::new(format!("cannot listen for SIGHUP: {error}")))?;
        let text = file::read_text(&path)?;
        let secrets = SecretReader::new(wanted, Readings::new());
        let config = Config::parse_with(&text, &secrets).map_err(|error| error.in_file(&path))?;
        let settling = Settling::new(Reading { text: Ok(text), secrets: secrets.used.take() });
        let (sender, reloads) = mpsc::channel(1);
        tokio::spawn(watch(WatchedFile { path, wanted: wanted.into(), settling }, hangups, sender));
        Ok((config, Self { reloads }))
    }

    /// The next version, or why it is refused. Safe to cancel.
    pub async fn next(&mut self) -> Result<Config, Error> {
        match self.reloads.recv().await {
            Some(reload) => reload,
            None => std::future::pending().await,
        }
    }
}

async fn watch(mut file: WatchedFile, mut hangups: Signal, reloads: mpsc::Sender<Result<Config>>) {
    loop {
        let is_asked = tokio::select! {
            () = tokio::time::sleep(POLL_INTERVAL) => false,
            Some(()) = hangups.recv() => true,
            () = reloads.closed() => return,
        };
        let poll = tokio::task::spawn_blocking(move || (file.poll(is_asked), file));
        let Ok((reload, polled)) = poll.await else { return };
        file = polled;
        if let Some(reload) = reload
            && reloads.send(reload).await.is_err()
        {
            return;
        }
    }
}

impl WatchedFile {
    fn poll(&mut self, is_asked: bool) -> Option<Result<Config>> {
        let sources = self.settling.taken.secrets.keys();
        let secrets = sources.map(|source| (source.clone(), source.read())).collect();
        let reading = Reading { text: file::read_text(&self.path), secrets };
        let Reading { text, secrets } =
            if is_asked { reading } else { self.settling.observe(reading)? };
        let secrets = SecretReader::new(&self.wanted, secrets);
        let config = text.clone().and_then(|text| reload(&self.path, &text, &secrets));
        // A version that is refused has its secrets watched too, as far as they were read. So it is
        // taken as soon as the one that it lacks appears.
        self.settling = Settling::new(Reading { text, secrets: secrets.used.take() });
        Some(config)
    }
}

fn reload(path: &Path, text: &str, secrets: &SecretReader) -> Result<Config> {
    let config = if file::without_bom(text).trim().is_empty() {
        // An empty file is far more often a failed write than a wish to lift every limit.
        Err(Error::new("is empty; to go back to the defaults, leave a comment in it"))
    } else {
        Config::parse_with(text, secrets)
    };
    config.map_err(|error| error.in_file(path))
}

/// Lets a new reading through once it has stayed the same for a while.
struct Settling<T> {
    taken: T,
    latest: T,
    polls_of_latest: u32,
}

impl<T: Clone + PartialEq> Settling<T> {
    fn new(taken: T) -> Self {
        Self { latest: taken.clone(), taken, polls_of_latest: 0 }
    }

    fn observe(&mut self, reading: T) -> Option<T> {
        if reading != self.latest {
            self.latest = reading;
            self.polls_of_latest = 0;
        }
        self.polls_of_latest = self.polls_of_latest.saturating_add(1);
        (self.polls_of_latest >= POLLS_TO_SETTLE && self.latest != self.taken).then(|| {
            self.taken = self.latest.clone();
            self.taken.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What gets through when polls find these contents, one letter each; `!` is a missing file.
    fn let_through(polls: &str) -> String {
        let mut settling = Settling::new('a');
        polls.chars().filter_map(|poll| settling.observe(poll)).collect()
    }

    #[test]
    fn a_file_on_its_way_to_a_new_version_is_passed_over() {
        assert_eq!(let_through("a!!!   hhhbbbbbbbbbb"), "b");
    }

    #[test]
    fn a_file_that_comes_back_unchanged_is_no_change() {
        assert_eq!(let_through("a!!aaaaaaa"), "");
    }

    #[test]
    fn a_lasting_fault_is_reported_once_and_so_is_its_repair() {
        assert_eq!(let_through("!!!!!!!!!!aaaaaaaaaa"), "!a");
    }
}
