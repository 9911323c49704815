//! `tds bench midnight`: many schedules that all tick at one moment, and another domain beside them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use tds_client::{Operator, ScheduleDefinition};
use tds_worker::Worker;
use tokio::time::{Instant, sleep};

use super::{WarmUp, up_to};
use crate::{
    load::{Client, Job, Log, Way},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Dispatcher, PATIENCE, Trial},
};

const SLOTS: usize = 64;
const DOMAINS: usize = 100;
const LEAST_NOTICE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The schedules, which are spread over 100 domains
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(150_000), value_name = "N")]
    schedules: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    // Stored schedules would go on ticking in a virtual host that is kept.
    broker
        .trial("schedules at one moment", async |trial| {
            ensure!(
                trial.has_own_vhost(),
                "this scenario needs a user who may create a virtual host"
            );
            measure(trial, args).await
        })
        .await
}

async fn measure(trial: &Trial, args: &Args) -> Result<Vec<Row>> {
    let pool = trial.name("pool");
    let dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
    let (client, ticked) =
        (Client::connect(trial, Way::Sdk, &pool).await?, start_worker(trial, &pool));
    let operator = Operator::connect(trial.urls()).await?;
    let set_for = async |time: Duration| {
        let second = (UNIX_EPOCH.elapsed()? + time).as_secs();
        let cron = format!("{} {} {} * * *", second % 60, second / 60 % 60, second / 3600 % 24);
        let schedule = |number: usize| {
            let domain = format!("tenant-{}", number % DOMAINS);
            ScheduleDefinition::new(&format!("report-{number}"), &pool, &domain).cron(&cron)
        };
        operator.set_schedules((0..args.schedules).map(schedule)).await?;
        anyhow::Ok(Duration::from_secs(second))
    };
    // A tick that has passed is not made, so the notice grows until the schedules are set in time.
    let began = Instant::now();
    set_for(Duration::from_hours(12)).await?;
    let mut notice = 2 * began.elapsed() + LEAST_NOTICE + args.warm_up.warm_up;
    let mut moment = set_for(notice).await?;
    while UNIX_EPOCH.elapsed()? >= moment {
        notice *= 2;
        moment = set_for(notice).await?;
    }
    ticked.store(0, Relaxed);

    let (mut before, mut during) = (Vec::new(), Vec::new());
    while during.is_empty() || ticked.load(Relaxed) < args.schedules {
        let sent = UNIX_EPOCH.elapsed()?;
        ensure!(sent < moment + PATIENCE, "only {ticked:?} schedules have ticked");
        client.call("bystander", Job::NO_OP, 1).await?;
        let done = UNIX_EPOCH.elapsed()?;
        if done < moment { &mut before } else { &mut during }.push(done.saturating_sub(sent));
        sleep(Duration::from_millis(10)).await;
    }
    let all_s = UNIX_EPOCH.elapsed()?.saturating_sub(moment).as_secs_f64();
    let calm_ms = percentile(before, 95).map_or(0.0, millis);
    Ok(vec![
        Row::new("all-run", "s after the tick", all_s).target(Target::AtMost(10.0)),
        Row::new("bystander", "ms of p95 round trip", millis(percentile(during, 95)?))
            .against("before the tick", calm_ms),
        Row::new("memory", "MB at the peak", dispatcher.memory()?.peak),
    ])
}

/// Returns its count of ticks' tasks, which have no input.
fn start_worker(trial: &Trial, pool: &str) -> Arc<AtomicUsize> {
    let (ticked, log) = (Arc::<AtomicUsize>::default(), Log::default());
    let count = ticked.clone();
    let worker = Worker::new(trial.urls()).slots(SLOTS).handle_raw(pool, move |input, _| {
        count.fetch_add(input.is_empty().into(), Relaxed);
        let log = log.clone();
        async move { Ok(if input.is_empty() { input } else { log.handle(input).await? }) }
    });
    trial.spawn_to_end(|over| async move { Ok(worker.run_until(over.cancelled()).await?) });
    ticked
}
