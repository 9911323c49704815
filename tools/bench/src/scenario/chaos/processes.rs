//! The broker and the processes of a chaos run.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tds_amqp::{ChannelPool, Connection};
use tds_dev_broker::Proxy;
use tds_wire::topology::{self, QUEUE_SETTLES};
use tokio::time::sleep;

use super::{
    broker::Broker,
    roles::{self, Role},
    rounds, workload,
};
use crate::{
    scenario::spelling,
    trial::{Program, wait_for},
};

/// A process that reaches each node through a proxy of its own, and is replaced when it dies.
pub(super) struct ProxiedProcess {
    pub(super) program: Program,
    proxies: Vec<Proxy>,
    launch: Launch,
    /// Gets the output of each program that has played this part.
    log: PathBuf,
}

struct Launch {
    management: String,
    arguments: Vec<String>,
    config: String,
}

impl Launch {
    fn spawn(&self, proxies: &[Proxy]) -> Result<Program> {
        let urls: Vec<&str> = proxies.iter().map(Proxy::url).collect();
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        Program::spawn(&urls.join(","), Some(&self.management), &arguments, &self.config)
    }
}

impl ProxiedProcess {
    /// Kills it if it still runs, and starts another, which begins at the next node.
    pub(super) fn replace(&mut self) -> Result<()> {
        self.program.signal(nix::sys::signal::Signal::SIGKILL)?;
        self.keep_output()?;
        self.proxies.rotate_left(1);
        self.program = self.launch.spawn(&self.proxies)?;
        Ok(())
    }

    pub(super) fn cut(&self) {
        self.proxies.iter().for_each(Proxy::cut);
    }

    fn keep_output(&self) -> Result<()> {
        let mut log = File::options().create(true).append(true).open(&self.log)?;
        Ok(log.write_all(self.program.output().as_bytes())?)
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

impl Drop for ProxiedProcess {
    fn drop(&mut self) {
        let _ = self.keep_output();
    }
}

pub(super) struct Processes {
    pub(super) dispatchers: Vec<ProxiedProcess>,
    pub(super) workers: Vec<ProxiedProcess>,
    pub(super) clients: Vec<ProxiedProcess>,
    pub(super) broker: Broker,
    config: String,
    directory: PathBuf,
}

impl Processes {
    pub(super) async fn start(
        broker: Broker,
        config: String,
        directory: &Path,
        python: Option<&Path>,
    ) -> Result<Self> {
        let directory = directory.to_owned();
        let (dispatchers, workers, clients) = Default::default();
        let mut processes = Self { dispatchers, workers, clients, broker, config, directory };
        processes.release_round(0, 0)?;
        for _ in 0..2 {
            let dispatcher =
                processes.member("dispatcher", &["serve", "--listen", "127.0.0.1:0"]).await?;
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
        processes.await_result_queues().await?;
        Ok(processes)
    }

    /// A broker that dies sooner may leave one without a leader, which docs/guarantees.md excepts.
    async fn await_result_queues(&self) -> Result<()> {
        let connection = Connection::open(&self.broker.url().parse()?, "chaos").await?;
        let probes = ChannelPool::new(&connection, 1);
        for client in &roles::CLIENT_NAMES[..self.clients.len()] {
            let queue = topology::results(&client.parse()?, None);
            wait_for(&queue, async || {
                self.check()?;
                Ok(probes.probe(&queue).await?.is_some())
            })
            .await?;
        }
        sleep(QUEUE_SETTLES).await;
        Ok(())
    }

    async fn process(&self, role: Role, flags: &[&str]) -> Result<ProxiedProcess> {
        let directory =
            self.directory().to_str().context("the temporary directory is not UTF-8")?;
        let role = spelling(&role);
        let arguments = [&["bench", "chaos", "--role", &role, "--ledger", directory], flags];
        self.member(&role, &arguments.concat()).await
    }

    async fn member(&self, name: &str, arguments: &[&str]) -> Result<ProxiedProcess> {
        let (number, urls) = (self.members().count(), self.broker.urls());
        let mut proxies = try_join_all(urls.iter().map(|url| Proxy::start(url))).await?;
        proxies.rotate_left(number % urls.len());
        let launch = Launch {
            management: self.broker.management().url(),
            arguments: arguments.iter().map(|&it| it.to_owned()).collect(),
            config: self.config.clone(),
        };
        let program = launch.spawn(&proxies)?;
        let log = self.directory.join(format!("{name}-{number}.log"));
        Ok(ProxiedProcess { program, proxies, launch, log })
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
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
