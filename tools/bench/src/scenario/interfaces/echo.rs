//! A pool whose SDK worker returns each input, and counts them.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use tds_client::{Client, Domain, Request};
use tds_worker::Worker;
use tokio::{
    sync::Semaphore,
    time::{Duration, sleep},
};

use super::{Args, DOMAIN};
use crate::trial::{Dispatcher, Progress, Trial};

const SLOTS: usize = 256;

pub(super) struct EchoPool {
    pub(super) name: String,
    pub(super) domain: Domain,
    /// It gets a permit for each task.
    ran: Arc<Semaphore>,
    progress: Arc<Progress>,
    _dispatcher: Dispatcher,
}

impl EchoPool {
    /// `config` makes the rest of the configuration from the pool's name.
    pub(super) async fn open(
        trial: &Trial,
        args: &Args,
        config: impl FnOnce(&str) -> String,
    ) -> Result<Self> {
        let name = trial.name("pool");
        let config = format!("[pools.{name}]\n{}", config(&name));
        let dispatcher = Dispatcher::start(trial, &config).await?;
        let (ran, progress) = (Arc::new(Semaphore::new(0)), trial.progress());
        let counts = (ran.clone(), progress.clone());
        let worker = Worker::new(trial.urls()).slots(SLOTS).drain_timeout(Duration::from_secs(1));
        let worker = worker.handle_raw(&name, move |input: Bytes, _| {
            counts.0.add_permits(1);
            counts.1.arrive();
            async { Ok(input) }
        });
        trial.spawn_to_end(|over| async move { Ok(worker.run_until(over.cancelled()).await?) });

        let pool =
            Self { name, domain: connect(trial).await?, ran, progress, _dispatcher: dispatcher };
        pool.domain.send(Request::raw(&pool.name, "0")).await?;
        pool.has_run(1).await?;
        sleep(args.warm_up.warm_up).await;
        Ok(pool)
    }

    /// Waits until that many more tasks have run.
    pub(super) async fn has_run(&self, tasks: usize) -> Result<()> {
        self.progress.expect(tasks);
        self.ran.acquire_many(tasks.try_into()?).await?.forget();
        Ok(())
    }
}

/// An SDK client, which ends with the trial.
pub(super) async fn connect(trial: &Trial) -> Result<Domain> {
    let client = Client::connect(trial.urls(), &trial.name("client")).await?;
    let domain = client.domain(DOMAIN)?;
    trial.spawn_to_end(|over| async move {
        over.cancelled().await;
        client.close().await;
        Ok(())
    });
    Ok(domain)
}
