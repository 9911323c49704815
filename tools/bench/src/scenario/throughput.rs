//! `tds bench throughput`: no-op tasks a second, with their results returned.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use anyhow::Result;
use clap::ValueEnum;

use super::{WarmUp, chosen, spelling, time, up_to};
use crate::{
    load::{BenchPool, Job, Load, Way, WorkerSize},
    report::{Row, Target},
    trial::BenchBroker,
};

const LARGE: usize = 64 << 10;
/// More large tasks than this would only fill the broker's memory.
const LARGE_IN_FLIGHT: usize = 256;
/// Tasks for each submit call, where they travel in packs.
const BATCH: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure, with commas between [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Comparison>,
    /// How long each side is measured
    #[arg(long, default_value = "5s", value_parser = time, value_name = "TIME")]
    time: Duration,
    /// Tasks in flight where each is a message
    #[arg(long, default_value_t = 2000, value_parser = up_to::<usize>(100_000), value_name = "N")]
    in_flight: usize,
    /// Tasks in flight where they travel in packs
    #[arg(long, default_value_t = 8000, value_parser = up_to::<usize>(100_000), value_name = "N")]
    packed_in_flight: usize,
    /// The worker's slots, and a plain worker's prefetch
    #[arg(long, default_value_t = 1000, value_parser = up_to::<u16>(10_000), value_name = "N")]
    slots: u16,
    #[command(flatten)]
    warm_up: WarmUp,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Comparison {
    Sdk,
    Plain,
    SdkVsPacked,
    #[value(name = "sdk-100-domains")]
    Sdk100Domains,
    #[value(name = "sdk-64kib")]
    Sdk64Kib,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Direct,
    DirectPacked,
    DirectLarge,
    Plain,
    Sdk,
    SdkInterleaved,
    SdkLarge,
}

impl Comparison {
    /// The side of tds, its baseline, and the least ratio between them.
    fn sides(self) -> (Side, Side, f64) {
        match self {
            Self::Sdk => (Side::Sdk, Side::Direct, 14.0),
            Self::Plain => (Side::Plain, Side::Direct, 0.45),
            Self::SdkVsPacked => (Side::Sdk, Side::DirectPacked, 0.4),
            Self::Sdk100Domains => (Side::SdkInterleaved, Side::Direct, 2.0),
            Self::Sdk64Kib => (Side::SdkLarge, Side::DirectLarge, 0.35),
        }
    }
}

impl Side {
    fn plan(self, args: &Args) -> (Way, Load) {
        let single = Load::new("acme", Job::NO_OP, args.in_flight);
        let packed = Load { in_flight: args.packed_in_flight, batch: BATCH, ..single.clone() };
        let large_job = Job { bytes: LARGE, ..Job::NO_OP };
        let large = Load::new("acme", large_job, args.in_flight.min(LARGE_IN_FLIGHT));
        match self {
            Self::Direct => (Way::Direct, single),
            Self::DirectPacked => (Way::DirectPacked, packed),
            Self::DirectLarge => (Way::Direct, large),
            Self::Plain => (Way::Plain, single),
            Self::Sdk => (Way::Sdk, packed),
            Self::SdkInterleaved => {
                let domains = (0..100).map(|number| format!("domain-{number}")).collect();
                (Way::Sdk, Load { domains, batch: 1, ..packed })
            }
            Self::SdkLarge => (Way::Sdk, large),
        }
    }
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rates = BTreeMap::new();
    let mut rows = Vec::new();
    for comparison in chosen(&args.rows) {
        let (tds, baseline, least) = comparison.sides();
        for side in [baseline, tds] {
            if let Entry::Vacant(unmeasured) = rates.entry(side) {
                unmeasured.insert(tasks_per_second(broker, args, side).await?);
            }
        }
        let against = if baseline == Side::DirectPacked { "direct, in packs" } else { "direct" };
        rows.push(
            Row::new(spelling(comparison), "tasks/s", rates[&tds])
                .against(against, rates[&baseline])
                .target(Target::RatioAtLeast(least)),
        );
    }
    Ok(rows)
}

async fn tasks_per_second(broker: &BenchBroker, args: &Args, side: Side) -> Result<f64> {
    let (way, load) = side.plan(args);
    let name =
        format!("no-op tasks of {} B, {} to a call ({})", load.job.bytes, load.batch, way.name());
    broker
        .trial(&name, async |trial| {
            let bench = BenchPool::open(trial, way, WorkerSize::of(args.slots), "").await?;
            bench.tasks_per_second(load, args.warm_up.warm_up, args.time).await
        })
        .await
}
