//! `tds bench share`: how a domain of short tasks and one of long tasks share worker time.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::{WarmUp, chosen, spelling, time, up_to};
use crate::{
    load::{BenchPool, Job, Load, Way, WorkerSize, now},
    report::{Row, Target},
    statistics::percent,
    trial::BenchBroker,
};

/// Enough that neither domain ever runs out of waiting tasks.
const IN_FLIGHT_PER_SLOT: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure, with commas between [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Comparison>,
    /// The worker's slots
    #[arg(long, default_value_t = 16, value_parser = up_to::<u16>(1000), value_name = "N")]
    slots: u16,
    /// How long each side is measured
    #[arg(long, default_value = "8s", value_parser = time, value_name = "TIME")]
    time: Duration,
    #[command(flatten)]
    warm_up: WarmUp,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Comparison {
    Sdk,
    SdkWeighted,
    Plain,
    PlainWeighted,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for comparison in chosen(&args.rows) {
        let (way, run_ms, weight) = match comparison {
            Comparison::Sdk => (Way::Sdk, [20, 400], 1),
            Comparison::SdkWeighted => (Way::Sdk, [20, 400], 3),
            Comparison::Plain => (Way::Plain, [60, 600], 1),
            Comparison::PlainWeighted => (Way::Plain, [60, 600], 3),
        };
        let jobs = run_ms.map(|millis| Job::lasting(Duration::from_millis(millis)));
        let fifo = short_share(broker, args, Way::Direct, jobs, 1).await?;
        let share = short_share(broker, args, way, jobs, weight).await?;
        let value = 100.0 * f64::from(weight) / f64::from(weight + 1);
        rows.push(
            Row::new(spelling(comparison), "% of time for short tasks", share)
                .against("one FIFO queue", fifo)
                .target(Target::Around { value, tolerance: 5.0 }),
        );
    }
    Ok(rows)
}

/// The percentage of worker time that the domain of short tasks gets with that weight.
async fn short_share(
    broker: &BenchBroker,
    args: &Args,
    way: Way,
    [short, long]: [Job; 2],
    weight: u32,
) -> Result<f64> {
    let name = format!("short against long tasks, {weight} to 1 ({})", way.name());
    let (WarmUp { warm_up }, in_flight) =
        (args.warm_up, usize::from(args.slots) * IN_FLIGHT_PER_SLOT);
    broker
        .trial(&name, async |trial| {
            let settings = format!("domains.short.weight = {weight}");
            let bench = BenchPool::open(trial, way, WorkerSize::of(args.slots), &settings).await?;
            bench.warm_up(short, Duration::ZERO).await?;

            let (from, time) = (now() + warm_up, warm_up + args.time);
            let keep_backlog =
                |domain, job| bench.client.clone().sustain(Load::new(domain, job, in_flight), time);
            let end = async {
                sleep(time).await;
                bench.log.hurry();
                Ok(())
            };
            tokio::try_join!(keep_backlog("short", short), keep_backlog("long", long), end)?;

            let (mut short_time, mut all_time) = (Duration::ZERO, Duration::ZERO);
            for attempt in bench.log.take() {
                let used = attempt.time_between(from, from + args.time);
                all_time += used;
                if attempt.domain == "short" {
                    short_time += used;
                }
            }
            Ok(percent(short_time, all_time))
        })
        .await
}
