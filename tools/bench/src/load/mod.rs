//! Clients and workers that behave alike through tds and on plain RabbitMQ.
//!
//! Every way is equally durable: quorum queues, persistent messages, publisher confirms, and an
//! acknowledgement only once the reply is confirmed.

mod client;
mod job;
mod log;
mod pace;
mod plain_client;
mod prose;
mod worker;

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tds_wire::topology;
use tokio::time::Instant;

pub use self::{
    client::{Client, Pending},
    job::{ALWAYS_FAILS, Job, now},
    log::{Attempt, Log},
    pace::Load,
    worker::WorkerSize,
};
pub(crate) use self::{plain_client::PlainClient, prose::prose};
use crate::trial::{Dispatcher, Trial};

/// How tasks get from the client to the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Way {
    /// Through one FIFO queue, with no dispatcher: request and reply, one message a task.
    Direct,
    /// The same in packs, which is the most that packing can give.
    DirectPacked,
    /// Through tds, with the client and worker of `Direct`.
    Plain,
    /// Through tds, with both SDKs.
    Sdk,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::DirectPacked => "direct-packed",
            Self::Plain => "plain",
            Self::Sdk => "sdk",
        }
    }

    /// The exchange and routing key that a plain client submits to.
    pub(crate) fn address(self, domain: &str, pool: &str) -> (&'static str, String) {
        match self.uses_tds() {
            true => (topology::TASKS, format!("{domain}.{pool}.default")),
            false => ("", pool.to_owned()),
        }
    }

    pub fn uses_tds(self) -> bool {
        matches!(self, Self::Plain | Self::Sdk)
    }
}

/// A client and a worker for one pool, with a dispatcher between them if the way has one.
pub struct BenchPool {
    pub client: Client,
    pub log: Log,
    dispatcher: Option<Dispatcher>,
}

impl BenchPool {
    /// `settings` are lines of TOML under the pool's heading.
    pub async fn open(
        trial: &Trial,
        way: Way,
        worker_size: WorkerSize,
        settings: &str,
    ) -> Result<Self> {
        let pool = trial.name("pool");
        let config = format!("[pools.{pool}]\n{settings}");
        let dispatcher =
            if way.uses_tds() { Some(Dispatcher::start(trial, &config).await?) } else { None };
        let (client, log) = (Client::connect(trial, way, &pool).await?, Log::default());
        worker_size.start(trial, way, &pool, &log).await?;
        Ok(Self { client, log, dispatcher })
    }

    pub fn dispatcher(&self) -> Result<&Dispatcher> {
        self.dispatcher.as_ref().context("the direct way has no dispatcher")
    }

    /// Keeps up `load` for `warm_up`, and then measures it for `time`.
    pub async fn tasks_per_second(
        &self,
        load: Load,
        warm_up: Duration,
        time: Duration,
    ) -> Result<f64> {
        self.warm_up(load.job, Duration::ZERO).await?;
        self.client.clone().sustain(load.clone(), warm_up).await?;
        let began = Instant::now();
        let tasks = self.client.clone().sustain(load, time).await?;
        Ok(tasks as f64 / began.elapsed().as_secs_f64())
    }

    /// Runs `job` once and then for `time`, and forgets that. A new pool starts slowly.
    pub async fn warm_up(&self, job: Job, time: Duration) -> Result<()> {
        self.client.call("warm-up", job, 1).await?;
        let began = Instant::now();
        while began.elapsed() < time {
            self.client.call("warm-up", job, 1).await?;
        }
        self.log.take();
        Ok(())
    }
}
