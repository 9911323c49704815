//! Queues and exchanges of tds that someone deletes, or has declared otherwise.

use futures::future::join_all;
use lapin::BasicProperties;
use serde_json::Value;

use super::load::Load;
use crate::support::{Metrics, Outcome, System, Task, eventually};

/// Deletes one of `queues` or `exchanges`, and waits until it is back.
async fn delete(system: &System, kind: &str, name: &str) {
    let (management, path) = (system.vhost.management(), [kind, system.vhost.name(), name]);
    management.delete(&path).await.unwrap();
    let is_back = async || management.get::<Value>(&path).await.is_ok();
    eventually(&format!("{name} to be declared again"), is_back).await;
}

/// With a second pool, the journal could go in a hand-over, when no owner would write it anew.
#[tokio::test]
async fn no_task_is_lost_with_the_journal_of_a_busy_pool_that_has_a_standby() {
    let system = System::new().await;
    let _dispatchers = system.serve_many(2, "").await;
    let load = Load::start(system.url(), "work").await;
    delete(&system, "queues", "tds.journal.work").await;
    load.finish().await;
}

#[tokio::test]
async fn no_task_is_lost_with_a_queue_of_workers_outcomes_or_dead_letters() {
    let system = System::new().await;
    let _dispatchers = system.serve_many(2, "").await;
    let (sdk, plain) = tokio::join!(
        Load::start(system.url(), "sdk"),
        Load::with_plain_worker(system.url(), "plain")
    );
    let lose = async |mut load: Load, queues: &[&str]| {
        for queue in queues {
            delete(&system, "queues", queue).await;
            load.flows().await;
        }
        load.finish().await;
    };
    tokio::join!(
        lose(sdk, &["tds.packs.sdk.shared", "tds.outcomes.sdk"]),
        lose(plain, &["tds.work.plain.shared", "tds.outcomes.plain", "tds.dead.plain"]),
    );
}

#[tokio::test]
async fn a_deleted_journal_is_written_anew_with_its_waiting_tasks_and_its_pauses() {
    let system = System::new().await;
    let dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let ids = client.submit_many((0..3).map(|_| Task::new("acme.held.default", ""))).await;
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 3)]).await;
    system.run(&["pause", "held", "--domain", "acme"]).await.success();

    delete(&system, "queues", "tds.journal.held").await;
    dispatcher.wait_for_log("writing it anew").await;
    let _worker = system.worker("held", 1).await.echo();
    let other = client.submit(Task::new("other.held.default", "")).await;
    assert_eq!(client.result().await.id, other);
    system.run(&["resume", "held", "--domain", "acme"]).await.success();
    assert_eq!(Vec::from_iter(client.results(3).await.into_iter().map(|it| it.id)), ids);
}

#[tokio::test]
async fn a_task_outlives_the_queue_of_a_group_that_is_no_longer_configured() {
    let system = System::new().await;
    let mut first = system.serve("[pools.work]\ngroups = ['gpu']").await;
    let mut client = system.client("web").await;
    let mut retired = system.worker_in_group("work", "gpu", 1).await;
    let id = client.submit(Task::new("acme.work.default", "")).await;
    let _running = retired.next().await;
    first.terminate().await.success();
    let queue = ["queues", system.vhost.name(), "tds.work.work.gpu"];
    system.vhost.management().delete(&queue).await.unwrap();

    let _second = system.serve("").await;
    let _worker = system.worker("work", 1).await.echo();
    let result = client.result().await;
    assert_eq!((result.id, result.status.as_str()), (id, "completed"));
}

#[tokio::test]
async fn a_deleted_outcome_is_not_awaited_when_the_one_who_found_it_gone_never_became_the_owner() {
    let system = System::new().await;
    let mut first = system.serve("[pools.work]").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 1).await);
    let id = client.submit(Task::new("acme.work.default", "")).await;
    let running = worker.next().await;
    first.terminate().await.success();
    running.finish(Outcome::completed("")).await;
    for queue in ["tds.outcomes.work", "tds.lane.work.1"] {
        system.vhost.management().delete(&["queues", system.vhost.name(), queue]).await.unwrap();
    }
    // It is declared after the outcomes queue, and stops the pool from being taken.
    client.amqp.declare("tds.lane.work.1", &[]).await;

    let second = system.serve("").await;
    second.wait_for_log("inequivalent arg").await;
    eventually("a new outcomes queue", async || {
        client.amqp.depth("tds.outcomes.work").await.is_some()
    })
    .await;
    delete(&system, "queues", "tds.lane.work.1").await;
    let _worker = worker.echo();
    assert_eq!(client.result().await.id, id);
}

#[tokio::test]
async fn a_pool_goes_on_without_the_tasks_in_a_deleted_intake_inbox_or_delay_tier() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut load = Load::start(system.url(), "work").await;
    for queue in ["tds.intake.work", "tds.flood.work", "tds.inbox.work", "tds.delay.250"] {
        delete(&system, "queues", queue).await;
        load.flows().await;
    }
    load.write_off();
    load.finish().await;
}

