use std::{
    fs::{self, File},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{DEADLINE, eventually, eventually_some, poll, within};

/// A running program whose output is captured. It is killed when dropped, and its output is
/// printed if the test fails.
pub(crate) struct Process {
    description: String,
    child: Child,
    streams: TempDir,
}

/// What a program that has ended left.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdin(command, b"")
    }

    pub(crate) fn spawn_with_stdin(command: &mut Command, stdin: &[u8]) -> Self {
        let streams = tempfile::tempdir().unwrap();
        let path = |stream| streams.path().join(stream);
        fs::write(path("stdin"), stdin).unwrap();
        let description =
            format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let child = command
            .stdin(File::open(path("stdin")).unwrap())
            .stdout(File::create(path("stdout")).unwrap())
            .stderr(File::create(path("stderr")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {description}: {error}"));
        Self { description, child, streams }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Standard output and standard error so far.
    pub(crate) fn log(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    /// Waits for a line that contains `text`, and returns the first.
    pub(crate) async fn wait_for_log(&self, text: &str) -> String {
        let find = async || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually_some(&format!("{text:?} in the log"), find).await
    }

    /// Waits until `text` is in the log at least `times` times.
    pub(crate) async fn wait_for_log_times(&self, text: &str, times: usize) {
        let what = format!("{text:?} {times} times in the log");
        eventually(&what, async || self.log().matches(text).count() >= times).await;
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended", self.description);
        kill(self.pid(), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    pub(crate) async fn terminate(&mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Sends SIGKILL and waits for the end.
    pub(crate) async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait().await;
    }

    /// The same for a program that may end by itself at any moment.
    pub(crate) async fn kill_if_running(&mut self) {
        self.child.kill().unwrap();
        self.wait().await;
    }

    pub(crate) async fn wait(&mut self) -> Output {
        self.wait_for(DEADLINE).await
    }

    /// The same for a program that may rightly take longer.
    pub(crate) async fn wait_for(&mut self, time: Duration) -> Output {
        let what = format!("the end of {}", self.description);
        let status = within(time, &what, poll(async || self.child.try_wait().unwrap())).await;
        Output { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        const SHOWN_LINES: usize = 200;
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            eprintln!("---- end of the output of {}\n{tail}", self.description);
        }
    }
}

impl Output {
    /// Requires exit status 0, and returns standard output.
    #[track_caller]
    pub(crate) fn success(&self) -> &str {
        assert!(self.status.success(), "{self:#?}");
        &self.stdout
    }

    /// Requires that exit status, and returns standard error.
    #[track_caller]
    pub(crate) fn failure(&self, code: i32) -> &str {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        &self.stderr
    }

    /// Requires exit status 0, and parses standard output.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap()
    }

    /// Requires exit status 0, and parses each line of standard output.
    #[track_caller]
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.success().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
