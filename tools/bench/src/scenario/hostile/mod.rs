//! `tds bench hostile`: what one domain's worst behaviour costs the others in its pool.

mod bystanders;
mod harm;
mod neighbour;

use std::time::Duration;

use anyhow::Result;

use self::{
    bystanders::{Bystanders, Experience},
    harm::Harm,
    neighbour::{HOSTILE, Neighbour},
};
use super::{WarmUp, chosen, spelling, time, up_to};
use crate::{
    load::{BenchPool, Job, Way, WorkerSize},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Memory, Trial},
};

const CALM: &str = "no hostile neighbour";

#[derive(clap::Args)]
pub struct Args {
    /// The rows to run [default: all]
    #[arg(value_enum, value_name = "ROW")]
    rows: Vec<Harm>,
    /// The hostile domain's tasks [default: 200000; 50000 for cancels and retries, 2000 for deaths,
    /// and four for each slot for long]
    #[arg(long, value_parser = up_to::<usize>(10_000_000), value_name = "N")]
    tasks: Option<usize>,
    /// How long each side is watched. The hostile side goes on until its harm is over
    #[arg(long, default_value = "8s", value_parser = watching_time, value_name = "TIME")]
    time: Duration,
    /// The worker's slots
    #[arg(long, default_value_t = 16, value_parser = up_to::<u16>(1000), value_name = "N")]
    slots: u16,
    /// The quiet domain's tasks a second
    #[arg(long, default_value_t = 50, value_parser = up_to::<u32>(1000), value_name = "N")]
    quiet_rate: u32,
    /// The limited domain's rate limit, in starts a second
    #[arg(long, default_value_t = 200, value_parser = up_to::<usize>(5000), value_name = "N")]
    limit: usize,
    /// Leave out the ordinary domain that keeps the workers busy on both sides
    #[arg(long)]
    idle: bool,
    #[command(flatten)]
    warm_up: WarmUp,
}

/// It is also the run time of a long task, which must not look like a stall.
fn watching_time(text: &str) -> Result<Duration> {
    let time = time(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(50);
    anyhow::ensure!(allowed.contains(&time), "it must be 100ms to 50s");
    Ok(time)
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for &harm in chosen(&args.rows) {
        let name = format!("a hostile neighbour ({})", spelling(&harm));
        rows.extend(broker.trial(&name, async |trial| measure(trial, args, harm).await).await?);
    }
    Ok(rows)
}

async fn measure(trial: &Trial, args: &Args, harm: Harm) -> Result<Vec<Row>> {
    let settings = format!("{}\n{}", Bystanders::settings(args), harm.settings(args));
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(args.slots), &settings).await?;
    bench.warm_up(Job::NO_OP, Duration::ZERO).await?;
    let neighbour = Neighbour::connect(trial, bench.client.pool()).await?;
    // A busy domain would win slots by its share, and so keep some turning over for the quiet one.
    let is_busy = !args.idle && harm != Harm::Long;
    let bystanders = Bystanders::start(trial, &bench, args, is_busy).await?;

    let calm = bystanders.watch(async { Ok(()) }).await?;
    let calm_memory = bench.dispatcher()?.memory()?;
    harm.prepare(&neighbour, args).await?;
    let harmed = bystanders.watch(harm.inflict(&neighbour, args)).await?;
    bench.log.hurry();
    harm.wind_up(&neighbour, args).await?;

    let attempts = bench.log.take();
    let (calm, harmed) = (Experience::of(calm, &attempts), Experience::of(harmed, &attempts));
    let memory = [bench.dispatcher()?.memory()?, calm_memory];
    rows(args, harm, [&harmed, &calm], memory)
}

fn rows(
    args: &Args,
    harm: Harm,
    [harmed, calm]: [&Experience; 2],
    [memory, calm_memory]: [Memory; 2],
) -> Result<Vec<Row>> {
    let name = spelling(&harm);
    let wait = |unit, percent| {
        let of = |side: &Experience| percentile(side.quiet_waits.iter().copied(), percent);
        anyhow::Ok(Row::new(&name, unit, millis(of(harmed)?)).against(CALM, millis(of(calm)?)))
    };
    if harm == Harm::Long {
        // Each lasts as long as the watch, so all that started in it ran at once.
        let held = harmed.starts_of(HOSTILE).min(args.slots.into());
        return Ok(vec![
            wait("ms of the longest quiet wait", 100)?.target(Target::AtMost(1000.0)),
            Row::new("long-slots", "slots with a long task", held as f64)
                .against("all slots", args.slots.into())
                .target(Target::RatioAtLeast(0.75)),
        ]);
    }
    Ok(vec![
        wait("ms of quiet p99 wait", 99)?.target(Target::RatioAtMost(3.0)),
        Row::new(format!("{name}-limit"), "limited starts/s", harmed.limited_rate())
            .against("the limit", args.limit as f64)
            .target(Target::RatioAtLeast(0.95)),
        Row::new(format!("{name}-peak"), "MB", memory.peak)
            .against(CALM, calm_memory.peak)
            .target(Target::AtMost(Memory::BUDGET)),
    ])
}
