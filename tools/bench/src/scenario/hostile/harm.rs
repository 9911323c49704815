//! What a hostile domain does, or has done to it.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures::StreamExt;
use tds_client::{Bytes, Request, Status};
use tds_wire::{control::Command, topology};
use tokio::time::{Instant, sleep};

use super::{
    Args,
    bystanders::{BUSY_JOB, LIMITED_BACKLOG_SECS},
    neighbour::{HOSTILE, Neighbour},
};
use crate::{
    load::{ALWAYS_FAILS, Job, Log, Way, WorkerSize},
    trial::PATIENCE,
};

const MAX_TASK_SIZE: usize = 300;
/// With the limited domain, these backlogs take all of a pool's 16 lanes.
const OTHER_LANES: usize = 15;
/// The deadline of tasks that are to expire together leaves time to submit them at this rate.
const PILED_UP_A_SECOND: f64 = 40_000.0;
const DYING_CREW: WorkerSize = WorkerSize { slots: 200, prefetch: 200 };
const LIFE_OF_A_WORKER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Harm {
    /// It submits a flood of tasks
    Tasks,
    /// It cancels each task of a backlog
    Cancels,
    /// It submits a flood of tasks that are too large
    Rejections,
    /// Its whole backlog passes its deadline at once
    Expiries,
    /// Each attempt of its tasks fails
    Retries,
    /// Its workers die again and again
    Deaths,
    /// Its backlog is purged
    Purge,
    /// Its paused backlog shares a lane with the limited domain's
    Lane,
    /// It brings more long tasks than there are slots
    Long,
}

impl Harm {
    fn tasks(self, args: &Args) -> usize {
        args.tasks.unwrap_or(match self {
            Self::Cancels | Self::Retries => 50_000,
            Self::Deaths => 2000,
            Self::Long => 4 * usize::from(args.slots),
            _ => 200_000,
        })
    }

    /// Lines of TOML under the pool's heading.
    pub(super) fn settings(self, args: &Args) -> String {
        match self {
            Self::Rejections => format!("max_task_size = {MAX_TASK_SIZE}"),
            Self::Retries => "retry.delay = '250ms'".to_owned(),
            // On a worker that dies, a bystander's task would be late whatever tds does.
            Self::Deaths => format!("domains.{HOSTILE}.groups = ['{HOSTILE}']"),
            // So small that the limited domain's backlog is in a lane.
            Self::Lane => format!("max_in_memory = {}", args.limit * LIMITED_BACKLOG_SECS / 2),
            _ => String::new(),
        }
    }

    /// Sets the scene. This part is not watched: it is a flood of tasks, which has its own row.
    pub(super) async fn prepare(self, neighbour: &Neighbour<'_>, args: &Args) -> Result<()> {
        let (count, task) = (self.tasks(args), task_of(neighbour, BUSY_JOB));
        match self {
            Self::Purge => neighbour.pile_up(HOSTILE, task, count).await,
            Self::Cancels => {
                neighbour.pile_up(HOSTILE, task, count).await?;
                neighbour.command(Command::Resume).await
            }
            Self::Expiries => {
                let margin = Duration::from_secs_f64(1.0 + count as f64 / PILED_UP_A_SECOND);
                let (deadline, begins) = (SystemTime::now() + margin, Instant::now() + margin);
                neighbour.submit(HOSTILE, task.deadline(deadline), count).await?;
                tokio::time::sleep_until(begins).await;
                Ok(())
            }
            Self::Lane => {
                // A backlog that finds no free lane shares the emptiest: the limited domain's.
                let fuller = 3 * args.limit * LIMITED_BACKLOG_SECS;
                for other in 0..OTHER_LANES {
                    neighbour.pile_up(&format!("paused-{other}"), task.clone(), fuller).await?;
                }
                neighbour.pile_up(HOSTILE, task, count).await
            }
            _ => Ok(()),
        }
    }

    /// Returns when the harm is over.
    pub(super) async fn inflict(self, neighbour: &Neighbour<'_>, args: &Args) -> Result<()> {
        let count = self.tasks(args);
        let submit = async |job| neighbour.submit(HOSTILE, task_of(neighbour, job), count).await;
        let all_end = async |status| neighbour.results(count, &[status]).await;
        let rest_end = async |status| neighbour.results(count, &[Status::Completed, status]).await;
        match self {
            Self::Tasks => submit(BUSY_JOB).await,
            Self::Long => submit(Job::lasting(args.time)).await,
            Self::Cancels => {
                tokio::try_join!(neighbour.cancel_each(count), rest_end(Status::Cancelled))
                    .map(drop)
            }
            Self::Rejections => {
                let too_large = Job { bytes: MAX_TASK_SIZE + 1, ..Job::NO_OP };
                tokio::try_join!(submit(too_large), all_end(Status::Rejected)).map(drop)
            }
            Self::Expiries => rest_end(Status::Expired).await,
            Self::Retries => {
                let failing = neighbour.submit(HOSTILE, neighbour.task(ALWAYS_FAILS), count);
                tokio::try_join!(failing, all_end(Status::Failed)).map(drop)
            }
            Self::Deaths => {
                submit(Job::NO_OP).await?;
                kill_workers(neighbour, args.time).await
            }
            Self::Purge => {
                let purge = neighbour.command(Command::Purge);
                tokio::try_join!(purge, all_end(Status::Cancelled)).map(drop)
            }
            Self::Lane => {
                // The limited domain first uses up what it has ahead of the paused backlog.
                sleep(Duration::from_secs(LIMITED_BACKLOG_SECS as u64) + args.time).await;
                Ok(())
            }
        }
    }

    /// Lets the hostile domain's remaining tasks end, so that a lost one is noticed.
    pub(super) async fn wind_up(self, neighbour: &Neighbour<'_>, args: &Args) -> Result<()> {
        let count = self.tasks(args);
        match self {
            Self::Tasks | Self::Long => neighbour.results(count, &[Status::Completed]).await,
            Self::Lane => {
                neighbour.command(Command::Resume).await?;
                neighbour.results(count, &[Status::Completed]).await
            }
            Self::Deaths => {
                let (trial, pool) = (neighbour.trial, &neighbour.pool);
                DYING_CREW.start_plain(trial, Way::Plain, pool, HOSTILE, &Log::default()).await?;
                neighbour.results(count, &[Status::Completed, Status::Failed]).await
            }
            _ => Ok(()),
        }
    }
}

fn task_of(neighbour: &Neighbour<'_>, job: Job) -> Request<Bytes> {
    neighbour.task(job.input(HOSTILE).1)
}

/// One plain worker after another takes what it can get, and dies with it.
async fn kill_workers(neighbour: &Neighbour<'_>, time: Duration) -> Result<()> {
    let [queue, packs] = topology::worker_queues(&neighbour.pool, HOSTILE).map(|it| it.name);
    neighbour.trial.remove_afterwards(queue.clone());
    neighbour.trial.remove_afterwards(packs);
    let (began, mut interrupted) = (Instant::now(), 0);
    while interrupted == 0 || began.elapsed() < time {
        anyhow::ensure!(began.elapsed() < PATIENCE, "no dying worker was given a task");
        let connection = neighbour.trial.connect("dying worker").await?;
        let deliveries = connection.channel().await?.consume(&queue, DYING_CREW.prefetch).await?;
        interrupted += deliveries.take_until(sleep(LIFE_OF_A_WORKER)).count().await;
        connection.close().await;
    }
    Ok(())
}
