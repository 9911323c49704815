//! A backlog that is far larger than the dispatcher's memory.

use std::time::Duration;

use anyhow::Result;
use tds_amqp::ChannelPool;
use tds_wire::topology;
use tokio::time::Instant;

use super::Args;
use crate::{
    load::{BenchPool, Client, Job, Log, Way, WorkerSize},
    report::{Row, Target},
    scenario::two_domains::{NOISY, QUIET, quiet_wait},
    statistics::millis,
    trial::{BenchBroker, Dispatcher, Memory, Trial, wait_for},
};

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

pub(super) async fn of_many(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    const SMALL: &str = "a small backlog";
    let behind = async |backlog| {
        let name = format!("a backlog of {backlog} tasks");
        broker.trial(&name, async |trial| serve_quiet_behind(trial, args, backlog).await).await
    };
    let small = behind(args.backlog.min(SMALL_BACKLOG)).await?;
    let full = behind(args.backlog).await?;
    Ok(vec![
        Row::new("backlog-peak", "MB", full.peak_mb)
            .against(SMALL, small.peak_mb)
            .target(Target::AtMost(Memory::BUDGET)),
        Row::new("backlog-quiet", "ms of quiet p99 wait", full.quiet_wait_ms)
            .against(SMALL, small.quiet_wait_ms)
            .target(Target::RatioAtMost(2.0)),
        Row::new("backlog-restart", "s to a quiet result", full.restart_s)
            .against(SMALL, small.restart_s)
            .target(Target::AtMost(3.0)),
    ])
}

async fn serve_quiet_behind(trial: &Trial, args: &Args, backlog: usize) -> Result<Figures> {
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), "").await?;
    bench.warm_up(JOB, args.warm_up.warm_up).await?;
    let mut pending = Vec::new();
    for before in (0..backlog).step_by(TASKS_PER_CALL) {
        pending.push(bench.client.submit(NOISY, JOB, TASKS_PER_CALL.min(backlog - before)).await?);
    }
    bench.client.clone().trickle(QUIET, JOB, QUIET_RATE, args.quiet_tasks).await?;
    let quiet_wait_ms = quiet_wait(&bench.log.take())?;

    let first_peak_mb = bench.dispatcher()?.memory()?.peak;
    bench.dispatcher()?.terminate().await?;
    let began = Instant::now();
    let served = async {
        bench.client.call(QUIET, JOB, 1).await?;
        Ok(began.elapsed().as_secs_f64())
    };
    let (successor, restart_s) = tokio::try_join!(Dispatcher::start(trial, ""), served)?;

    bench.log.hurry();
    for tasks in pending {
        tasks.results().await?;
    }
    Ok(Figures { peak_mb: successor.memory()?.peak.max(first_peak_mb), quiet_wait_ms, restart_s })
}

pub(super) async fn of_large(broker: &BenchBroker, tasks: usize) -> Result<Vec<Row>> {
    let name = format!("a backlog of {tasks} large tasks");
    let peak_mb = broker.trial(&name, async |trial| {
        let pool = trial.name("pool");
        let dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
        let client = Client::connect(trial, Way::Sdk, &pool).await?;
        let mut pending = Vec::new();
        for _ in 0..tasks {
            pending.push(client.submit(NOISY, LARGE_JOB, 1).await?);
        }
        // The worker comes only once the dispatcher has had to find a place for all of them.
        await_empty_intakes(trial, &pool).await?;
        WorkerSize::of(SLOTS).start_sdk(trial, &[&pool], &Log::default());
        for task in pending {
            task.results().await?;
        }
        Ok(dispatcher.memory()?.peak)
    });
    let row = Row::new("large-peak", "MB", peak_mb.await?)
        .against("the backlog's size", (tasks * LARGE_JOB.bytes) as f64 / 1e6)
        .target(Target::AtMost(Memory::BUDGET));
    Ok(vec![row])
}

pub(super) async fn of_delayed(broker: &BenchBroker, tasks: usize) -> Result<Vec<Row>> {
    let name = format!("{tasks} delayed tasks");
    let figures = broker.trial(&name, async |trial| {
        let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), "").await?;
        // The first call waits for whatever is ahead of it.
        let round_trip_ms = async || {
            bench.client.call(NOISY, Job::NO_OP, 1).await?;
            let began = Instant::now();
            bench.client.call(NOISY, Job::NO_OP, 1).await.map(|()| millis(began.elapsed()))
        };
        let before_ms = round_trip_ms().await?;
        for before in (0..tasks).step_by(TASKS_PER_CALL) {
            // Their results are an hour away, and the trial's queues will be gone by then.
            drop(
                bench.client.submit(NOISY, DELAYED_JOB, TASKS_PER_CALL.min(tasks - before)).await?,
            );
        }
        await_empty_intakes(trial, bench.client.pool()).await?;
        Ok((before_ms, round_trip_ms().await?, bench.dispatcher()?.memory()?.peak))
    });
    let (before_ms, after_ms, peak_mb) = figures.await?;
    Ok(vec![
        Row::new("delayed-peak", "MB", peak_mb)
            .against("their size", (tasks * DELAYED_JOB.bytes) as f64 / 1e6)
            .target(Target::AtMost(Memory::BUDGET)),
        Row::new("delayed-passed", "ms to an undelayed task's result", after_ms)
            .against("none delayed", before_ms)
            .target(Target::AtMost(1000.0)),
    ])
}

async fn await_empty_intakes(trial: &Trial, pool: &str) -> Result<()> {
    let probes = ChannelPool::new(&trial.connect("probe").await?, 1);
    for intake in [topology::intake(pool).name, topology::flood(pool).name] {
        let is_read = async || Ok(probes.probe(&intake).await?.is_some_and(|it| it.ready == 0));
        wait_for("the dispatcher to read its intake", is_read).await?;
    }
    Ok(())
}