#[tokio::test]
async fn a_backlog_goes_on_without_the_tasks_in_a_deleted_lane() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nmax_in_memory = 100").await;
    let (mut client, amqp) = (system.client("web").await, system.amqp().await);
    client.submit_many((0..300).map(|_| Task::new("acme.work.default", "").without_result())).await;
    let lanes = ["tds.lane.work.0", "tds.lane.work.1"];
    eventually("tasks in a lane", async || {
        join_all(lanes.map(|lane| amqp.depth(lane))).await.iter().any(|depth| *depth > Some(0))
    })
    .await;
    Metrics::reach(&[&dispatcher], &[("tds_arrived_total", 300)]).await;
    for lane in lanes {
        system.vhost.management().delete(&["queues", system.vhost.name(), lane]).await.unwrap();
    }

    let _worker = system.worker("work", 16).await.echo();
    dispatcher.wait_for_log("tasks are missing from a lane").await;
    client.submit(Task::new("acme.work.default", "")).await;
    assert_eq!(client.result().await.status, "completed");
    Metrics::reach(&[&dispatcher], &[("tds_input_tasks", 0)]).await;
}

#[tokio::test]
async fn no_task_is_lost_with_the_queues_and_exchanges_that_all_pools_share() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut load = Load::start(system.url(), "work").await;
    // Until a new pool is bound its tasks pass the router, and would go with that queue.
    let bindings = ["bindings", system.vhost.name(), "e", "tds.due", "q", "tds.inbox.work"];
    let bound = async || system.vhost.management().get::<Vec<Value>>(&bindings).await.unwrap();
    eventually("the pool to be bound", async || !bound().await.is_empty()).await;
    load.flows().await;
    let queues = ["tds.registry", "tds.router", "tds.expired"];
    let exchanges = ["tds.tasks", "tds.pools", "tds.unrouted", "tds.delay.250", "tds.signals"];
    let steering = ["tds.commands", "tds.presence", "tds.peers"];
    for (kind, names) in
        [("queues", &queues[..]), ("exchanges", &exchanges), ("exchanges", &steering)]
    {
        join_all(names.iter().map(|name| delete(&system, kind, name))).await;
        load.flows().await;
    }
    eventually("commands to work", async || system.run(&["status", "work"]).await.status.success())
        .await;
    load.finish().await;
    Load::start(system.url(), "new").await.finish().await;
}

#[tokio::test]
async fn delayed_tasks_find_their_pool_past_messages_that_have_none() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work]").await;
    let _worker = system.worker("work", 1).await.echo();
    let (mut client, amqp) = (system.client("web").await, system.amqp().await);
    client.submit(Task::new("acme.work.default", "")).await;
    client.result().await;

    // The inbox's binding goes with the exchange.
    delete(&system, "exchanges", "tds.due").await;
    // More than RabbitMQ dead-letters at a time.
    for _ in 0..40 {
        amqp.publish("tds.delay.250", "tds.inbox.gone", BasicProperties::default(), b"?")
            .await
            .unwrap();
    }
    client.submit(Task::new("acme.work.default", "").header("tds-delay-ms", 400)).await;
    assert_eq!(client.result().await.status, "completed");
    eventually("dead letters", async || amqp.depth("tds.dead._unrouted").await == Some(40)).await;
}

#[tokio::test]
async fn a_queue_with_other_arguments_stops_only_its_pool_and_keeps_its_messages() {
    const QUEUE: &str = "tds.work.odd.shared";
    let system = System::new().await;
    let amqp = system.amqp().await;
    amqp.declare(QUEUE, &[]).await;
    amqp.publish("", QUEUE, BasicProperties::default(), b"precious").await.unwrap();
    let dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let id = client.submit(Task::new("acme.odd.default", "")).await;

    let error = dispatcher.wait_for_log("inequivalent arg 'x-").await;
    assert!(error.contains(QUEUE) && error.contains("delete it"), "{error}");
    Load::start(system.url(), "work").await.finish().await;
    assert!(system.run(&["status"]).await.stdout.contains(QUEUE));
    let log = dispatcher.log();
    assert_eq!((log.matches("inequivalent").count(), log.matches("reconnecting").count()), (1, 0));
    assert_eq!(amqp.get(QUEUE).await.unwrap().text(), "precious");

    delete(&system, "queues", QUEUE).await;
    let _worker = system.worker("odd", 1).await.echo();
    assert_eq!(client.result().await.id, id);
}

#[tokio::test]
async fn a_journal_of_a_later_version_stops_only_its_pool_and_is_left_as_it_is() {
    const JOURNAL: &str = "tds.journal.later";
    let system = System::new().await;
    let amqp = system.amqp().await;
    let mut dispatcher = system.serve("[pools.later]").await;
    dispatcher.wait_for_log("took the pool").await;
    dispatcher.terminate().await.success();
    let entry = BasicProperties::default().with_type("entry".into()).with_message_id("7:1".into());
    amqp.publish("", JOURNAL, entry, b"\x03later").await.unwrap();

    // The second time shows that the first has left the entry there.
    for _ in 0..2 {
        let mut dispatcher = system.serve("").await;
        let error = dispatcher.wait_for_log("cannot read the journal").await;
        assert!(error.contains("later") && error.contains("version 3"), "{error}");
        Load::start(system.url(), "work").await.finish().await;
        dispatcher.terminate().await.success();
    }
}
