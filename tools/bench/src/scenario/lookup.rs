//! `tds bench lookup`: how soon a waiting task is found, and what look-up costs the others.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tds_client::{Client, Domain, Request};
use tokio::time::Instant;

use super::{WarmUp, time, up_to};
use crate::{
    load::{BenchPool, Job, Load, Way, WorkerSize},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Dispatcher, Memory, Trial},
};

const TASKS_PER_CALL: usize = 10_000;
const SMALL_BACKLOG: usize = 100;
const LOOK_UPS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Tasks that wait while some of them are looked up
    #[arg(long, default_value_t = 1_000_000, value_parser = up_to::<usize>(100_000_000), value_name = "N")]
    backlog: usize,
    /// How long each side's throughput is measured
    #[arg(long, default_value = "5s", value_parser = time, value_name = "TIME")]
    time: Duration,
    /// Tasks in flight meanwhile
    #[arg(long, default_value_t = 8000, value_parser = up_to::<usize>(100_000), value_name = "N")]
    in_flight: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

struct Figures {
    slowest_ms: f64,
    slowest_after_failover_ms: f64,
    peak_mb: f64,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    const SMALL: &str = "a small backlog";
    let among = async |backlog| {
        let name = format!("look-ups among {backlog} tasks");
        broker.trial(&name, async |trial| look_up_among(trial, backlog).await).await
    };
    let (small, full) = (among(args.backlog.min(SMALL_BACKLOG)).await?, among(args.backlog).await?);
    let time_row = |name, figure: fn(&Figures) -> f64| {
        Row::new(name, "ms for the slowest look-up", figure(&full))
            .against(SMALL, figure(&small))
            .target(Target::AtMost(1000.0))
    };
    let mut rows = vec![
        time_row("find", |it| it.slowest_ms),
        time_row("find-after-failover", |it| it.slowest_after_failover_ms),
        Row::new("peak", "MB", full.peak_mb)
            .against(SMALL, small.peak_mb)
            .target(Target::AtMost(Memory::BUDGET)),
    ];
    let one_ms = Job::lasting(Duration::from_millis(1));
    for (name, job, slots, least) in [("no-op", Job::NO_OP, 1000, 0.8), ("1ms", one_ms, 16, 0.97)] {
        let rate = async |remember: &str| {
            let (load, settings) =
                (Load::new("acme", job, args.in_flight), format!("remember = '{remember}'"));
            let load = Load { batch: args.in_flight.min(500), ..load };
            let measure = async |trial: &Trial| {
                let bench =
                    BenchPool::open(trial, Way::Sdk, WorkerSize::of(slots), &settings).await?;
                bench.tasks_per_second(load, args.warm_up.warm_up, args.time).await
            };
            broker.trial(&format!("{name} tasks with {settings}"), measure).await
        };
        let (off, on) = (rate("none").await?, rate("1h").await?);
        let row = Row::new(name, "tasks/s", on).against("look-up off", off);
        rows.push(row.target(Target::RatioAtLeast(least)));
    }
    Ok(rows)
}

async fn look_up_among(trial: &Trial, backlog: usize) -> Result<Figures> {
    let pool = trial.name("pool");
    let config = format!("[pools.{pool}]");
    let dispatcher = Dispatcher::start(trial, &config).await?;
    let acme = Client::connect(trial.urls(), &trial.name("client")).await?.domain("acme")?;
    for first in (0..backlog).step_by(TASKS_PER_CALL) {
        let numbers = first..backlog.min(first + TASKS_PER_CALL);
        acme.send_all(numbers.map(|number| Request::raw(&pool, "").id(number.to_string()))).await?;
        // It is answered once the dispatcher has read them.
        acme.list(&pool).await?;
    }
    let slowest_ms = slowest_look_up(&acme, &pool, backlog).await?;

    let first_peak_mb = dispatcher.memory()?.peak;
    // A purge is answered once the journal has all that was read before it.
    trial.program(&["purge", &pool, "--domain", "has-no-tasks", "--yes"], "")?.finish().await?;
    // A crash loses the records of its last moment, and tasks that have none are unknown.
    tokio::time::sleep(Duration::from_secs(1)).await;
    drop(dispatcher);
    let successor = Dispatcher::start(trial, &config).await?;
    acme.list(&pool).await?;
    Ok(Figures {
        slowest_ms,
        slowest_after_failover_ms: slowest_look_up(&acme, &pool, backlog).await?,
        peak_mb: successor.memory()?.peak.max(first_peak_mb),
    })
}

/// It asks for tasks from the front of the backlog to its end. The first have the oldest records.
async fn slowest_look_up(domain: &Domain, pool: &str, backlog: usize) -> Result<f64> {
    let mut times = Vec::new();
    for number in (1..=LOOK_UPS).map(|step| step * (backlog - 1) / LOOK_UPS) {
        let began = Instant::now();
        let task = domain.task(pool, number.to_string())?.show().await?;
        times.push(began.elapsed());
        let state = task.with_context(|| format!("the task {number} was not found"))?.state;
        ensure!(state == "waiting", "the task {number} was found as {state}");
    }
    Ok(millis(percentile(times, 100)?))
}
