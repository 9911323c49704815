//! Queues that confirm nothing or cannot be read, as when they have lost their majority.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use lapin::BasicProperties;
use tds_amqp::{ChannelPool, Connection};
use tds_client::{Client, Request};
use tds_dev_broker::{Alarm, Options, PrivateBroker};
use tds_wire::topology;

use super::load::Load;
use crate::support::{
    Dispatcher, Metrics, PlainClient, System, Task, eventually, eventually_some, holds_for, naps,
    text,
};

/// Applies an Erlang function, such as `sys:suspend`, to the queues whose names start so.
async fn control(broker: &mut PrivateBroker, function: &str, prefix: &str) {
    let program = format!(
        "[{function}(amqqueue:get_pid(Q)) || Q <- rabbit_amqqueue:list(), \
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

/// Fills the client's queue `backlog` with numbered tasks of 1 MiB.
async fn fill_backlog(client: &PlainClient, count: usize) {
    client.amqp.declare("backlog", &[("x-queue-type", text("quorum"))]).await;
    let input = vec![0; 1 << 20];
    for number in 0..count {
        let properties = BasicProperties::default().with_correlation_id(number.to_string().into());
        client.amqp.publish("", "backlog", properties, &input).await.unwrap();
    }
}

const POOLS: &str =
    "pools.stuck = { prefetch_count = 1000, max_in_memory = 100 }\npools.sound = {}";
const SOURCE: &str = "queue_sources = [{ queue = 'backlog', pool = 'stuck', domain = 'acme' }]";

#[tokio::test]
async fn a_pool_with_stuck_lanes_sets_its_new_tasks_aside_and_waits_out_its_deadline() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut client = system.client("web").await;
    fill_backlog(&client, 40).await;
    let dispatcher = system.serve(POOLS).await;
    let _worker = system.worker("sound", 1).await.echo();
    dispatcher.wait_for_log_times("took the pool", 2).await;
    control(&mut broker, "sys:suspend", "tds.lane.stuck.").await;
    dispatcher.rewrite_config(&format!("{POOLS}\n{SOURCE}"));

    let error = eventually_some("the stuck pool to give up", async || {
        round_trip(&mut client, "sound").await;
        assert_taken_once(&dispatcher, "sound");
        dispatcher.log().lines().find(|it| it.contains("the pool has stopped")).map(str::to_owned)
    })
    .await;
    assert!(error.contains("pool=stuck") && error.contains("gave no answer"), "{error}");
}

/// RabbitMQ closes the whole connection that reads such a queue.
#[tokio::test]
async fn a_queue_with_no_leader_costs_one_reconnect_and_then_stops_only_its_pool() {
    const STOP: &str = "(fun(P) -> ra:stop_server(quorum_queues, P) end)";
    const RESTART: &str = "(fun(P) -> ra:restart_server(quorum_queues, P) end)";
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut dispatcher = system.serve(POOLS).await;
    let mut client = system.client("web").await;
    let mut owed =
        BTreeSet::from_iter(client.submit_many(naps("acme.stuck.default", 300, 0)).await);
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 300), ("tds_lanes pool=stuck", 1)])
        .await;
    let mut load = Load::start(system.url(), "sound").await;
    dispatcher.terminate().await.success();

    for queue in ["tds.lane.stuck.1", "tds.outcomes.stuck", "tds.journal.stuck"] {
        control(&mut broker, STOP, queue).await;
        dispatcher.restart().await;
        let error = format!("the queue {queue} is unavailable");
        dispatcher.wait_for_log(&error).await;
        load.flows().await;
        // Long enough for the pool to be tried again.
        let reconnects = async || dispatcher.log().matches("reconnecting").count();
        holds_for(Duration::from_secs(4), "it has reconnected once", async || {
            reconnects().await == 1
        })
        .await;
        assert!(system.run(&["doctor"]).await.success().contains(&error));

        let taken = dispatcher.log().matches("took the pool pool=stuck").count();
        control(&mut broker, RESTART, queue).await;
        dispatcher.wait_for_log_times("took the pool pool=stuck", taken + 1).await;
        dispatcher.terminate().await.success();
    }
    // No pool needs this one to run.
    control(&mut broker, STOP, "tds.expired").await;
    dispatcher.restart().await;
    dispatcher.wait_for_log("the queue tds.expired is unavailable").await;
    load.finish().await;
    let _worker = system.worker("stuck", 16).await.echo();
    while !owed.is_empty() {
        owed.remove(&client.result().await.id);
    }
}

