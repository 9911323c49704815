//! `tds bench chaos`: clients, dispatchers and workers as processes of their own, under load and
//! under faults, judged by a ledger that tds has no part in.

mod broker;
mod faults;
mod ledger;
mod look_ups;
mod processes;
mod reordering;
mod roles;
mod rounds;
mod terms;
mod ticks;
mod unique;
mod verdict;
mod workload;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rand::{SeedableRng, rngs::StdRng};
use tokio::{
    signal::ctrl_c,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::{
    broker::Broker,
    faults::{Fault, InjectedFault},
    ledger::Ledger,
    processes::Processes,
    roles::Role,
    workload::Submitter,
};
use super::{chosen, time, up_to};
use crate::report::Row;

#[derive(clap::Args)]
pub struct Args {
    /// Chooses the faults, their order, their victims and their moments
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// The no-op tasks, spread over the faults. A few with limits, keys, costs, cancels and purges come on top
    #[arg(long, default_value_t = 100_000, value_parser = up_to::<u64>(100_000_000), value_name = "N")]
    tasks: u64,
    /// How many faults to inject
    #[arg(long, default_value_t = 20, value_parser = up_to::<u64>(100_000), value_name = "N")]
    faults: u64,
    /// How many times the tasks with limits, keys, costs, cancels and purges are sent [default: once for each fault]
    #[arg(long, value_parser = up_to::<u64>(100_000), value_name = "N")]
    rounds: Option<u64>,
    /// Only these kinds of fault [default: all that fit the broker, but for `sabotage`]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KIND")]
    only: Vec<Fault>,
    /// A rest before each fault. With 6s, every repeated run can be blamed on one fault
    #[arg(long, default_value = "0s", value_parser = time, value_name = "TIME")]
    gap: Duration,
    /// How long results may stop before the run fails
    #[arg(long, default_value = "90s", value_parser = time, value_name = "TIME")]
    patience: Duration,
    /// Adds a client and two workers in Python. This interpreter must have the package tds-tasks
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Runs on three nodes, in Docker, and kills or cuts off one at a time instead of all
    #[arg(long)]
    cluster: bool,
    /// Keeps the ledgers and every process's log in this new directory
    #[arg(long, value_name = "DIRECTORY")]
    keep: Option<PathBuf>,
    /// Runs nothing, and judges the ledgers that an earlier run has kept
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "keep")]
    judge: Option<PathBuf>,
    /// Makes this process one of the run's clients or workers.
    #[arg(long, hide = true, value_enum, requires = "ledger")]
    role: Option<Role>,
    #[arg(long, hide = true)]
    ledger: Option<PathBuf>,
}

/// `urls` matter only to a client or worker. The run itself kills its broker, so it starts one of its own.
pub(super) async fn run(urls: Option<&str>, args: &Args) -> Result<Vec<Row>> {
    if let (Some(role), Some(directory)) = (args.role, &args.ledger) {
        let urls = urls.context("a client or worker needs a broker")?;
        match roles::run(role, urls, directory, args.python.as_deref()).await? {}
    }
    if let Some(directory) = &args.judge {
        let mut ledger = Ledger::new(directory, Submitter::Python as usize + 1);
        let verdict = ledger.read().and_then(|ledger| judge(ledger, directory));
        return verdict.with_context(|| format!("the run in {}", directory.display()));
    }
    let temporary = tempfile::Builder::new().prefix("tds-chaos-").tempdir()?;
    let directory = args.keep.as_deref().unwrap_or(temporary.path());
    if let Some(kept) = &args.keep {
        fs::create_dir(kept).with_context(|| format!("cannot create {}", kept.display()))?;
    }
    harm(args, directory).await
}

async fn harm(args: &Args, directory: &Path) -> Result<Vec<Row>> {
    tracing::info!(seed = args.seed, "starting a throwaway RabbitMQ to do harm to");
    let broker = Broker::start(args.cluster).await?;
    let config = workload::config(args.tasks / args.faults);
    let mut processes = Processes::start(broker, config, directory, args.python.as_deref()).await?;
    let mut random = StdRng::seed_from_u64(args.seed);
    let kinds: Vec<Fault> = chosen(&args.only)
        .copied()
        .filter(|kind| !args.only.is_empty() || kind.is_usual(args.cluster))
        .collect();
    let mut ledger = Ledger::new(directory, processes.clients.len());
    let (enough, rounds) = (first_ctrl_c(), args.rounds.unwrap_or(args.faults));
    let (mut round, mut no_ops) = (0, 0);
    for (number, fault) in (1..).zip(faults::schedule(&kinds, args.faults, &mut random)) {
        if enough.is_cancelled() {
            // Clients report only rounds, so a last one shows that they have sent everything.
            round += 1;
            processes.release_round(round, no_ops + args.tasks / args.faults)?;
            break;
        }
        sleep(args.gap).await;
        (round, no_ops) = (rounds * number / args.faults, args.tasks * number / args.faults);
        processes.release_round(round, no_ops)?;
        tracing::info!(number, ?fault, results = ledger.results(), "injecting a fault");
        fault.inject(&mut processes, &mut ledger, &mut random).await?.record(directory)?;
        // Each fault is to meet a system that is at work and not far behind, and not one that the
        // last has stopped.
        let caught_up = args.tasks * number.saturating_sub(rounds::MOST_BEHIND) / args.faults;
        let before = ledger.read()?.results().max(caught_up as usize);
        settle(&processes, &mut ledger, args, |ledger| {
            ledger.results() > before || ledger.is_complete(round)
        })
        .await?;
    }
    settle(&processes, &mut ledger, args, |ledger| ledger.is_complete(round)).await?;
    // A tick, or the second result of a task that a crash has repeated, may still be on its way.
    let give_up = Instant::now() + args.patience;
    loop {
        match judge(ledger.read()?, directory) {
            Err(_) if Instant::now() < give_up => sleep(Duration::from_secs(1)).await,
            verdict => return verdict,
        }
    }
}

/// The first Ctrl-C only ends the faults, so that a long run is still judged.
fn first_ctrl_c() -> CancellationToken {
    let enough = CancellationToken::new();
    let trigger = enough.clone();
    tokio::spawn(async move {
        ctrl_c().await?;
        tracing::info!("waiting for the last results; a second Ctrl-C gives up");
        trigger.cancel();
        ctrl_c().await.map(|()| std::process::exit(1))
    });
    enough
}

fn judge(ledger: &Ledger, directory: &Path) -> Result<Vec<Row>> {
    let injected = InjectedFault::recorded(directory)?;
    Ok([verdict::judge(ledger, &injected)?, ticks::judge(directory, &injected)?].concat())
}

async fn settle(
    processes: &Processes,
    ledger: &mut Ledger,
    args: &Args,
    is_done: impl Fn(&Ledger) -> bool,
) -> Result<()> {
    let (mut results, mut since) = (ledger.results(), Instant::now());
    while !is_done(ledger.read()?) {
        processes.check()?;
        if ledger.results() != results {
            (results, since) = (ledger.results(), Instant::now());
        } else if since.elapsed() > args.patience {
            verdict::check_lines(ledger)?;
            let missing = ledger.unanswered();
            bail!(
                "seed {}: {} confirmed tasks are lost or stalled, such as {:?}: no result came for {:?}{}",
                args.seed,
                missing.len(),
                &missing[..missing.len().min(5)],
                args.patience,
                processes.last_words()
            );
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
