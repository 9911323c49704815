use std::{
    path::{Path, PathBuf},
    process::Command,
};

use tds_dev_broker::{Broker, Endpoint};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Amqp, Dispatcher, Output, PlainClient, PlainWorker, Process, lingering::Lingering};

static SHARED_BROKER: OnceCell<Broker> = OnceCell::const_new();

/// One test's world: a virtual host, a directory, and ways to start things in them.
/// Declare it before what it starts, so that it is dropped last.
pub(crate) struct System {
    pub(crate) vhost: Lingering,
    directory: TempDir,
}

impl System {
    /// On the broker that all tests share: `TDS_BROKER`, or one started on first use.
    pub(crate) async fn new() -> Self {
        let start = async || Broker::start().await.unwrap_or_else(|error| panic!("{error}"));
        let broker = SHARED_BROKER.get_or_init(start).await;
        let mut system = Self::on(broker).await;
        // The last ones are never deleted, which will do only on a broker that ends with the tests.
        system.vhost.lingers = broker.is_private();
        system
    }

    /// On a `PrivateBroker` or a `Cluster`, for a test that does harm to it.
    pub(crate) async fn on(broker: &Endpoint) -> Self {
        let vhost = broker.vhost().await.unwrap_or_else(|error| panic!("{error}"));
        Self { vhost: Lingering::new(vhost), directory: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn url(&self) -> &str {
        self.vhost.url()
    }

    /// The working directory of every `tds` command.
    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file into [`Self::directory`].
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.directory().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// A `tds` command with `TDS_BROKER` set, for [`Process::spawn`] or [`Dispatcher::spawn`].
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut tds = Command::new(env!("CARGO_BIN_EXE_tds"));
        tds.args(arguments).current_dir(self.directory());
        tds.env("TDS_BROKER", self.vhost.urls().join(","));
        tds.env("TDS_BROKER_MANAGEMENT", self.vhost.management().url());
        for inherited in ["TDS_CONFIG", "TDS_LISTEN", "TDS_LOG_FORMAT", "RUST_LOG"] {
            tds.env_remove(inherited);
        }
        tds
    }

    /// Runs a `tds` command to its end.
    pub(crate) async fn run(&self, arguments: &[&str]) -> Output {
        self.run_with_stdin(arguments, "").await
    }

    pub(crate) async fn run_with_stdin(
        &self,
        arguments: &[&str],
        stdin: impl AsRef<[u8]>,
    ) -> Output {
        Process::spawn_with_stdin(&mut self.command(arguments), stdin.as_ref()).wait().await
    }

    /// Starts a `tds` command that keeps running.
    pub(crate) fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Starts a dispatcher with that TOML, and waits until it is ready.
    pub(crate) async fn serve(&self, config: &str) -> Dispatcher {
        self.serve_with(config, &[]).await
    }

    /// The same with more arguments, such as `["--broker", proxy.url(), "--log-format", "json"]`.
    pub(crate) async fn serve_with(&self, config: &str, arguments: &[&str]) -> Dispatcher {
        let mut dispatcher =
            Dispatcher::spawn(self.command(&[&["serve"], arguments].concat()), config);
        dispatcher.ready().await;
        dispatcher
    }

    /// Starts several dispatchers at once.
    pub(crate) async fn serve_many(&self, count: usize, config: &str) -> Vec<Dispatcher> {
        futures::future::join_all((0..count).map(|_| self.serve(config))).await
    }

    /// Waits until a crash can undo nothing that the pool's owner has read. A result does not show
    /// that, as it is sent before the journal is written. A purge is answered only afterwards.
    pub(crate) async fn await_journal(&self, pool: &str) {
        self.run(&["purge", pool, "--domain", "has-no-tasks", "--yes"]).await.success();
    }

    /// A plain client with the result queue `tds.results.<name>`.
    pub(crate) async fn client(&self, name: &str) -> PlainClient {
        PlainClient::connect(self.url(), name).await
    }

    /// A plain worker of the group `shared`. It waits for the worker queue, so the pool must be
    /// configured or have had a task.
    pub(crate) async fn worker(&self, pool: &str, slots: u16) -> PlainWorker {
        self.worker_in_group(pool, "shared", slots).await
    }

    pub(crate) async fn worker_in_group(&self, pool: &str, group: &str, slots: u16) -> PlainWorker {
        PlainWorker::connect(self.url(), &format!("tds.work.{pool}.{group}"), slots).await
    }

    /// A bare connection, for what a client or worker does not do.
    pub(crate) async fn amqp(&self) -> Amqp {
        Amqp::connect(self.url()).await.unwrap()
    }
}
