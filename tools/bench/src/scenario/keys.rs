//! `tds bench keys`: what a blocked key costs the others, and what many keys cost the dispatcher.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tds_wire::TaskOptions;
use tokio::time::{Instant, sleep};

use super::{WarmUp, chosen, up_to};
use crate::{
    load::{BenchPool, Job, Way, WorkerSize, now},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Dispatcher, Memory, Trial},
};

const DOMAIN: &str = "acme";
const SLOTS: u16 = 16;
const ONE_AT_A_TIME: &str = "each_domain.max_running_per_key = 1";
/// With this, the dispatcher has to remember every key.
const ONE_AN_HOUR: &str = "each_domain.rate_limit_per_key = '1/h'";
const JOB: Job = Job::lasting(Duration::from_millis(50));
/// It outlasts the other keys' tasks.
const SMALL_BACKLOG: usize = 300;
const SPACING: Duration = Duration::from_millis(100);
const TASKS_PER_CALL: usize = 5000;
const CALLS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    #[arg(value_enum, value_name = "PART")]
    parts: Vec<Part>,
    /// blocked: the tasks of the one key
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(10_000_000), value_name = "N")]
    backlog: usize,
    /// blocked: the tasks of other keys, ten a second
    #[arg(long, default_value_t = 100, value_parser = up_to::<u32>(140), value_name = "N")]
    others: u32,
    /// many and unique: the keys or unique texts, with one task each
    #[arg(long, default_value_t = 1_000_000, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    keys: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Other keys behind the backlog of one that runs a task at a time
    Blocked,
    /// Many distinct keys, each with a rate limit
    Many,
    /// Many unique tasks, each of which keeps its text for an hour
    Unique,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for part in chosen(&args.parts) {
        rows.extend(match part {
            Part::Blocked => blocked(broker, args).await?.to_vec(),
            Part::Many => many(broker, args).await?.to_vec(),
            Part::Unique => vec![unique(broker, args).await?],
        });
    }
    Ok(rows)
}

fn key(name: impl ToString) -> Option<TaskOptions> {
    Some(TaskOptions { key: Some(name.to_string()), ..TaskOptions::default() })
}

struct Behind {
    first_ms: f64,
    wait_ms: f64,
    peak_mb: f64,
}

async fn blocked(broker: &BenchBroker, args: &Args) -> Result<[Row; 3]> {
    const SMALL: &str = "a small backlog";
    let behind = async |backlog| {
        let name = format!("keys behind {backlog} tasks of a blocked one");
        broker.trial(&name, async |trial| serve_others_behind(trial, args, backlog).await).await
    };
    let (small, full) =
        (behind(args.backlog.min(SMALL_BACKLOG)).await?, behind(args.backlog).await?);
    Ok([
        Row::new("blocked-first", "ms to another key's result", full.first_ms)
            .against(SMALL, small.first_ms),
        Row::new("blocked-others", "ms of p99 wait", full.wait_ms)
            .against(SMALL, small.wait_ms)
            .target(Target::RatioAtMost(2.0)),
        Row::new("blocked-peak", "MB", full.peak_mb)
            .against(SMALL, small.peak_mb)
            .target(Target::AtMost(Memory::BUDGET)),
    ])
}

async fn serve_others_behind(trial: &Trial, args: &Args, backlog: usize) -> Result<Behind> {
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), ONE_AT_A_TIME).await?;
    bench.warm_up(JOB, args.warm_up.warm_up).await?;
    for before in (0..backlog).step_by(TASKS_PER_CALL) {
        let count = TASKS_PER_CALL.min(backlog - before);
        // Their results would take hours, and the trial's queues will be gone by then.
        drop(bench.client.submit_with(DOMAIN, JOB, count, |_| key("blocked")).await?);
    }
    let call = async |number: u32| {
        sleep(SPACING * number).await;
        bench.client.submit_with(DOMAIN, Job::NO_OP, 1, |_| key(number)).await?.results().await
    };
    // The first waits until the dispatcher has read the backlog, and set it aside.
    let began = now();
    call(0).await?;
    let passed = now();
    try_join_all((1..=args.others).map(call)).await?;
    let others = bench.log.take().into_iter().filter(|attempt| attempt.due > passed);
    Ok(Behind {
        first_ms: millis(passed - began),
        wait_ms: millis(percentile(others.map(|attempt| attempt.wait()), 99)?),
        peak_mb: bench.dispatcher()?.memory()?.peak,
    })
}

