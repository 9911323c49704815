//! Cleaning up even after SIGKILL, and for values in a `static`, which are never dropped.
//!
//! A shell waits for the end of a pipe that this process holds open. The kernel closes the pipe
//! however the process ends. Each shell has its own process group, so Ctrl-C does not reach it.

use std::{
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use crate::command::end_of_output;

/// Runs a shell script when it is dropped or this process ends.
#[derive(Debug)]
pub(crate) struct Cleanup {
    pipe: Option<PipeWriter>,
    shell: Child,
}

impl Cleanup {
    /// `script` gets `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "tds-cleanup"])
            .arg(argument)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { pipe: Some(writer), shell })
    }

    /// The script is put off for as long as any process holds the returned handle.
    fn hold(&self) -> io::Result<PipeWriter> {
        self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.try_clone()
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.shell.wait();
    }
}

/// A directory in which a [`ProcessGroup`] runs.
pub(crate) trait Workplace {
    fn path(&self) -> &Path;

    /// The directory counts as in use for as long as any process has this open.
    fn hold(&self) -> io::Result<Stdio>;
}

/// A temporary directory, removed once this value and every [`ProcessGroup`] in it are gone.
#[derive(Debug)]
pub(crate) struct TempDirectory {
    path: PathBuf,
    cleanup: Cleanup,
}

impl TempDirectory {
    pub(crate) fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("tds-broker-").tempdir()?;
        let cleanup = Cleanup::new(r#"command -p rm -rf "$1""#, directory.path())?;
        Ok(Self { path: directory.keep(), cleanup })
    }
}

impl Workplace for TempDirectory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn hold(&self) -> io::Result<Stdio> {
        Ok(self.cleanup.hold()?.into())
    }
}

/// A shell script whose whole process group is killed when the script ends, when this value is
/// dropped, or when this process ends. Drop it before its [`TempDirectory`], which waits for it.
#[derive(Debug)]
pub(crate) struct ProcessGroup {
    shell: Mutex<Child>,
    log: PathBuf,
}

impl ProcessGroup {
    /// Runs `script` in `directory`. `prepare` adds its arguments and environment.
    /// `before_kill` is a script that gets to end it in good order.
    pub(crate) fn spawn(
        directory: &impl Workplace,
        script: &str,
        before_kill: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let log = directory.path().join("output.log");
        // Descriptor 3 is the pipe from this process; 4 keeps the directory until all have exited.
        let script = format!(
            "exec 3<&0 4>&1 </dev/null >&2
             {{ read -r _ <&3
                {before_kill}
                kill -KILL 0; }} &
             {script}
             kill -KILL 0"
        );
        let mut command = Command::new("/bin/sh");
        prepare(command.args(["-c", &script, "tds-job"]));
        let shell = command
            .current_dir(directory.path())
            .stdin(Stdio::piped())
            .stdout(directory.hold()?)
            .stderr(std::fs::File::create(&log)?)
            .process_group(0)
            .spawn()?;
        Ok(Self { shell: Mutex::new(shell), log })
    }

    pub(crate) fn is_running(&self) -> bool {
        self.shell.lock().is_ok_and(|mut shell| matches!(shell.try_wait(), Ok(None)))
    }

    pub(crate) fn end_of_output(&self) -> String {
        end_of_output(&std::fs::read(&self.log).unwrap_or_default())
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // `wait` closes the shell's standard input first, which is the signal.
        if let Ok(shell) = self.shell.get_mut() {
            let _ = shell.wait();
        }
    }
}
