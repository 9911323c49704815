//! The harm that a chaos run does. Each fault is over, and its victim back, when it returns.

use std::{
    fs::{self, File},
    io::Write,
    ops::Range,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use nix::sys::signal::Signal;
use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use serde::{Deserialize, Serialize};
use tds_amqp::{ChannelPool, Connection};
use tds_dev_broker::Alarm;
use tds_wire::topology;
use tokio::time::{Instant, sleep};

use super::{
    ledger::{Ledger, now},
    processes::{Processes, ProxiedProcess},
    workload::{BULK, LIMITED, WITHDRAWN},
};
use crate::trial::wait_for;

/// How long a fault waits for the moment that it aims at. Then it strikes anyway.
const AIM_FOR: Duration = Duration::from_secs(4);
const FILE: &str = "faults";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub(super) enum Fault {
    KillDispatcher,
    /// SIGKILL of an owner whose lanes are growing
    KillInSpill,
    /// SIGKILL of an owner, and then of its successor as that rewrites the journal
    KillInRewrite,
    /// SIGKILL of an owner that SIGTERM has told to hand over
    KillInHandOver,
    /// SIGKILL of an owner that has just ended a task as cancelled
    KillInCancel,
    /// SIGSTOP, sometimes for longer than the broker waits
    StopDispatcher,
    KillWorker,
    StopWorker,
    CutConnections,
    Alarm,
    /// SIGKILL of every node
    KillBroker,
    /// SIGKILL of one node of a cluster
    KillNode,
    /// Cuts one node off from the others, sometimes until they have given up on it
    Partition,
    /// Really destroys tasks, to show that the ledger notices
    Sabotage,
}

/// A fault that has been injected.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct InjectedFault {
    pub(super) fault: Fault,
    pub(super) at: u64,
    pub(super) over: u64,
    /// Whether it found the moment that it aims at.
    pub(super) on_target: bool,
}

