//! The broker and the processes of a chaos run.

use std::path::Path;

use anyhow::{Context, Result};
use tds_dev_broker::{Options, PrivateBroker, Proxy};
use tempfile::TempDir;

use super::{
    roles::{self, Role},
    rounds, workload,
};
use crate::{
    scenario::spelling,
    trial::{Program, wait_for},
};

/// A process that reaches the broker through a proxy of its own, and is replaced when it dies.
pub(super) struct ProxiedProcess {
    pub(super) program: Program,
    pub(super) proxy: Proxy,
    management: String,
    arguments: Vec<String>,
}

impl ProxiedProcess {
    async fn start(broker: &PrivateBroker, arguments: &[&str]) -> Result<Self> {
        let proxy = Proxy::start(broker.url()).await?;
        let management = broker.management().url();
        let program =
            Program::spawn(proxy.url(), Some(&management), arguments, &workload::config())?;
        Ok(Self {
            program,
            proxy,
            management,
            arguments: arguments.iter().map(|&it| it.to_owned()).collect(),
        })
    }

    /// Kills it if it still runs, and starts another.
    pub(super) fn replace(&mut self) -> Result<()> {
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        self.program.signal(nix::sys::signal::Signal::SIGKILL)?;
        self.program = Program::spawn(
            self.proxy.url(),
            Some(&self.management),
            &arguments,
            &workload::config(),
        )?;
        Ok(())
    }

    /// For a dispatcher: whether the last that its log says of the pool is that it took it.
    pub(super) fn owns(&self, pool: &str) -> bool {
        let (output, mention) = (self.program.output(), format!("pool={pool}"));
        let changes = ["took the pool", "released the pool", "has stopped"];
        let is_change = |line: &&str| {
            line.contains("reconnecting")
                || (line.contains(&mention) && changes.iter().any(|it| line.contains(it)))
        };
        output.lines().rfind(is_change).is_some_and(|line| line.contains(changes[0]))
    }

    /// A dispatcher that cannot reach the broker at its start gives up, so no fault may come before.
    pub(super) async fn ready(&self) -> Result<()> {
        wait_for("a dispatcher to be ready", async || {
            self.program.check()?;
            Ok(self.program.output().contains("ready"))
        })
        .await
    }
}

pub(super) struct Processes {
    pub(super) dispatchers: Vec<ProxiedProcess>,
    pub(super) workers: Vec<ProxiedProcess>,
    pub(super) clients: Vec<ProxiedProcess>,
    pub(super) broker: PrivateBroker,
    directory: TempDir,
}

impl Processes {
    pub(super) async fn start(python: Option<&Path>) -> Result<Self> {
        let broker = PrivateBroker::start(Options::default()).await?;
        let directory = tempfile::Builder::new().prefix("tds-chaos-").tempdir()?;
        let (dispatchers, workers, clients) = Default::default();
        let mut processes = Self { dispatchers, workers, clients, broker, directory };
        processes.release_round(0, 0)?;
        for _ in 0..2 {
            let dispatcher =
                ProxiedProcess::start(&processes.broker, &["serve", "--listen", "127.0.0.1:0"])
                    .await?;
            dispatcher.ready().await?;
            processes.dispatchers.push(dispatcher);
        }
        let is_owned = async || Ok(processes.dispatchers.iter().any(|it| it.owns(workload::BULK)));
        wait_for("a pool to have an owner", is_owned).await?;
        for role in [Role::SdkWorker, Role::SdkWorker, Role::PlainWorker] {
            processes.workers.push(processes.process(role, &[]).await?);
        }
        for role in [Role::SdkClient, Role::PlainClient, Role::Withdrawer] {
            processes.clients.push(processes.process(role, &[]).await?);
        }
        if let Some(python) = python {
            roles::python::install(processes.directory())?;
            let flag = ["--python", python.to_str().context("--python is not UTF-8")?];
            for role in [Role::PythonThreads, Role::PythonProcesses] {
                processes.workers.push(processes.process(role, &flag).await?);
            }
            processes.clients.push(processes.process(Role::PythonClient, &flag).await?);
        }
        Ok(processes)
    }

    async fn process(&self, role: Role, flags: &[&str]) -> Result<ProxiedProcess> {
        let directory =
            self.directory().to_str().context("the temporary directory is not UTF-8")?;
        ProxiedProcess::start(
            &self.broker,
            &[&["bench", "chaos", "--role", &spelling(&role), "--ledger", directory], flags]
                .concat(),
        )
        .await
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &ProxiedProcess> {
        self.dispatchers.iter().chain(&self.workers).chain(&self.clients)
    }

    /// Lets the clients submit the tasks of all rounds up to this one.
    pub(super) fn release_round(&self, round: u64, no_ops: u64) -> Result<()> {
        rounds::release(self.directory(), round, no_ops)
    }

    /// Fails if a process has died that no fault killed.
    pub(super) fn check(&self) -> Result<()> {
        self.members().try_for_each(|member| member.program.check())
    }

    pub(super) fn last_words(&self) -> String {
        self.dispatchers.iter().map(|member| member.program.last_words()).collect()
    }
}
