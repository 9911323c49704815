//! `tds bench idle`: the round trip of one no-op task at a time.

use anyhow::Result;
use tokio::time::Instant;

use super::{WarmUp, up_to};
use crate::{
    load::{BenchPool, Job, Way, WorkerSize},
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::BenchBroker,
};

const SLOTS: u16 = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The round trips of each side
    #[arg(long, default_value_t = 500, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    tasks: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let direct = median_round_trip(broker, args, Way::Direct).await?;
    let mut rows = Vec::new();
    for way in [Way::Sdk, Way::Plain] {
        let round_trip = median_round_trip(broker, args, way).await?;
        rows.push(
            Row::new(way.name(), "ms of median round trip", round_trip)
                .against("direct", direct)
                .target(Target::RatioAtMost(2.5)),
        );
    }
    Ok(rows)
}

async fn median_round_trip(broker: &BenchBroker, args: &Args, way: Way) -> Result<f64> {
    broker
        .trial(&format!("one task at a time ({})", way.name()), async |trial| {
            let bench = BenchPool::open(trial, way, WorkerSize::of(SLOTS), "").await?;
            bench.warm_up(Job::NO_OP, args.warm_up.warm_up).await?;
            let mut round_trips = Vec::new();
            for _ in 0..args.tasks {
                let began = Instant::now();
                bench.client.call("acme", Job::NO_OP, 1).await?;
                round_trips.push(began.elapsed());
            }
            Ok(millis(percentile(round_trips, 50)?))
        })
        .await
}
