//! `tds bench prefetch`: a plain worker that runs one task at a time and takes all that it can get.

use std::time::Duration;

use anyhow::Result;

use super::{WarmUp, contest::Contest, run_time, up_to};
use crate::{
    load::{Crew, Job, Way},
    report::{Row, Target},
    stage::Venue,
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

pub(super) async fn run(venue: &Venue, args: &Args) -> Result<Vec<Row>> {
    let contest = Contest {
        crew: Crew { slots: 1, prefetch: 0 },
        job: Job::lasting(args.run_time),
        backlog: args.backlog,
        quiet_rate: QUIET_RATE,
        quiet_tasks: 0,
        warm_up: args.warm_up.warm_up,
    };
    let contest = contest.fitted(None);
    let fifo = contest.hold(venue, Way::Direct).await?;
    let tds = contest.hold(venue, Way::Plain).await?;
    Ok(vec![
        Row::new("plain", "ms of quiet p99 wait", tds.quiet_wait)
            .against("one FIFO queue", fifo.quiet_wait)
            .target(Target::RatioAtMost(0.1)),
        Row::new("plain-busy", "% of slot time", tds.busy).against("one FIFO queue", fifo.busy),
    ])
}
