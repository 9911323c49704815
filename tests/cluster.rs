//! Two dispatchers on a three-node RabbitMQ that loses a node, and then has one cut off.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::FutureExt;
use tds_amqp::Connection;
use tds_client::{Client, Request};
use tds_dev_broker::Cluster;
use tds_worker::Worker;

use crate::support::{System, eventually, poll, within};

const CONFIG: &str = "[pools.echo]\nmax_in_memory = 100\nmax_interruptions = 100";
/// Three nodes that share a busy machine can take minutes to get over a fault.
const PATIENCE: Duration = Duration::from_secs(180);

/// The URLs of all nodes, from this one on.
fn urls_from(system: &System, node: usize) -> String {
    let mut urls = system.vhost.urls();
    urls.rotate_left(node);
    urls.join(",")
}

/// Declares more lanes than the pool will need. A queue whose node is lost while it declares that
/// queue has no other member, and its pool would have to wait for the node.
async fn declare_lanes(urls: &str) {
    let connection = Connection::open(&urls.parse().unwrap(), "lanes").await.unwrap();
    let channel = connection.channel().await.unwrap();
    for number in 0..6 {
        channel.declare(&tds_wire::topology::lane("echo", number)).await.unwrap();
    }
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
        let domain = self.client.domain("acme").unwrap();
        let submit = async || {
            let requests = ids.iter().map(|id| Request::raw("echo", id.clone()).id(id));
            let Err(error) = domain.submit_all_for_stream(requests).await else { return Some(()) };
            // A queue that has no leader may refuse a channel's first message. No other error may come.
            assert!(error.to_string().contains("refused a message"), "{error}");
            None
        };
        within(PATIENCE, "the tasks to be accepted", poll(submit)).await;
    }

    async fn all_answered(&self) {
        let is_done = async || self.open.lock().unwrap().is_empty().then_some(());
        let done = tokio::time::timeout(PATIENCE, poll(is_done)).await;
        assert!(done.is_ok(), "these tasks have no result: {:?}", self.open.lock().unwrap());
    }
}

/// When tasks started.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<Vec<Instant>>>);

impl Starts {
    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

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
    let handle = within(PATIENCE, "a submit to be accepted", poll(submit)).await;
    assert_eq!(within(PATIENCE, "a result", handle.result()).await.unwrap(), "hi");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_task_is_lost_with_the_owners_node_or_when_that_is_cut_off() {
    let cluster = Cluster::start().await.unwrap();
    let system = System::on(&cluster).await;
    declare_lanes(&urls_from(&system, 1)).await;
    // The first dispatcher declares the other queues, so their leaders are on its node too.
    let mut first = system.serve_with(CONFIG, &["--broker", &urls_from(&system, 1)]).await;
    first.takes("echo").await;
    let mut second = system.serve_with(CONFIG, &["--broker", &urls_from(&system, 2)]).await;
    let starts = Starts::default();
    let noted = starts.clone();
    let worker = Worker::new(urls_from(&system, 0)).slots(4).handle_raw("echo", move |input, _| {
        noted.0.lock().unwrap().push(Instant::now());
        tokio::time::sleep(Duration::from_millis(10)).map(|()| Ok(input))
    });
    tokio::spawn(worker.run_until(std::future::pending::<()>()));
    let mut load = Load::start(&urls_from(&system, 0)).await;
    load.submit(10).await;
    load.all_answered().await;

    load.submit(1500).await;
    eventually("a part of them to start", async || starts.count() > 300).await;
    let killed = Instant::now();
    cluster.kill(1).await.unwrap();
    load.submit(100).await;
    load.all_answered().await;
    println!("after the node's loss, work resumed in {:?}", starts.resumed_after(killed));
    // The standby loses its place only if the election costs it its connection or its turn.
    let signs = ["took the pool", "reconnecting", "the pool has stopped"];
    assert!(signs.iter().any(|sign| second.log().contains(sign)));
    cluster.restart(1).await.unwrap();
    cluster.wait_until_whole().await.unwrap();

    // An election can send a dispatcher on to any node, so both start again on node 2.
    for dispatcher in [&mut first, &mut second] {
        dispatcher.terminate().await.success();
        *dispatcher = system.serve_with(CONFIG, &["--broker", &urls_from(&system, 2)]).await;
    }
    // This pool's worker and client are there too, and so are the leaders of their queues, which
    // will go on answering them.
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
    first.wait_for_log("reconnecting to the broker").await;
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
