//! `tds pool drain` and `tds pool delete`.

use std::collections::BTreeSet;

use super::*;
use crate::support::{Message, text};

const DRAIN: &[&str] = &["pool", "drain", "jobs", "--to", "out"];
const DELETE: &[&str] = &["pool", "delete", "jobs"];
const EMPTY: &[(&str, u64)] = &[("unread", 0), ("waiting", 0), ("delayed", 0), ("in_flight", 0)];

async fn take_all(system: &System, queue: &str) -> Vec<Message> {
    let (amqp, mut messages) = (system.amqp().await, Vec::new());
    while let Some(message) = amqp.get(queue).await {
        messages.push(message);
    }
    messages
}

fn inputs(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

#[tokio::test]
async fn a_drain_with_no_dispatcher_moves_each_unfinished_task_once_and_in_order() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&format!("[pools.other]\n{}", jobs(LITTLE_MEMORY))).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 2).await);
    let mut expected = client.submit_many(numbered("acme", 100)).await;
    let (done, _running) = (worker.next().await, worker.next().await);
    client.cancel("acme", "jobs", "acme-00050").await;
    expected.extend(client.submit_many([delayed("acme", "later", HOUR_MS)]).await);
    client.submit(delayed("purged", "purged", HOUR_MS)).await;
    client.submit(Task::new("acme.other.default", "").header("tds-delay-ms", HOUR_MS)).await;
    await_counts(&system, &[("delayed", 2)]).await;
    system.run(&["purge", "jobs", "--domain", "purged", "--yes"]).await.success();
    dispatcher.terminate().await.success();

    done.reply(crate::support::Outcome::completed("output")).await;
    let unread = Task::new("late.jobs.high", "unread").id("unread").header("color", text("red"));
    expected.push(client.submit(unread.properties(|it| it.with_type("resize".into()))).await);
    client.submit(task("late", "regretted")).await;
    client.cancel("late", "jobs", "regretted").await;
    expected.retain(|id| *id != done.id && id != "acme-00050");

    assert_says(system.run(DRAIN).await.success(), "moved 100 tasks to out");
    let moved = take_all(&system, "out").await;
    assert_eq!(inputs(&moved), expected);
    let [first, .., later, unread] = &moved[..] else { unreachable!() };
    assert_eq!((&*first.routing_key, first.properties.headers()), ("acme.jobs.default", &None));
    assert!(later.header("tds-not-before").unwrap().parse::<i64>().unwrap() > now_ms());
    assert_eq!(
        (&*unread.routing_key, unread.header("color").unwrap()),
        ("late.jobs.high", "red".into())
    );
    let properties = &unread.properties;
    let texts = [properties.correlation_id(), properties.reply_to(), properties.kind()];
    assert_eq!(
        texts.map(|it| it.as_ref().unwrap().as_str()),
        ["unread", "tds.results.web", "resize"]
    );
    assert_eq!(client.result_of(&done.id).await.text(), "output");
    for id in ["acme-00050", "regretted", "purged"] {
        assert_eq!(client.result_of(id).await.status, "cancelled");
    }
    assert_eq!(ids(&dead_letters(&system, "jobs", 1).await), ["purged"]);

    assert_says(system.run(DRAIN).await.success(), "moved 0 tasks");
    assert_says(
        system.run(&["pool", "drain", "other", "--to", "out"]).await.success(),
        "moved 1 task",
    );
    dispatcher.restart().await;
    await_counts(&system, EMPTY).await;
    // What was moved can be submitted again as it is.
    client
        .amqp
        .publish("tds.tasks", &unread.routing_key, properties.clone(), &unread.body)
        .await
        .unwrap();
    let _worker = system.worker("jobs", 1).await.echo();
    assert_eq!(client.result().await.text(), "unread");
}

