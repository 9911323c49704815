//! `tds bench shapes`: tasks a second, as a web tier would submit them.
//!
//! The client and the worker are processes of their own. Tasks are typed JSON, and each caller
//! awaits its own result before it submits the next.

mod roles;
mod task;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tds_client::Task;

use self::{roles::Role, task::CountBytes};
use super::{WarmUp, chosen, spelling, time, up_to};
use crate::{
    load::Way,
    report::{Row, Target},
    trial::{BenchBroker, Dispatcher, Trial},
};

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure, with commas between [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Comparison>,
    /// How long each side is measured
    #[arg(long, default_value = "5s", value_parser = time, value_name = "TIME")]
    time: Duration,
    /// Concurrent callers, in place of each row's own number
    #[arg(long, value_parser = up_to::<usize>(100_000), value_name = "N")]
    callers: Option<usize>,
    /// The domains that they submit for, in place of each row's own number
    #[arg(long, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    domains: Option<usize>,
    /// The worker's slots, in place of each row's own number
    #[arg(long, value_parser = up_to::<u16>(10_000), value_name = "N")]
    slots: Option<u16>,
    /// How long a task holds its slot, in place of each row's own time
    #[arg(long, value_parser = time, value_name = "TIME")]
    run_time: Option<Duration>,
    #[command(flatten)]
    warm_up: WarmUp,
    /// Makes this process the client or the worker of a trial.
    #[arg(long, hide = true, value_enum, requires = "shape")]
    role: Option<Role>,
    #[arg(long, hide = true)]
    shape: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Comparison {
    #[value(name = "2ms-16-slots")]
    ShortOnFewSlots,
    #[value(name = "5ms-64-slots")]
    ShortOnManySlots,
    #[value(name = "2ms-16-slots-plain")]
    ShortAndPlain,
    #[value(name = "2000-domains")]
    ManyDomains,
    #[value(name = "16-domains")]
    FewDomains,
    #[value(name = "256-callers")]
    ManyCallers,
    #[value(name = "16-callers")]
    FewCallers,
    #[value(name = "1-caller")]
    OneCaller,
    #[value(name = "4kib")]
    Page,
    #[value(name = "64kib")]
    Chapter,
    #[value(name = "1mib")]
    Book,
}

/// One side of a row.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Shape {
    way: Way,
    callers: usize,
    domains: usize,
    slots: u16,
    run_time: Duration,
    input_bytes: usize,
    warm_up: Duration,
    time: Duration,
}

impl Comparison {
    /// The side of tds, and its least ratio to the same shape with no dispatcher.
    fn shape(self, args: &Args) -> (Shape, f64) {
        let no_op = Shape {
            way: Way::Sdk,
            callers: 4000,
            domains: 16,
            slots: 256,
            run_time: Duration::ZERO,
            input_bytes: 256,
            warm_up: args.warm_up.warm_up,
            time: args.time,
        };
        let backlog = |millis, slots| Shape {
            callers: 1000,
            slots,
            run_time: Duration::from_millis(millis),
            ..no_op
        };
        let (shape, least) = match self {
            Self::ShortOnFewSlots => (backlog(2, 16), 0.95),
            Self::ShortOnManySlots => (backlog(5, 64), 0.95),
            Self::ShortAndPlain => (Shape { way: Way::Plain, ..backlog(2, 16) }, 0.95),
            Self::ManyDomains => (Shape { domains: 2000, ..no_op }, 4.0),
            Self::FewDomains => (no_op, 8.0),
            Self::ManyCallers => (Shape { callers: 256, ..no_op }, 1.5),
            Self::FewCallers => (Shape { callers: 16, ..no_op }, 0.4),
            Self::OneCaller => (Shape { callers: 1, ..no_op }, 0.4),
            Self::Page => (Shape { callers: 1000, input_bytes: 4 << 10, ..no_op }, 2.0),
            Self::Chapter => (Shape { callers: 256, input_bytes: 64 << 10, ..no_op }, 0.6),
            Self::Book => (Shape { callers: 16, input_bytes: 1 << 20, ..no_op }, 0.45),
        };
        let shape = Shape {
            callers: args.callers.unwrap_or(shape.callers),
            domains: args.domains.unwrap_or(shape.domains),
            slots: args.slots.unwrap_or(shape.slots),
            run_time: args.run_time.unwrap_or(shape.run_time),
            ..shape
        };
        (shape, least)
    }
}

impl Args {
    /// Does the work of a trial's client or worker if this process is one, and says whether it is.
    pub(super) async fn run_as_child(&self, urls: Option<&str>) -> Result<bool> {
        let (Some(role), Some(shape)) = (self.role, &self.shape) else { return Ok(false) };
        let (urls, shape) = (urls.context("it needs a broker")?, serde_json::from_str(shape)?);
        Trial::join(urls, async |trial| role.run(trial, shape).await).await?;
        Ok(true)
    }
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for comparison in chosen(&args.rows) {
        let ((shape, least), name) = (comparison.shape(args), spelling(comparison));
        let measure = async |shape: Shape| {
            let name = format!("{name} ({})", shape.way.name());
            broker.trial(&name, async |trial| tasks_per_second(trial, shape).await).await
        };
        let direct = measure(Shape { way: Way::Direct, ..shape }).await?;
        let row = Row::new(&name, "tasks/s", measure(shape).await?);
        rows.push(row.against("direct", direct).target(Target::RatioAtLeast(least)));
    }
    Ok(rows)
}

async fn tasks_per_second(trial: &Trial, shape: Shape) -> Result<f64> {
    trial.remove_afterwards(CountBytes::POOL.into());
    let _dispatcher = match shape.way.uses_tds() {
        true => Some(Dispatcher::start(trial, &format!("[pools.{}]", CountBytes::POOL)).await?),
        false => None,
    };
    let shape = serde_json::to_string(&shape)?;
    let start = |role: Role| {
        let arguments = ["bench", "shapes", "--role", &spelling(&role), "--shape", &shape];
        trial.program(&arguments, "").map(|program| trial.supervise(program))
    };
    let (_worker, client) = (start(Role::Worker)?, start(Role::Client)?);
    while client.is_running()? {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    client.check()?;
    roles::printed_rate(&client.output())
        .with_context(|| format!("the client gave no figure{}", client.last_words()))
}
