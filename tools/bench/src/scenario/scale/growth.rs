//! The same job at a tenth of the size and at full size: cost may grow little faster than the job.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tds_amqp::ChannelPool;
use tds_wire::{Name, topology};
use tokio::time::{Instant, sleep};

use crate::{
    load::{Client, Job, Log, Way, WorkerSize},
    report::{Row, Target},
    trial::{BenchBroker, Dispatcher, Trial, wait_for},
};

const MOST_GROWTH: Target = Target::RatioAtMost(15.0);
const MOST_KEPT: Target = Target::RatioAtMost(0.25);
const SLOTS: u16 = 64;
const CONCURRENT_SUBMITS: usize = 256;
const TASKS_PER_BACKLOG: usize = 200;
const TASKS_PER_POOL: usize = 10;
const TASKS_PER_WORKER: usize = 20;
/// Workers connect in waves, as a broker takes only so many new connections at once.
const WORKERS_PER_WAVE: usize = 20;

/// What there are many of.
#[derive(Clone, Copy)]
pub(super) enum Crowd {
    Domains,
    Backlogs,
    Pools,
    Workers,
}

/// Beyond what a dispatcher with one empty pool takes, which would hide the growth.
struct Cost {
    time_s: f64,
    cpu_s: f64,
    peak_mb: f64,
    later_mb: f64,
}

pub(super) async fn run(
    broker: &BenchBroker,
    crowd: Crowd,
    size: usize,
    rest: Duration,
) -> Result<Vec<Row>> {
    const TENTH: &str = "a tenth of the size";
    let tenth = crowd.cost(broker, size.div_ceil(10), Duration::ZERO).await?;
    let full = crowd.cost(broker, size, rest).await?;
    // Pools and workers are still there afterwards.
    let kept =
        if matches!(crowd, Crowd::Domains | Crowd::Backlogs) { MOST_KEPT } else { Target::None };
    let row = |suffix, unit, figure| Row::new(format!("{}-{suffix}", crowd.name()), unit, figure);
    Ok(vec![
        row("time", "s", full.time_s).against(TENTH, tenth.time_s).target(MOST_GROWTH),
        row("cpu", "s", full.cpu_s).against(TENTH, tenth.cpu_s).target(MOST_GROWTH),
        row("peak", "MB more", full.peak_mb).against(TENTH, tenth.peak_mb).target(MOST_GROWTH),
        row("later", "MB more", full.later_mb).against("its peak", full.peak_mb).target(kept),
    ])
}

impl Crowd {
    fn name(self) -> &'static str {
        match self {
            Self::Domains => "domains",
            Self::Backlogs => "backlogs",
            Self::Pools => "pools",
            Self::Workers => "workers",
        }
    }

    async fn cost(self, broker: &BenchBroker, size: usize, rest: Duration) -> Result<Cost> {
        broker
            .trial(&format!("{}: {size}", self.name()), async |trial| {
                let pool = trial.name("pool");
                let dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
                let client = Client::connect(trial, Way::Sdk, &pool).await?;
                await_opening(trial, &pool).await?;
                let (idle_cpu, idle_mb) = (dispatcher.cpu_time()?, dispatcher.memory()?.now);
                let began = Instant::now();
                match self {
                    Self::Domains => many_domains(trial, &client, size, 1).await?,
                    Self::Backlogs => many_domains(trial, &client, size, TASKS_PER_BACKLOG).await?,
                    Self::Pools => many_pools(trial, &client, size).await?,
                    Self::Workers => many_workers(trial, &client, size).await?,
                }
                let time_s = began.elapsed().as_secs_f64();
                let cpu_s = (dispatcher.cpu_time()? - idle_cpu).as_secs_f64();
                sleep(rest).await;
                let memory = dispatcher.memory()?;
                // The kernel updates the peak only now and then, so it can be below an earlier reading.
                let [peak_mb, later_mb] =
                    [memory.peak, memory.now].map(|mb| (mb - idle_mb).max(0.0));
                Ok(Cost { time_s, cpu_s, peak_mb, later_mb })
            })
            .await
    }
}

async fn await_opening(trial: &Trial, pool: &str) -> Result<()> {
    let probes = ChannelPool::new(&trial.connect("probe").await?, 1);
    let intake = topology::intake(pool).name;
    let is_read = async || Ok(probes.probe(&intake).await?.is_some_and(|it| it.consumers > 0));
    wait_for("the pool to open", is_read).await
}

/// The worker comes last, so that all domains wait at once.
async fn many_domains(trial: &Trial, client: &Client, domains: usize, each: usize) -> Result<()> {
    let pending: Vec<_> = stream::iter(0..domains)
        .map(async |number| client.submit(&format!("domain-{number}"), Job::NO_OP, each).await)
        .buffered(CONCURRENT_SUBMITS)
        .try_collect()
        .await?;
    WorkerSize::of(SLOTS).start_sdk(trial, &[client.pool()], &Log::default());
    // All at once, because a stall is judged by the results that have been seen.
    try_join_all(pending.into_iter().map(|tasks| tasks.results())).await.map(drop)
}

/// Creates the pools by using them. One worker serves them all, and stays.
pub(super) async fn many_pools(trial: &Trial, client: &Client, pools: usize) -> Result<()> {
    let pools: Vec<_> = (0..pools).map(|_| trial.name("pool")).collect();
    WorkerSize::of(SLOTS).start_sdk(trial, &pools, &Log::default());
    let call = async |pool| client.for_pool(pool).call("acme", Job::NO_OP, TASKS_PER_POOL).await;
    try_join_all(pools.iter().map(String::as_str).map(call)).await.map(drop)
}

async fn many_workers(trial: &Trial, client: &Client, workers: usize) -> Result<()> {
    let probes = ChannelPool::new(&trial.connect("probe").await?, 1);
    let queue = topology::packs(client.pool(), &Name::shared_group()).name;
    let log = Log::default();
    for started in 1..=workers {
        WorkerSize::of(1).start_sdk(trial, &[client.pool()], &log);
        if started % WORKERS_PER_WAVE == 0 || started == workers {
            wait_for(&format!("{started} workers to connect"), async || {
                Ok(probes.probe(&queue).await?.unwrap_or_default().consumers as usize >= started)
            })
            .await?;
        }
    }
    client.call("acme", Job::lasting(Duration::from_millis(50)), workers * TASKS_PER_WORKER).await
}
