//! Three tenants load the same workers, once through tds and once through a plain queue.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::interval;

use crate::{
    load::{Attempt, BenchPool, Client, Job, Pending, Way, WorkerSize, now},
    statistics::{percent, percentile},
    trial::{BenchBroker, Trial},
};

pub const SLOTS: u16 = 16;

/// The live figures cover this much of the past.
const RECENT: Duration = Duration::from_secs(5);
/// The summary covers at most this much, so that a demo can run for ever.
const REMEMBERED: Duration = Duration::from_mins(10);
const SHORT: Job = Job::lasting(Duration::from_millis(50));
const LONG: Job = Job::lasting(Duration::from_millis(500));

pub struct Tenant {
    pub name: &'static str,
    pub job: Job,
    pub pace: Pace,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// It always has this many tasks submitted.
    Backlog(usize),
    PerSecond(u32),
}

pub static TENANTS: [Tenant; 3] = [
    Tenant { name: "noisy", job: SHORT, pace: Pace::Backlog(2000) },
    Tenant { name: "heavy", job: LONG, pace: Pace::Backlog(50) },
    Tenant { name: "quiet", job: SHORT, pace: Pace::PerSecond(5) },
];

/// The figures of one moment, in the order of [`TENANTS`].
pub struct Frame {
    /// Where the dispatcher serves its web page.
    pub address: SocketAddr,
    pub elapsed: Duration,
    pub with_tds: [Standing; 3],
    pub with_fifo: [Standing; 3],
}

pub struct Standing {
    pub done: usize,
    /// The median, from the submit call to the handler's start. `None` until a task is done.
    pub wait: Option<Duration>,
    /// The percentage of the worker time in use.
    pub share: f64,
}

/// Calls `show` every second until `time` is up or the user interrupts, and returns the summary.
pub async fn run(
    urls: Option<&str>,
    time: Option<Duration>,
    mut show: impl FnMut(&Frame) -> Result<()>,
) -> Result<Frame> {
    let broker = BenchBroker::open(urls).await?;
    broker
        .trial("the demo", async |trial| {
            let (mut tds, mut fifo) =
                tokio::try_join!(Side::open(trial, Way::Sdk), Side::open(trial, Way::Direct))?;
            let address = tds.bench.dispatcher()?.address();
            tokio::try_join!(tds.start_tenants(trial), fifo.start_tenants(trial))?;
            let began = now();
            let mut frame = |covering| Frame {
                address,
                elapsed: now() - began,
                with_tds: tds.standings(covering),
                with_fifo: fifo.standings(covering),
            };
            let mut seconds = interval(Duration::from_secs(1));
            loop {
                tokio::select! {
                    _ = seconds.tick() => {}
                    () = broker.interrupted() => break,
                }
                if time.is_some_and(|time| now() - began >= time) {
                    break;
                }
                show(&frame(RECENT))?;
            }
            Ok(frame(REMEMBERED))
        })
        .await
}

struct Side {
    bench: BenchPool,
    /// In the order of their ends.
    attempts: VecDeque<Attempt>,
    done: [usize; 3],
}

impl Side {
    async fn open(trial: &Trial, way: Way) -> Result<Self> {
        let worker_size = WorkerSize { slots: SLOTS, prefetch: 2 * SLOTS };
        let bench = BenchPool::open(trial, way, worker_size, "").await?;
        bench.warm_up(SHORT, Duration::from_secs(1)).await?;
        Ok(Self { bench, attempts: VecDeque::new(), done: [0; 3] })
    }

    /// Each tenant starts once the backlogs before it are queued, so the quiet one meets a flood.
    async fn start_tenants(&self, trial: &Trial) -> Result<()> {
        for &Tenant { name, job, pace } in &TENANTS {
            let client = self.bench.client.clone();
            match pace {
                Pace::Backlog(tasks) => {
                    let queued = stream::iter(0..tasks).map(|_| client.submit(name, job, 1));
                    for first in queued.buffered(tasks).try_collect::<Vec<_>>().await? {
                        trial.spawn(replace_for_ever(first, client.clone(), name, job));
                    }
                }
                Pace::PerSecond(rate) => trial.spawn(client.trickle(name, job, rate, usize::MAX)),
            }
        }
        Ok(())
    }

    fn standings(&mut self, covering: Duration) -> [Standing; 3] {
        let fresh = self.bench.log.take();
        for (done, tenant) in self.done.iter_mut().zip(&TENANTS) {
            *done += fresh.iter().filter(|attempt| attempt.domain == tenant.name).count();
        }
        self.attempts.extend(fresh);
        let to = now();
        while self.attempts.pop_front_if(|oldest| oldest.end + REMEMBERED < to).is_some() {}

        let from = to.saturating_sub(covering);
        let all: Duration = self.attempts.iter().map(|one| one.time_between(from, to)).sum();
        std::array::from_fn(|index| {
            let own = self.attempts.iter().filter(|one| one.domain == TENANTS[index].name);
            let used: Duration = own.clone().map(|one| one.time_between(from, to)).sum();
            let waits = own.clone().filter(|one| one.end >= from).map(Attempt::wait);
            Standing {
                done: self.done[index],
                // In a FIFO queue a tenant's turns can be far apart.
                wait: percentile(waits, 50).ok().or(own.clone().next_back().map(Attempt::wait)),
                share: percent(used, all),
            }
        })
    }
}

async fn replace_for_ever(first: Pending, client: Client, domain: &str, job: Job) -> Result<()> {
    first.results().await?;
    loop {
        client.call(domain, job, 1).await?;
    }
}
