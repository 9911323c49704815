//! A pool whose lanes confirm nothing, as when they have lost their majority.

use lapin::BasicProperties;
use tds_dev_broker::{Options, PrivateBroker};

use crate::support::{System, Task, eventually_some, text};

const POOLS: &str =
    "pools.stuck = { prefetch_count = 1000, max_in_memory = 100 }\npools.sound = {}";
const SOURCE: &str = "queue_sources = [{ queue = 'backlog', pool = 'stuck', domain = 'acme' }]";
const SUSPEND_LANES: &str = "[sys:suspend(amqqueue:get_pid(Q)) || Q <- rabbit_amqqueue:list(), \
    {resource, _, _, <<\"tds.lane.stuck.\", _/binary>>} <- [amqqueue:get_name(Q)]].";

/// Sends it this many MiB, and keeps another pool at work until it gives up. Returns the log's
/// line about that.
async fn gives_up_alone(backlog_mib: usize) -> String {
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
    broker.ctl(&["eval", SUSPEND_LANES]).await.unwrap();
    dispatcher.rewrite_config(&format!("{POOLS}\n{SOURCE}"));

    eventually_some("the stuck pool to give up", async || {
        client.submit(Task::new("acme.sound.default", "")).await;
        assert_eq!(client.result().await.status, "completed");
        let log = dispatcher.log();
        assert_eq!(log.matches("took the pool pool=sound").count(), 1, "{log}");
        log.lines().find(|line| line.contains("the pool has stopped")).map(str::to_owned)
    })
    .await
}

#[tokio::test]
async fn its_new_tasks_are_set_aside_and_it_waits_out_its_deadline() {
    let error = gives_up_alone(40).await;
    assert!(error.contains("pool=stuck") && error.contains("confirming a message"), "{error}");
}

#[tokio::test]
async fn with_too_many_to_set_aside_it_gives_up_before_the_connection_is_lost() {
    let error = gives_up_alone(120).await;
    assert!(error.contains("pool=stuck") && error.contains("putting new tasks away"), "{error}");
}
