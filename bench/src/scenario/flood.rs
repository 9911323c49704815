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
    contest::{Contest, NOISY, quiet_wait},
    noisy, up_to,
};
use crate::{
    load::{Job, Rig, Way},
    report::{Row, Target},
    stage::{Stage, Venue, wait_for},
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

pub(super) async fn run(venue: &Venue, args: &Args) -> Result<Vec<Row>> {
    let beside = venue.trial("a flood to another queue", async |stage| {
        let (rig, contest) = prepare(stage, args).await?;
        let channel = stage.connect("unrelated queue").await?.channel().await?;
        let unrelated = Queue::quorum(stage.name("unrelated"));
        channel.declare(&unrelated).await?;
        let flooded = play(stage, args, &rig, "", &unrelated.name).await?;
        let has_all = async || Ok(channel.declare(&unrelated).await?.ready as usize == flooded);
        wait_for("the unrelated queue to hold the flood", has_all).await?;
        all_ran(&rig, contest.backlog + contest.quiet_tasks).await
    });
    let beside = beside.await?;
    let within = venue.trial("a flood to the pool", async |stage| {
        let (rig, contest) = prepare(stage, args).await?;
        let key = format!("{NOISY}.{}.default", rig.client.pool());
        let flooded = play(stage, args, &rig, topology::TASKS, &key).await?;
        all_ran(&rig, contest.backlog + contest.quiet_tasks + flooded).await
    });
    let row = Row::new("sdk", "ms of quiet p99 wait", within.await?)
        .against("the flood sent elsewhere", beside)
        .target(Target::RatioAtMost(3.0));
    Ok(vec![row])
}

async fn prepare(stage: &Stage, args: &Args) -> Result<(Rig, Contest)> {
    let contest = args.noisy.contest();
    let rig = Rig::open(stage, Way::Sdk, contest.crew, "").await?;
    rig.warm_up(contest.job, contest.warm_up).await?;
    Ok((rig, contest))
}

/// Floods until the quiet domain is done. Returns how many messages that took.
async fn play(stage: &Stage, args: &Args, rig: &Rig, exchange: &str, key: &str) -> Result<usize> {
    let contest = args.noisy.contest();
    let backlog = rig.client.submit(NOISY, contest.job, contest.backlog).await?;
    let enough = CancellationToken::new();
    let floods = (0..args.connections).map(|_| flood(stage, exchange, key, contest.job, &enough));
    let quiet = async {
        contest.quiet(rig.client.clone()).await?;
        enough.cancel();
        rig.log.hurry();
        Ok(())
    };
    let (flooded, ()) = tokio::try_join!(try_join_all(floods), quiet)?;
    backlog.results().await?;
    Ok(flooded.into_iter().sum())
}

async fn flood(
    stage: &Stage,
    exchange: &str,
    key: &str,
    job: Job,
    enough: &CancellationToken,
) -> Result<usize> {
    let publisher = stage.connect("flood").await?.publisher().await?;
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
async fn all_ran(rig: &Rig, tasks: usize) -> Result<f64> {
    let mut attempts = Vec::new();
    while attempts.len() < tasks {
        let before = attempts.len();
        wait_for(&format!("the last {} tasks to run", tasks - before), async || {
            attempts.extend(rig.log.take());
            Ok(attempts.len() > before)
        })
        .await?;
    }
    ensure!(attempts.len() == tasks, "{tasks} tasks ran {} times", attempts.len());
    quiet_wait(&attempts)
}
