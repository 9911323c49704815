//! The two paces at which tenants submit: as fast as results come, or by the clock.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    task::JoinSet,
    time::{Instant, interval},
};

use super::{Client, Job};

/// A fixed number of tasks in flight: each result makes room for a new task.
#[derive(Clone)]
pub struct Load {
    /// They take turns, call by call.
    pub domains: Arc<[String]>,
    pub job: Job,
    pub in_flight: usize,
    /// Tasks for each submit call.
    pub batch: usize,
}

impl Load {
    /// For one domain, a task at a time.
    pub fn new(domain: &str, job: Job, in_flight: usize) -> Self {
        Self { domains: [domain.to_owned()].into(), job, in_flight, batch: 1 }
    }
}

impl Client {
    /// Keeps up `load` for `time`, and waits for the last results. Returns the number of tasks.
    pub async fn sustain(self, load: Load, time: Duration) -> Result<usize> {
        let began = Instant::now();
        let batch = load.batch.min(load.in_flight);
        let mut callers = JoinSet::new();
        for caller in 0..load.in_flight / batch {
            let (client, domains) = (self.clone(), load.domains.clone());
            callers.spawn(async move {
                let mut calls = 0;
                while calls == 0 || began.elapsed() < time {
                    let domain = &domains[(caller + calls) % domains.len()];
                    client.call(domain, load.job, batch).await?;
                    calls += 1;
                }
                anyhow::Ok(calls * batch)
            });
        }
        let mut tasks = 0;
        while let Some(called) = callers.join_next().await {
            tasks += called??;
        }
        Ok(tasks)
    }

    /// Submits `count` tasks, `rate` a second however long they wait, and waits for their results.
    pub async fn trickle(self, domain: &str, job: Job, rate: u32, count: usize) -> Result<()> {
        self.trickle_while(domain, job, rate, |sent| sent < count).await
    }

    /// The same until `goes_on`, which is given the number of tasks so far, says no.
    pub async fn trickle_while(
        self,
        domain: &str,
        job: Job,
        rate: u32,
        goes_on: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut ticks = interval(Duration::from_secs(1) / rate);
        let mut calls = JoinSet::new();
        for _ in (0..).take_while(|&sent| goes_on(sent)) {
            ticks.tick().await;
            let (client, domain) = (self.clone(), domain.to_owned());
            calls.spawn(async move { client.call(&domain, job, 1).await });
            while let Some(call) = calls.try_join_next() {
                call??;
            }
        }
        calls.join_all().await.into_iter().collect()
    }
}
