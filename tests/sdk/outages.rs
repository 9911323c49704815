//! Both SDKs when the broker goes away.

use std::time::Duration;

use lapin::options::QueueDeleteOptions;
use tds_client::{Client, Error};
use tds_dev_broker::{Alarm, Options, PrivateBroker, Proxy};
use tds_worker::Worker;

use super::{Double, Running, Steps, acme, doubler, finished, job, output};
use crate::support::{System, eventually, within_deadline};

#[tokio::test]
async fn handles_streams_and_submits_outlast_a_lost_connection() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let client = Client::connect(proxy.url(), "web").await.unwrap();
    let acme = client.domain("acme").unwrap();
    let mut results = client.results().await.unwrap();
    let before = acme.submit(&Double(1)).await.unwrap();

    proxy.silence();
    let mut during = Box::pin(acme.submit_for_stream(&Double(2)));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut during).await.is_err());
    proxy.refuse();
    let _worker = Running::start(doubler(system.url()));
    proxy.resume();

    let during = during.await.unwrap();
    assert_eq!(output(before).await, 2);
    let streamed = within_deadline("the stream", results.next()).await.unwrap();
    assert_eq!((streamed.uid(), streamed.output::<u64>().unwrap()), (during.uid(), 4));
}

#[tokio::test]
async fn a_worker_that_loses_the_broker_stops_its_handlers_and_comes_back() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let (_worker, mut steps) = Steps::start(Worker::new(proxy.url()), &["jobs"]);
    let handle = acme(&system).await.submit(job("")).await.unwrap();
    let step = steps.next().await;
    proxy.cut();
    step.stopped().await;
    steps.next().await.complete("second");
    let end = finished(handle).await;
    assert_eq!((&end.body()[..], end.attempt()), (&b"second"[..], 2));
}

#[tokio::test]
async fn deleting_the_result_queue_fails_the_waiting_handles_and_not_later_ones() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let acme = acme(&system).await;
    let waiting = acme.submit(job("never run")).await.unwrap();
    let queues = system.vhost.queues().await.unwrap();
    let queue = queues.iter().find(|queue| queue.name.starts_with("tds.results.web.")).unwrap();
    let operator = system.amqp().await;
    let name = queue.name.as_str().into();
    operator.channel.queue_delete(name, QueueDeleteOptions::default()).await.unwrap();

    let lost = within_deadline("the handle to fail", waiting.result()).await;
    assert!(matches!(lost, Err(Error::ResultLost(_))), "{lost:?}");
    let _worker = Running::start(doubler(system.url()));
    assert_eq!(output(acme.submit(&Double(3)).await.unwrap()).await, 6);
}

#[tokio::test]
async fn a_submit_fails_during_an_alarm_and_a_handle_survives_a_restart_of_the_broker() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(doubler(system.url()));
    let acme = acme(&system).await;
    let handle = acme.submit(job("")).await.unwrap();

    let builder = Client::builder(system.url(), "hasty").timeout(Duration::from_secs(1));
    let hasty = builder.connect().await.unwrap().domain("acme").unwrap();
    broker.raise_alarm(Alarm::Memory).await.unwrap();
    eventually("a task to be held back", async || {
        let answer = hasty.send(&Double(1)).await;
        matches!(answer, Err(Error::Unconfirmed { maybe_sent: false, cause, .. }) if cause.contains("alarm"))
    })
    .await;
    broker.clear_alarm(Alarm::Memory).await.unwrap();
    eventually("a confirm", async || hasty.send(&Double(1)).await.is_ok()).await;

    broker.kill().await.unwrap();
    broker.restart().await.unwrap();
    assert_eq!(output(acme.submit(&Double(5)).await.unwrap()).await, 10);
    let _late =
        Running::start(Worker::new(system.url()).handle_raw("jobs", async |_, _| Ok("kept")));
    assert_eq!(output(handle).await, "kept");
}
