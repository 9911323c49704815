//! `tds bench flood`: the noisy scenario, while several connections publish flat out.
//!
//! Such a flood slows the whole broker. So the baseline has it too, sent to an unrelated queue.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tds_wire::{
    Message, Properties,
    topology::{self, Queue},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    noisy,
    two_domains::{NOISY, TwoDomains, quiet_wait},
    up_to,
};
use crate::{
    load::{BenchPool, Job, Way},
    report::{Row, Target},
    trial::{BenchBroker, Trial, wait_for},
};

/// For each connection.
const UNCONFIRMED: usize = 256;

#[derive(clap::Args)]
#[group(id = "flood")]
pub struct Args {
    /// The connections that flood
    #[arg(long, default_value_t = 8, value_parser = up_to::<usize>(64), value_name = "N")]
    connections: usize,
    #[command(flatten)]
    noisy: noisy::Args,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let beside = broker.trial("a flood to another queue", async |trial| {
        let (bench, domains) = prepare(trial, args).await?;
        let channel = trial.connect("unrelated queue").await?.channel().await?;
        let unrelated = Queue::quorum(trial.name("unrelated"));
        channel.declare(&unrelated).await?;
        let flooded = play(trial, args, &bench, "", &unrelated.name).await?;
        let has_all = async || Ok(channel.declare(&unrelated).await?.ready as usize == flooded);
        wait_for("the unrelated queue to hold the flood", has_all).await?;
        all_ran(&bench, domains.backlog + domains.quiet_tasks).await
    });
    let beside = beside.await?;
    let within = broker.trial("a flood to the pool", async |trial| {
        let (bench, domains) = prepare(trial, args).await?;
        let key = format!("{NOISY}.{}.default", bench.client.pool());
        let flooded = play(trial, args, &bench, topology::TASKS, &key).await?;
        all_ran(&bench, domains.backlog + domains.quiet_tasks + flooded).await
    });
    let row = Row::new("sdk", "ms of quiet p99 wait", within.await?)
        .against("the flood sent elsewhere", beside)
        .target(Target::RatioAtMost(3.0));
    Ok(vec![row])
}

async fn prepare(trial: &Trial, args: &Args) -> Result<(BenchPool, TwoDomains)> {
    let domains = args.noisy.domains();
    let bench = BenchPool::open(trial, Way::Sdk, domains.worker_size, "").await?;
    bench.warm_up(domains.job, domains.warm_up).await?;
    Ok((bench, domains))
}

/// Floods until the quiet domain is done. Returns how many messages that took.
async fn play(
    trial: &Trial,
    args: &Args,
    bench: &BenchPool,
    exchange: &str,
    key: &str,
) -> Result<usize> {
    let domains = args.noisy.domains();
    let backlog = bench.client.submit(NOISY, domains.job, domains.backlog).await?;
    let enough = CancellationToken::new();
    let floods = (0..args.connections).map(|_| flood(trial, exchange, key, domains.job, &enough));
    let quiet = async {
        domains.quiet(bench.client.clone()).await?;
        enough.cancel();
        bench.log.hurry();
        Ok(())
    };
    let (flooded, ()) = tokio::try_join!(try_join_all(floods), quiet)?;
    backlog.results().await?;
    Ok(flooded.into_iter().sum())
}

async fn flood(
    trial: &Trial,
    exchange: &str,
    key: &str,
    job: Job,
    enough: &CancellationToken,
) -> Result<usize> {
    let publisher = trial.connect("flood").await?.publisher().await?;
    let message = Message::new(exchange, key, Properties::persistent(), job.input(NOISY).1);
    let confirmed = stream::repeat(message)
        .take_until(enough.clone().cancelled_owned())
        .map(move |message| publisher.store(message))
        .buffered(UNCONFIRMED)
        .try_fold(0, async |count, ()| Ok(count + 1));
    // On a task of its own, so that it does not hold up the quiet domain's calls.
    Ok(AbortOnDropHandle::new(tokio::spawn(confirmed)).await??)
}

/// The flood asks for no results, so its tasks are counted as they run. Returns the quiet wait.
async fn all_ran(bench: &BenchPool, tasks: usize) -> Result<f64> {
    let mut attempts = Vec::new();
    while attempts.len() < tasks {
        let before = attempts.len();
        wait_for(&format!("the last {} tasks to run", tasks - before), async || {
            attempts.extend(bench.log.take());
            Ok(attempts.len() > before)
        })
        .await?;
    }
    ensure!(attempts.len() == tasks, "{tasks} tasks ran {} times", attempts.len());
    quiet_wait(&attempts)
}
