//! `tds bench interfaces`: the commands, the ready-made workers, the sources and the status pages.

mod backlogs;
mod echo;
#[cfg(feature = "kafka")]
mod kafka;
mod plain;
mod queue_source;
mod status;
mod submit;
mod workers;

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;
use tokio::time::Instant;

use super::{WarmUp, chosen, up_to};
use crate::{load::prose, report::Row, trial::BenchBroker};

const DOMAIN: &str = "acme";

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    #[arg(value_enum, value_name = "PART")]
    parts: Vec<Part>,
    /// The small tasks, dead letters or domains of a row. Rows with more work for each take fewer
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<usize>(1_000_000), value_name = "N")]
    size: usize,
    #[command(flatten)]
    warm_up: WarmUp,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// `tds submit`, with JSON Lines on standard input
    Submit,
    /// `tds worker exec`
    Exec,
    /// The built-in `http` task
    Http,
    /// A queue source
    Queue,
    /// A Kafka source, on librdkafka's mock cluster
    #[cfg(feature = "kafka")]
    Kafka,
    /// `tds dead list` and `tds dead replay`
    Dead,
    /// `tds pool drain`
    Drain,
    /// `tds status`, the metrics and the page's data, with many domains
    Status,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for part in chosen(&args.parts) {
        rows.extend(match part {
            Part::Submit => submit::run(broker, args).await?,
            Part::Exec => workers::exec(broker, args).await?,
            Part::Http => workers::http(broker, args).await?,
            Part::Queue => queue_source::run(broker, args).await?,
            #[cfg(feature = "kafka")]
            Part::Kafka => kafka::run(broker, args).await?,
            Part::Dead => backlogs::dead_letters(broker, args).await?,
            Part::Drain => backlogs::drain(broker, args).await?,
            Part::Status => status::run(broker, args).await?,
        });
    }
    Ok(rows)
}

/// The inputs of one row, each a JSON string of prose.
struct Inputs {
    all: Vec<Bytes>,
    suffix: &'static str,
}

impl Inputs {
    /// `count` of 256 B, and then a hundredth as many of 64 KiB.
    fn small_and_large(count: usize) -> [Self; 2] {
        [Self::new(count, 256, ""), Self::new(count.div_ceil(100), 64 << 10, "-64kib")]
    }

    fn new(count: usize, bytes: usize, suffix: &'static str) -> Self {
        // This is more than a compressed pack holds, so none has the same input twice.
        let text = prose((count * bytes).min(2 << 20));
        let quoted = text.as_bytes().chunks(bytes).map(|it| [b"\"", &it[2..], b"\""].concat());
        let distinct = Vec::from_iter(quoted.map(Bytes::from));
        Self { all: distinct.into_iter().cycle().take(count).collect(), suffix }
    }

    /// The row for tds and a baseline that each dealt with all of them in so many seconds.
    fn row(&self, name: &str, seconds: f64, against: &'static str, baseline_seconds: f64) -> Row {
        let count = self.all.len() as f64;
        Row::new(format!("{name}{}", self.suffix), "tasks/s", count / seconds)
            .against(against, count / baseline_seconds)
    }
}

async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed().as_secs_f64())
}
