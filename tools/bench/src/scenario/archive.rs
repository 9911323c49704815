//! `tds bench archive`: what the archive costs a dispatcher, and how fast it answers.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use tds_archive::{DomainArchive, Time};
use tds_config::{ArchiveKind, Options};
use tds_wire::{
    Message,
    pack::{self, Packs},
    record::{Attempt, Finished, Status, Task, Uid},
    topology::{self, Queue},
};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{WarmUp, time, up_to};
use crate::{
    load::{BenchPool, Job, Load, Way, WorkerSize},
    report::{Row, Target},
    trial::{BenchBroker, Dispatcher, Trial, wait_for},
};

const DOMAIN: &str = "acme";
const SLOTS: u16 = 1000;
const TASKS_PER_CALL: usize = 500;
const RECORDS_PER_STEP: u64 = 50_000;
const HOUR_US: u64 = 3_600_000_000;
const MEMORY_BUDGET_MB: f64 = 200.0;
const WATCH_COMMAND_EVERY: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// How long throughput is measured, with the archive off and on
    #[arg(long, default_value = "10s", value_parser = time, value_name = "TIME")]
    time: Duration,
    /// Tasks in flight meanwhile
    #[arg(long, default_value_t = 8000, value_parser = up_to::<usize>(100_000), value_name = "N")]
    in_flight: usize,
    /// The tasks of the domain that is searched
    #[arg(long, default_value_t = 1_000_000, value_parser = up_to::<u64>(100_000_000), value_name = "N")]
    records: u64,
    /// The hours over which they closed
    #[arg(long, default_value_t = 720, value_parser = up_to::<u64>(100_000), value_name = "N")]
    hours: u64,
    #[command(flatten)]
    warm_up: WarmUp,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let off =
        broker.trial("no archive", async |trial| Ok(sustain(trial, args, "").await?.1)).await?;
    let under_load = broker.trial("the archive under load", async |trial| {
        let store = FileStore::new(trial).await?;
        let (bench, on) = sustain(trial, args, &store.config()).await?;
        let (dispatcher, began) = (bench.dispatcher()?, Instant::now());
        all_written(dispatcher, metric(dispatcher, "tds_finished_total").await?).await?;
        Ok([
            Row::new("throughput", "tasks/s", on)
                .against("no archive", off)
                .target(Target::RatioAtLeast(0.8)),
            Row::new("lag", "s to the last record", began.elapsed().as_secs_f64())
                .target(Target::AtMost(10.0)),
        ])
    });
    let mut rows = Vec::from(under_load.await?);
    let name = format!("an archive of {} tasks", args.records);
    rows.extend(broker.trial(&name, async |trial| search(trial, args).await).await?);
    Ok(rows)
}

/// No-op tasks a second, through the SDKs.
async fn sustain(trial: &Trial, args: &Args, config: &str) -> Result<(BenchPool, f64)> {
    let batch = TASKS_PER_CALL.min(args.in_flight);
    let load = Load { batch, ..Load::new(DOMAIN, Job::NO_OP, args.in_flight) };
    let bench = BenchPool::open(trial, Way::Sdk, WorkerSize::of(SLOTS), config).await?;
    let tasks_per_second = bench.tasks_per_second(load, args.warm_up.warm_up, args.time).await?;
    Ok((bench, tasks_per_second))
}

