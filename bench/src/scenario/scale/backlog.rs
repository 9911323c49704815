//! A backlog that is far larger than the dispatcher's memory.

use std::time::Duration;

use anyhow::Result;
use tds_wire::{amqp::ChannelPool, topology};
use tokio::time::Instant;

use super::Args;
use crate::{
    load::{Client, Crew, Job, Log, Rig, Way},
    report::{Row, Target},
    scenario::contest::{NOISY, QUIET, quiet_wait},
    stage::{Dispatcher, Stage, Venue, wait_for},
    statistics::millis,
};

const MEMORY_BUDGET_MB: f64 = 150.0;
const SMALL_BACKLOG: usize = 5000;
const TASKS_PER_CALL: usize = 10_000;
const JOB: Job = Job::lasting(Duration::from_millis(50));
const LARGE_JOB: Job = Job { bytes: 8 << 20, ..Job::NO_OP };
const DELAYED_JOB: Job = Job { bytes: 10_000, delay: Duration::from_secs(3600), ..Job::NO_OP };
const SLOTS: u16 = 16;
const QUIET_RATE: u32 = 10;

struct Figures {
    peak_mb: f64,
    quiet_wait_ms: f64,
    restart_s: f64,
}

pub(super) async fn of_many(venue: &Venue, args: &Args) -> Result<Vec<Row>> {
    const SMALL: &str = "a small backlog";
    let behind = async |backlog| {
        let name = format!("a backlog of {backlog} tasks");
        venue.trial(&name, async |stage| serve_quiet_behind(stage, args, backlog).await).await
    };
    let small = behind(args.backlog.min(SMALL_BACKLOG)).await?;
    let full = behind(args.backlog).await?;
    Ok(vec![
        Row::new("backlog-peak", "MB", full.peak_mb)
            .against(SMALL, small.peak_mb)
            .target(Target::AtMost(MEMORY_BUDGET_MB)),
        Row::new("backlog-quiet", "ms of quiet p99 wait", full.quiet_wait_ms)
            .against(SMALL, small.quiet_wait_ms)
            .target(Target::RatioAtMost(2.0)),
        Row::new("backlog-restart", "s to a quiet result", full.restart_s)
            .against(SMALL, small.restart_s)
            .target(Target::AtMost(3.0)),
    ])
}

async fn serve_quiet_behind(stage: &Stage, args: &Args, backlog: usize) -> Result<Figures> {
    let rig = Rig::open(stage, Way::Sdk, Crew::of(SLOTS), "").await?;
    rig.warm_up(JOB, args.warm_up.warm_up).await?;
    let mut pending = Vec::new();
    for before in (0..backlog).step_by(TASKS_PER_CALL) {
        pending.push(rig.client.submit(NOISY, JOB, TASKS_PER_CALL.min(backlog - before)).await?);
    }
    rig.client.clone().trickle(QUIET, JOB, QUIET_RATE, args.quiet_tasks).await?;
    let quiet_wait_ms = quiet_wait(&rig.log.take())?;

    let first_peak_mb = rig.dispatcher()?.memory()?.peak;
    rig.dispatcher()?.terminate().await?;
    let began = Instant::now();
    let served = async {
        rig.client.call(QUIET, JOB, 1).await?;
        Ok(began.elapsed().as_secs_f64())
    };
    let (successor, restart_s) = tokio::try_join!(Dispatcher::start(stage, ""), served)?;

    rig.log.hurry();
    for tasks in pending {
        tasks.results().await?;
    }
    Ok(Figures { peak_mb: successor.memory()?.peak.max(first_peak_mb), quiet_wait_ms, restart_s })
}

pub(super) async fn of_large(venue: &Venue, tasks: usize) -> Result<Vec<Row>> {
    let name = format!("a backlog of {tasks} large tasks");
    let peak_mb = venue.trial(&name, async |stage| {
        let pool = stage.name("pool");
        let dispatcher = Dispatcher::start(stage, &format!("[pools.{pool}]")).await?;
        let client = Client::connect(stage, Way::Sdk, &pool).await?;
        let mut pending = Vec::new();
        for _ in 0..tasks {
            pending.push(client.submit(NOISY, LARGE_JOB, 1).await?);
        }
        // The worker comes only once the dispatcher has had to find a place for all of them.
        await_empty_intakes(stage, &pool).await?;
        Crew::of(SLOTS).start_sdk(stage, &[&pool], &Log::default());
        for task in pending {
            task.results().await?;
        }
        Ok(dispatcher.memory()?.peak)
    });
    let row = Row::new("large-peak", "MB", peak_mb.await?)
        .against("the backlog's size", (tasks * LARGE_JOB.bytes) as f64 / 1e6)
        .target(Target::AtMost(MEMORY_BUDGET_MB));
    Ok(vec![row])
}

pub(super) async fn of_delayed(venue: &Venue, tasks: usize) -> Result<Vec<Row>> {
    let name = format!("{tasks} delayed tasks");
    let figures = venue.trial(&name, async |stage| {
        let rig = Rig::open(stage, Way::Sdk, Crew::of(SLOTS), "").await?;
        // The first call waits for whatever is ahead of it.
        let round_trip_ms = async || {
            rig.client.call(NOISY, Job::NO_OP, 1).await?;
            let began = Instant::now();
            rig.client.call(NOISY, Job::NO_OP, 1).await.map(|()| millis(began.elapsed()))
        };
        let before_ms = round_trip_ms().await?;
        for before in (0..tasks).step_by(TASKS_PER_CALL) {
            // Their results are an hour away, and the trial's queues will be gone by then.
            drop(rig.client.submit(NOISY, DELAYED_JOB, TASKS_PER_CALL.min(tasks - before)).await?);
        }
        await_empty_intakes(stage, rig.client.pool()).await?;
        Ok((before_ms, round_trip_ms().await?, rig.dispatcher()?.memory()?.peak))
    });
    let (before_ms, after_ms, peak_mb) = figures.await?;
    Ok(vec![
        Row::new("delayed-peak", "MB", peak_mb)
            .against("their size", (tasks * DELAYED_JOB.bytes) as f64 / 1e6)
            .target(Target::AtMost(MEMORY_BUDGET_MB)),
        Row::new("delayed-passed", "ms to an undelayed task's result", after_ms)
            .against("none delayed", before_ms)
            .target(Target::AtMost(1000.0)),
    ])
}

async fn await_empty_intakes(stage: &Stage, pool: &str) -> Result<()> {
    let probes = ChannelPool::new(&stage.connect("probe").await?, 1);
    for intake in [topology::intake(pool).name, topology::flood(pool).name] {
        let is_read = async || Ok(probes.probe(&intake).await?.is_some_and(|it| it.ready == 0));
        wait_for("the dispatcher to read its intake", is_read).await?;
    }
    Ok(())
}
