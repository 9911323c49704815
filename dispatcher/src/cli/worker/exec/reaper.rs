//! Makes sure that no program outlives its task or its worker.
//!
//! A worker that is killed can clean nothing up. So it lists its programs' process groups, through a
//! pipe, to a second process, which kills those that are still listed when the pipe closes.

use std::{
    collections::HashSet,
    io::{self, PipeWriter, Write},
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

/// The worker's end of the pipe.
pub(super) struct Reaper(PipeWriter);

/// A program with all that it started. It is killed when this is dropped.
pub(super) struct ProcessGroup<'a> {
    leader: Pid,
    reaper: &'a Reaper,
}

impl Reaper {
    pub(super) fn start(hidden_variables: &[String]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["worker", "reaper"]);
        for name in hidden_variables {
            command.env_remove(name);
        }
        // In a group of its own, it survives a signal to the worker's.
        command
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self(writer))
    }

    /// `child` must lead a process group.
    pub(super) fn adopt(&self, child: &Child) -> io::Result<ProcessGroup<'_>> {
        let id = child.id().ok_or_else(|| io::Error::other("the program has no process id"))?;
        let leader = Pid::from_raw(id.cast_signed());
        self.tell('+', leader);
        Ok(ProcessGroup { leader, reaper: self })
    }

    fn tell(&self, change: char, leader: Pid) {
        // One short write is atomic. If the reaper is gone, tasks still run, with this guard less.
        let _ = (&self.0).write_all(format!("{change}{leader}\n").as_bytes());
    }
}

impl ProcessGroup<'_> {
    pub(super) fn signal(&self, signal: Signal) {
        // It fails only if the group has already ended.
        let _ = killpg(self.leader, signal);
    }
}

impl Drop for ProcessGroup<'_> {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.reaper.tell('-', self.leader);
    }
}

/// The second process.
pub(crate) async fn reap() -> anyhow::Result<()> {
    // A service manager sends SIGTERM to both processes, and this one has to outlast the drain.
    let _ignored = tds_worker::shutdown_signal()?;
    let mut leaders = HashSet::new();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        // To `killpg`, 0 and 1 mean this group and every process.
        match line.parse::<i32>() {
            Ok(added @ 2..) => leaders.insert(added),
            Ok(removed) => leaders.remove(&removed.saturating_neg()),
            Err(_) => continue,
        };
    }
    for leader in leaders {
        let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
    }
    Ok(())
}