async fn search(trial: &Trial, args: &Args) -> Result<Vec<Row>> {
    let store = FileStore::new(trial).await?;
    let first_hour = Time::now().micros().cast_unsigned() / HOUR_US - args.hours;
    let writer_mb = fill(trial, &store, args, first_hour).await?;

    let command = async |arguments: &[&str], lines| store.command(trial, arguments, lines).await;
    let (show_s, show_mb) = command(&["show", &id(args.records / 2)], 1).await?;
    let more_than_all = (args.records + 1).to_string();
    let (list_s, list_mb) = command(&["list", "--limit", &more_than_all], args.records).await?;
    let (newest_s, _) = command(&["list", "--limit", "1"], 1).await?;
    let (scan_s, _) = command(&["list", "--query", "status = 'failed'"], 0).await?;
    let (usage_s, _) = command(&["usage"], 1).await?;
    let unpack_s = store.seconds_to_unpack()?;
    let whole = |name, seconds| Row::new(name, "s", seconds).against("reading the files", unpack_s);
    let (read, of_the_hour) = store.objects_of_hour(first_hour + args.hours / 2).await?;
    let memory = |name, mb| Row::new(name, "MB", mb).target(Target::AtMost(MEMORY_BUDGET_MB));
    Ok(vec![
        Row::new("show", "s", show_s).against("listing all", list_s).target(Target::AtMost(1.0)),
        Row::new("newest", "s", newest_s).against("listing all", list_s),
        whole("scan", scan_s),
        whole("list", list_s),
        whole("usage", usage_s),
        Row::new("one-hour", "objects read", read as f64)
            .against("that hour's objects", of_the_hour as f64)
            .target(Target::RatioAtMost(1.0)),
        memory("writer-peak", writer_mb),
        memory("reader-peak", show_mb.max(list_mb)),
    ])
}

/// Has a dispatcher archive tasks of the past, and returns its peak memory.
async fn fill(trial: &Trial, store: &FileStore, args: &Args, first_hour: u64) -> Result<f64> {
    let dispatcher = Dispatcher::start(trial, &store.config()).await?;
    let connection = trial.connect("records").await?;
    let (channel, publisher) = (connection.channel().await?, connection.publisher().await?);
    for queue in feeds() {
        channel.declare(&Queue::quorum(queue)).await?;
    }
    let spacing_us = args.hours * HOUR_US / args.records;
    for before in (0..args.records).step_by(RECORDS_PER_STEP as usize) {
        let mut packs = Packs::default();
        for number in before..args.records.min(before + RECORDS_PER_STEP) {
            packs.push(&finished(number, first_hour * HOUR_US + number * spacing_us));
        }
        for body in packs.finish() {
            for queue in feeds() {
                publisher.store(Message::to_queue(queue, pack::properties(), body.clone())).await?;
            }
        }
        // A backlog of one step, and no more, so that the broker needs little disk.
        all_written(&dispatcher, before).await?;
    }
    all_written(&dispatcher, args.records).await?;
    let peak = dispatcher.memory()?.peak;
    dispatcher.terminate().await?;
    Ok(peak)
}

fn id(number: u64) -> String {
    format!("invoice-{number}")
}

fn finished(number: u64, closed_us: u64) -> Finished {
    let status = Status::Completed.to_string();
    let started_us = closed_us - rand::random_range(1..5_000_000);
    let attempt = Attempt {
        number: 1,
        worker: format!("worker-{}", number % 20),
        started_us,
        ended_us: closed_us,
        outcome: status.clone(),
        error: String::new(),
    };
    let task = Task {
        uid: Uid::random(),
        given_id: id(number),
        domain: DOMAIN.into(),
        arrived_us: started_us - rand::random_range(1..1_000_000),
        attempts: 1,
        history: vec![attempt],
        ..Task::default()
    };
    Finished { task, pool: "invoices".into(), status, closed_us, ..Finished::default() }
}

fn feeds() -> [String; 2] {
    ArchiveKind::ALL.map(|kind| topology::archive(kind.as_str(), None))
}

async fn all_written(dispatcher: &Dispatcher, tasks: u64) -> Result<()> {
    let records = tasks * ArchiveKind::ALL.len() as u64;
    let is_done = async || Ok(metric(dispatcher, "tds_archive_written_total").await? >= records);
    wait_for("the archive to write every record", is_done).await
}

/// The sum of a counter's series.
async fn metric(dispatcher: &Dispatcher, name: &str) -> Result<u64> {
    let http = tds_dev_broker::http_client().tls_certs_only([]).build()?;
    let url = format!("http://{}/metrics", dispatcher.address());
    let metrics = http.get(url).send().await?.text().await?;
    let series = metrics.lines().filter(|line| line.starts_with(name));
    series.filter_map(|line| line.rsplit(' ').next()).map(|value| Ok(value.parse::<u64>()?)).sum()
}

