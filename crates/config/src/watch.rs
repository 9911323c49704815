//! Reloads the file when its content changes, or on SIGHUP.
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
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A writer that pauses for less than these polls span (750 ms) is never caught halfway.
const POLLS_TO_SETTLE: u32 = 4;

/// The file's text, or why there is none.
type Reading = Result<String>;

/// Yields each new version of a configuration file. It stops watching when dropped.
#[derive(Debug)]
pub struct Watcher {
    reloads: mpsc::Receiver<Result<Config>>,
}

impl Watcher {
    /// Loads the file, and watches for what differs from that version. Needs a tokio runtime.
    pub fn start(path: impl Into<PathBuf>) -> Result<(Config, Self), Error> {
        let path = path.into();
        let hangups = signal(SignalKind::hangup())
            .map_err(|error| Error::new(format!("cannot listen for SIGHUP: {error}")))?;
        let text = file::read_text(&path)?;
        let config = Config::parse(&text).map_err(|error| error.in_file(&path))?;
        let (sender, reloads) = mpsc::channel(1);
        tokio::spawn(watch(path, Settling::new(Ok(text)), hangups, sender));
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

async fn watch(
    path: PathBuf,
    mut settling: Settling,
    mut hangups: Signal,
    reloads: mpsc::Sender<Result<Config>>,
) {
    loop {
        let is_asked = tokio::select! {
            () = tokio::time::sleep(POLL_INTERVAL) => false,
            Some(()) = hangups.recv() => true,
            () = reloads.closed() => return,
        };
        let path = path.clone();
        let poll = tokio::task::spawn_blocking(move || {
            let reading = file::read_text(&path);
            let reading =
                if is_asked { Some(settling.take(reading)) } else { settling.observe(reading) };
            (settling, reading.map(|reading| reload(&path, reading)))
        });
        let Ok((settled, reload)) = poll.await else { return };
        settling = settled;
        if let Some(reload) = reload
            && reloads.send(reload).await.is_err()
        {
            return;
        }
    }
}

fn reload(path: &Path, reading: Reading) -> Result<Config> {
    let text = reading?;
    let config = if text.trim().is_empty() {
        // An empty file is far more often a failed write than a wish to lift every limit.
        Err(Error::new("is empty; to go back to the defaults, leave a comment in it"))
    } else {
        Config::parse(&text)
    };
    config.map_err(|error| error.in_file(path))
}

/// Lets a new reading through once it has stayed the same for a while.
struct Settling {
    taken: Reading,
    latest: Reading,
    polls_of_latest: u32,
}

impl Settling {
    fn new(taken: Reading) -> Self {
        Self { latest: taken.clone(), taken, polls_of_latest: 0 }
    }

    fn observe(&mut self, reading: Reading) -> Option<Reading> {
        if reading != self.latest {
            self.latest = reading;
            self.polls_of_latest = 0;
        }
        self.polls_of_latest = self.polls_of_latest.saturating_add(1);
        (self.polls_of_latest >= POLLS_TO_SETTLE && self.latest != self.taken)
            .then(|| self.take(self.latest.clone()))
    }

    fn take(&mut self, reading: Reading) -> Reading {
        *self = Self::new(reading.clone());
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What gets through when polls find these contents, one letter each; `!` is a missing file.
    fn let_through(polls: &str) -> String {
        let mut settling = Settling::new(Ok("a".into()));
        let reading =
            |poll: char| if poll == '!' { Err(Error::new("gone")) } else { Ok(poll.into()) };
        polls
            .chars()
            .filter_map(|poll| settling.observe(reading(poll)))
            .map(|reading| reading.unwrap_or_else(|_| "!".into()))
            .collect()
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
