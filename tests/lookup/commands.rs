//! Each state that a task can be found in, and each command.

use std::time::Duration;

use serde_json::json;
use tds_client::{Error, Status, WaitReason, Which};
use tokio_util::task::AbortOnDropHandle;

use super::{SMALL_MEMORY, domain, job, run, show, shown, when};
use crate::support::{Outcome, System, eventually, holds_for, text, within_deadline};

const HOUR: Duration = Duration::from_hours(1);

#[tokio::test]
async fn a_task_is_followed_from_its_delay_through_a_retry_to_its_output() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]\nretry = { delay = '2h' }").await;
    let (acme, mut worker) = (domain(&system, "acme").await, system.worker("jobs", 1).await);
    let receipt = acme.send(job("x").delay(HOUR).keep_output().task_type("export")).await.unwrap();
    let task = shown(&system, "x").await;
    let names = ["id", "uid", "domain", "pool", "state", "attempt", "progress", "error"];
    let expected =
        json!(["x", receipt.uid().to_string(), "acme", "jobs", "delayed", 0, null, null]);
    assert_eq!(json!(names.map(|name| task[name].clone())), expected);
    assert!(task["due"].as_str().unwrap() > task["arrived"].as_str().unwrap());
    assert!(run(&system, "task result jobs x --domain acme").await.failure(1).contains("--wait"));

    run(&system, "task start jobs x --domain acme").await.success();
    let attempt = worker.next().await;
    attempt.reply(Outcome::named("heartbeat").header("tds-progress", text("page 3\x1b"))).await;
    eventually("its progress", async || show(&acme, "x").await.unwrap().progress.is_some()).await;
    let running = run(&system, "task show jobs x --domain acme").await;
    assert!(running.success().contains("running") && running.stdout.contains("page 3\\u{1b}"));
    assert_eq!(run(&system, "task list jobs --json").await.json()["running"][0]["attempt"], 1);

    attempt.retry("the disk is full").await;
    let task = when(&acme, "x", "delayed").await;
    assert_eq!((task.attempt, task.error.as_deref()), (1, Some("the disk is full")));
    assert_eq!(task.history[0].outcome, "retry");
    let mut waiting = system.spawn(&["task", "result", "jobs", "x", "--domain", "acme", "--wait"]);
    let task = acme.task("jobs", "x").unwrap();
    assert!(task.start().await.unwrap().unwrap().was_delayed);
    worker.next().await.complete("the report").await;
    assert_eq!(waiting.wait().await.success(), "the report");

    let done = task.show_with_input().await.unwrap().unwrap();
    assert_eq!((done.status(), done.attempt, done.error), (Some(Status::Completed), 2, None));
    assert_eq!((done.task_type.as_deref(), done.input.as_deref()), (Some("export"), Some("x")));
    assert!(run(&system, "task start jobs x --domain acme").await.failure(1).contains("completed"));
}

#[tokio::test]
async fn a_task_deep_in_a_lane_says_why_it_waits_and_how_many_are_ahead() {
    let system = System::new().await;
    let config = format!("{SMALL_MEMORY}[domains.acme]\nrate_limit = '1/10s'\n");
    let _dispatcher = system.serve(&config).await;
    let (acme, _worker) = (domain(&system, "acme").await, system.worker("jobs", 1).await.echo());
    run(&system, "pause jobs --domain acme").await.success();
    acme.send_all((0..2000).map(job)).await.unwrap();
    for place in [0, 1, 700, 1999] {
        let task = show(&acme, &place.to_string()).await.unwrap();
        assert_eq!((task.state.as_str(), task.ahead), ("waiting", Some(place)));
        assert_eq!((task.waits_for, task.starts_in_secs), (Some(WaitReason::Paused), None));
    }
    let next = acme.list("jobs").await.unwrap().next;
    assert!(!next.is_empty() && next.iter().zip(0..).all(|(it, n)| it.id == n.to_string()));

    acme.cancel("jobs", "1500").await.unwrap();
    assert_eq!(show(&acme, "1500").await.unwrap().status(), Some(Status::Cancelled));
    run(&system, "resume jobs --domain acme").await.success();
    let wait = show(&acme, "1000").await.unwrap().starts_in_secs.unwrap();
    assert!((9000.0..10_100.0).contains(&wait), "{wait}");
    assert_eq!(show(&domain(&system, "other").await, "1000").await, None);
}

