//! The ledger: a file for each actor, with a line for each thing that it saw. A line is written
//! before the actor goes on, so SIGKILL takes none back.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail};

use super::workload::{Kind, TaskId};

const EXTENSION: &str = "ledger";

/// Microseconds on the clock that all the processes share.
pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// One actor's file.
pub(super) struct Page(File);

impl Page {
    pub(super) fn create(directory: &Path) -> Result<Self> {
        let path = directory.join(format!("{}-{}.{EXTENSION}", std::process::id(), now()));
        Ok(Self(File::options().create_new(true).append(true).open(path)?))
    }

    fn write(&self, lines: &str) -> Result<()> {
        Ok((&self.0).write_all(lines.as_bytes())?)
    }

    pub(super) fn confirmed(&self, tasks: &[TaskId]) -> Result<()> {
        let at = now();
        self.write(&tasks.iter().map(|task| format!("confirmed {task} {at}\n")).collect::<String>())
    }

    /// The client has had every task of this round confirmed.
    pub(super) fn round_done(&self, plain: bool, round: u64) -> Result<()> {
        self.write(&format!("round {plain} {round}\n"))
    }

    /// Returns the moment, which tells this run of the task from any other.
    pub(super) fn started(&self, task: TaskId) -> Result<u64> {
        let at = now();
        self.write(&format!("started {task} {at}\n")).map(|()| at)
    }

    /// `output` is the worker's: the task, and when its run started and ended.
    pub(super) fn result(&self, plain: bool, id: &str, status: &str, output: &[u8]) -> Result<()> {
        self.write(&format!("result {id} {} {plain} {status} {}\n", now(), output.escape_ascii()))
    }
}

/// All that is known of one task.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub(super) confirmed: Option<u64>,
    pub(super) starts: Vec<u64>,
    pub(super) answers: Vec<Answer>,
}

/// A result, with the run that gave it. tds took that run's outcome, so it had not given up on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Answer {
    pub(super) started: u64,
    pub(super) ended: u64,
    pub(super) received: u64,
}

/// Follows all the files.
pub(super) struct Ledger {
    directory: PathBuf,
    /// Each with the start of a line that is still being written.
    pages: BTreeMap<PathBuf, (BufReader<File>, String)>,
    pub(super) tasks: HashMap<TaskId, Entry>,
    answered: usize,
    rounds: [u64; 2],
}

impl Ledger {
    pub(super) fn new(directory: &Path) -> Self {
        let (pages, tasks) = Default::default();
        Self { directory: directory.to_owned(), pages, tasks, answered: 0, rounds: [0; 2] }
    }

    /// Catches up. Fails on a result that is not its task's, or not its client's.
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
                self.enter(line.trim_end()).with_context(|| format!("the ledger has {line:?}"))?;
                line.clear();
            }
        }
        self.pages = pages;
        Ok(self)
    }

    pub(super) fn enter(&mut self, line: &str) -> Result<()> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["round", plain, round] => {
                self.rounds[usize::from(plain.parse::<bool>()?)] = round.parse()?
            }
            ["confirmed", task, at] => {
                self.tasks.entry(task.parse()?).or_default().confirmed = Some(at.parse()?)
            }
            ["started", task, at] => {
                self.tasks.entry(task.parse()?).or_default().starts.push(at.parse()?)
            }
            ["result", task, received, plain, "completed", ran, started, ended] => {
                let id: TaskId = task.parse()?;
                if (id.0 == Kind::Plain) != plain.parse::<bool>()? || ran != task {
                    bail!("a result went to the wrong client or task");
                }
                let answers = &mut self.tasks.entry(id).or_default().answers;
                self.answered += usize::from(answers.is_empty());
                answers.push(Answer {
                    started: started.parse()?,
                    ended: ended.parse()?,
                    received: received.parse()?,
                });
            }
            _ => bail!("a task did not complete"),
        }
        Ok(())
    }

    /// How many tasks have a result.
    pub(super) fn results(&self) -> usize {
        self.answered
    }

    pub(super) fn is_complete(&self, rounds: u64) -> bool {
        self.rounds == [rounds; 2] && self.answered == self.tasks.len()
    }

    pub(super) fn unanswered(&self) -> Vec<TaskId> {
        let open =
            self.tasks.iter().filter(|(_, it)| it.confirmed.is_some() && it.answers.is_empty());
        let mut tasks: Vec<TaskId> = open.map(|(&task, _)| task).collect();
        tasks.sort_unstable();
        tasks
    }
}