/// RabbitMQ 4.2 leaves a queue so if it dies in that queue's first half second.
#[tokio::test]
async fn a_lane_that_never_had_a_leader_is_replaced_and_one_with_tasks_is_kept() {
    const AS_IF_NEVER_STARTED: &str = "(fun(P) -> ok = ra:force_delete_server(quorum_queues, P), \
        rabbit_quorum_queue:recover(unused, [Q]), ok end)";
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut client = system.client("web").await;
    let connection = Connection::open(&system.url().parse().unwrap(), "lanes").await.unwrap();
    let channel = connection.channel().await.unwrap();
    for number in [2, 3] {
        channel.declare_exchange(&topology::lane_mark("stuck", number)).await.unwrap();
        channel.declare(&topology::lane("stuck", number)).await.unwrap();
    }
    client.amqp.publish("", "tds.lane.stuck.3", BasicProperties::default(), b"").await.unwrap();
    client.amqp.await_depth("tds.lane.stuck.3", 1).await;
    control(&mut broker, AS_IF_NEVER_STARTED, "tds.lane.stuck.2").await;

    let dispatcher = system.serve(POOLS).await;
    dispatcher.takes("stuck").await;
    let ids = client.submit_many(naps("acme.stuck.default", 300, 0)).await;
    let _worker = system.worker("stuck", 16).await.echo();
    client.results(ids.len()).await;
    let log = dispatcher.log();
    let deleted = Vec::from_iter(log.lines().filter(|line| line.contains("had not settled")));
    assert!(matches!(deleted[..], [line] if line.contains("tds.lane.stuck.2")), "{log}");
    assert!(!channel.has_exchange("tds.declaring.stuck.3").await.unwrap());
}

#[tokio::test]
async fn a_backlog_goes_on_if_the_broker_dies_just_after_a_lane_was_added() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let dispatcher = system.serve("pools.work.max_in_memory = 100").await;
    let mut client = system.client("web").await;
    let worker = system.worker("work", 16).await.echo();
    round_trip(&mut client, "work").await;
    drop(worker);
    let connection = Connection::open(&system.url().parse().unwrap(), "lanes").await.unwrap();
    let (probes, lane) = (ChannelPool::new(&connection, 1), topology::lane("work", 2).name);

    let mut ids = BTreeSet::new();
    while probes.probe(&lane).await.unwrap().is_none_or(|lane| lane.ready == 0) {
        let domain = ids.len() / 200;
        ids.extend(client.submit_many(naps(&format!("d{domain}.work.default"), 20, 0)).await);
    }
    broker.kill().await.unwrap();
    broker.restart().await.unwrap();

    dispatcher.wait_for_log_times("took the pool", 2).await;
    let _worker = system.worker("work", 16).await.echo();
    let mut client = system.client("web").await;
    while !ids.is_empty() {
        ids.remove(&client.result().await.id);
    }
}

#[tokio::test]
async fn tasks_that_find_no_room_during_an_alarm_come_again_in_order_and_restart_nothing() {
    const TASKS: usize = 120;
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut client = system.client("web").await;
    fill_backlog(&client, TASKS).await;
    let dispatcher = system.serve(POOLS).await;
    let _worker = system.worker("sound", 1).await.echo();
    dispatcher.wait_for_log_times("took the pool", 2).await;
    broker.raise_alarm(Alarm::Memory).await.unwrap();
    dispatcher.wait_for_log("memory or disk alarm").await;
    dispatcher.rewrite_config(&format!("{POOLS}\n{SOURCE}"));
    dispatcher.wait_for_log("no room for new tasks").await;
    broker.clear_alarm(Alarm::Memory).await.unwrap();

    let mut worker = system.worker("stuck", 1).await;
    for number in 0..TASKS {
        let attempt = worker.next().await;
        assert_eq!(attempt.id, number.to_string());
        attempt.complete("").await;
    }
    round_trip(&mut client, "sound").await;
    ["stuck", "sound"].into_iter().for_each(|pool| assert_taken_once(&dispatcher, pool));
}

