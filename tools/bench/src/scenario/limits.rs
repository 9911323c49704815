//! `tds bench limits`: how exact a rate limit and a delay are.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{WarmUp, time, up_to};
use crate::{
    load::{Attempt, BenchPool, Job, Way, WorkerSize},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Trial},
};

const SLOTS: u16 = 256;
const WINDOW: Duration = Duration::from_secs(1);
/// Delayed tasks are submitted this far apart, so that the system stays idle.
const SPACING: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The pool's limit, in starts a second
    #[arg(long, default_value_t = 5000, value_parser = up_to::<usize>(20_000), value_name = "N")]
    rate: usize,
    /// How long the backlog lasts at that rate
    #[arg(long, default_value_t = 10, value_parser = up_to::<usize>(300), value_name = "N")]
    seconds: usize,
    /// The delayed tasks
    #[arg(long, default_value_t = 100, value_parser = up_to::<u32>(10_000), value_name = "N")]
    delayed: u32,
    /// The longest of their delays
    #[arg(long, default_value = "20s", value_parser = delay, value_name = "TIME")]
    longest_delay: Duration,
    #[command(flatten)]
    warm_up: WarmUp,
}

/// A longer wait for a result would count as a stall.
fn delay(text: &str) -> Result<Duration> {
    let delay = time(text)?;
    anyhow::ensure!(delay <= Duration::from_secs(50), "it must be at most 50s");
    Ok(delay)
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rate = broker.trial("a backlog under a rate limit", async |trial| rate(trial, args).await);
    let delays = broker.trial("delayed tasks", async |trial| delays(trial, args).await);
    Ok([rate.await?, delays.await?].concat())
}

async fn rate(trial: &Trial, args: &Args) -> Result<[Row; 2]> {
    let (rate, burst) = (args.rate, args.rate.div_ceil(10));
    let settings = format!("rate_limit = \"{rate}/s\"\nburst = {burst}");
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), &settings).await?;
    bench.warm_up(Job::NO_OP, args.warm_up.warm_up).await?;
    let paced = rate * args.seconds;
    bench.client.call("acme", Job::NO_OP, burst + paced).await?;

    let mut starts: Vec<_> = bench.log.take().iter().map(|attempt| attempt.start).collect();
    starts.sort_unstable();
    // The burst is free, and would flatter the rate.
    let taken = starts[burst + paced - 1] - starts[burst - 1];
    Ok([
        Row::new("rate", "starts/s", paced as f64 / taken.as_secs_f64())
            .against("the limit", rate as f64)
            .target(Target::RatioAtLeast(0.95)),
        Row::new("fullest-second", "starts", fullest_window(&starts) as f64)
            .against("the limit plus the burst", (rate + burst) as f64)
            .target(Target::RatioAtMost(1.0)),
    ])
}

/// The most of the sorted `starts` that any window holds.
fn fullest_window(starts: &[Duration]) -> usize {
    let from = |(index, &first): (usize, &Duration)| {
        starts[index..].partition_point(|&start| start < first + WINDOW)
    };
    starts.iter().enumerate().map(from).max().unwrap_or(0)
}

async fn delays(trial: &Trial, args: &Args) -> Result<[Row; 2]> {
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), "").await?;
    bench.warm_up(Job::NO_OP, args.warm_up.warm_up).await?;
    let undelayed = spaced_calls(&bench, args.delayed, Duration::ZERO).await?;
    let delayed = spaced_calls(&bench, args.delayed, args.longest_delay).await?;

    let most = |attempts: &[Attempt], measure: fn(&Attempt) -> Duration| {
        percentile(attempts.iter().map(measure), 100).map(millis)
    };
    let earliness = |attempt: &Attempt| attempt.due.saturating_sub(attempt.start);
    Ok([
        Row::new("delay-late", "ms at worst", most(&delayed, Attempt::wait)?)
            .against("tasks with no delay", most(&undelayed, Attempt::wait)?)
            .target(Target::AtMost(250.0)),
        Row::new("delay-early", "ms at worst", most(&delayed, earliness)?)
            .against("tasks with no delay", most(&undelayed, earliness)?)
            .target(Target::AtMost(0.0)),
    ])
}

/// The delays grow with the cube of the task's number, so that short ones are tried too.
async fn spaced_calls(
    bench: &BenchPool,
    count: u32,
    longest_delay: Duration,
) -> Result<Vec<Attempt>> {
    try_join_all((1..=count).map(async |number| {
        let delay = longest_delay.mul_f64((f64::from(number) / f64::from(count)).powi(3));
        let delay = Duration::from_millis(delay.as_millis() as u64);
        sleep(SPACING * number).await;
        bench.client.call("acme", Job { delay, ..Job::NO_OP }, 1).await
    }))
    .await?;
    Ok(bench.log.take())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_window_may_straddle_two_seconds() {
        let starts = [0, 900, 950, 1050, 1100, 1900, 3000].map(Duration::from_millis);
        assert_eq!(fullest_window(&starts), 4);
    }
}