#[tokio::test]
async fn a_drain_takes_the_pool_from_running_dispatchers_and_gives_it_back() {
    let system = System::new().await;
    let _dispatchers = system.serve_many(2, &jobs(LITTLE_MEMORY)).await;
    let mut client = system.client("web").await;
    let submitted = client.submit_many(numbered("acme", 60)).await;
    await_counts(&system, &[("unread", 0), ("domain_count", 1)]).await;
    system.run(&["pause", "jobs", "--domain", "acme"]).await.success();
    await_counts(&system, &[("waiting", 60)]).await;
    assert_says(
        system.run(&["pool", "drain", "jobs", "--to", "tds.inbox.jobs"]).await.failure(2),
        "--to",
    );

    system.run(DRAIN).await.success();
    assert_eq!(inputs(&take_all(&system, "out").await), submitted);
    await_counts(&system, EMPTY).await;
    let _worker = system.worker("jobs", 1).await.echo();
    client.submit_many([task("acme", "still paused"), task("other", "runs")]).await;
    assert_eq!(client.result().await.id, "runs");
    await_counts(&system, &[("waiting", 1)]).await;
}

#[tokio::test]
async fn a_drain_finds_tasks_that_no_dispatcher_has_seen_and_unpacks_them() {
    let system = System::new().await;
    system.serve("").await.terminate().await.success();
    let client = system.client("web").await;
    client.submit_many([task("acme", "plain"), Task::new("acme.other.default", "not ours")]).await;
    system.run_with_stdin(&["submit", "jobs", "--domain", "acme"], "1\n2\n3\n").await.success();
    system.run(DRAIN).await.success();
    assert_eq!(inputs(&take_all(&system, "out").await), ["plain", "1", "2", "3"]);
    client.amqp.await_depth("tds.router", 1).await;
}

#[tokio::test]
async fn a_drain_that_is_refused_or_killed_loses_nothing() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("max_in_memory = 200")).await;
    let client = system.client("web").await;
    let mut submitted = client.submit_many(numbered("acme", 700)).await;
    submitted.push(client.submit(delayed("acme", "later", HOUR_MS)).await);
    await_counts(&system, &[("delayed", 1)]).await;
    dispatcher.kill().await;

    let limit = [("x-max-length", 600.into()), ("x-overflow", text("reject-publish"))];
    client.amqp.declare("small", &limit).await;
    let refused = system.run(&["pool", "drain", "jobs", "--to", "small"]).await;
    assert_says(refused.failure(1), "run it again");
    let mut killed = system.spawn(DRAIN);
    eventually("the drain to begin", async || client.amqp.depth("out").await.is_some()).await;
    killed.kill_if_running().await;
    system.run(DRAIN).await.success();

    let moved = [take_all(&system, "small").await, take_all(&system, "out").await].concat();
    let found: BTreeSet<&str> = inputs(&moved).into_iter().collect();
    assert_eq!(Vec::from_iter(found), submitted);
}

#[tokio::test]
async fn only_an_empty_pool_is_deleted_and_its_name_can_be_used_again() {
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    let mut client = system.client("web").await;
    let overdue = task("acme", "overdue").header("tds-deadline", 1);
    client.submit_many([task("acme", "waiting"), delayed("acme", "later", HOUR_MS), overdue]).await;
    assert_eq!(client.result().await.id, "overdue");
    assert_says(system.run(DELETE).await.failure(1), "has 2 tasks");
    dispatcher.terminate().await.success();
    assert_says(system.run(DELETE).await.failure(1), "has 2 tasks");
    assert_says(system.run(DRAIN).await.success(), "moved 2 tasks");
    assert_says(system.run(DELETE).await.failure(1), "has 1 dead letter");
    system.run(&["dead", "drop", "jobs", "--yes"]).await.success();

    dispatcher.restart().await;
    system.run(DELETE).await.success();
    assert_says(system.run(&["status", "jobs"]).await.failure(1), "does not exist");
    let queues = system.vhost.queues().await.unwrap();
    assert!(queues.iter().all(|queue| !queue.name.contains("jobs")), "{queues:?}");

    client.submit(task("acme", "anew")).await;
    let _worker = system.worker("jobs", 1).await.echo();
    assert_eq!(client.result().await.id, "anew");
}
