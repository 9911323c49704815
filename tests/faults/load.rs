//! A steady stream of tasks through both SDKs, with a ledger of what became of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tds_client::{Client, Request};
use tds_worker::{Failure, Worker};
use tokio::{task::JoinSet, time::sleep};

use crate::support::{Outcome, PlainWorker, RunningWorker, eventually};

const PAUSE: Duration = Duration::from_millis(50);
const RUN_TIME: Duration = Duration::from_millis(60);
/// Long enough to pass a delay tier and the inbox.
const DELAY: Duration = Duration::from_millis(400);
/// Among this many tasks in a row, one is delayed and one fails.
const CYCLE: u64 = 5;

/// A task's number is its id and its body.
#[derive(Default)]
struct Ledger {
    submitted: u64,
    unanswered: BTreeSet<u64>,
    starts: BTreeMap<u64, u32>,
    results: BTreeMap<u64, u32>,
    is_closed: bool,
}

/// It has a client of the pool's name, and runs until it is dropped.
pub(super) struct Load {
    pool: String,
    ledger: Arc<Mutex<Ledger>>,
    submitter: JoinSet<()>,
    others: JoinSet<()>,
    _plain_worker: Option<RunningWorker>,
}

fn is_delayed(number: u64) -> bool {
    number % CYCLE == 1
}

fn fails(number: u64) -> bool {
    number % CYCLE == 3
}

impl Load {
    /// With an SDK worker. Returns once tasks flow.
    pub(super) async fn start(urls: &str, pool: &str) -> Self {
        let mut load = Self::without_worker(urls, pool).await;
        let ledger = load.ledger.clone();
        let worker = Worker::new(urls).slots(4).handle_raw(pool, move |input, _| {
            let ledger = ledger.clone();
            async move { work(&ledger, &input).await.map(|()| input).map_err(Failure::permanent) }
        });
        load.others.spawn(async { worker.run_until(std::future::pending::<()>()).await.unwrap() });
        load.flows().await;
        load
    }

    pub(super) async fn with_plain_worker(url: &str, pool: &str) -> Self {
        let mut load = Self::without_worker(url, pool).await;
        let worker = PlainWorker::connect(url, &format!("tds.work.{pool}.shared"), 4).await;
        let ledger = load.ledger.clone();
        load._plain_worker = Some(worker.run(move |attempt| {
            let ledger = ledger.clone();
            async move {
                let worked = work(&ledger, &attempt.body).await;
                worked.map_or_else(Outcome::failed, |()| Outcome::completed(attempt.body.clone()))
            }
        }));
        load.flows().await;
        load
    }

    async fn without_worker(urls: &str, pool: &str) -> Self {
        let client = Client::connect(urls, pool).await.unwrap();
        let (mut results, ledger) =
            (client.results().await.unwrap(), Arc::<Mutex<Ledger>>::default());
        let (mut submitter, mut others) = (JoinSet::new(), JoinSet::new());
        submitter.spawn(keep_submitting(client, pool.to_owned(), ledger.clone()));
        let book = ledger.clone();
        others.spawn(async move {
            loop {
                let result = results.next().await.unwrap().ack();
                let number = result.id().parse().unwrap();
                assert_eq!(
                    result.status_word(),
                    if fails(number) { "failed" } else { "completed" }
                );
                let mut ledger = book.lock().unwrap();
                ledger.unanswered.remove(&number);
                *ledger.results.entry(number).or_default() += 1;
            }
        });
        Self { pool: pool.to_owned(), ledger, submitter, others, _plain_worker: None }
    }

    /// Waits until a task of each kind that is submitted from now on has its result.
    pub(super) async fn flows(&mut self) {
        let from = self.ledger().submitted;
        eventually(&format!("tasks to flow through {}", self.pool), async || {
            let ledger = self.ledger();
            let kinds: BTreeSet<_> =
                ledger.results.range(from..).map(|(it, _)| it % CYCLE).collect();
            kinds.len() as u64 == CYCLE
        })
        .await;
    }

    /// Stops expecting the tasks so far, because some were in a queue that was deleted.
    pub(super) fn write_off(&mut self) {
        self.ledger().unanswered.clear();
    }

    /// Stops submitting, and waits for the result of every confirmed task.
    /// Returns those that started twice or gave two results.
    pub(super) async fn finish(mut self) -> Vec<u64> {
        self.flows().await;
        self.ledger().is_closed = true;
        self.submitter.join_next().await.unwrap().unwrap();
        let mut told = BTreeSet::new();
        eventually(&format!("a result for every confirmed task of {}", self.pool), async || {
            let unanswered = self.ledger().unanswered.clone();
            if unanswered != told {
                println!("{} lacks {unanswered:?}", self.pool);
                told = unanswered;
            }
            told.is_empty()
        })
        .await;
        let ledger = self.ledger();
        let counts = ledger.starts.iter().chain(&ledger.results);
        counts.filter(|&(_, &count)| count > 1).map(|(&number, _)| number).collect()
    }

    fn ledger(&mut self) -> MutexGuard<'_, Ledger> {
        let ended = self.others.try_join_next();
        assert!(ended.is_none(), "the worker or the reader of {} ended: {ended:?}", self.pool);
        self.ledger.lock().unwrap()
    }
}

async fn keep_submitting(client: Client, pool: String, ledger: Arc<Mutex<Ledger>>) {
    let domain = client.domain("acme").unwrap();
    for number in (0..).take_while(|_| !ledger.lock().unwrap().is_closed) {
        ledger.lock().unwrap().submitted = number + 1;
        let task = Request::raw(&pool, format!("{number}")).id(format!("{number}"));
        let task = if is_delayed(number) { task.delay(DELAY) } else { task };
        if domain.submit_for_stream(task).await.is_ok() {
            let mut ledger = ledger.lock().unwrap();
            if !ledger.results.contains_key(&number) {
                ledger.unanswered.insert(number);
            }
        }
        sleep(PAUSE).await;
    }
}

async fn work(ledger: &Mutex<Ledger>, input: &[u8]) -> Result<(), &'static str> {
    let number = str::from_utf8(input).unwrap().parse().unwrap();
    *ledger.lock().unwrap().starts.entry(number).or_default() += 1;
    sleep(RUN_TIME).await;
    if fails(number) { Err("meant to fail") } else { Ok(()) }
}
