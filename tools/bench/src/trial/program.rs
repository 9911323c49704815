//! A `tds` child process that cannot outlive this one.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeWriter},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus},
    sync::Mutex,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{lock, wait_for};

/// The shell leaves a watcher behind and becomes the program. The watcher reads a pipe that the
/// kernel closes however this process ends, also by SIGKILL.
const TETHER: &str = r#"exec 3<&0 </dev/null
    directory=$1 input=$2; shift 2
    { read -r _ <&3; rm -rf "$directory"; kill -KILL 0; } &
    exec "$@" 3<&- <"$input""#;
pub(crate) const NO_INPUT: &str = "/dev/null";
const LOG: &str = "output.log";
const LAST_LINES: usize = 5;

/// It is killed when dropped. It has a process group of its own, so Ctrl-C does not reach it.
pub struct Program {
    description: String,
    child: Mutex<Child>,
    pid: Pid,
    directory: TempDir,
    _tether: PipeWriter,
}

impl Program {
    /// Runs `tds ARGUMENTS` on the broker at `urls`, with `config` as its configuration.
    ///
    /// It is told where the broker's `management` API is, if anywhere. Behind a proxy, its own guess
    /// would be some other program's port.
    pub fn spawn(
        urls: &str,
        management: Option<&str>,
        arguments: &[&str],
        config: &str,
    ) -> Result<Self> {
        Self::spawn_reading(urls, management, arguments, config, NO_INPUT.as_ref())
    }

    /// The same, with a file or a named pipe as its standard input.
    pub(super) fn spawn_reading(
        urls: &str,
        management: Option<&str>,
        arguments: &[&str],
        config: &str,
        input: &Path,
    ) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("tds-bench-").tempdir()?;
        let config_file = directory.path().join("tds.toml");
        fs::write(&config_file, config)?;
        let log = File::create(directory.path().join(LOG))?;
        let (watched, tether) = io::pipe()?;
        let description = format!("tds {}", arguments.join(" "));
        let child = Command::new("/bin/sh")
            .args(["-c", TETHER, "tds-tether"])
            .args([directory.path(), input, &std::env::current_exe()?])
            .args(arguments)
            // Not as an argument, where every user of the machine could read the password.
            .env("TDS_BROKER", urls)
            .env("TDS_BROKER_MANAGEMENT", management.unwrap_or("none"))
            .env("TDS_CONFIG", config_file)
            .stdin(watched)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {description}"))?;
        let pid = Pid::from_raw(child.id().cast_signed());
        Ok(Self { description, child: Mutex::new(child), pid, directory, _tether: tether })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Holds its configuration and its output, and goes with it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Does nothing if it has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill(self.pid, signal)?;
        }
        Ok(())
    }

    /// Sends SIGTERM, and waits until it has ended well.
    pub async fn terminate(&self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        self.finish().await
    }

    /// Waits until it has ended well.
    pub async fn finish(&self) -> Result<()> {
        let what = format!("the end of {}", self.description);
        wait_for(&what, async || Ok(self.exit_status()?.is_some())).await?;
        self.check()
    }

    /// Fails if it has ended with an error.
    pub fn check(&self) -> Result<()> {
        match self.exit_status()? {
            Some(status) if !status.success() => {
                bail!("{} ended with {status}{}", self.description, self.last_words())
            }
            _ => Ok(()),
        }
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(self.exit_status()?.is_none())
    }

    pub fn lines_printed(&self) -> Result<usize> {
        let mut lines = BufReader::new(File::open(self.directory().join(LOG))?).lines();
        Ok(lines.try_fold(0, |count, line| line.map(|_| count + 1))?)
    }

    pub(crate) fn output(&self) -> String {
        fs::read_to_string(self.directory().join(LOG)).unwrap_or_default()
    }

    /// The end of its output, to append to an error.
    pub(crate) fn last_words(&self) -> String {
        let log = self.output();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES)..].join(" | ");
        format!("; the output of {} ends: {last}", self.description)
    }

    fn exit_status(&self) -> io::Result<Option<ExitStatus>> {
        lock(&self.child).try_wait()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // The watcher keeps the group's number from being reused.
        let _ = killpg(self.pid, Signal::SIGKILL);
        let _ = lock(&self.child).wait();
    }
}
