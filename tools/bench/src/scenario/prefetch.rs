//! `tds bench prefetch`: a plain worker that runs one task at a time and takes all that it can get.

use std::time::Duration;

use anyhow::Result;

use super::{WarmUp, run_time, two_domains::TwoDomains, up_to};
use crate::{
    load::{Job, Way, WorkerSize},
    report::{Row, Target},
    trial::BenchBroker,
};

const QUIET_RATE: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// How long each task runs
    #[arg(long, default_value = "20ms", value_parser = run_time, value_name = "TIME")]
    run_time: Duration,
    /// The tasks that the noisy domain submits at once
    #[arg(long, default_value_t = 1000, value_parser = up_to::<usize>(100_000), value_name = "N")]
    backlog: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let domains = TwoDomains {
        worker_size: WorkerSize { slots: 1, prefetch: 0 },
        job: Job::lasting(args.run_time),
        backlog: args.backlog,
        quiet_rate: QUIET_RATE,
        quiet_tasks: 0,
        warm_up: args.warm_up.warm_up,
    };
    let domains = domains.fitted(None);
    let fifo = domains.measure(broker, Way::Direct).await?;
    let tds = domains.measure(broker, Way::Plain).await?;
    Ok(vec![
        Row::new("plain", "ms of quiet p99 wait", tds.quiet_wait)
            .against("one FIFO queue", fifo.quiet_wait)
            .target(Target::RatioAtMost(0.1)),
        Row::new("plain-busy", "% of slot time", tds.busy).against("one FIFO queue", fifo.busy),
    ])
}
