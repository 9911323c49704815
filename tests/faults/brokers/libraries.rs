//! Workers whose library declares the queue that it reads, or sets a prefetch for its channel.

use lapin::options::{BasicConsumeOptions, BasicQosOptions};

use super::{KEY, POOL, doctor_says};
use crate::support::{System, Task};

#[tokio::test]
async fn a_worker_queue_that_a_library_declared_first_is_replaced_and_the_doctor_names_the_call() {
    let system = System::new().await;
    let mut client = system.client("web").await;
    client.amqp.declare("tds.work.work.shared", &[]).await;
    let dispatcher = system.serve(POOL).await;
    dispatcher.wait_for_log("took the pool").await;
    doctor_says(&system, "tds.work.work.shared, so tds has replaced it. In the worker").await;

    let mut worker = system.worker("work", 1).await;
    client.submit(Task::new(KEY, "")).await;
    worker.next().await;
    worker.die().await;
    let _worker = system.worker("work", 1).await.echo();
    assert_eq!(client.result().await.attempt, 2);
}

#[tokio::test]
async fn the_docs_quote_what_the_broker_says_to_a_channel_wide_prefetch() {
    const COMPLAINT: &str = "does not support global qos";
    let system = System::new().await;
    let dispatcher = system.serve(POOL).await;
    dispatcher.wait_for_log("took the pool").await;
    let amqp = system.amqp().await;
    amqp.channel.basic_qos(4, BasicQosOptions { global: true }).await.unwrap();
    let (queue, options) = ("tds.work.work.shared".into(), BasicConsumeOptions::default());
    let consuming = amqp.channel.basic_consume(queue, "".into(), options, Default::default());
    let error = consuming.await.unwrap_err().to_string();
    assert!(error.contains(COMPLAINT), "{error}");
    assert!(include_str!("../../../docs/production.md").contains(COMPLAINT));
}
