//! The scenarios of `tds bench`.

mod archive;
mod chaos;
mod flood;
mod hostile;
mod http;
mod idle;
mod interfaces;
mod isolation;
mod keys;
mod limits;
mod lookup;
mod midnight;
mod noisy;
mod prefetch;
mod scale;
mod shapes;
mod share;
mod stored;
mod throughput;
mod two_domains;

use std::time::Duration;

use anyhow::Result;
use clap::{ValueEnum, builder::RangedU64ValueParser};

use crate::{
    report::{Report, Row},
    trial::BenchBroker,
};

#[derive(clap::Subcommand)]
pub enum Scenario {
    /// A quiet domain's wait while another floods the workers
    Noisy(noisy::Args),
    /// How two backlogged domains share worker time
    Share(share::Args),
    /// Tasks a second, as a web tier would submit them
    Shapes(shapes::Args),
    /// No-op tasks a second
    Throughput(throughput::Args),
    /// Submits a second over the HTTP API
    Http(http::Args),
    /// The commands, ready-made workers, sources and status pages, on small and large inputs
    Interfaces(interfaces::Args),
    /// The round trip of one task at a time
    Idle(idle::Args),
    /// Like noisy, while several connections publish flat out
    Flood(flood::Args),
    /// A quiet and a limited domain beside one that floods, cancels, fails, expires or is purged
    Hostile(hostile::Args),
    /// Like noisy, with a plain worker that has one thread and an unlimited prefetch
    Prefetch(prefetch::Args),
    /// How exact a rate limit and a delay are
    Limits(limits::Args),
    /// Other keys' wait behind a blocked one, and the memory of many keys
    Keys(keys::Args),
    /// The dispatcher's memory and time with many tasks, domains, pools or workers
    Scale(scale::Args),
    /// What many stored domains cost, and how soon a change acts
    Stored(stored::Args),
    /// Many schedules that tick at one moment
    Midnight(midnight::Args),
    /// How soon a task is found among many, and what look-up costs
    Lookup(lookup::Args),
    /// What the archive costs, and how fast it answers
    Archive(archive::Args),
    /// Whether tasks are lost or limits broken while processes and the broker are killed
    Chaos(chaos::Args),
    /// A fast built-in pool beside a slow one, with and without an isolation group
    Isolation(isolation::Args),
}

impl Scenario {
    /// Measures once. Each run takes both sides in turn, so a busy spell of the machine hits both.
    async fn run(&self, broker: &BenchBroker) -> Result<Vec<Row>> {
        match self {
            Self::Noisy(args) => noisy::run(broker, args).await,
            Self::Share(args) => share::run(broker, args).await,
            Self::Shapes(args) => shapes::run(broker, args).await,
            Self::Throughput(args) => throughput::run(broker, args).await,
            Self::Http(args) => http::run(broker, args).await,
            Self::Interfaces(args) => interfaces::run(broker, args).await,
            Self::Idle(args) => idle::run(broker, args).await,
            Self::Flood(args) => flood::run(broker, args).await,
            Self::Hostile(args) => hostile::run(broker, args).await,
            Self::Prefetch(args) => prefetch::run(broker, args).await,
            Self::Keys(args) => keys::run(broker, args).await,
            Self::Limits(args) => limits::run(broker, args).await,
            Self::Lookup(args) => lookup::run(broker, args).await,
            Self::Archive(args) => archive::run(broker, args).await,
            Self::Scale(args) => scale::run(broker, args).await,
            Self::Stored(args) => stored::run(broker, args).await,
            Self::Midnight(args) => midnight::run(broker, args).await,
            Self::Chaos(_) => unreachable!("`measure` runs it, on a broker of its own"),
            Self::Isolation(args) => isolation::run(broker, args).await,
        }
    }

    /// On the broker at `urls`, or else on a throwaway one. `delay` is added to each way to it.
    pub async fn measure(
        &self,
        urls: Option<&str>,
        runs: usize,
        delay: Duration,
    ) -> Result<Report> {
        if let Self::Shapes(args) = self
            && args.run_as_child(urls).await?
        {
            return Ok(Report::of(&[]));
        }
        if cfg!(debug_assertions) {
            tracing::warn!("this is a debug build, so its figures say little");
        }
        // It does harm to its broker, so it starts its own and takes none that it is given.
        if let Self::Chaos(args) = self {
            anyhow::ensure!(delay.is_zero(), "a chaos run takes no --network-delay");
            return Ok(Report::of(&[chaos::run(urls, args).await?]));
        }
        let broker = BenchBroker::open(urls).await?.with_delay(delay);
        let mut rows = Vec::new();
        for _ in 0..runs {
            rows.push(self.run(&broker).await?);
        }
        Ok(Report::of(&rows))
    }
}

/// The option of every scenario that measures a running pool.
#[derive(Clone, Copy, clap::Args)]
struct WarmUp {
    /// How long each side runs before it is measured
    #[arg(long, default_value = "1500ms", value_parser = time, value_name = "TIME")]
    warm_up: Duration,
}

/// The values that the user chose, or all if none, each once and in their own order.
fn chosen<T: ValueEnum + PartialEq>(given: &[T]) -> impl Iterator<Item = &T> {
    T::value_variants().iter().filter(move |value| given.is_empty() || given.contains(value))
}

/// A value as the command line spells it.
fn spelling(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap_or_default().get_name().to_owned()
}

/// Parses a number from 1 to `max`.
pub fn up_to<T>(max: u64) -> RangedU64ValueParser<T>
where
    T: TryFrom<u64> + Clone + Send + Sync,
{
    RangedU64ValueParser::new().range(1..=max)
}

/// Parses a time such as `50ms`, of at most a day.
pub fn time(text: &str) -> Result<Duration> {
    let time = tds_config::parse_duration(text);
    let time = time.ok_or_else(|| anyhow::anyhow!("it must be a duration, such as 50ms or 5s"))?;
    anyhow::ensure!(time <= Duration::from_hours(24), "it must be at most 24h");
    Ok(time)
}

/// Parses a task's run time. One that is much longer would look like a stall.
fn run_time(text: &str) -> Result<Duration> {
    let time = time(text)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(5);
    anyhow::ensure!(allowed.contains(&time), "it must be 1ms to 5s");
    Ok(time)
}