/// In a temporary directory, which `TMPDIR` can put on the disk in question.
struct FileStore(TempDir);

impl FileStore {
    async fn new(trial: &Trial) -> Result<Self> {
        let ledger =
            trial.connect("check").await?.channel().await?.probe(topology::ARCHIVE_LEDGER).await?;
        ensure!(ledger.is_none(), "this virtual host has an archive: name an empty one");
        for queue in feeds().into_iter().chain([topology::ARCHIVE_LEDGER.to_owned()]) {
            trial.remove_afterwards(queue);
        }
        Ok(Self(tempfile::Builder::new().prefix("tds-bench-").tempdir()?))
    }

    fn uri(&self) -> String {
        format!("file://{}", self.0.path().display())
    }

    fn config(&self) -> String {
        format!("[archive]\nstate = \"enabled\"\nuri = {:?}", self.uri())
    }

    /// The seconds and the peak memory of a `tds archive` that must print that many records.
    async fn command(&self, trial: &Trial, arguments: &[&str], records: u64) -> Result<(f64, f64)> {
        let arguments = [&["archive"], arguments, &["--domain", DOMAIN, "--json"]].concat();
        let began = Instant::now();
        let program = trial.program(&arguments, &self.config())?;
        let mut peak = 0.0;
        while program.is_running()? {
            // A program that has just ended has no memory to read.
            peak = program.memory().map_or(peak, |memory| memory.peak);
            sleep(WATCH_COMMAND_EVERY).await;
        }
        let seconds = began.elapsed().as_secs_f64();
        program.check()?;
        let output = program.output();
        let printed = output.lines().filter(|line| line.starts_with('{')).count();
        ensure!(printed as u64 == records, "{arguments:?} printed {printed} of {records} records");
        Ok((seconds, peak))
    }

    /// The time to expand every object that a search reads, and to check each line as JSON.
    fn seconds_to_unpack(&self) -> Result<f64> {
        let began = Instant::now();
        for day in fs::read_dir(self.0.path().join(ArchiveKind::Visibility.as_str()).join(DOMAIN))?
        {
            for file in fs::read_dir(day?.path())? {
                let path = file?.path();
                // A merge that the dispatcher's end cut short leaves a file with another ending.
                if path.extension().is_some_and(|it| it == "zst") {
                    let json = String::from_utf8(zstd::decode_all(&*fs::read(path)?)?)?;
                    json.lines()
                        .try_for_each(|line| serde_json::from_str(line).map(|IgnoredAny| ()))?;
                }
            }
        }
        Ok(began.elapsed().as_secs_f64())
    }

    /// How many objects a query for one hour reads, and how many files cover that hour.
    async fn objects_of_hour(&self, hour: u64) -> Result<(usize, usize)> {
        let [from, to] = [hour, hour + 1].map(|h| Time::from_micros((h * HOUR_US).cast_signed()));
        let (kind, options) = (ArchiveKind::Visibility, Options::default());
        let archive = DomainArchive::open(&self.uri(), &options, kind, &DOMAIN.parse()?)?;
        let query = format!("close_time >= '{from}' AND close_time < '{to}'");
        let mut search = archive.search(query.parse()?).await?;
        while search.next().await?.is_some() {}

        let from = from.to_string();
        let (day, hour) = (&from[..10], &from[11..13]);
        let mut files = 0;
        for file in fs::read_dir(self.0.path().join(kind.as_str()).join(DOMAIN).join(day))? {
            let name = file?.file_name().to_string_lossy().into_owned();
            // The name starts HHMMSS-HHMMSS.
            files += usize::from((name.get(..2)..=name.get(7..9)).contains(&Some(hour)));
        }
        Ok((search.objects_read(), files))
    }
}
