//! Queues that confirm nothing, as when they have lost their majority.

use std::collections::BTreeSet;

use lapin::BasicProperties;
use tds_dev_broker::{Options, PrivateBroker};

use crate::support::{Dispatcher, PlainClient, System, Task, eventually, eventually_some, text};

/// Applies `sys:suspend` or `sys:resume` to the queues whose names start so.
async fn control(broker: &mut PrivateBroker, verb: &str, prefix: &str) {
    let program = format!(
        "[sys:{verb}(amqqueue:get_pid(Q)) || Q <- rabbit_amqqueue:list(), \
         {{resource, _, _, <<\"{prefix}\", _/binary>>}} <- [amqqueue:get_name(Q)]]."
    );
    assert!(broker.ctl(&["eval", &program]).await.unwrap().contains("ok"));
}

async fn round_trip(client: &mut PlainClient, pool: &str) {
    let id = client.submit(Task::new(&format!("other.{pool}.default"), "")).await;
    assert_eq!(client.result_of(&id).await.status, "completed");
}

fn assert_taken_once(dispatcher: &Dispatcher, pool: &str) {
    let log = dispatcher.log();
    assert_eq!(log.matches(&format!("took the pool pool={pool}")).count(), 1, "{log}");
}

/// Sends this many MiB to a pool with stuck lanes, and keeps another pool at work until the first
/// gives up. Returns the log's line about that.
async fn gives_up_alone(backlog_mib: usize) -> String {
    const POOLS: &str =
        "pools.stuck = { prefetch_count = 1000, max_in_memory = 100 }\npools.sound = {}";
    const SOURCE: &str = "queue_sources = [{ queue = 'backlog', pool = 'stuck', domain = 'acme' }]";
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut client = system.client("web").await;
    client.amqp.declare("backlog", &[("x-queue-type", text("quorum"))]).await;
    let input = vec![0; 1 << 20];
    for _ in 0..backlog_mib {
        client.amqp.publish("", "backlog", BasicProperties::default(), &input).await.unwrap();
    }
    let dispatcher = system.serve(POOLS).await;
    let _worker = system.worker("sound", 1).await.echo();
    dispatcher.wait_for_log_times("took the pool", 2).await;
    control(&mut broker, "suspend", "tds.lane.stuck.").await;
    dispatcher.rewrite_config(&format!("{POOLS}\n{SOURCE}"));

    eventually_some("the stuck pool to give up", async || {
        round_trip(&mut client, "sound").await;
        assert_taken_once(&dispatcher, "sound");
        dispatcher.log().lines().find(|it| it.contains("the pool has stopped")).map(str::to_owned)
    })
    .await
}

#[tokio::test]
async fn a_pool_with_stuck_lanes_sets_its_new_tasks_aside_and_waits_out_its_deadline() {
    let error = gives_up_alone(40).await;
    assert!(error.contains("pool=stuck") && error.contains("confirming a message"), "{error}");
}

#[tokio::test]
async fn with_too_many_to_set_aside_it_gives_up_before_the_connection_is_lost() {
    let error = gives_up_alone(120).await;
    assert!(error.contains("pool=stuck") && error.contains("putting new tasks away"), "{error}");
}

#[tokio::test]
async fn a_stuck_result_queue_stops_no_pool_client_or_router_and_gets_its_results_later() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let dispatcher = system.serve("[pools.shared]\n[pools.sound]").await;
    let _workers =
        (system.worker("shared", 50).await.echo(), system.worker("sound", 1).await.echo());
    let mut stuck = PlainClient::with_queue(system.url(), "tds.results.stuck").await;
    stuck.amqp.declare(&stuck.result_queue, &[("x-queue-type", text("quorum"))]).await;
    let mut other = system.client("other").await;
    let first = stuck.submit(Task::new("acme.shared.default", "")).await;
    eventually("a result", async || stuck.amqp.depth(&stuck.result_queue).await == Some(1)).await;
    control(&mut broker, "suspend", "tds.results.stuck").await;

    // More than the broker reads on one channel before it stops reading the whole connection.
    let tasks = (0..1000).map(|_| Task::new("acme.shared.default", ""));
    let mut owed = BTreeSet::from_iter(stuck.submit_many(tasks).await.into_iter().chain([first]));
    stuck.submit(Task::new("no pool", "")).await;
    // Once for the pool, and once for the router.
    eventually("the queue to be left out", async || {
        round_trip(&mut other, "sound").await;
        dispatcher.log().matches("confirms nothing queue=\"tds.results.stuck\"").count() >= 2
    })
    .await;
    round_trip(&mut other, "shared").await;
    other.submit(Task::new("other.new.default", "")).await;
    dispatcher.wait_for_log("took the pool pool=new").await;

    control(&mut broker, "resume", "tds.results.stuck").await;
    while !owed.is_empty() {
        owed.remove(&stuck.result().await.id);
    }
    ["shared", "sound"].into_iter().for_each(|pool| assert_taken_once(&dispatcher, pool));
}
