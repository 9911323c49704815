//! The client and the worker of a trial.

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use tds_client::{Client, Task};
use tds_wire::{Name, topology::Queue};
use tds_worker::Worker;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Shape,
    task::{CountBytes, Counted},
};
use crate::{
    load::{PlainClient, Way, WorkerSize, prose},
    trial::{Progress, Trial},
};

/// A plain worker with this prefetch never waits for the broker.
const DEEP_PREFETCH: u16 = 2000;
/// Each task's text begins somewhere in this much prose.
const TEXT_STARTS: usize = 4 << 20;
const RATE: &str = "tasks a second: ";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Role {
    Client,
    Worker,
}

impl Role {
    pub(super) async fn run(self, trial: &Trial, shape: Shape) -> Result<()> {
        match self {
            Self::Client => {
                let rate = submit(trial, shape).await?;
                Ok(writeln!(std::io::stdout(), "{RATE}{rate}")?)
            }
            Self::Worker => work(trial, shape).await,
        }
    }
}

/// The figure in a client's output.
pub(super) fn printed_rate(output: &str) -> Option<f64> {
    output.lines().find_map(|line| line.strip_prefix(RATE)?.parse().ok())
}

async fn work(trial: &Trial, Shape { way, slots, run_time, .. }: Shape) -> Result<()> {
    if way == Way::Sdk {
        let handler = move |task: CountBytes, _| async move { Ok(task.run(run_time).await) };
        return Ok(Worker::new(trial.urls()).slots(slots.into()).handle(handler).run().await?);
    }
    let handler = move |input: bytes::Bytes| async move {
        let task: CountBytes = serde_json::from_slice(&input)?;
        Ok(serde_json::to_vec(&task.run(run_time).await)?.into())
    };
    let size = WorkerSize { slots, prefetch: DEEP_PREFETCH.max(2 * slots) };
    size.start_plain_with(trial, way, CountBytes::POOL, &Name::shared_group(), handler).await?;
    std::future::pending().await
}

enum Submitter {
    Sdk(Client),
    Amqp(Box<PlainClient>, Way),
}

/// What the callers have in common.
struct Callers {
    submitter: Submitter,
    domains: Vec<String>,
    text: String,
    input_bytes: usize,
    submitted: AtomicU64,
    answered: AtomicU64,
    progress: Arc<Progress>,
    is_over: AtomicBool,
}

impl Callers {
    async fn call(&self) -> Result<()> {
        let serial = self.submitted.fetch_add(1, Relaxed);
        // Neighbours in the order of the calls get domains and texts that lie far apart.
        let scattered = (serial.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        let domain = &self.domains[scattered % self.domains.len()];
        let text = self.text[scattered % TEXT_STARTS..][..self.input_bytes].to_owned();
        let task = CountBytes { serial, text };
        self.progress.expect(1);
        let output: Counted = match &self.submitter {
            Submitter::Sdk(client) => client.domain(domain)?.submit(&task).await?.result().await?,
            Submitter::Amqp(client, way) => {
                let (exchange, key) = way.address(domain, CountBytes::POOL);
                let body = serde_json::to_vec(&task)?.into();
                serde_json::from_slice(&client.request(exchange, &key, serial, body).await?.await?)?
            }
        };
        ensure!(output == task.answer(), "a task got another one's result");
        self.progress.arrive();
        self.answered.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn keep_calling(self: Arc<Self>) -> Result<()> {
        while !self.is_over.load(Relaxed) {
            self.call().await?;
        }
        Ok(())
    }
}

/// Returns the results a second.
async fn submit(trial: &Trial, shape: Shape) -> Result<f64> {
    if shape.way == Way::Direct {
        // The worker may not have declared it yet.
        trial
            .connect("queue")
            .await?
            .channel()
            .await?
            .declare(&Queue::quorum(CountBytes::POOL))
            .await?;
    }
    let submitter = match shape.way {
        Way::Sdk => Submitter::Sdk(Client::connect(trial.urls(), &trial.name("client")).await?),
        way => Submitter::Amqp(PlainClient::connect(trial).await?.into(), way),
    };
    let callers = Arc::new(Callers {
        submitter,
        domains: (0..shape.domains).map(|number| format!("tenant-{number}")).collect(),
        text: prose(TEXT_STARTS + shape.input_bytes),
        input_bytes: shape.input_bytes,
        submitted: 0.into(),
        answered: 0.into(),
        progress: trial.progress(),
        is_over: false.into(),
    });
    callers.call().await?;
    let mut running: JoinSet<_> =
        (0..shape.callers).map(|_| callers.clone().keep_calling()).collect();
    sleep(shape.warm_up).await;
    let (began, before) = (Instant::now(), callers.answered.load(Relaxed));
    sleep(shape.time).await;
    let (time, after) = (began.elapsed(), callers.answered.load(Relaxed));
    callers.is_over.store(true, Relaxed);
    while let Some(caller) = running.join_next().await {
        caller??;
    }
    if let Submitter::Sdk(client) = &callers.submitter {
        client.close().await;
    }
    Ok((after - before) as f64 / time.as_secs_f64())
}
