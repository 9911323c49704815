//! What a handler sees, and what becomes of what it returns.

use std::time::{Duration, Instant};

use tds_client::{Error, Priority, Request, Status};
use tds_worker::{Failure, Worker};

use super::{Double, FAST_RETRY, Running, Steps, acme, doubler, finished, job, output};
use crate::support::{System, Task, text, within_deadline};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn the_context_has_what_the_client_sent_and_none_of_the_headers_meant_for_tds() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let task = job("input").id("j1").task_type("resize").priority(Priority::Low);
    let task = task.header("locale", "fr").traceparent(TRACE).delay(Duration::from_millis(1));
    let handle = acme(&system).await.submit(task).await.unwrap();

    let step = steps.next().await;
    let cx = &step.cx;
    assert_eq!(step.input, "input");
    assert_eq!((cx.id(), cx.uid(), cx.domain(), cx.pool()), ("j1", handle.uid(), "acme", "jobs"));
    assert_eq!((cx.attempt(), cx.priority(), cx.task_type()), (1, Priority::Low, Some("resize")));
    assert_eq!(cx.traceparent().as_deref(), Some(TRACE));
    assert!(cx.headers().0.keys().eq(["locale", "traceparent"]));
}

#[tokio::test]
async fn a_plain_clients_task_reaches_a_typed_handler() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    let mut client = system.client("web").await;
    let task = Task::new("acme.maths.default", "21").header("locale", text("fr"));
    client.submit(task.properties(|properties| properties.with_type("double".into()))).await;
    let result = client.result().await;
    assert_eq!((result.status.as_str(), result.text()), ("completed", "42"));
}

#[tokio::test]
async fn a_deferral_uses_no_retry_and_a_retry_can_name_its_delay() {
    let system = System::new().await;
    let _dispatcher = system.serve(FAST_RETRY).await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let handle = acme(&system).await.submit(job("")).await.unwrap();

    let delay = Duration::from_millis(400);
    let mut step = steps.next().await;
    for failure in [Failure::defer(delay), Failure::retry_after(delay, "busy")] {
        let failed = Instant::now();
        step.answer.send(Err(failure)).unwrap();
        step = steps.next().await;
        assert!(failed.elapsed() >= delay);
    }
    step.answer.send(Err(Failure::retry("still busy"))).unwrap();

    let Err(Error::Task(end)) = within_deadline("the end", handle.result()).await else { panic!() };
    assert_eq!((end.status(), end.attempt()), (Status::Failed, 3));
    assert!(end.error().contains("still busy"), "{end:?}");
}

#[tokio::test]
async fn a_panic_a_bad_input_and_an_unknown_type_each_fail_only_their_own_task() {
    let system = System::new().await;
    let _dispatcher = system.serve(FAST_RETRY).await;
    let decrement = async |Double(number), _| Ok(number.checked_sub(1).expect("nothing to take"));
    let _worker = Running::start(Worker::new(system.url()).slots(1).handle(decrement));
    let raw = |input, task_type| Request::raw("maths", input).task_type(task_type);
    let cases = [
        (raw("0", "double"), Status::Failed, 2, "panicked: nothing to take"),
        (raw("{", "double"), Status::Failed, 1, "the input cannot be read"),
        (raw("1", "triple"), Status::Failed, 2, "no handler for tasks of type \"triple\""),
        (raw("1", "double"), Status::Completed, 1, ""),
    ];
    let tasks = cases.iter().map(|(task, ..)| task.clone());
    let handles = acme(&system).await.submit_all(tasks).await.unwrap();
    for (handle, (_, status, attempts, reason)) in handles.into_iter().zip(cases) {
        let end = finished(handle).await;
        assert_eq!((end.status(), end.attempt()), (status, attempts), "{end:?}");
        assert!(end.error().contains(reason), "{end:?}");
    }
}

#[tokio::test]
async fn a_cancelled_handler_is_told_then_dropped_and_its_slot_is_used_again() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()).slots(1), &["jobs"]);
    let acme = acme(&system).await;
    let handle = acme.submit(job("stuck")).await.unwrap();
    let step = steps.next().await;
    handle.cancel().await.unwrap();
    step.stopped().await;
    assert_eq!(finished(handle).await.status(), Status::Cancelled);

    let handle = acme.submit(job("next")).await.unwrap();
    steps.next().await.complete("done");
    assert_eq!(output(handle).await, "done");
}

#[tokio::test]
async fn a_handler_past_the_timeout_is_stopped() {
    let system = System::new().await;
    let config = "[pools.jobs]\ntimeout = '300ms'\nretry = { count = 0 }";
    let _dispatcher = system.serve(config).await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let handle = acme(&system).await.submit(job("")).await.unwrap();
    steps.next().await.stopped().await;
    assert_eq!(finished(handle).await.status(), Status::TimedOut);
}

#[tokio::test]
async fn heartbeats_keep_a_long_handler_alive() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]\nheartbeat_timeout = '5s'").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let handle = acme(&system).await.submit(job("")).await.unwrap();
    let step = steps.next().await;
    assert!(tokio::time::timeout(Duration::from_secs(8), step.cx.cancelled()).await.is_err());
    step.complete("done");
    assert_eq!(finished(handle).await.attempt(), 1);
}
