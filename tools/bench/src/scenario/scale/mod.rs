//! `tds bench scale`: what backlogs, domains, pools and workers cost a dispatcher.

mod backlog;
mod growth;
mod rest;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use self::growth::Crowd;
use super::{WarmUp, chosen, time, up_to};
use crate::{report::Row, trial::BenchBroker};

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    #[arg(value_enum, value_name = "PART")]
    parts: Vec<Part>,
    /// backlog: the tasks of the one domain
    #[arg(long, default_value_t = 1_000_000, value_parser = up_to::<usize>(10_000_000), value_name = "N")]
    backlog: usize,
    /// backlog: the quiet domain's tasks, ten a second
    #[arg(long, default_value_t = 100, value_parser = up_to::<usize>(140), value_name = "N")]
    quiet_tasks: usize,
    /// large: the tasks of 8 MiB
    #[arg(long, default_value_t = 100, value_parser = up_to::<usize>(10_000), value_name = "N")]
    large_tasks: usize,
    /// delayed: the tasks of 10 kB that are delayed for an hour
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    delayed: usize,
    /// domains: the domains with one task each
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    domains: usize,
    /// backlogs: the domains with 200 tasks each
    #[arg(long, default_value_t = 1000, value_parser = up_to::<usize>(10_000), value_name = "N")]
    backlogs: usize,
    /// pools and idle: the pools
    #[arg(long, default_value_t = 200, value_parser = up_to::<usize>(500), value_name = "N")]
    pools: usize,
    /// workers: the workers, each with one slot and connections of its own
    #[arg(long, default_value_t = 500, value_parser = up_to::<usize>(5000), value_name = "N")]
    workers: usize,
    /// How long the dispatcher rests before its memory is read, and how long `idle` watches it
    #[arg(long, default_value = "25s", value_parser = time, value_name = "TIME")]
    rest: Duration,
    #[command(flatten)]
    warm_up: WarmUp,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// One domain's huge backlog, a quiet domain beside it, and a restart
    Backlog,
    /// A backlog of 8 MiB tasks
    Large,
    /// Many tasks that are delayed for an hour
    Delayed,
    /// Many domains with one task each
    Domains,
    /// More backlogged domains than there are lanes
    Backlogs,
    /// Many pools
    Pools,
    /// Many workers
    Workers,
    /// The processor time of a dispatcher with many pools and no tasks
    Idle,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let grow = async |crowd, size| growth::run(broker, crowd, size, args.rest).await;
    let mut rows = Vec::new();
    for part in chosen(&args.parts) {
        rows.extend(match part {
            Part::Backlog => backlog::of_many(broker, args).await?,
            Part::Large => backlog::of_large(broker, args.large_tasks).await?,
            Part::Delayed => backlog::of_delayed(broker, args.delayed).await?,
            Part::Domains => grow(Crowd::Domains, args.domains).await?,
            Part::Backlogs => grow(Crowd::Backlogs, args.backlogs).await?,
            Part::Pools => grow(Crowd::Pools, args.pools).await?,
            Part::Workers => grow(Crowd::Workers, args.workers).await?,
            Part::Idle => rest::run(broker, args.pools, args.rest).await?,
        });
    }
    Ok(rows)
}
