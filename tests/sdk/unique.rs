//! A duplicate's handle waits for the task that ran.

use std::time::Duration;

use tds_client::Status;
use tds_worker::Worker;

use super::{Steps, acme, finished, job, output};
use crate::support::System;

#[tokio::test]
async fn a_duplicate_names_the_task_that_runs_and_gets_its_output_across_a_crash() {
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    let acme = acme(&system).await;
    let unique = |input| job(input).id("same").unique("report");
    let first = acme.send(unique("first")).await.unwrap();
    let second = acme.submit(unique("second")).await.unwrap();
    let third = finished(acme.submit(unique("third")).await.unwrap()).await;
    assert_eq!((third.status(), third.duplicate_of()), (Status::Duplicate, Some(first)));
    dispatcher.kill().await;
    dispatcher.restart().await;

    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let step = steps.next().await;
    assert_eq!(step.input, "first");
    step.complete("the report");
    assert_eq!(output(second).await, "the report");
}

#[tokio::test]
async fn every_debounced_handle_gets_the_output_of_the_newest() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = super::Running::start(
        Worker::new(system.url()).handle_raw("jobs", async |input, _| Ok(input)),
    );
    let edit = |input| job(input).unique("index").debounce(Duration::from_secs(1));
    for handle in acme(&system).await.submit_all(["1", "2", "3"].map(edit)).await.unwrap() {
        assert_eq!(output(handle).await, "3");
    }
}
