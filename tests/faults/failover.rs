//! Several dispatchers, several broker URLs, and the loss of one of them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use tds_amqp::Connection;
use tds_client::{Client, Handle, Request};
use tds_dev_broker::{Port, Proxy};
use tds_wire::BrokerUrls;

use super::load::Load;
use crate::support::{
    Dispatcher, Metrics, Outcome, Signal, System, Task, eventually, within_deadline,
};

/// The broker and its clients give up on a silent connection after two or three heartbeats.
fn impatient(url: &str) -> String {
    format!("{url}?heartbeat=2")
}

async fn pools_of(dispatcher: &Dispatcher) -> usize {
    Metrics::of([dispatcher]).await.values("tds_memory_tasks").len()
}

async fn comes_to_own(dispatcher: &Dispatcher, pools: usize) {
    let what = format!("a dispatcher to own {pools} pools");
    eventually(&what, async || pools_of(dispatcher).await == pools).await;
}

#[tokio::test]
async fn pools_spread_over_dispatchers_and_a_rolling_restart_repeats_nothing() {
    let system = System::new().await;
    let mut dispatchers = vec![system.serve("").await];
    let (sdk, plain) =
        tokio::join!(Load::start(system.url(), "a"), Load::with_plain_worker(system.url(), "b"));
    dispatchers.push(system.serve("").await);
    for dispatcher in &dispatchers {
        comes_to_own(dispatcher, 1).await;
    }

    let mut loads = [sdk, plain];
    for dispatcher in &mut dispatchers {
        dispatcher.terminate().await.success();
        join_all(loads.iter_mut().map(Load::flows)).await;
        dispatcher.restart().await;
    }
    assert_eq!(join_all(loads.map(Load::finish)).await, [[0; 0]; 2]);
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_owner_and_nothing_is_lost() {
    let system = System::new().await;
    let mut owner = system.serve("").await;
    let load = Load::start(system.url(), "work").await;
    let standby = system.serve("").await;
    assert_eq!((pools_of(&owner).await, pools_of(&standby).await), (1, 0));

    owner.kill().await;
    load.finish().await;
    assert_eq!(pools_of(&standby).await, 1);
}

#[tokio::test]
async fn a_stopped_owner_is_replaced_and_dispatches_nothing_when_it_wakes() {
    let system = System::new().await;
    let url = impatient(system.url());
    let owner = system.serve_with(RATE_LIMITED, &["--broker", &url]).await;
    let fault = |owner: &mut Dispatcher, is_on| {
        owner.signal(if is_on { Signal::SIGSTOP } else { Signal::SIGCONT });
    };
    is_deposed_by(fault, owner, &system).await;
}

#[tokio::test]
async fn an_owner_behind_a_silent_partition_is_replaced_and_dispatches_nothing_after_it() {
    let system = System::new().await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let owner = system.serve_with(RATE_LIMITED, &["--broker", &impatient(proxy.url())]).await;
    let fault = |_: &mut Dispatcher, is_on| if is_on { proxy.silence() } else { proxy.resume() };
    is_deposed_by(fault, owner, &system).await;
}

/// Only the lease stops this owner: it can still read new tasks and forward them.
#[tokio::test]
async fn an_owner_that_has_lost_its_journal_unawares_forwards_nothing() {
    const TASKS: usize = 20;
    let system = System::new().await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let unaware = format!("{}?heartbeat=600", proxy.url());
    let owner = system.serve_with("[pools.work]", &["--broker", &unaware]).await;
    comes_to_own(&owner, 1).await;
    let standby = system.serve("[pools.work]").await;
    let starts = Arc::new(Mutex::new(Vec::new()));
    let noted = starts.clone();
    let _worker = system.worker("work", 20).await.run(move |attempt| {
        noted.lock().unwrap().push(attempt.id);
        async { Outcome::completed("") }
    });
    let mut client = system.client("web").await;
    let tasks = |count| (0..count).map(|_| Task::new("acme.work.default", ""));
    client.submit_many(tasks(1)).await;
    client.result().await;

    // A dispatcher reads its journals on the first of its connections.
    proxy.close_first_at_broker();
    comes_to_own(&standby, 1).await;
    // A successor forwards nothing until the last owner's lease has run out.
    eventually("the standby to forward a task", async || {
        client.submit_many(tasks(1)).await;
        Metrics::of([&standby]).await.sum("tds_dispatched_total") > Some(0.0)
    })
    .await;
    let submitted = client.submit_many(tasks(TASKS)).await;
    for id in &submitted {
        client.result_of(id).await;
    }
    let starts = starts.lock().unwrap();
    assert_eq!(starts.iter().filter(|id| submitted.contains(id)).count(), TASKS, "{starts:?}");
}

/// Only a debug build can be made to panic.
#[cfg(debug_assertions)]
#[tokio::test]
async fn a_pool_that_has_panicked_starts_again_and_loses_nothing() {
    let system = System::new().await;
    let mut serve = system.command(&["serve"]);
    serve.env("TDS_TEST_PANIC_ON_PAUSE", "1");
    let mut dispatcher = Dispatcher::spawn(serve, "");
    dispatcher.ready().await;
    let (load, bystander) =
        tokio::join!(Load::start(system.url(), "work"), Load::start(system.url(), "other"));

    let mut pause = system.spawn(&["pause", "work"]);
    dispatcher.wait_for_log("panicked").await;
    pause.kill_if_running().await;
    dispatcher.wait_for_log_times("took the pool pool=work", 2).await;
    load.finish().await;
    assert_eq!(bystander.finish().await, [0; 0]);
}

/// The owner is left with tasks in memory that it needs no message to dispatch.
const RATE_LIMITED: &str = "[pools.work]\nrate_limit = \"4/s\"";

async fn is_deposed_by(
    fault: impl Fn(&mut Dispatcher, bool),
    mut owner: Dispatcher,
    system: &System,
) {
    comes_to_own(&owner, 1).await;
    let standby = system.serve(RATE_LIMITED).await;
    let domain = Client::connect(system.url(), "web").await.unwrap().domain("acme").unwrap();
    let submit = async || domain.submit(Request::raw("work", "")).await.unwrap();
    let mut handles = join_all((0..12).map(|_| submit())).await;
    Metrics::reach(&[&owner], &[("tds_arrived_total", 12)]).await;
    // A crash may repeat the tasks of its last second.
    let waited = async || Metrics::of([&owner]).await.sum("tds_oldest_waiting_seconds");
    eventually("the tasks to be 3 s old", async || waited().await > Some(3.0)).await;

    fault(&mut owner, true);
    comes_to_own(&standby, 1).await;
    let mut worker = system.worker("work", 20).await;
    let mut attempts = vec![worker.next().await];
    fault(&mut owner, false);
    owner.wait_for_log("connected again").await;
    owner.ready().await;

    handles.push(submit().await);
    while attempts.len() < handles.len() {
        attempts.push(worker.next().await);
    }
    let started = BTreeSet::from_iter(attempts.iter().map(|attempt| attempt.id.clone()));
    assert_eq!(started, handles.iter().map(Handle::id).collect());
    join_all(attempts.iter().map(|attempt| attempt.complete(""))).await;
    for handle in handles {
        within_deadline("a result", handle.result()).await.unwrap();
    }
    assert_eq!(pools_of(&owner).await, 0);
}

#[tokio::test]
async fn a_silent_broker_fails_readiness_and_work_resumes_with_no_restart() {
    let system = System::new().await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let url = impatient(proxy.url());
    let mut dispatcher = system.serve_with("", &["--broker", &url]).await;
    let load = Load::start(&url, "work").await;

    proxy.silence();
    eventually("readiness to fail", async || !dispatcher.is_ready().await).await;
    assert_eq!(dispatcher.get("/healthz").await.status, 200);
    proxy.resume();
    dispatcher.ready().await;
    load.finish().await;
}

#[tokio::test]
async fn the_dispatcher_the_commands_and_both_sdks_move_along_a_list_of_urls() {
    let system = System::new().await;
    let nobody = Port::reserve().unwrap();
    let nodes = two_nodes(&system).await;
    let urls = format!("amqp://{},{},{}", nobody.address(), nodes[0].url(), nodes[1].url());
    let _dispatcher = system.serve_with("", &["--broker", &urls]).await;
    let load = Load::start(&urls, "work").await;

    nodes[0].refuse();
    load.finish().await;
    assert!(system.run(&["status", "--broker", &urls]).await.success().contains("work"));
}

#[tokio::test]
async fn a_node_that_reports_no_consumer_of_a_queue_is_passed_over() {
    let system = System::new().await;
    system.amqp().await.declare("deserted", &[]).await;
    let nodes = two_nodes(&system).await;
    let urls = BrokerUrls::from_list(&[nodes[0].url(), nodes[1].url()]).unwrap();
    let first = Connection::open(&urls, "first").await.unwrap();
    within_deadline("a verdict", first.cut_off("deserted", Duration::from_secs(1))).await;

    let second = Connection::open(&urls, "second").await.unwrap();
    nodes[1].cut();
    eventually("the second connection to end", async || !second.is_open()).await;
    assert!(first.is_open());
}

async fn two_nodes(system: &System) -> [Proxy; 2] {
    [Proxy::start(system.url()).await.unwrap(), Proxy::start(system.url()).await.unwrap()]
}
