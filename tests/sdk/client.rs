//! Submitting, and awaiting results.

use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;
use tds_client::{Client, Error, Request, Status};
use tds_dev_broker::Permissions;
use tds_worker::Worker;

use super::{Double, Running, acme, doubler, finished, job, output};
use crate::support::{System, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn every_handle_gets_its_own_result_from_a_batch_and_from_concurrent_domains() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()).slots(4));
    let client = Client::connect(system.url(), "web").await.unwrap();

    let batch: Vec<_> = (0..2500).map(Double).collect();
    let mut handles = client.domain("bulk").unwrap().submit_all(&batch).await.unwrap();
    let one_at_a_time = (2500..3500).map(async |number| {
        let domain = client.domain(&format!("tenant{}", number % 100)).unwrap();
        domain.submit(&Double(number)).await.unwrap()
    });
    handles.extend(join_all(one_at_a_time).await);

    for (number, handle) in (0..3500).zip(handles) {
        assert_eq!(output(handle).await, 2 * number);
    }
}

#[tokio::test]
async fn a_plain_worker_sees_sdk_tasks_in_order_and_never_a_pack() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let tasks = (0..20).map(|number| Request::new(&Double(number)).header("trace", "t1"));
    let handles = acme(&system).await.submit_all(tasks).await.unwrap();

    let mut worker = system.worker("maths", 1).await;
    for (number, handle) in handles.into_iter().enumerate() {
        let attempt = worker.next().await;
        assert_eq!((attempt.text(), &attempt.id), (&*number.to_string(), &handle.id()));
        assert_eq!(attempt.header("trace").as_deref(), Some("t1"));
        attempt.complete("7").await;
        assert_eq!(output(handle).await, 7);
    }
}

#[tokio::test]
async fn large_and_empty_bodies_arrive_intact() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(Worker::new(system.url()).handle_raw("echo", async |x, _| Ok(x)));
    let large: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    let bodies = [Vec::new(), large, vec![0xff]];
    let tasks = bodies.clone().map(|body| Request::raw("echo", body));
    for (handle, body) in
        acme(&system).await.submit_all(tasks).await.unwrap().into_iter().zip(bodies)
    {
        assert!(output(handle).await == body);
    }
}

#[tokio::test]
async fn a_delay_is_kept_and_a_missed_deadline_expires_the_task() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    let acme = acme(&system).await;

    let late = Request::new(&Double(1)).deadline(SystemTime::now() - Duration::from_secs(1));
    assert_eq!(finished(acme.submit(late).await.unwrap()).await.status(), Status::Expired);

    let (began, delay) = (Instant::now(), Duration::from_millis(700));
    assert_eq!(output(acme.submit(Request::new(&Double(1)).delay(delay)).await.unwrap()).await, 2);
    assert!(began.elapsed() >= delay);
}

#[tokio::test]
async fn a_cancel_covers_the_tasks_before_it_and_not_those_after() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let acme = acme(&system).await;
    let task = || Request::new(&Double(1)).id("same");
    let (before, cancel, after) = tokio::join!(biased; acme.submit(task()), acme.cancel("maths", "same"), acme.submit(task()));
    cancel.unwrap();
    assert_eq!(finished(before.unwrap()).await.status(), Status::Cancelled);
    let _worker = Running::start(doubler(system.url()));
    assert_eq!(output(after.unwrap()).await, 2);
}

#[tokio::test]
async fn a_batch_with_one_bad_task_sends_none() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let acme = acme(&system).await;
    let error = acme.send_all([job("first"), job("bad").id("")]).await.unwrap_err();
    assert!(matches!(&error, Error::Invalid(text) if text.contains("index 1")), "{error}");
    acme.send(job("later")).await.unwrap();
    assert_eq!(system.worker("jobs", 1).await.next().await.text(), "later");
}

#[tokio::test]
async fn only_handles_need_a_result_queue_and_closing_deletes_it() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let result_queues = async || {
        let queues = system.vhost.queues().await.unwrap().into_iter();
        queues.filter(|queue| queue.name.starts_with("tds.results.")).collect::<Vec<_>>()
    };
    let client = Client::connect(system.url(), "web").await.unwrap();
    let acme = client.domain("acme").unwrap();
    acme.send(job("forgotten")).await.unwrap();
    assert!(result_queues().await.is_empty());

    let handle = acme.submit(job("awaited")).await.unwrap();
    assert!(result_queues().await[0].arguments["x-expires"].is_u64());

    client.close().await;
    assert!(matches!(handle.result().await, Err(Error::Closed)));
    assert!(matches!(client.domain("acme").unwrap().send(job("")).await, Err(Error::Closed)));
    eventually("the queue to go", async || result_queues().await.is_empty()).await;
}

#[tokio::test]
async fn a_submit_before_any_dispatcher_ran_says_to_start_one_and_works_afterwards() {
    let system = System::new().await;
    let acme = acme(&system).await;
    // The first answer of the broker may take longer than the client's patience.
    eventually("the advice", async || {
        acme.send(job("lost")).await.unwrap_err().to_string().contains("`tds serve`")
    })
    .await;
    let _dispatcher = system.serve("").await;
    eventually("a confirm", async || acme.send(job("kept")).await.is_ok()).await;
    assert_eq!(system.worker("jobs", 1).await.next().await.text(), "kept");
}

#[tokio::test]
async fn a_refused_domain_fails_alone() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let permissions = Permissions { configure: "^$", write: r"^tds\.tasks$", read: "^$" };
    let user = system.vhost.add_user(permissions).await.unwrap();
    system.vhost.set_topic_permissions(&user, "tds.tasks", r"^acme\.", "^$").await.unwrap();
    let client = Client::connect(user.url(), "web").await.unwrap();
    let (acme, other) = (client.domain("acme").unwrap(), client.domain("other").unwrap());

    let (refused, allowed, awaited) =
        tokio::join!(other.send(job("")), acme.send(job("")), acme.submit(job("")));
    allowed.unwrap();
    assert!(refused.unwrap_err().to_string().contains("other.jobs.default"));
    assert!(awaited.unwrap_err().to_string().contains("tds.results.web."));
}

#[tokio::test]
async fn a_wrong_password_is_an_error_at_the_start_that_does_not_repeat_it() {
    let system = System::new().await;
    let (_, host) = system.url().rsplit_once('@').unwrap();
    let url = format!("amqp://nobody:hunter2@{host}");
    let client = Client::connect(&url, "web").await.unwrap_err();
    let worker = doubler(&url).run_until(std::future::pending::<()>()).await.unwrap_err();
    for error in [format!("{client} {client:?}"), format!("{worker} {worker:?}")] {
        assert!(error.contains("password") && !error.contains("hunter2"), "{error}");
    }
}
