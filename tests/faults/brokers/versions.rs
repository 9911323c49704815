//! What other versions and builds of RabbitMQ do, as far as a proxy can make this one do it.

use lapin::options::{BasicGetOptions, BasicRejectOptions};

use super::{
    KEY, POOL, doctor_says, first_release,
    rewriter::{CONNECTION_START, QUEUE_DECLARE, Rewriter, after},
    serve_without_api,
};
use crate::support::{Dispatcher, System, Task, eventually};

#[tokio::test]
async fn a_broker_without_streams_is_named_at_the_start() {
    let system = System::new().await;
    let broker = Rewriter::start(system.url(), |method| {
        if method.starts_with(&QUEUE_DECLARE)
            && let Some(rest) = after(method, b"x-queue-typeS\0\0\0\x06stre")
        {
            rest[0] = b'x';
        }
    })
    .await;
    let mut serve = Dispatcher::spawn(system.command(&["serve", "--broker", &broker.url]), "");
    let output = serve.wait().await;
    assert!(output.failure(1).contains("tds needs a RabbitMQ with streams"), "{output:#?}");
}

/// From 4.2.6 on, a passive declare needs a permission. Here it becomes a real one, which does too.
#[tokio::test]
async fn a_passthrough_queue_that_may_not_be_looked_at_is_its_pools_trouble() {
    let system = System::new().await;
    system.amqp().await.declare("celery", &[]).await;
    let url = crate::faults::permissions::user(&system, "dispatcher").await;
    let broker = Rewriter::start(&url, |method| {
        if method.starts_with(&QUEUE_DECLARE)
            && let Some(flags) = after(method, b"\0\0\x06celery")
        {
            flags[0] = 0b10;
        }
    })
    .await;
    let config = "[pools.work]\npassthrough_queue = 'celery'";
    let _dispatcher = system.serve_with(config, &["--broker", &broker.url]).await;
    doctor_says(&system, "The pool work cannot run: it may not look at its passthrough_queue")
        .await;

    let user = url.trim_start_matches("amqp://").split(':').next().unwrap();
    let all = serde_json::json!({"configure": ".*", "write": ".*", "read": ".*"});
    system.vhost.management().put(&["permissions", system.vhost.name(), user], all).await.unwrap();
    // A connection's channels remember what was allowed, but not what was refused.
    let client = system.client("web").await;
    client.submit(Task::new(KEY, "job").without_result()).await;
    let mut worker = crate::support::PlainWorker::connect(system.url(), "celery", 1).await;
    assert_eq!(worker.next().await.text(), "job");
}

#[tokio::test]
async fn on_4_3_the_doctor_names_the_queues_that_would_slow_a_failover() {
    let as_4_3 = |method: &mut [u8]| {
        if method.starts_with(&CONNECTION_START)
            && let Some(version) = after(method, b"\x07versionS")
        {
            version[4..7].copy_from_slice(b"4.3");
        }
    };
    let (new, upgraded) = (System::new().await, System::new().await);
    first_release::declare(&upgraded.amqp().await).await;
    for (system, is_slow) in [(new, false), (upgraded, true)] {
        let broker = Rewriter::start(system.url(), as_4_3).await;
        let dispatcher = system.serve_with(POOL, &["--broker", &broker.url]).await;
        dispatcher.takes("work").await;
        if is_slow {
            doctor_says(&system, "consumer-disconnected-timeout").await;
        }
        let doctor = system.run(&["doctor"]).await;
        assert_eq!(
            doctor.success().contains("consumer-disconnected-timeout"),
            is_slow,
            "{doctor:?}"
        );
    }
}

#[tokio::test]
async fn a_returned_message_keeps_its_place() {
    let system = System::new().await;
    let mut dispatcher = system.serve(POOL).await;
    dispatcher.wait_for_log("took the pool").await;
    dispatcher.terminate().await.success();
    let client = system.client("web").await;
    for body in [&b"first"[..], b"second"] {
        client.amqp.publish("", "tds.intake.work", Default::default(), body).await.unwrap();
    }
    let got = client.amqp.channel.basic_get("tds.intake.work".into(), BasicGetOptions::default());
    let first = got.await.unwrap().unwrap();
    first.reject(BasicRejectOptions { requeue: true }).await.unwrap();
    eventually("its return", async || client.amqp.depth("tds.intake.work").await == Some(2)).await;
    assert_eq!(client.amqp.get("tds.intake.work").await.unwrap().text(), "first");
}

/// A stream does not sync to disk, so a power cut can take its last entries.
#[tokio::test]
async fn a_pool_that_the_registry_has_lost_is_found_by_a_listing_or_by_a_command_that_names_it() {
    let system = System::new().await;
    let mut dispatcher = serve_without_api(&system, "").await;
    let mut client = system.client("web").await;
    let id = client.submit(Task::new(KEY, "")).await;
    dispatcher.wait_for_log("took the pool").await;
    dispatcher.terminate().await.success();
    let registry = ["queues", system.vhost.name(), "tds.registry"];
    system.vhost.management().delete(&registry).await.unwrap();
    let mut listing = system.serve("").await;
    listing.wait_for_log("took the pool").await;
    listing.terminate().await.success();

    system.vhost.management().delete(&registry).await.unwrap();
    dispatcher.restart().await;
    assert!(system.run(&["status", "never"]).await.failure(1).contains("does not exist"));
    let status = system.run(&["status", "work"]).await;
    assert!(!status.stderr.contains("does not exist"), "{status:#?}");
    let _worker = system.worker("work", 1).await.echo();
    assert_eq!(client.result().await.id, id);
}
