//! The ledger: a file for each process, with a line for each thing that it saw. A line is written
//! before the process goes on, so SIGKILL takes none back.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};

use super::workload::{Submitter, TaskId};

const EXTENSION: &str = "ledger";

pub(super) const SECOND: u64 = 1_000_000;

/// Microseconds on the clock that all the processes share.
pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// One process's file.
pub(super) struct LedgerFile(File);

impl LedgerFile {
    pub(super) fn create(directory: &Path) -> Result<Self> {
        let path = directory.join(format!("{}-{}.{EXTENSION}", std::process::id(), now()));
        Ok(Self(File::options().create_new(true).append(true).open(path)?))
    }

    fn write(&self, lines: &str) -> Result<()> {
        Ok((&self.0).write_all(lines.as_bytes())?)
    }

    pub(super) fn confirmed(&self, tasks: &[TaskId]) -> Result<()> {
        self.note("confirmed", tasks)
    }

    /// `tds purge` has returned, and covered these tasks.
    pub(super) fn purged(&self, tasks: &[TaskId]) -> Result<()> {
        self.note("purged", tasks)
    }

    /// These tasks were submitted and then cancelled or purged under a pause, which is about to end.
    pub(super) fn resuming(&self, tasks: &[TaskId]) -> Result<()> {
        self.note("resuming", tasks)
    }

    fn note(&self, event: &str, tasks: &[TaskId]) -> Result<()> {
        let at = now();
        self.write(&tasks.iter().map(|task| format!("{event} {task} {at}\n")).collect::<String>())
    }

    /// The client has had every task of this round confirmed.
    pub(super) fn round_done(&self, client: Submitter, round: u64) -> Result<()> {
        self.write(&format!("round {} {round}\n", client as usize))
    }

    /// Returns the moment, which tells this run of the task from any other.
    pub(super) fn started(&self, task: TaskId) -> Result<u64> {
        let at = now();
        self.write(&format!("started {task} {at}\n")).map(|()| at)
    }

    /// `output` is the worker's: the task, and when its run started and ended.
    pub(super) fn result(
        &self,
        client: Submitter,
        id: &str,
        status: &str,
        output: &[u8],
    ) -> Result<()> {
        let (at, client) = (now(), client as usize);
        self.write(&format!("result {id} {at} {client} {status} {}\n", output.escape_ascii()))
    }

    /// `output` is the one that tds has kept, if any.
    pub(super) fn looked_up(
        &self,
        task: TaskId,
        asked: u64,
        state: &str,
        output: &[u8],
    ) -> Result<()> {
        self.write(&format!(
            "looked-up {task} {asked} {} {state} {}\n",
            now(),
            output.escape_ascii()
        ))
    }
}

/// All that is known of one task.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub(super) confirmed: Option<u64>,
    pub(super) starts: Vec<u64>,
    pub(super) answers: Vec<Answer>,
    /// When its client last got a result for it, whatever the status.
    pub(super) last_result: u64,
    /// When its client first heard `cancelled`.
    pub(super) cancelled: Option<u64>,
    /// Whether its client heard `failed`, which is how doubt ends a task that runs at most once.
    pub(super) has_failed: bool,
    /// Whether its client heard `duplicate`.
    pub(super) is_duplicate: bool,
    pub(super) purged: Option<u64>,
    pub(super) resuming: Option<u64>,
}

impl Entry {
    fn has_result(&self) -> bool {
        self.cancelled.is_some() || self.has_failed || self.is_duplicate || !self.answers.is_empty()
    }
}

/// A result, with the run that gave it. tds took that run's outcome, so it had not given up on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Answer {
    pub(super) started: u64,
    pub(super) ended: u64,
    pub(super) received: u64,
}

/// What tds said of a task at some moment between `asked` and `answered`.
#[derive(Debug)]
pub(super) struct LookUp {
    pub(super) task: TaskId,
    pub(super) asked: u64,
    pub(super) answered: u64,
    pub(super) state: String,
    /// The start of the run whose output it gave.
    pub(super) run: Option<u64>,
}

/// Follows all the files.
pub(super) struct Ledger {
    directory: PathBuf,
    /// Each with the start of a line that is still being written.
    pages: BTreeMap<PathBuf, (BufReader<File>, String)>,
    pub(super) tasks: HashMap<TaskId, Entry>,
    pub(super) look_ups: Vec<LookUp>,
    /// The lines that must not be there, each with the reason.
    pub(super) wrong_lines: Vec<String>,
    pub(super) python_starts: usize,
    answered: usize,
    cancelled: usize,
    /// By [`Submitter`].
    rounds: Vec<u64>,
}

