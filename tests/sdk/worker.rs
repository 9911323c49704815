//! Slots, pools and the drain.

use std::time::Duration;

use tds_client::Request;
use tds_worker::Worker;

use super::{Double, Running, Steps, acme, doubler, finished, job, output};
use crate::support::{DEADLINE, System, eventually, within_deadline};

#[tokio::test]
async fn a_worker_that_starts_before_any_dispatcher_waits_for_one() {
    let system = System::new().await;
    let worker = Running::start(doubler(system.url()));
    let _dispatcher = system.serve("").await;
    assert_eq!(output(acme(&system).await.submit(&Double(4)).await.unwrap()).await, 8);
    worker.drain().await;
}

#[tokio::test]
async fn several_pools_share_one_set_of_slots() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()).slots(2), &["a", "b"]);
    let tasks = ["a", "a", "a", "b", "b", "b"].map(|pool| Request::raw(pool, ""));
    let handles = acme(&system).await.submit_all(tasks).await.unwrap();

    let mut running = vec![steps.next().await, steps.next().await];
    assert!(tokio::time::timeout(Duration::from_millis(500), steps.next()).await.is_err());
    for _ in 2..handles.len() {
        running.remove(0).complete("done");
        running.push(steps.next().await);
    }
    running.into_iter().for_each(|step| step.complete("done"));
    for handle in handles {
        assert_eq!(finished(handle).await.attempt(), 1);
    }
}

#[tokio::test]
async fn tasks_packed_behind_a_slow_one_move_to_another_worker_at_no_cost() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (stalled, mut has_stalled) = tokio::sync::mpsc::unbounded_channel();
    let stalls_on_zero = move |Double(number), _| {
        let stalled = stalled.clone();
        async move {
            if number == 0 {
                stalled.send(())?;
                std::future::pending::<()>().await;
            }
            Ok(2 * number)
        }
    };
    let _slow = Running::start(Worker::new(system.url()).slots(1).handle(stalls_on_zero));
    let acme = acme(&system).await;
    // Quick tasks teach the dispatcher to pack.
    let quick: Vec<_> = (1..=200).map(Double).collect();
    for handle in acme.submit_all(&quick).await.unwrap() {
        output(handle).await;
    }

    let handles = acme.submit_all(&(0..50).map(Double).collect::<Vec<_>>()).await.unwrap();
    within_deadline("the slow task", has_stalled.recv()).await;
    let _other = Running::start(doubler(system.url()));
    for handle in handles.into_iter().skip(1) {
        let end = finished(handle).await;
        assert_eq!((end.is_completed(), end.attempt()), (true, 1));
    }
}

#[tokio::test]
async fn a_drain_finishes_what_runs_and_leaves_the_rest_to_others() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let worker = Worker::new(system.url()).slots(1).drain_timeout(Duration::MAX);
    let (worker, mut steps) = Steps::start(worker, &["jobs"]);
    let handles = acme(&system).await.submit_all(["1", "2", "3"].map(job)).await.unwrap();
    let step = steps.next().await;
    worker.stop.cancel();
    assert!(tokio::time::timeout(Duration::from_millis(300), step.cx.cancelled()).await.is_err());
    step.complete("drained");
    worker.drain().await;
    assert!(steps.0.is_empty());

    let _next =
        Running::start(Worker::new(system.url()).handle_raw("jobs", async |_, _| Ok("next")));
    for (handle, by) in handles.into_iter().zip(["drained", "next", "next"]) {
        assert_eq!(output(handle).await, by);
    }
}

#[tokio::test]
async fn a_task_that_outlasts_the_drain_runs_again_and_uses_no_retry() {
    let system = System::new().await;
    let _dispatcher =
        system.serve("[defaults]\nretry = { count = 0 }\nmax_interruptions = 1").await;
    let handle = acme(&system).await.submit(job("")).await.unwrap();
    for attempt in 1..=2 {
        let worker = Worker::new(system.url()).drain_timeout(Duration::from_millis(50));
        let (worker, mut steps) = Steps::start(worker, &["jobs"]);
        let step = steps.next().await;
        assert_eq!(step.cx.attempt(), attempt);
        tokio::join!(worker.drain(), step.stopped());
    }
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    steps.next().await.complete("done");
    assert_eq!(output(handle).await, "done");
}

#[tokio::test]
async fn a_draining_worker_shows_as_draining_until_it_is_gone() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let worker = Worker::new(system.url()).drain_timeout(DEADLINE);
    let (worker, mut steps) = Steps::start(worker, &["jobs"]);
    acme(&system).await.send(job("")).await.unwrap();
    let step = steps.next().await;
    let group =
        async || system.run(&["status", "--json"]).await.json()["pools"][0]["groups"][0].take();
    // A worker can have a task before the owner has heard its announcement.
    eventually("the worker", async || group().await["sdk_workers"][0]["draining"] == false).await;

    worker.stop.cancel();
    eventually("a drain that leaves no slots", async || {
        let group = group().await;
        group["sdk_workers"][0]["draining"] == true && group["slots"] == 0
    })
    .await;
    assert!(system.run(&["status", "jobs"]).await.success().contains("draining"));
    step.complete("");
    worker.drain().await;
    eventually("no worker", async || group().await["sdk_workers"][0].is_null()).await;
}

#[tokio::test]
async fn short_tasks_raise_the_prefetch_and_the_change_interrupts_none() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let worker = Worker::new(system.url()).slots(4).handle_raw("jobs", async |_, _| {
        tokio::time::sleep(Duration::from_millis(3)).await;
        Ok("")
    });
    let (_worker, acme) = (Running::start(worker), acme(&system).await);
    eventually("a prefetch above the first, which is 5", async || {
        for handle in acme.submit_all((0..500).map(|_| job(""))).await.unwrap() {
            assert_eq!(finished(handle).await.attempt(), 1);
        }
        let path = ["consumers", system.vhost.name()];
        let consumers: Vec<serde_json::Value> = system.vhost.management().get(&path).await.unwrap();
        let mut own = consumers.iter().filter(|it| it["queue"]["name"] == "tds.packs.jobs.shared");
        own.any(|consumer| consumer["prefetch_count"].as_u64() > Some(5))
    })
    .await;
}
