//! Look-up when dispatchers die, and when the stream does.

use std::time::Duration;

use tds_client::Request;

use super::{SMALL_MEMORY, domain, job, run, show, when};
use crate::support::{System, eventually, within_deadline};

#[tokio::test]
async fn tasks_and_outputs_are_found_after_a_hand_over_and_after_a_crash() {
    let system = System::new().await;
    let mut dispatcher = system.serve(SMALL_MEMORY).await;
    let (acme, _worker) = (domain(&system, "acme").await, system.worker("jobs", 1).await.echo());
    let other = domain(&system, "other").await;
    run(&system, "pause jobs --domain acme").await.success();
    acme.send_all((0..2000).map(job)).await.unwrap();
    acme.send(job("later").delay(Duration::from_hours(1))).await.unwrap();
    when(&acme, "later", "delayed").await;
    // Each of these closes a block of the stream.
    for number in 0..3 {
        let large =
            Request::raw("jobs", vec![number; 3 << 20]).id(number.to_string()).keep_output();
        within_deadline("a result", other.submit(large).await.unwrap().result()).await.unwrap();
    }
    // A dispatcher that leaves waits only a second for its records, so they are read back first.
    for id in ["0", "1", "2"] {
        other.task("jobs", id).unwrap().result().await.unwrap();
    }
    dispatcher.terminate().await;
    for is_crash in [false, true] {
        dispatcher.restart().await;
        assert_eq!(when(&acme, "1200", "waiting").await.ahead, Some(1200), "{is_crash}");
        when(&acme, "later", "delayed").await;
        assert_eq!(other.task("jobs", "1").unwrap().result().await.unwrap(), vec![1; 3 << 20]);
        assert_eq!(show(&acme, "2000").await, None);
        dispatcher.kill().await;
    }
}

#[tokio::test]
async fn a_task_that_was_started_early_does_not_run_again_when_its_delay_is_over() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.jobs]").await;
    let (acme, mut worker) = (domain(&system, "acme").await, system.worker("jobs", 2).await);
    let delayed = |id| job(id).delay(Duration::from_secs(5));
    acme.send_all([delayed("early"), delayed("on time")]).await.unwrap();
    acme.task("jobs", "early").unwrap().start().await.unwrap().unwrap();
    let early = worker.next().await;
    assert_eq!(early.id, "early");
    early.complete("").await;
    when(&acme, "early", "completed").await;
    dispatcher.terminate().await;
    dispatcher.restart().await;
    assert_eq!(worker.next().await.id, "on time");
    assert!(worker.next_within(Duration::from_millis(500)).await.is_none());
}

#[tokio::test]
async fn a_pool_works_on_without_its_stream_and_deleting_the_pool_removes_that() {
    let system = System::new().await;
    let amqp = system.amqp().await;
    // A queue of another kind has its name, and can never serve.
    amqp.declare("tds.index.jobs", &[]).await;
    let dispatcher = system.serve("").await;
    let acme = domain(&system, "acme").await;
    let first = acme.submit(job("first")).await.unwrap();
    let worker = system.worker("jobs", 1).await.echo();
    within_deadline("a result", first.result()).await.unwrap();
    dispatcher.wait_for_log("look-up is interrupted").await;

    for round in 0..2 {
        amqp.channel.queue_delete("tds.index.jobs".into(), Default::default()).await.unwrap();
        let id = format!("round {round}");
        eventually("a finished task to be found in a new stream", async || {
            acme.submit(job(&id)).await.unwrap().result().await.unwrap();
            amqp.depth("tds.index.jobs").await.is_some() && show(&acme, &id).await.is_some()
        })
        .await;
    }
    assert!(!dispatcher.log().contains("the pool has stopped"));

    drop(worker);
    eventually("the deletion", async || run(&system, "pool delete jobs").await.status.success())
        .await;
    assert_eq!(amqp.depth("tds.index.jobs").await, None);
}

#[tokio::test]
async fn a_delayed_task_that_a_drain_has_moved_is_unknown() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let (acme, amqp) = (domain(&system, "acme").await, system.amqp().await);
    amqp.declare("elsewhere", &[]).await;
    let delayed = |id| job(id).delay(Duration::from_hours(1));
    acme.send(delayed("moved")).await.unwrap();
    when(&acme, "moved", "delayed").await;
    run(&system, "pool drain jobs --to elsewhere").await.success();
    amqp.await_depth("elsewhere", 1).await;
    acme.send(delayed("new")).await.unwrap();
    when(&acme, "new", "delayed").await;
    assert_eq!(acme.task("jobs", "moved").unwrap().start().await.unwrap(), None);
}
