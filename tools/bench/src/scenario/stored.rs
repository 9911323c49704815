//! `tds bench stored`: what many stored domains cost a dispatcher, and what a change costs the others.

use std::time::Duration;

use anyhow::Result;
use tds_client::{DomainChange, Operator};
use tokio::time::{Instant, sleep};

use super::{WarmUp, time, up_to};
use crate::{
    load::{Client, Job, Log, Way, WorkerSize},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Dispatcher, Trial},
};

const SLOTS: u16 = 16;
const PLANS: &str = "[plans.free]\nmax_running = 2\n[plans.pro]\nweight = 4\n";
const PAUSE_BETWEEN_CHANGES: Duration = Duration::from_millis(50);
const LIFTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The stored domains, each with a plan and two settings of its own
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(500_000), value_name = "N")]
    domains: usize,
    /// How long another domain's round trips are measured, with and without changes
    #[arg(long, default_value = "5s", value_parser = time, value_name = "TIME")]
    time: Duration,
    #[command(flatten)]
    warm_up: WarmUp,
}

struct Figures {
    start_s: f64,
    peak_mb: f64,
    lift_ms: f64,
    calm_ms: f64,
    beside_changes_ms: f64,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    const NONE: &str = "none stored";
    let measure = async |domains| {
        let name = format!("stored domains: {domains}");
        broker.trial(&name, async |trial| measure(trial, domains, args).await).await
    };
    let (none, many) = (measure(0).await?, measure(args.domains).await?);
    Ok(vec![
        Row::new("start", "s until ready", many.start_s)
            .against(NONE, none.start_s)
            .target(Target::AtMost(5.0)),
        Row::new("memory", "MB more at the peak", (many.peak_mb - none.peak_mb).max(0.0))
            .against("all that it takes with none", none.peak_mb)
            .target(Target::AtMost(50.0)),
        Row::new("change", "ms until a held task is done", many.lift_ms)
            .against(NONE, none.lift_ms)
            .target(Target::AtMost(1000.0)),
        Row::new("bystander", "ms of p95 round trip", many.beside_changes_ms)
            .against("no changes", many.calm_ms)
            .target(Target::RatioAtMost(1.5)),
    ])
}

async fn measure(trial: &Trial, domains: usize, args: &Args) -> Result<Figures> {
    let pool = trial.name("pool");
    let config = format!("{PLANS}[pools.{pool}]");
    let of_domain = |number: usize| DomainChange::new(format!("tenant-{number}")).pool(&pool);
    let first = Dispatcher::start(trial, &config).await?;
    let operator = Operator::connect(trial.urls()).await?;
    let settings = (0..domains).map(|number| {
        let plan = of_domain(number).set("plan", ["free", "pro"][number % 2]);
        plan.set("rate_limit", format!("{}/s", number + 1)).set("max_backlog", number + 1000)
    });
    operator.change_domains(settings).await?;
    first.terminate().await?;

    let began = Instant::now();
    let dispatcher = Dispatcher::start(trial, &config).await?;
    let start_s = began.elapsed().as_secs_f64();
    let client = Client::connect(trial, Way::Sdk, &pool).await?;
    WorkerSize::of(SLOTS).start_sdk(trial, &[&pool], &Log::default());
    round_trip(&client, args.warm_up.warm_up).await?;

    let calm_ms = round_trip(&client, args.time).await?;
    let changing = async {
        for weight in 1.. {
            operator.change_domain(of_domain(0).set("weight", weight % 1000 + 1)).await?;
            sleep(PAUSE_BETWEEN_CHANGES).await;
        }
        anyhow::Ok(0.0)
    };
    let beside_changes_ms = tokio::select! {
        measured = round_trip(&client, args.time) => measured?,
        failed = changing => failed?,
    };
    let mut lifts = Vec::new();
    for number in 0..LIFTS {
        lifts.push(lift_limit(&operator, &client, of_domain(number)).await?);
    }
    let (lift_ms, peak_mb) = (millis(percentile(lifts, 100)?), dispatcher.memory()?.peak);

    // The virtual host may be someone else's.
    operator.change_domains((0..domains.max(LIFTS)).map(|it| of_domain(it).clear())).await?;
    operator.close().await;
    Ok(Figures { start_s, peak_mb, lift_ms, calm_ms, beside_changes_ms })
}

/// The 95th percentile for a domain that has nothing stored.
async fn round_trip(client: &Client, time: Duration) -> Result<f64> {
    let (end, mut round_trips) = (Instant::now() + time, Vec::new());
    while round_trips.is_empty() || Instant::now() < end {
        let began = Instant::now();
        client.call("bystander", Job::NO_OP, 1).await?;
        round_trips.push(began.elapsed());
    }
    Ok(millis(percentile(round_trips, 95)?))
}

/// The time from the call that lifts a limit to the result of the task that it held.
async fn lift_limit(
    operator: &Operator,
    client: &Client,
    domain: DomainChange,
) -> Result<Duration> {
    operator.change_domain(domain.clone().set("rate_limit", "1/day")).await?;
    client.call(&domain.domain, Job::NO_OP, 1).await?;
    let held = client.submit(&domain.domain, Job::NO_OP, 1).await?;
    let began = Instant::now();
    operator.change_domain(domain.set("rate_limit", "none")).await?;
    held.results().await?;
    Ok(began.elapsed())
}