#[tokio::test]
async fn stuck_result_queues_stop_no_pool_client_or_router_and_get_each_result_once_later() {
    const QUEUES: usize = 40;
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let dispatcher = system.serve("[pools.shared]\n[pools.sound]").await;
    let _workers =
        (system.worker("shared", 50).await.echo(), system.worker("sound", 1).await.echo());
    let mut stuck = PlainClient::with_queue(system.url(), "tds.results.stuck").await;
    stuck.amqp.declare(&stuck.result_queue, &[("x-queue-type", text("quorum"))]).await;
    let instances: Vec<_> = (0..QUEUES).map(|it| format!("tds.results.stuck.{it}")).collect();
    for queue in &instances {
        stuck.amqp.declare(queue, &[]).await;
    }
    let mut other = system.client("other").await;
    let first = stuck.submit(Task::new("acme.shared.default", "")).await;
    eventually("a result", async || stuck.amqp.depth(&stuck.result_queue).await == Some(1)).await;
    control(&mut broker, "sys:suspend", "tds.results.stuck").await;

    // More than the broker reads on one channel before it stops reading the whole connection.
    let task = || Task::new("acme.shared.default", "");
    let mut owed = BTreeSet::from_iter(stuck.submit_many((0..1000).map(|_| task())).await);
    owed.extend([first, stuck.submit(Task::new("no pool", "")).await]);
    let reply_to = |queue: &String| task().properties(|it| it.with_reply_to(queue.as_str().into()));
    stuck.submit_many(instances.iter().map(reply_to)).await;
    // The first queue counts for the pool and for the router.
    eventually("the queues to count as stuck", async || {
        round_trip(&mut other, "sound").await;
        round_trip(&mut other, "shared").await;
        dispatcher.log().matches("slow or stuck queue=\"tds.results.stuck").count() >= QUEUES + 2
    })
    .await;
    other.submit(Task::new("other.new.default", "")).await;
    dispatcher.wait_for_log("took the pool pool=new").await;

    control(&mut broker, "sys:resume", "tds.results.stuck").await;
    while !owed.is_empty() {
        let id = stuck.result().await.id;
        assert!(owed.remove(&id), "{id} came twice");
    }
    let waiting = [("tds_result_tasks client=stuck", QUEUES as u32)];
    Metrics::reach(&[&dispatcher], &waiting).await;
    ["shared", "sound"].into_iter().for_each(|pool| assert_taken_once(&dispatcher, pool));
}

#[tokio::test]
async fn a_drain_keeps_the_results_of_a_stuck_queue_and_moves_each_task_once() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut dispatcher = system.serve("[pools.jobs]").await;
    dispatcher.wait_for_log("took the pool").await;
    dispatcher.terminate().await.success();
    let mut client = PlainClient::with_queue(system.url(), "tds.results.stuck").await;
    client.amqp.declare(&client.result_queue, &[("x-queue-type", text("quorum"))]).await;
    let task = || Task::new("acme.jobs.default", "");
    let overdue = client.submit_many((0..600).map(|_| task().header("tds-deadline", 1))).await;
    client.submit_many((0..10).map(|_| task())).await;
    control(&mut broker, "sys:suspend", "tds.results.stuck").await;

    let drain = ["pool", "drain", "jobs", "--to", "out"];
    assert!(system.run(&drain).await.success().contains("kept 600 results"));
    assert_eq!(client.amqp.depth("out").await, Some(10));
    control(&mut broker, "sys:resume", "tds.results.stuck").await;
    dispatcher.restart().await;
    let mut owed = BTreeSet::from_iter(overdue);
    while !owed.is_empty() {
        owed.remove(&client.result().await.id);
    }
}

#[tokio::test]
async fn an_sdk_client_of_a_stuck_pool_goes_on_submitting_to_the_others() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let _dispatcher = system.serve("[pools.stuck]\n[pools.sound]").await;
    eventually("the intake to be bound", async || {
        let queues = system.vhost.queues().await.unwrap();
        queues.iter().any(|queue| queue.name == "tds.intake.stuck" && queue.consumers > 0)
    })
    .await;
    control(&mut broker, "sys:suspend", "tds.intake.stuck").await;

    let client = Client::builder(system.url(), "web").timeout(Duration::from_secs(8));
    let client = client.connect().await.unwrap();
    let send = async |domain: usize, pool| {
        client.domain(&format!("d{domain}")).unwrap().send(Request::raw(pool, "")).await
    };
    let mut stuck = std::pin::pin!(join_all((0..300).map(|domain| send(domain, "stuck"))));
    let mut sound = 0;
    let outcomes = loop {
        tokio::select! {
            biased;
            outcomes = &mut stuck => break outcomes,
            sent = send(0, "sound") => sound += sent.map(|_| 1).unwrap(),
        }
    };
    assert!(outcomes.iter().all(Result::is_err) && sound > 0);
    send(0, "sound").await.unwrap();
}