impl InjectedFault {
    pub(super) fn record(&self, directory: &Path) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(directory.join(FILE))?;
        Ok(writeln!(file, "{}", serde_json::to_string(self)?)?)
    }

    pub(super) fn recorded(directory: &Path) -> Result<Vec<Self>> {
        let lines = fs::read_to_string(directory.join(FILE))?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

/// Every kind comes up early, and then the slow ones more rarely than the others.
pub(super) fn schedule(kinds: &[Fault], count: u64, random: &mut StdRng) -> Vec<Fault> {
    let mut faults = Vec::new();
    for pass in 0.. {
        let is_due = |kind: &&Fault| pass % kind.every_nth_pass() == 0;
        let from = faults.len();
        faults.extend(kinds.iter().filter(is_due));
        faults[from..].shuffle(random);
        if faults.len() as u64 >= count {
            break;
        }
    }
    faults.truncate(count as usize);
    faults
}

impl Fault {
    /// Whether a run has it unless told otherwise.
    pub(super) fn is_usual(self, is_cluster: bool) -> bool {
        match self {
            Self::Sabotage => false,
            Self::KillBroker => !is_cluster,
            Self::KillNode | Self::Partition => is_cluster,
            _ => true,
        }
    }

    pub(super) fn may_end_an_owner(self) -> bool {
        !matches!(self, Self::KillWorker | Self::StopWorker | Self::Alarm | Self::Sabotage)
    }

    fn every_nth_pass(self) -> u64 {
        match self {
            Self::KillNode | Self::Partition | Self::Alarm => 6,
            Self::KillBroker | Self::StopDispatcher => 3,
            Self::KillInSpill | Self::KillInRewrite | Self::KillInHandOver | Self::KillInCancel => {
                2
            }
            _ => 1,
        }
    }

    pub(super) async fn inject(
        self,
        processes: &mut Processes,
        ledger: &mut Ledger,
        random: &mut StdRng,
    ) -> Result<InjectedFault> {
        // Drawn whatever the fault, so that the seed alone decides them.
        let mut millis = |range: Range<u64>| Duration::from_millis(random.random_range(range));
        let (wait, brief, stop, long_stop) =
            (millis(0..900), millis(0..60), millis(200..3000), millis(12_000..18_000));
        let pool = [BULK, LIMITED, WITHDRAWN][random.random_range(0..3)];
        let is_long = random.random_ratio(1, 3);
        let (worker, member) = (
            random.random_range(0..processes.workers.len()),
            random.random_range(0..processes.members().count()),
        );
        let alarm = if random.random() { Alarm::Memory } else { Alarm::Disk };
        let node = random.random_range(0..processes.broker.urls().len());

        let mut on_target = match self {
            Self::KillInSpill => lanes_grow(processes).await,
            Self::KillInCancel => {
                let came = cancellation(ledger).await?;
                sleep(3 * brief).await;
                came
            }
            Self::Sabotage => true,
            _ => {
                sleep(wait).await;
                true
            }
        };
        let pool = match self {
            Self::KillInSpill => BULK,
            Self::KillInCancel => WITHDRAWN,
            _ => pool,
        };
        let owner = processes.dispatchers.iter().position(|it| it.owns(pool)).unwrap_or(0);
        let at = now();
        match self {
            Self::KillDispatcher | Self::KillInSpill | Self::KillInCancel => {
                processes.dispatchers[owner].replace()?
            }
            Self::KillInRewrite => {
                processes.dispatchers[owner].replace()?;
                let successor = &mut processes.dispatchers[1 - owner];
                on_target = aim(async || successor.owns(pool)).await;
                successor.replace()?;
            }
            Self::KillInHandOver => {
                processes.dispatchers[owner].program.signal(Signal::SIGTERM)?;
                sleep(brief).await;
                processes.dispatchers[owner].replace()?;
            }
            Self::StopDispatcher => {
                freeze(&processes.dispatchers[owner], if is_long { long_stop } else { stop })
                    .await?
            }
            Self::KillWorker => processes.workers[worker].replace()?,
            Self::StopWorker => freeze(&processes.workers[worker], stop).await?,
            Self::CutConnections => {
                processes.members().skip(member).take(1).for_each(ProxiedProcess::cut)
            }
            Self::Alarm => processes.broker.alarm(node, alarm, stop).await?,
            Self::KillBroker => processes.broker.kill().await?,
            Self::KillNode => processes.broker.kill_node(node, stop).await?,
            Self::Partition => {
                processes
                    .broker
                    .partition(node, if is_long { stop } else { stop + long_stop })
                    .await?
            }
            Self::Sabotage => sabotage(processes).await?,
        }
        for dispatcher in &processes.dispatchers {
            dispatcher.ready().await?;
        }
        Ok(InjectedFault { fault: self, at, over: now(), on_target })
    }
}

async fn freeze(member: &ProxiedProcess, time: Duration) -> Result<()> {
    member.program.signal(Signal::SIGSTOP)?;
    sleep(time).await;
    member.program.signal(Signal::SIGCONT)
}

/// Returns whether the moment came.
async fn aim(mut is_now: impl AsyncFnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_now().await {
        if began.elapsed() > AIM_FOR {
            return false;
        }
        sleep(Duration::from_millis(1)).await;
    }
    true
}

async fn connect(processes: &Processes) -> Result<Connection> {
    Ok(Connection::open(&processes.broker.url().parse()?, "chaos").await?)
}

async fn lanes_grow(processes: &Processes) -> bool {
    let Ok(connection) = connect(processes).await else { return false };
    let (probes, mut last) = (ChannelPool::new(&connection, 1), u32::MAX);
    aim(async || {
        let mut depth = 0;
        for lane in [0, 1].map(|number| topology::lane(BULK, number).name) {
            depth += probes.probe(&lane).await.ok().flatten().map_or(0, |state| state.ready);
        }
        std::mem::replace(&mut last, depth) < depth
    })
    .await
}

/// Returns whether a client has just heard `cancelled`.
async fn cancellation(ledger: &mut Ledger) -> Result<bool> {
    let (before, mut read) = (ledger.read()?.cancellations(), Ok(0));
    let came = aim(async || {
        read = ledger.read().map(Ledger::cancellations);
        !matches!(read, Ok(count) if count == before)
    });
    let came = came.await;
    read.map(|_| came)
}

/// Takes delayed tasks out of their tier, and drops them.
async fn sabotage(processes: &Processes) -> Result<()> {
    let channel = connect(processes).await?.channel().await?;
    // One that its owner has read late skips the longer tier.
    let mut tiers =
        [4000, 1000].map(|millis| topology::delay_tier(millis).name).into_iter().cycle();
    wait_for("a delayed task to destroy", async || {
        let tier = tiers.next().unwrap_or_default();
        Ok(channel.get(&tier).await?.map(|delivery| channel.ack(delivery.tag)).is_some())
    })
    .await?;
    channel.close_after_acks().await;
    Ok(())
}
