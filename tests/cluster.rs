//! Two dispatchers on a three-node RabbitMQ that loses a node, and then has one cut off.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::FutureExt;
use tds_client::{Client, Request};
use tds_dev_broker::Cluster;
use tds_worker::Worker;

use crate::support::{Dispatcher, System, eventually_some, within_deadline};

const CONFIG: &str = "[pools.echo]\nmax_in_memory = 100\nmax_interruptions = 100";
const PATIENCE: Duration = Duration::from_secs(180);

/// The URLs of all nodes, from this one on.
fn urls_from(system: &System, node: usize) -> String {
    let mut urls = system.vhost.urls();
    urls.rotate_left(node);
    urls.join(",")
}

/// Submits numbered tasks, and keeps the numbers that have had no result yet.
struct Load {
    client: Client,
    open: Arc<Mutex<BTreeSet<String>>>,
    next: usize,
}

impl Load {
    async fn start(urls: &str) -> Self {
        let client = Client::builder(urls, "web").timeout(PATIENCE).connect().await.unwrap();
        let (mut results, open) =
            (client.results().await.unwrap(), Arc::<Mutex<BTreeSet<String>>>::default());
        let answered = open.clone();
        tokio::spawn(async move {
            loop {
                let result = results.next().await.unwrap().ack();
                assert_eq!(
                    (result.status_word(), result.body().as_ref()),
                    ("completed", result.id().as_bytes())
                );
                answered.lock().unwrap().remove(&result.id());
            }
        });
        Self { client, open, next: 0 }
    }

    async fn submit(&mut self, count: usize) {
        let ids: Vec<String> =
            (self.next..self.next + count).map(|number| number.to_string()).collect();
        self.next += count;
        self.open.lock().unwrap().extend(ids.clone());
        let requests = ids.into_iter().map(|id| Request::raw("echo", id.clone()).id(id));
        self.client.domain("acme").unwrap().submit_all_for_stream(requests).await.unwrap();
    }

    async fn all_answered(&self) {
        let began = Instant::now();
        while let Some(first) = { self.open.lock().unwrap().first().cloned() } {
            assert!(began.elapsed() < PATIENCE, "task {first} and others have no result");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// When tasks started.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<Vec<Instant>>>);

impl Starts {
    /// The time from the fault to the end of the last pause of over a second.
    fn resumed_after(&self, fault: Instant) -> Duration {
        let starts = self.0.lock().unwrap();
        let pause = starts.windows(2).rfind(|pair| pair[1] - pair[0] > Duration::from_secs(1));
        pause.map_or(Duration::ZERO, |pair| pair[1] - fault)
    }
}

/// Submits until the broker accepts a task, and awaits its result.
async fn round_trip(client: &Client) {
    let submit =
        async || client.domain("acme").unwrap().submit(Request::raw("stranded", "hi")).await.ok();
    let handle = eventually_some("a submit to be accepted", submit).await;
    assert_eq!(tokio::time::timeout(PATIENCE, handle.result()).await.unwrap().unwrap(), "hi");
}

async fn took_the_pool(dispatcher: &Dispatcher) -> usize {
    let times =
        || Some(dispatcher.log().matches("took the pool").count()).filter(|&times| times > 0);
    eventually_some("the dispatcher to take the pool", async || times()).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_task_is_lost_with_the_owners_node_or_when_that_is_cut_off() {
    let cluster = Cluster::start("").await.unwrap();
    let system = System::on(&cluster).await;
    // The first dispatcher declares the queues, so their leaders are on its node too.
    let first = system.serve_with(CONFIG, &["--broker", &urls_from(&system, 1)]).await;
    took_the_pool(&first).await;
    let second = system.serve_with(CONFIG, &["--broker", &urls_from(&system, 2)]).await;
    let starts = Starts::default();
    let noted = starts.clone();
    let worker = Worker::new(urls_from(&system, 0)).slots(4).handle_raw("echo", move |input, _| {
        noted.0.lock().unwrap().push(Instant::now());
        tokio::time::sleep(Duration::from_millis(10)).map(|()| Ok(input))
    });
    tokio::spawn(worker.run_until(std::future::pending::<()>()));
    let mut load = within_deadline("the client", Load::start(&urls_from(&system, 0))).await;
    load.submit(10).await;
    load.all_answered().await;

    load.submit(1500).await;
    let killed = Instant::now();
    cluster.kill(1).await.unwrap();
    load.submit(100).await;
    load.all_answered().await;
    println!("after the node's loss, work resumed in {:?}", starts.resumed_after(killed));
    took_the_pool(&second).await;
    cluster.restart(1).await.unwrap();
    cluster.wait_until_whole().await.unwrap();

    // Both dispatchers are on node 2 now. So are this pool's worker and client, and so the leaders
    // of their queues, which will go on answering them.
    let worker = Worker::new(urls_from(&system, 2)).handle_raw("stranded", async |it, _| Ok(it));
    tokio::spawn(worker.run_until(std::future::pending::<()>()));
    let stranded =
        Client::builder(urls_from(&system, 2), "stranded").timeout(Duration::from_secs(5));
    let stranded = stranded.connect().await.unwrap();
    round_trip(&stranded).await;

    load.submit(1500).await;
    cluster.partition(2).await.unwrap();
    let cut = Instant::now();
    load.submit(100).await;
    load.all_answered().await;
    println!("after the partition, work resumed in {:?}", starts.resumed_after(cut));
    first.wait_for_log_times("reconnecting to the broker", 2).await;
    second.wait_for_log("reconnecting to the broker").await;
    round_trip(&stranded).await;
    println!("the node's own worker and client had moved after {:?}", cut.elapsed());

    // What the node believed while it was alone must do no harm when it is back.
    load.submit(1500).await;
    cluster.heal().await.unwrap();
    cluster.wait_until_whole().await.unwrap();
    load.submit(100).await;
    load.all_answered().await;
}