struct Crowded {
    per_second: f64,
    peak_mb: f64,
    restart_s: f64,
}

async fn many(broker: &BenchBroker, args: &Args) -> Result<[Row; 3]> {
    const UNLIMITED: &str = "no limit for keys";
    let with = async |name, settings| {
        let name = format!("{} keys with {name}", args.keys);
        broker
            .trial(&name, async |trial| run_each_once(trial, args, args.keys, settings, key).await)
            .await
    };
    let (free, limited) = (with("no limit", "").await?, with("a rate limit", ONE_AN_HOUR).await?);
    Ok([
        Row::new("many-peak", "MB", limited.peak_mb)
            .against(UNLIMITED, free.peak_mb)
            .target(Target::AtMost(Memory::BUDGET)),
        Row::new("many-rate", "tasks/s", limited.per_second).against(UNLIMITED, free.per_second),
        Row::new("many-restart", "s to a result", limited.restart_s)
            .against(UNLIMITED, free.restart_s)
            .target(Target::AtMost(3.0)),
    ])
}

async fn unique(broker: &BenchBroker, args: &Args) -> Result<Row> {
    let claim = |number: usize| {
        let (unique, unique_for) = (Some(number.to_string()), Some(Duration::from_hours(1)));
        Some(TaskOptions { unique, unique_for, ..TaskOptions::default() })
    };
    let with = async |tasks| {
        let name = format!("{tasks} unique tasks");
        broker.trial(&name, async |trial| run_each_once(trial, args, tasks, "", claim).await).await
    };
    let (few, many) = (with(args.keys.min(TASKS_PER_CALL)).await?, with(args.keys).await?);
    let row = Row::new("unique-peak", "MB", many.peak_mb).against("few such tasks", few.peak_mb);
    Ok(row.target(Target::AtMost(Memory::BUDGET)))
}

/// Runs that many tasks, each with the options for its number, and restarts the dispatcher.
async fn run_each_once(
    trial: &Trial,
    args: &Args,
    tasks: usize,
    settings: &str,
    options: impl Fn(usize) -> Option<TaskOptions>,
) -> Result<Crowded> {
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), settings).await?;
    bench.warm_up(Job::NO_OP, args.warm_up.warm_up).await?;
    let call = async |first: usize| {
        let count = TASKS_PER_CALL.min(tasks - first);
        let pending =
            bench.client.submit_with(DOMAIN, Job::NO_OP, count, |nth| options(first + nth));
        pending.await?.results().await?;
        bench.log.take();
        anyhow::Ok(())
    };
    let began = Instant::now();
    let calls = stream::iter((0..tasks).step_by(TASKS_PER_CALL)).map(call);
    calls.buffer_unordered(CALLS_AT_ONCE).try_collect::<()>().await?;
    let per_second = tasks as f64 / began.elapsed().as_secs_f64();

    let first_peak_mb = bench.dispatcher()?.memory()?.peak;
    bench.dispatcher()?.terminate().await?;
    let (config, began) = (format!("[pools.{}]\n{settings}", bench.client.pool()), Instant::now());
    let served = async {
        bench.client.call(DOMAIN, Job::NO_OP, 1).await?;
        Ok(began.elapsed().as_secs_f64())
    };
    let (successor, restart_s) = tokio::try_join!(Dispatcher::start(trial, &config), served)?;
    Ok(Crowded { per_second, peak_mb: successor.memory()?.peak.max(first_peak_mb), restart_s })
}
