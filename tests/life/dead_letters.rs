//! `tds dead`

use super::*;
use crate::support::{Outcome, text};

#[tokio::test]
async fn a_dead_letter_has_input_error_and_attempts_and_a_replay_starts_afresh() {
    let system = System::new().await;
    let _dispatcher = system.serve(&jobs(r#"retry = { count = 1, delay = "0s" }"#)).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("jobs", 1).await);
    client
        .submit(Task::new("acme.jobs.high", "in\x1b[2J").id("a").header("color", text("red")))
        .await;
    worker.next().await.retry("first").await;
    worker.next().await.retry("second\n").await;
    client.result().await;
    client.submit(Task::new("other.jobs.low", [0xff]).id("a").header("tds-deadline", 1)).await;
    client.result().await;

    let letters = dead_letters(&system, "jobs", 2).await;
    let failed = &letters[0];
    assert_eq!([&failed["input"], &failed["error"]], ["in\x1b[2J", "second\n"]);
    assert_eq!([&failed["status"], &failed["priority"]], ["failed", "high"]);
    assert_eq!(failed["attempts"], 2);
    assert_eq!(failed["history"][0]["error"], "first");
    assert_eq!([&letters[1]["status"], &letters[1]["input_base64"]], ["expired", "/w=="]);
    let table = system.run(&["dead", "list", "jobs", "--domain", "acme"]).await;
    assert_says(table.success(), "2  in\\u{1b}[2J  second\n");
    assert_eq!(table.stdout.lines().count(), 2);

    let replayed = system.run(&["dead", "replay", "jobs", "--id", "a", "--domain", "acme"]).await;
    assert_eq!(replayed.success(), "replayed 1 dead letter\n");
    let attempt = worker.next().await;
    assert_eq!((attempt.number, attempt.header("color").unwrap()), (1, "red".into()));
    attempt.retry("it has its retry again").await;
    worker.next().await.complete("").await;
    assert_eq!(ending(&client.result_of("a").await), ("completed", 2));

    system.run(&["dead", "replay", "jobs"]).await.success();
    let attempt = worker.next().await;
    assert_eq!((&*attempt.domain, &attempt.body[..]), ("other", &[0xff][..]));
    dead_letters(&system, "jobs", 0).await;
}

#[tokio::test]
async fn listing_changes_nothing_however_often_and_however_many_list() {
    let system = System::new().await;
    let mut dispatcher = system.serve(&jobs("")).await;
    let client = system.client("web").await;
    let overdue = |task: Task| task.header("tds-deadline", 1).without_result();
    let submitted =
        client.submit_many(numbered("acme", 300).chain(numbered("other", 2)).map(overdue)).await;
    let first = dead_letters(&system, "jobs", submitted.len()).await;
    assert_eq!(ids(&first), submitted);
    dispatcher.terminate().await.success();

    // More than the 20 deliveries after which RabbitMQ drops a message by default.
    for _ in 0..7 {
        let list = || system.run(&["dead", "list", "jobs", "--json"]);
        let lists = tokio::join!(list(), list(), list());
        assert!([lists.0, lists.1, lists.2].iter().all(|list| list.json_lines() == first));
    }
    let dropped = system.run(&["dead", "drop", "jobs", "--domain", "other"]).await;
    assert_eq!(dropped.success(), "dropped 2 dead letters\n");
    client.amqp.await_depth("tds.dead.jobs", 300).await;
    for id in &submitted[..100] {
        assert_eq!(&TaskResult::from(client.amqp.get("tds.dead.jobs").await.unwrap()).id, id);
    }
    assert_says(system.run(&["dead", "drop", "jobs", "--yes"]).await.success(), "200 dead letters");
    assert_eq!(client.amqp.depth("tds.dead.jobs").await, Some(0));
}

#[tokio::test]
async fn a_replay_takes_each_letter_once_and_loses_none_to_max_backlog() {
    let system = System::new().await;
    let dispatcher = system.serve(&jobs("")).await;
    let mut client = system.client("web").await;
    let worker = system.worker("jobs", 10).await.run(async |_| Outcome::failed("always"));
    client.submit_many(numbered("acme", 50)).await;
    client.results(50).await;
    dead_letters(&system, "jobs", 50).await;
    assert_says(system.run(&["dead", "replay", "jobs"]).await.success(), "replayed 50 ");
    client.results(50).await;
    dead_letters(&system, "jobs", 50).await;

    drop(worker);
    system.run(&["pause", "jobs"]).await.success();
    dispatcher.rewrite_config(&jobs("each_domain.max_backlog = 10"));
    eventually("the new limit", async || {
        system.run(&["config", "show", "jobs"]).await.stdout.contains("max_backlog = 10")
    })
    .await;
    system.run(&["dead", "replay", "jobs"]).await.success();
    await_counts(&system, &[("waiting", 10)]).await;
    assert_says(
        dead_letters(&system, "jobs", 40).await[0]["error"].as_str().unwrap(),
        "max_backlog",
    );
}

#[tokio::test]
async fn a_task_that_was_rejected_on_arrival_is_submitted_again() {
    let system = System::new().await;
    let mut dispatcher = system.serve("auto_create_pools = false").await;
    let mut client = system.client("web").await;
    assert!(dead_letters(&system, "_unrouted", 0).await.is_empty());
    let tasks = [
        task("acme", "early"),
        Task::new("acme.no pool.default", "").id("bad"),
        Task::new("", "").id("nobody"),
    ];
    client.submit_many(tasks).await;
    assert!(client.results(3).await.iter().all(|result| result.status == "rejected"));
    dead_letters(&system, "_unrouted", 3).await;

    dispatcher.terminate().await.success();
    dispatcher.rewrite_config(&jobs(""));
    dispatcher.restart().await;
    let _worker = system.worker("jobs", 1).await.echo();
    let replay = system.run(&["dead", "replay", "_unrouted"]).await;
    assert_says(replay.failure(1), "left 1 dead letter");
    assert_eq!(client.result_of("early").await.text(), "early");
    assert_eq!(client.result_of("bad").await.status, "rejected");
    assert_eq!(ids(&dead_letters(&system, "_unrouted", 2).await), ["nobody", "bad"]);
}

#[tokio::test]
async fn retention_removes_letters_and_a_shorter_one_hides_those_that_are_there() {
    let system = System::new().await;
    let dispatcher = system.serve(&jobs("")).await;
    let mut client = system.client("web").await;
    client.submit(task("acme", "old").header("tds-deadline", 1)).await;
    dead_letters(&system, "jobs", 1).await;
    dispatcher.rewrite_config(&jobs(r#"retention = "1s""#));
    dead_letters(&system, "jobs", 0).await;
    assert_says(system.run(&["dead", "replay", "jobs"]).await.success(), "replayed 0");
    system.run(&["dead", "drop", "jobs", "--yes"]).await.success();

    client.submit(task("acme", "new").header("tds-deadline", 1)).await;
    client.result_of("new").await;
    let is_empty = async || client.amqp.depth("tds.dead.jobs").await == Some(0);
    eventually("the broker to remove it", is_empty).await;
}
