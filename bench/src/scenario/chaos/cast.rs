//! The broker and the processes of a chaos run.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use tds_dev_broker::{Options, PrivateBroker, Proxy};
use tempfile::TempDir;

use super::{actors::Role, workload};
use crate::{
    scenario::spelling,
    stage::{Program, wait_for},
};

const RELEASED: &str = "released";

/// A process that reaches the broker through a proxy of its own, and is replaced when it dies.
pub(super) struct Member {
    pub(super) program: Program,
    pub(super) proxy: Proxy,
    arguments: Vec<String>,
}

impl Member {
    async fn start(broker: &PrivateBroker, arguments: &[&str]) -> Result<Self> {
        let proxy = Proxy::start(broker.url()).await?;
        let program = Program::spawn(proxy.url(), arguments, &workload::config())?;
        Ok(Self { program, proxy, arguments: arguments.iter().map(|&it| it.to_owned()).collect() })
    }

    /// Kills it if it still runs, and starts another.
    pub(super) fn replace(&mut self) -> Result<()> {
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        self.program.signal(nix::sys::signal::Signal::SIGKILL)?;
        self.program = Program::spawn(self.proxy.url(), &arguments, &workload::config())?;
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

pub(super) struct Cast {
    pub(super) dispatchers: Vec<Member>,
    pub(super) workers: Vec<Member>,
    pub(super) clients: Vec<Member>,
    pub(super) broker: PrivateBroker,
    directory: TempDir,
}

impl Cast {
    pub(super) async fn start() -> Result<Self> {
        let broker = PrivateBroker::start(Options::default()).await?;
        let directory = tempfile::Builder::new().prefix("tds-chaos-").tempdir()?;
        let (dispatchers, workers, clients) = Default::default();
        let mut cast = Self { dispatchers, workers, clients, broker, directory };
        cast.release_round(0, 0)?;
        for _ in 0..2 {
            let dispatcher =
                Member::start(&cast.broker, &["serve", "--listen", "127.0.0.1:0"]).await?;
            dispatcher.ready().await?;
            cast.dispatchers.push(dispatcher);
        }
        for role in [Role::SdkWorker, Role::SdkWorker, Role::PlainWorker] {
            cast.workers.push(cast.actor(role).await?);
        }
        for role in [Role::SdkClient, Role::PlainClient] {
            cast.clients.push(cast.actor(role).await?);
        }
        Ok(cast)
    }

    async fn actor(&self, role: Role) -> Result<Member> {
        let directory =
            self.directory().to_str().context("the temporary directory is not UTF-8")?;
        Member::start(
            &self.broker,
            &["bench", "chaos", "--role", &spelling(&role), "--ledger", directory],
        )
        .await
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.dispatchers.iter().chain(&self.workers).chain(&self.clients)
    }

    /// Lets the clients submit the tasks of all rounds up to this one.
    pub(super) fn release_round(&self, round: u64, no_ops: u64) -> Result<()> {
        let draft = self.directory().join("draft");
        fs::write(&draft, format!("{round} {no_ops}"))?;
        Ok(fs::rename(draft, self.directory().join(RELEASED))?)
    }

    /// Fails if a process has died that no fault killed.
    pub(super) fn check(&self) -> Result<()> {
        self.members().try_for_each(|member| member.program.check())
    }

    pub(super) fn last_words(&self) -> String {
        self.dispatchers.iter().map(|member| member.program.last_words()).collect()
    }
}

/// The last round that was released, and the no-op tasks up to it.
pub(super) fn released(directory: &Path) -> Result<(u64, u64)> {
    let text = fs::read_to_string(directory.join(RELEASED))?;
    let (round, no_ops) = text.split_once(' ').context("the file of rounds is damaged")?;
    Ok((round.parse()?, no_ops.parse()?))
}
