//! The two SDKs, with a real dispatcher between them.

mod cancel_command;
mod client;
mod compressed;
mod domains;
mod examples;
mod handlers;
mod mixed;
mod outages;
mod pull;
mod replies;
mod stream;
mod terms;
mod unique;
mod worker;

use serde::{Deserialize, Serialize};
use tds_client::{Bytes, Client, Domain, Finished, Handle, Request, Task};
use tds_worker::{Context, Failure, Worker};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::support::{System, within_deadline};

const FAST_RETRY: &str = "[defaults]\nretry = { count = 1, backoff = 'fixed', delay = '10ms' }\n";

#[derive(Serialize, Deserialize)]
struct Double(u64);

impl Task for Double {
    const POOL: &str = "maths";
    const TYPE: Option<&str> = Some("double");
    type Output = u64;
}

fn doubler(url: &str) -> Worker {
    Worker::new(url).handle(async |Double(number), _| Ok(2 * number))
}

async fn acme(system: &System) -> Domain {
    Client::connect(system.url(), "web").await.unwrap().domain("acme").unwrap()
}

async fn output<O>(handle: Handle<O>) -> O {
    within_deadline("an output", handle.result()).await.unwrap()
}

async fn finished<O>(handle: Handle<O>) -> Finished {
    within_deadline("a result", handle.finished()).await.unwrap()
}

/// A worker that runs until it is drained, or the test ends.
struct Running {
    stop: CancellationToken,
    ended: JoinHandle<Result<(), tds_worker::Error>>,
}

impl Running {
    fn start(worker: Worker) -> Self {
        let stop = CancellationToken::new();
        Self { ended: tokio::spawn(worker.run_until(stop.clone().cancelled_owned())), stop }
    }

    async fn drain(self) {
        self.stop.cancel();
        within_deadline("the drain", self.ended).await.unwrap().unwrap();
    }
}

/// An attempt that runs until the test answers it.
struct Step {
    input: Bytes,
    cx: Context,
    answer: oneshot::Sender<Result<&'static str, Failure>>,
}

impl Step {
    fn complete(self, output: &'static str) {
        self.answer.send(Ok(output)).unwrap();
    }

    /// Waits until the handler has been told to stop, and then dropped.
    async fn stopped(mut self) {
        within_deadline("the cancellation", self.cx.cancelled()).await;
        within_deadline("the handler to be dropped", self.answer.closed()).await;
    }
}

/// The attempts of a worker that the test steps by hand.
struct Steps(mpsc::UnboundedReceiver<Step>);

impl Steps {
    fn start(mut worker: Worker, pools: &[&str]) -> (Running, Self) {
        let (started, steps) = mpsc::unbounded_channel();
        for pool in pools {
            let started = started.clone();
            worker = worker.handle_raw(pool, move |input, cx| {
                let (answer, answered) = oneshot::channel();
                let _ = started.send(Step { input, cx, answer });
                async { answered.await? }
            });
        }
        (Running::start(worker), Self(steps))
    }

    async fn next(&mut self) -> Step {
        within_deadline("an attempt", self.0.recv()).await.unwrap()
    }
}

fn job(input: &'static str) -> Request<Bytes> {
    Request::raw("jobs", input)
}