impl Ledger {
    pub(super) fn new(directory: &Path, clients: usize) -> Self {
        let (pages, tasks, look_ups, wrong_lines) = Default::default();
        Self {
            directory: directory.to_owned(),
            pages,
            tasks,
            look_ups,
            wrong_lines,
            python_starts: 0,
            answered: 0,
            cancelled: 0,
            rounds: vec![0; clients],
        }
    }

    /// Catches up.
    pub(super) fn read(&mut self) -> Result<&Self> {
        for file in fs::read_dir(&self.directory)? {
            let path = file?.path();
            if path.extension().is_some_and(|it| it == EXTENSION) && !self.pages.contains_key(&path)
            {
                self.pages.insert(path.clone(), (BufReader::new(File::open(path)?), String::new()));
            }
        }
        let mut pages = std::mem::take(&mut self.pages);
        for (file, line) in pages.values_mut() {
            while file.read_line(line)? > 0 && line.ends_with('\n') {
                if let Err(error) = self.enter(line.trim_end()) {
                    self.wrong_lines.push(format!("{error}: {line:?}"));
                }
                line.clear();
            }
        }
        self.pages = pages;
        Ok(self)
    }

    /// Fails on a result that is not its task's or its client's, or has the wrong status.
    pub(super) fn enter(&mut self, line: &str) -> Result<()> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["round", client, round] => {
                let done = self.rounds.get_mut(client.parse::<usize>()?);
                *done.context("there is no such client")? = round.parse()?
            }
            ["confirmed", task, at] => self.entry(task)?.confirmed = Some(at.parse()?),
            ["purged", task, at] => self.entry(task)?.purged = Some(at.parse()?),
            ["resuming", task, at] => self.entry(task)?.resuming = Some(at.parse()?),
            ["started", task, at] => self.entry(task)?.starts.push(at.parse()?),
            ["started", task, at, "python"] => {
                self.entry(task)?.starts.push(at.parse()?);
                self.python_starts += 1;
            }
            ["result", task, received, client, "cancelled"] => {
                ensure!(task.parse::<TaskId>()?.0.is_withdrawn(), "nobody cancelled that task");
                self.answered_entry(task, received, client)?
                    .cancelled
                    .get_or_insert(received.parse()?);
                self.cancelled += 1;
            }
            ["result", task, received, client, "duplicate"] => {
                ensure!(task.parse::<TaskId>()?.unique_text().is_some(), "it has no unique text");
                self.answered_entry(task, received, client)?.is_duplicate = true;
            }
            ["result", task, received, client, "failed"] => {
                ensure!(task.parse::<TaskId>()?.0.is_at_most_once(), "a task has failed");
                self.answered_entry(task, received, client)?.has_failed = true;
            }
            ["result", task, received, client, "completed", ran, started, ended] => {
                ensure!(ran == task, "a task got another one's result");
                self.answered_entry(task, received, client)?.answers.push(Answer {
                    started: started.parse()?,
                    ended: ended.parse()?,
                    received: received.parse()?,
                });
            }
            ["looked-up", task, asked, answered, state, ref output @ ..] => {
                ensure!(output.first().is_none_or(|ran| *ran == task), "it is another's output");
                self.look_ups.push(LookUp {
                    task: task.parse()?,
                    asked: asked.parse()?,
                    answered: answered.parse()?,
                    state: state.to_owned(),
                    run: output.get(1).map(|started| started.parse()).transpose()?,
                });
            }
            _ => bail!("a task did not complete"),
        }
        Ok(())
    }

    fn entry(&mut self, task: &str) -> Result<&mut Entry> {
        Ok(self.tasks.entry(task.parse()?).or_default())
    }

    /// The entry of a task whose result has come to that client.
    fn answered_entry(&mut self, task: &str, received: &str, client: &str) -> Result<&mut Entry> {
        let task: TaskId = task.parse()?;
        let is_own = task.0.submitter() as usize == client.parse::<usize>()?;
        ensure!(is_own, "a result went to the wrong client");
        let entry = self.tasks.entry(task).or_default();
        self.answered += usize::from(!entry.has_result());
        entry.last_result = entry.last_result.max(received.parse()?);
        Ok(entry)
    }

    /// How many results have said `cancelled`.
    pub(super) fn cancellations(&self) -> usize {
        self.cancelled
    }

    /// How many tasks have a result.
    pub(super) fn results(&self) -> usize {
        self.answered
    }

    pub(super) fn is_complete(&self, rounds: u64) -> bool {
        self.rounds.iter().all(|&done| done == rounds) && self.answered == self.tasks.len()
    }

    pub(super) fn unanswered(&self) -> Vec<TaskId> {
        let open = self.tasks.iter().filter(|(_, it)| it.confirmed.is_some() && !it.has_result());
        let mut tasks: Vec<TaskId> = open.map(|(&task, _)| task).collect();
        tasks.sort_unstable();
        tasks
    }
}
