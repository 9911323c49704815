//! Tasks that take a given time, and a record of when workers of any kind ran them.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tds_worker::Worker;
use tokio_util::task::AbortOnDropHandle;

use super::{Dispatcher, Metrics, Outcome, PlainWorker, RunningWorker, System, Task, eventually};

/// Tasks for the workers of a [`Starts`], each of which takes `millis`.
pub(crate) fn naps(key: &str, count: usize, millis: u64) -> Vec<Task> {
    (0..count).map(|_| Task::new(key, millis.to_string())).collect()
}

/// Waits until the dispatcher has put exactly `count` tasks in backlogs since it started.
pub(crate) async fn arrived(dispatcher: &Dispatcher, count: u32) {
    Metrics::reach(&[dispatcher], &[("tds_arrived_total", count)]).await;
}

#[derive(Clone, Debug)]
pub(crate) struct Start {
    pub(crate) id: String,
    pub(crate) domain: String,
    pub(crate) at: Instant,
    pub(crate) ended: Option<Instant>,
}

/// Every start by the workers that were made from it, in order.
#[derive(Clone, Default)]
pub(crate) struct Starts(Arc<Mutex<Vec<Start>>>);

impl Starts {
    /// Sets a plain worker going. It reports no run time.
    pub(crate) fn plain(&self, worker: PlainWorker) -> RunningWorker {
        let starts = self.clone();
        worker.run(move |attempt| {
            let starts = starts.clone();
            async move {
                starts.nap(&attempt.id, &attempt.domain, &attempt.body).await;
                Outcome::completed("plain")
            }
        })
    }

    /// Runs an SDK worker until the handle is dropped.
    pub(crate) fn sdk(
        &self,
        system: &System,
        pool: &str,
        group: &str,
        slots: usize,
    ) -> AbortOnDropHandle<()> {
        let starts = self.clone();
        let worker = Worker::new(system.url()).group(group).slots(slots);
        let worker = worker.handle_raw(pool, move |input, cx| {
            let starts = starts.clone();
            async move {
                starts.nap(cx.id(), cx.domain(), &input).await;
                Ok(b"sdk".to_vec())
            }
        });
        let run = async { worker.run_until(std::future::pending::<()>()).await.unwrap() };
        AbortOnDropHandle::new(tokio::spawn(run))
    }

    /// `body` is a number of milliseconds, which may be padded with spaces.
    pub(crate) async fn nap(&self, id: &str, domain: &str, body: &[u8]) {
        let millis = str::from_utf8(body).unwrap().trim().parse().unwrap();
        let place = {
            let mut starts = self.0.lock().unwrap();
            let (id, domain) = (id.to_owned(), domain.to_owned());
            starts.push(Start { id, domain, at: Instant::now(), ended: None });
            starts.len() - 1
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
        self.0.lock().unwrap()[place].ended = Some(Instant::now());
    }

    pub(crate) fn all(&self) -> Vec<Start> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(crate) fn of(&self, domain: &str) -> Vec<Start> {
        self.all().into_iter().filter(|start| start.domain == domain).collect()
    }

    pub(crate) fn ids(&self) -> Vec<String> {
        self.all().into_iter().map(|start| start.id).collect()
    }

    /// How many tasks started before this one.
    pub(crate) fn place_of(&self, id: &str) -> usize {
        self.ids().iter().position(|started| started == id).expect("the task has not started")
    }

    /// Waits for at least `count` starts.
    pub(crate) async fn reach(&self, count: usize) {
        eventually(&format!("{count} starts"), async || self.count() >= count).await;
    }
}

/// The most of these that ran at one moment.
pub(crate) fn most_at_once(starts: &[Start]) -> usize {
    let running_at = |moment| {
        let runs = |start: &&Start| start.at <= moment && start.ended.is_none_or(|it| it > moment);
        starts.iter().filter(runs).count()
    };
    starts.iter().map(|start| running_at(start.at)).max().unwrap_or(0)
}
