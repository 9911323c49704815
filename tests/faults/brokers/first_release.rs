//! Queues as tds 0.1 declared them. Their arguments cannot be changed.

use std::time::Duration;

use lapin::types::AMQPValue;
use serde_json::json;

use super::{
    KEY, POOL, clear, doctor_says,
    policies::{assert_complete, backlog},
    set, set_on, unready_for,
};
use crate::support::{Amqp, System, Task, eventually, text};

/// Declares one queue of each kind. The broker refuses that for a queue with other arguments.
pub(super) async fn declare(amqp: &Amqp) {
    let dead_letters_to = |exchange| {
        vec![
            ("x-dead-letter-exchange", text(exchange)),
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-overflow", text("reject-publish")),
        ]
    };
    let alone = vec![("x-single-active-consumer", AMQPValue::Boolean(true))];
    let for_workers = vec![
        ("x-delivery-limit", 0.into()),
        ("x-dead-letter-routing-key", text("tds.outcomes.work")),
    ];
    let queues = [
        ("tds.expired", vec![]),
        ("tds.router", [alone.clone(), dead_letters_to("tds.expired")].concat()),
        (
            "tds.delay.250",
            [vec![("x-message-ttl", 250.into())], dead_letters_to("tds.due")].concat(),
        ),
        ("tds.journal.work", alone),
        ("tds.intake.work", dead_letters_to("tds.expired")),
        ("tds.inbox.work", vec![]),
        ("tds.outcomes.work", vec![]),
        ("tds.dead.work", vec![]),
        ("tds.lane.work.0", vec![]),
        ("tds.work.work.shared", [for_workers, dead_letters_to("")].concat()),
    ];
    for (queue, own) in queues {
        let common = vec![
            ("x-queue-type", text("quorum")),
            ("x-delivery-limit", (-1).into()),
            ("x-consumer-timeout", 1_000_000_000_000_i64.into()),
        ];
        amqp.declare(queue, &[common, own].concat()).await;
    }
}

#[tokio::test]
async fn they_are_used_as_they_are_so_that_the_first_release_can_still_declare_them() {
    let system = System::new().await;
    let mut client = system.client("web").await;
    declare(&client.amqp).await;
    let dispatcher = system.serve(POOL).await;
    let mut ids = backlog(&client, &dispatcher).await;
    ids.push(client.submit(Task::new(KEY, "").header("tds-delay-ms", 400)).await);
    let _worker = system.worker("work", 16).await.echo();
    assert_complete(&mut client, ids).await;
    declare(&client.amqp).await;
    assert!(!dispatcher.log().contains("inequivalent"), "{}", dispatcher.log());
}

#[tokio::test]
async fn a_large_length_limit_harms_them_unless_the_policy_makes_them_refuse() {
    let system = System::new().await;
    declare(&system.amqp().await).await;
    let mut dispatcher = system.serve(POOL).await;
    set(&system, "policies", json!({"max-length": 8_000_000})).await;
    unready_for(&dispatcher, "drops the oldest tasks").await;
    set(&system, "policies", json!({"max-length": 8_000_000, "overflow": "reject-publish"})).await;
    dispatcher.ready().await;
    clear(&system, "policies").await;
}

#[tokio::test]
async fn what_a_length_limit_drops_from_their_lanes_is_counted_and_the_rest_runs() {
    let system = System::new().await;
    let mut client = system.client("web").await;
    declare(&client.amqp).await;
    let dispatcher = system.serve(POOL).await;
    let submitted = backlog(&client, &dispatcher).await.len();
    set_on(&system, "policies", r"^tds\.lane\.", json!({"max-length": 3})).await;
    unready_for(&dispatcher, "max-length = 3").await;
    // The API lists a policy before each queue has applied it.
    eventually("the drop", async || client.amqp.depth("tds.lane.work.0").await == Some(3)).await;
    let _worker = system.worker("work", 16).await.echo();

    let mut completed = 0;
    eventually("each task to have a result or to be counted", async || {
        while client.result_within(Duration::from_millis(200)).await.is_some() {
            completed += 1;
        }
        let count = format!("has lost {} tasks", submitted - completed);
        dispatcher.get("/readyz").await.body.contains(&count)
    })
    .await;
    doctor_says(&system, &format!("{} tasks", submitted - completed)).await;
    dispatcher.wait_for_log("tasks are missing from a lane").await;
}
