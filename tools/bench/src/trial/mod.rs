//! Where measurements take place. The [`BenchBroker`] gives each [`Trial`] a clean part of itself.

mod broker;
mod dispatcher;
mod leftovers;
mod program;
mod usage;

use std::{
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Error, Result, anyhow};
use tds_amqp::Connection;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::program::NO_INPUT;
pub use self::{broker::BenchBroker, dispatcher::Dispatcher, program::Program, usage::Memory};

/// How long a trial waits for something that should take a moment.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const WATCH_EVERY: Duration = Duration::from_millis(200);
const WATCH_COMMAND_EVERY: Duration = Duration::from_millis(1);
const BACKGROUND_ENDS_WITHIN: Duration = Duration::from_secs(10);

/// One trial's part of the broker, and everything that runs for it.
///
/// The trial fails if a background task fails, if a program dies, or if results stop coming.
pub struct Trial {
    urls: String,
    management: Option<String>,
    names: leftovers::Names,
    progress: Arc<Progress>,
    programs: Mutex<Vec<Weak<Program>>>,
    failure: Arc<Mutex<Option<Error>>>,
    background: TaskTracker,
    over: CancellationToken,
}

/// Counts tasks, so that a lost one ends the trial with an error and not with an endless wait.
#[derive(Default)]
pub(crate) struct Progress {
    expected: AtomicU64,
    arrived: AtomicU64,
}

impl Progress {
    pub(crate) fn expect(&self, results: usize) {
        self.expected.fetch_add(results as u64, Relaxed);
    }

    pub(crate) fn arrive(&self) {
        self.arrived.fetch_add(1, Relaxed);
    }
}

impl Trial {
    fn new(urls: String, management: Option<String>) -> Self {
        Self {
            urls,
            management,
            names: leftovers::Names::default(),
            progress: Arc::default(),
            programs: Mutex::default(),
            failure: Arc::default(),
            background: TaskTracker::new(),
            over: CancellationToken::new(),
        }
    }

    /// Runs `body` in a child process of the trial that uses `urls`, and removes its result queues.
    pub async fn join(urls: &str, body: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let trial = Self::new(urls.to_owned(), None);
        tokio::select! {
            outcome = Box::pin(body(&trial)) => outcome?,
            error = trial.trouble() => return Err(error),
        }
        trial.end_background().await;
        trial.names.remove_results(&trial.connect("clean-up").await?.channel().await?).await
    }

    /// The AMQP URLs, with commas between. They hold a password.
    pub fn urls(&self) -> &str {
        &self.urls
    }

    /// Whether its virtual host goes with it, and all that is stored there.
    pub fn has_own_vhost(&self) -> bool {
        self.management.is_some()
    }

    /// A new name for a pool, a client or a queue, which the trial's end removes from the broker.
    pub fn name(&self, purpose: &str) -> String {
        self.names.next(purpose)
    }

    /// Has the trial's end also remove a queue whose name tds chooses.
    pub fn remove_afterwards(&self, queue: String) {
        self.names.add(queue);
    }

    pub async fn connect(&self, purpose: &str) -> Result<Connection> {
        Ok(Connection::open(&self.urls.parse()?, &format!("tds bench ({purpose})")).await?)
    }

    /// Runs `task` in the background, and drops it at the end of the trial.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.spawn_to_end(
            |over| async move { over.run_until_cancelled(task).await.unwrap_or(Ok(())) },
        );
    }

    /// The same for a task that ends by itself, once the token says that the trial is over.
    pub fn spawn_to_end<F>(&self, task: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (task, failure) = (task(self.over.clone()), self.failure.clone());
        self.background.spawn(async move {
            if let Err(error) = task.await {
                lock(&failure).get_or_insert(error);
            }
        });
    }

    /// Runs `tds ARGUMENTS` here, with `config` as its configuration.
    pub fn program(&self, arguments: &[&str], config: &str) -> Result<Program> {
        Program::spawn(&self.urls, self.management.as_deref(), arguments, config)
    }

    /// Runs a command that has to end well, and gives the seconds that it took.
    pub async fn time_command(
        &self,
        arguments: &[&str],
        input: impl AsRef<Path>,
    ) -> Result<(Program, f64)> {
        let (management, began) = (self.management.as_deref(), Instant::now());
        let command =
            Program::spawn_reading(&self.urls, management, arguments, "", input.as_ref())?;
        while command.is_running()? {
            // The time is then right to a hundredth, and watching costs a long command nothing.
            sleep(WATCH_COMMAND_EVERY.max(began.elapsed() / 100)).await;
        }
        command.check().map(|()| (command, began.elapsed().as_secs_f64()))
    }

    /// Fails the trial if `program` ends with an error while the returned value lives.
    pub fn supervise(&self, program: Program) -> Arc<Program> {
        let program = Arc::new(program);
        lock(&self.programs).push(Arc::downgrade(&program));
        program
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// Returns only when something has gone wrong.
    async fn trouble(&self) -> Error {
        let (mut arrived_before, mut since) = (0, Instant::now());
        loop {
            sleep(WATCH_EVERY).await;
            let programs: Vec<_> = lock(&self.programs).iter().filter_map(Weak::upgrade).collect();
            let died = programs.iter().find_map(|program| program.check().err());
            if let Some(error) = died.or_else(|| lock(&self.failure).take()) {
                return error;
            }
            let arrived = self.progress.arrived.load(Relaxed);
            let expected = self.progress.expected.load(Relaxed);
            if arrived != arrived_before || arrived >= expected {
                (arrived_before, since) = (arrived, Instant::now());
            } else if since.elapsed() > PATIENCE {
                let logs: String = programs.iter().map(|program| program.last_words()).collect();
                let missing = expected - arrived;
                return anyhow!(
                    "{missing} of {expected} results are missing, and none came for \
                     {PATIENCE:?}{logs}"
                );
            }
        }
    }

    async fn end_background(&self) {
        self.over.cancel();
        self.background.close();
        let _ = timeout(BACKGROUND_ENDS_WITHIN, self.background.wait()).await;
    }
}

/// Asks `is_done` again and again. `what` completes "waited in vain for …".
pub async fn wait_for(what: &str, mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done().await? {
        anyhow::ensure!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for {what}");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
