//! Costs, keys and at-most-once, from the client's request to the worker's context.

use std::time::Duration;

use tds_client::{Client, Error};
use tds_dev_broker::Proxy;
use tds_worker::Worker;

use super::{Steps, acme, job};
use crate::support::{System, within_deadline};

#[tokio::test]
async fn a_handler_sees_the_key_and_cost_of_its_own_task() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()).slots(1), &["jobs"]);
    let tasks = [job("").key("doc/é").cost(2.5).at_most_once(), job("")];
    let acme = acme(&system).await;
    for (task, terms) in tasks.into_iter().zip([(Some("doc/é"), 2.5, true), (None, 1.0, false)]) {
        acme.send(task).await.unwrap();
        let step = steps.next().await;
        assert_eq!((step.cx.key(), step.cx.cost(), step.cx.is_at_most_once()), terms);
        assert!(step.cx.headers().0.is_empty());
        step.complete("");
    }
}

#[tokio::test]
async fn an_at_most_once_task_is_not_sent_again_after_a_lost_confirm() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let acme = Client::connect(proxy.url(), "web").await.unwrap().domain("acme").unwrap();
    acme.send(job("")).await.unwrap();

    proxy.silence();
    let mut once = Box::pin(acme.send(job("").at_most_once()));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut once).await.is_err());
    proxy.refuse();
    proxy.resume();
    let answer = within_deadline("the call to fail", once).await;
    assert!(matches!(answer, Err(Error::Unconfirmed { maybe_sent: true, .. })), "{answer:?}");
    acme.send(job("").at_most_once()).await.unwrap();
}
