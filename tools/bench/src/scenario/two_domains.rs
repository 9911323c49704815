//! A noisy domain against a quiet one, which several scenarios run.

use std::time::Duration;

use anyhow::Result;

use crate::{
    load::{Attempt, BenchPool, Client, Job, Way, WorkerSize, now},
    statistics::{millis, percent, percentile},
    trial::BenchBroker,
};

pub(super) const NOISY: &str = "noisy";
pub(super) const QUIET: &str = "quiet";

#[derive(Clone, Copy)]
pub(super) struct TwoDomains {
    pub(super) worker_size: WorkerSize,
    pub(super) job: Job,
    /// What the noisy domain submits at once.
    pub(super) backlog: usize,
    pub(super) quiet_rate: u32,
    pub(super) quiet_tasks: usize,
    pub(super) warm_up: Duration,
}

pub(super) struct Figures {
    /// The quiet domain's 99th percentile, in milliseconds.
    pub(super) quiet_wait: f64,
    /// The percentage of slot time in use, from the first submit until the backlog is gone.
    pub(super) busy: f64,
}

impl TwoDomains {
    /// The quiet domain submits for as long as the backlog lasts. If `quiet_tasks` needs longer,
    /// the backlog grows.
    pub(super) fn fitted(self, quiet_tasks: Option<usize>) -> Self {
        let capacity = f64::from(self.worker_size.slots) / self.job.run.as_secs_f64();
        let backlog_per_quiet_task = capacity / f64::from(self.quiet_rate);
        let Some(quiet_tasks) = quiet_tasks else {
            let fitting = (self.backlog as f64 / backlog_per_quiet_task) as usize;
            return Self { quiet_tasks: fitting.max(1), ..self };
        };
        let lasting = (quiet_tasks as f64 * backlog_per_quiet_task) as usize;
        Self { quiet_tasks, backlog: self.backlog.max(lasting), ..self }
    }

    pub(super) async fn measure(self, broker: &BenchBroker, way: Way) -> Result<Figures> {
        let name = format!("a noisy and a quiet domain ({})", way.name());
        broker
            .trial(&name, async |trial| {
                let bench = BenchPool::open(trial, way, self.worker_size, "").await?;
                // On the noisy one's connection, it would wait before it ever reached the broker.
                let quiet = Client::connect(trial, way, bench.client.pool()).await?;
                quiet.call("warm-up", self.job, 1).await?;
                bench.warm_up(self.job, self.warm_up).await?;
                let began = now();
                tokio::try_join!(
                    bench.client.call(NOISY, self.job, self.backlog),
                    self.quiet(quiet)
                )?;
                let attempts = bench.log.take();
                Ok(Figures {
                    quiet_wait: quiet_wait(&attempts)?,
                    busy: self.busy(began, &attempts),
                })
            })
            .await
    }

    /// Plays the quiet domain, up to its last result.
    pub(super) async fn quiet(self, client: Client) -> Result<()> {
        client.trickle(QUIET, self.job, self.quiet_rate, self.quiet_tasks).await
    }

    fn busy(self, began: Duration, attempts: &[Attempt]) -> f64 {
        let noisy = attempts.iter().filter(|attempt| attempt.domain == NOISY);
        let gone = noisy.map(|attempt| attempt.start).max().unwrap_or(began);
        let used: Duration = attempts.iter().map(|attempt| attempt.time_between(began, gone)).sum();
        percent(used, (gone - began) * self.worker_size.slots.into())
    }
}

/// The quiet domain's 99th percentile, in milliseconds.
pub(super) fn quiet_wait(attempts: &[Attempt]) -> Result<f64> {
    let quiet = attempts.iter().filter(|attempt| attempt.domain == QUIET);
    Ok(millis(percentile(quiet.map(Attempt::wait), 99)?))
}