#[tokio::test]
async fn a_task_that_an_sdk_worker_has_only_prefetched_is_not_running() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let worker = tds_worker::Worker::new(system.url()).slots(1).handle_raw("jobs", async |_, _| {
        std::future::pending::<Result<&str, tds_worker::Failure>>().await
    });
    let _worker =
        AbortOnDropHandle::new(tokio::spawn(worker.run_until(std::future::pending::<()>())));
    let acme = domain(&system, "acme").await;
    acme.send_all((0..3).map(job)).await.unwrap();
    when(&acme, "0", "running").await;
    holds_for(Duration::from_secs(1), "the others wait", async || {
        let list = acme.list("jobs").await.unwrap();
        (list.running.len(), list.next.len()) == (1, 2)
    })
    .await;
}

#[tokio::test]
async fn an_id_means_the_newest_task_but_no_duplicate_and_a_uid_picks_another() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let (acme, mut worker) = (domain(&system, "acme").await, system.worker("jobs", 1).await);
    let first = acme.send(job("x")).await.unwrap().uid();
    worker.next().await.fail("no such file").await;
    when(&acme, "x", "failed").await;
    let failed = run(&system, "task result jobs x --domain acme").await;
    assert!(failed.failure(1).contains("no such file"));

    let second = acme.send(job("x")).await.unwrap().uid();
    worker.next().await.complete("not kept").await;
    assert_eq!(when(&acme, "x", "completed").await.uid, second);
    assert!(matches!(acme.task("jobs", "x").unwrap().result().await, Err(Error::OutputNotKept(_))));
    assert_eq!(shown(&system, &format!("x --uid {first}")).await["state"], "failed");

    let submit = "submit jobs y --domain acme --id y --unique u --json";
    let (original, duplicate) =
        (run(&system, submit).await.json(), run(&system, submit).await.json());
    assert_eq!(shown(&system, "y").await["uid"], original["uid"]);
    let uid = tds_client::Uid::parse(duplicate["uid"].as_str().unwrap());
    let duplicate = acme.task("jobs", Which::from("y").with_uid(uid)).unwrap();
    assert_eq!(duplicate.show().await.unwrap().unwrap().duplicate_of.as_deref(), Some("y"));
    let ended = within_deadline("its result", duplicate.finished()).await.unwrap();
    assert_eq!(ended.status(), Status::Duplicate);
    let awaited = run(&system, &format!("{submit} --wait")).await;
    let awaited: serde_json::Value = serde_json::from_str(&awaited.stdout).unwrap();
    assert_eq!(awaited["duplicate_of"], "y");
    let uid = awaited["uid"].as_str().unwrap();
    assert_eq!(shown(&system, &format!("y --uid {uid}")).await["has_output"], false);
}

#[tokio::test]
async fn what_is_forgotten_or_never_was_is_unknown_and_a_question_creates_no_pool() {
    let system = System::new().await;
    let config = "[pools.jobs]\nremember = '1s'\n[pools.off]\nremember = 'none'";
    let _dispatcher = system.serve(config).await;
    let acme = domain(&system, "acme").await;
    let _workers = (system.worker("jobs", 1).await.echo(), system.worker("off", 1).await.echo());
    for request in [job("x"), tds_client::Request::raw("off", "")] {
        within_deadline("a result", acme.submit(request).await.unwrap().result()).await.unwrap();
    }
    eventually("it to be forgotten", async || show(&acme, "x").await.is_none()).await;
    for (pool, reason) in [("jobs", "unknown"), ("nowhere", "unknown"), ("off", "turned off")] {
        let answer = run(&system, &format!("task show {pool} x --domain acme")).await;
        assert!(answer.failure(1).contains(reason), "{answer:?}");
    }
    let amqp = system.amqp().await;
    assert_eq!(amqp.depth("tds.inbox.nowhere").await, None);
    assert_eq!(amqp.depth("tds.index.off").await, None);

    // Its pool comes to exist only now.
    acme.send(tds_client::Request::raw("new", "").id("z")).await.unwrap();
    assert_eq!(acme.task("new", "z").unwrap().show().await.unwrap().unwrap().state, "waiting");
}
