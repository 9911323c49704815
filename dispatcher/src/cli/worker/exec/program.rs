//! One run of the program, for one task.

use std::{
    ffi::OsString,
    io,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use nix::sys::signal::Signal;
use tds_wire::MAX_BODY;
use tds_worker::{Bytes, Context, Failure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdout, Command},
    time::sleep,
};

use super::{reaper::Reaper, report::ReportFile};

/// `EX_DATAERR` of sysexits.h: the input is wrong, so another attempt would not help.
const FAILED_FOR_GOOD: i32 = 65;
const STDERR_TAIL: usize = 1024;
/// How long what the program left in the background may go on writing to its pipes.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Program {
    name: OsString,
    arguments: Vec<OsString>,
    /// These variables lead to the password of a worker, whom every tenant has to trust.
    hidden: Vec<String>,
    reaper: Reaper,
}

impl Program {
    pub(super) fn find(command: Vec<OsString>, hidden: Vec<String>) -> anyhow::Result<Self> {
        let mut words = command.into_iter();
        let name = words.next().unwrap_or_default();
        which::which(&name).map_err(|_| {
            anyhow!(
                "cannot run {name:?}: no executable file has that name. For a shell command, write \
                 -- sh -c 'COMMAND'"
            )
        })?;
        let reaper =
            Reaper::start(&hidden).context("cannot start the process that guards the programs")?;
        Ok(Self { name, arguments: words.collect(), hidden, reaper })
    }

    pub(super) async fn run(
        self: Arc<Self>,
        input: Bytes,
        cx: Context,
    ) -> Result<Vec<u8>, Failure> {
        let report = ReportFile::new(cx.clone());
        let spawned = self.command(&cx).env("TDS_REPORT", report.path()).spawn();
        let child = spawned.with_context(|| format!("cannot run {:?}", self.name))?;
        let group = self.reaper.adopt(&child)?;
        let ask_to_stop = async {
            cx.cancelled().await;
            group.signal(Signal::SIGTERM);
            std::future::pending().await
        };
        // Whatever is left of the group dies with `group`, also when the worker drops this future.
        tokio::select! {
            answer = run_to_end(child, input) => answer,
            never = ask_to_stop => never,
            never = report.follow() => match never {},
        }
    }

    fn command(&self, cx: &Context) -> Command {
        let mut command = Command::new(&self.name);
        command.args(&self.arguments).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for name in &self.hidden {
            command.env_remove(name);
        }
        command
            .env("TDS_TASK_ID", cx.id())
            .env("TDS_TASK_UID", cx.uid().to_string())
            .env("TDS_TASK_TYPE", cx.task_type().unwrap_or_default())
            // The environment cannot hold a NUL.
            .env("TDS_TASK_KEY", cx.key().unwrap_or_default().replace('\0', "\u{fffd}"))
            .env("TDS_TASK_COST", cx.cost().to_string())
            .env("TDS_DOMAIN", cx.domain())
            .env("TDS_POOL", cx.pool())
            .env("TDS_PRIORITY", cx.priority().as_str())
            .env("TDS_ATTEMPT", cx.attempt().to_string());
        let checkpoint = String::from_utf8_lossy(cx.checkpoint().unwrap_or_default());
        command.env("TDS_CHECKPOINT", checkpoint.replace('\0', "\u{fffd}"));
        if let Some(traceparent) = cx.traceparent() {
            command.env("TRACEPARENT", &*traceparent);
        }
        command
    }
}

/// Serves all three pipes at once, so that none can fill up and stop the program.
async fn run_to_end(mut child: Child, input: Bytes) -> Result<Vec<u8>, Failure> {
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
        return Err(Failure::retry("the program has no pipes"));
    };
    let (mut output, mut stderr_tail) = (Vec::new(), Vec::new());
    // A program need not read its input.
    let feed = async move { stdin.write_all(&input).await.or(Ok::<_, Failure>(())) };
    let pipes_closed = async {
        tokio::try_join!(feed, collect(stdout, &mut output), relay(stderr, &mut stderr_tail))
    };
    let lingered = async {
        let _ = child.wait().await;
        sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        closed = pipes_closed => drop(closed?),
        () = lingered => {}
    }
    outcome_of(child.wait().await?, output, &stderr_tail)
}

async fn collect(stdout: ChildStdout, output: &mut Vec<u8>) -> Result<(), Failure> {
    let mut limited = stdout.take(MAX_BODY as u64 + 1);
    while limited.read_buf(output).await? > 0 {}
    if output.len() > MAX_BODY {
        let most = MAX_BODY >> 20;
        return Err(Failure::permanent(format!(
            "the program wrote more than {most} MiB of output"
        )));
    }
    Ok(())
}

async fn relay(mut stderr: ChildStderr, tail: &mut Vec<u8>) -> Result<(), Failure> {
    let mut ours = tokio::io::stderr();
    let mut chunk = vec![0; 8192];
    while let length @ 1.. = stderr.read(&mut chunk).await? {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
        // A closed log is no reason to fail the task.
        let _: io::Result<()> = ours.write_all(&chunk[..length]).await.and(ours.flush().await);
    }
    Ok(())
}

fn outcome_of(status: ExitStatus, output: Vec<u8>, stderr_tail: &[u8]) -> Result<Vec<u8>, Failure> {
    let ending = status.code().map_or(status.to_string(), |code| format!("exit status {code}"));
    let reason = match String::from_utf8_lossy(stderr_tail).trim() {
        "" => ending,
        tail => format!("{ending}: {tail}"),
    };
    match status.code() {
        Some(0) => Ok(output),
        Some(FAILED_FOR_GOOD) => Err(Failure::permanent(reason)),
        _ => Err(Failure::retry(reason)),
    }
}
