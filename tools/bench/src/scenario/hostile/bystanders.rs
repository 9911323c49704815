//! The well-behaved domains, which do the same with and without a hostile neighbour.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::Args;
use crate::{
    load::{Attempt, BenchPool, Client, Job, Load, Way, now},
    scenario::two_domains::QUIET,
    trial::{PATIENCE, Trial},
};

const BUSY: &str = "busy";
const LIMITED: &str = "limited";
pub(super) const BUSY_JOB: Job = Job::lasting(Duration::from_millis(50));
const QUIET_JOB: Job = Job::lasting(Duration::from_millis(10));
/// The limited domain keeps this much of its limit waiting.
pub(super) const LIMITED_BACKLOG_SECS: usize = 5;

pub(super) struct Bystanders {
    quiet: Client,
    quiet_rate: u32,
    time: Duration,
}

impl Bystanders {
    pub(super) fn settings(args: &Args) -> String {
        format!("domains.{LIMITED}.rate_limit = '{}/s'", args.limit)
    }

    /// Starts the limited domain and perhaps the busy one, which go on until the trial ends.
    pub(super) async fn start(
        trial: &Trial,
        bench: &BenchPool,
        args: &Args,
        busy: bool,
    ) -> Result<Self> {
        let limited = Load::new(LIMITED, Job::NO_OP, args.limit * LIMITED_BACKLOG_SECS);
        let limited = Load { batch: args.limit.div_ceil(10), ..limited };
        let busy = busy.then(|| Load::new(BUSY, BUSY_JOB, 4 * usize::from(args.slots)));
        for load in busy.into_iter().chain([limited]) {
            let sustained = bench.client.clone().sustain(load, Duration::MAX);
            trial.spawn(async { sustained.await.map(drop) });
        }
        let quiet = Client::connect(trial, Way::Sdk, bench.client.pool()).await?;
        quiet.call("warm-up", QUIET_JOB, 1).await?;
        sleep(args.warm_up.warm_up).await;
        Ok(Self { quiet, quiet_rate: args.quiet_rate, time: args.time })
    }

    /// Plays the quiet domain for the set time, or until `event` is over if that is later.
    /// Returns that period, once the quiet domain has all its results.
    pub(super) async fn watch(
        &self,
        event: impl Future<Output = Result<()>>,
    ) -> Result<Range<Duration>> {
        let (began, over) = (now(), CancellationToken::new());
        let (client, rate, is_over) = (self.quiet.clone(), self.quiet_rate, over.clone());
        // On a task of its own, so that the neighbour's calls do not hold it up.
        let quiet = AbortOnDropHandle::new(tokio::spawn(async move {
            let goes_on = |sent| sent == 0 || !is_over.is_cancelled();
            client.trickle_while(QUIET, QUIET_JOB, rate, goes_on).await
        }));
        event.await?;
        sleep((began + self.time).saturating_sub(now())).await;
        over.cancel();
        let ended = now();
        timeout(PATIENCE, quiet).await.context("the quiet domain's results are missing")???;
        Ok(began..ended)
    }
}

/// How the domains fared in one period.
pub(super) struct Experience<'a> {
    period: Range<Duration>,
    attempts: &'a [Attempt],
    pub(super) quiet_waits: Vec<Duration>,
}

impl<'a> Experience<'a> {
    pub(super) fn of(period: Range<Duration>, attempts: &'a [Attempt]) -> Self {
        let quiet = attempts.iter().filter(|it| it.domain == QUIET && period.contains(&it.due));
        Self { quiet_waits: quiet.map(Attempt::wait).collect(), period, attempts }
    }

    pub(super) fn starts_of(&self, domain: &str) -> usize {
        let is_counted = |it: &&Attempt| it.domain == domain && self.period.contains(&it.start);
        self.attempts.iter().filter(is_counted).count()
    }

    /// The limited domain's starts a second.
    pub(super) fn limited_rate(&self) -> f64 {
        self.starts_of(LIMITED) as f64 / (self.period.end - self.period.start).as_secs_f64()
    }
}
