//! `tds bench noisy`: a quiet domain's wait while another floods the workers.

use std::time::Duration;

use anyhow::Result;

use super::{WarmUp, run_time, two_domains::TwoDomains, up_to};
use crate::{
    load::{Job, Way, WorkerSize},
    report::{Row, Target},
    statistics::millis,
    trial::BenchBroker,
};

#[derive(clap::Args)]
pub struct Args {
    /// The worker's slots
    #[arg(long, default_value_t = 16, value_parser = up_to::<u16>(1000), value_name = "N")]
    slots: u16,
    /// How long each task runs
    #[arg(long, default_value = "50ms", value_parser = run_time, value_name = "TIME")]
    run_time: Duration,
    /// The tasks that the noisy domain submits at once
    #[arg(long, default_value_t = 5000, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    backlog: usize,
    /// The quiet domain's tasks a second
    #[arg(long, default_value_t = 10, value_parser = up_to::<u32>(1000), value_name = "N")]
    quiet_rate: u32,
    /// The quiet domain's tasks; the backlog grows to outlast them [default: as many as fit]
    #[arg(long, value_parser = up_to::<usize>(10_000), value_name = "N")]
    quiet_tasks: Option<usize>,
    #[command(flatten)]
    warm_up: WarmUp,
}

impl Args {
    pub(super) fn domains(&self) -> TwoDomains {
        let domains = TwoDomains {
            worker_size: WorkerSize::of(self.slots),
            job: Job::lasting(self.run_time),
            backlog: self.backlog,
            quiet_rate: self.quiet_rate,
            quiet_tasks: 0,
            warm_up: self.warm_up.warm_up,
        };
        domains.fitted(self.quiet_tasks)
    }
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let domains = args.domains();
    // A short run spends more of its time getting up to speed.
    let as_busy = if domains.quiet_tasks >= 1000 { 0.97 } else { 0.95 };
    // The SDK is held against a worker that never waits for the broker, a plain one against itself.
    let never_waiting = WorkerSize { prefetch: 2 * args.slots, ..domains.worker_size };
    let mut rows = Vec::new();
    for (way, fifo_crew) in [(Way::Sdk, never_waiting), (Way::Plain, domains.worker_size)] {
        let fifo =
            TwoDomains { worker_size: fifo_crew, ..domains }.measure(broker, Way::Direct).await?;
        let (tds, name) = (domains.measure(broker, way).await?, way.name());
        rows.extend([
            Row::new(name, "ms of quiet p99 wait", tds.quiet_wait)
                .against("one FIFO queue", fifo.quiet_wait)
                .target(Target::RatioAtMost(0.01)),
            Row::new(format!("{name}-vs-task"), "ms of quiet p99 wait", tds.quiet_wait)
                .against("a task's run time", millis(args.run_time))
                .target(Target::RatioAtMost(1.5)),
            Row::new(format!("{name}-busy"), "% of slot time", tds.busy)
                .against("one FIFO queue", fifo.busy)
                .target(Target::RatioAtLeast(as_busy)),
        ]);
    }
    Ok(rows)
}
