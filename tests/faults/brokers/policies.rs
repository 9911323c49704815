//! No policy makes an accepted task vanish unnoticed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{KEY, POOL, clear, doctor_says, serve_without_api, set, set_on, unready_for};
use crate::support::{Dispatcher, Outcome, PlainClient, System, Task, arrived, eventually, text};

async fn assert_refused(client: &PlainClient) {
    let error = client.try_submit(Task::new(KEY, "")).await.unwrap_err();
    assert!(error.to_string().contains("nacked"), "{error}");
}

pub(super) async fn assert_complete(client: &mut PlainClient, ids: Vec<String>) {
    let mut awaited = BTreeSet::from_iter(ids);
    while !awaited.is_empty() {
        let result = client.result().await;
        assert_eq!(result.status, "completed", "{result:?}");
        awaited.remove(&result.id);
    }
}

/// Submits enough for a lane, and waits until it is there.
pub(super) async fn backlog(client: &PlainClient, dispatcher: &Dispatcher) -> Vec<String> {
    let ids = client.submit_many((0..600).map(|_| Task::new(KEY, ""))).await;
    // An empty intake would not show that: a new pool's first tasks come by way of the router.
    arrived(dispatcher, 600).await;
    eventually("a backlog in a lane", async || {
        client.amqp.depth("tds.lane.work.0").await > Some(10)
    })
    .await;
    ids
}

#[tokio::test]
async fn under_each_harmful_key_tasks_are_refused_and_the_policy_is_named_until_it_is_mended() {
    let system = System::new().await;
    let mut dispatcher = system.serve(POOL).await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 4).await.echo();
    for (kind, key, value) in [
        ("policies", "message-ttl", json!(600_000)),
        ("policies", "expires", json!(600_000)),
        ("policies", "max-length", json!(5)),
        ("policies", "max-length-bytes", json!(100_000)),
        ("policies", "overflow", json!("drop-head")),
        ("policies", "delivery-limit", json!(20)),
        ("policies", "max-age", json!("1D")),
        ("operator-policies", "message-ttl", json!(500_000)),
    ] {
        set(&system, kind, json!({key: value})).await;
        let verb = if kind == "policies" { "clear_policy" } else { "clear_operator_policy" };
        let command = format!("rabbitmqctl {verb} -p {} catch-all", system.vhost.name());
        let setting = format!("policy \"catch-all\" sets {key} = {value}");
        assert!(unready_for(&dispatcher, &setting).await.contains(&command));
        assert!(dispatcher.wait_for_log(&setting).await.contains(&command));
        let doctor = system.run(&["doctor"]).await.stdout;
        assert!(doctor.contains(&setting) && doctor.contains(&command), "{doctor}");
        assert_refused(&client).await;

        clear(&system, kind).await;
        dispatcher.ready().await;
        let id = client.submit(Task::new(KEY, "")).await;
        assert_eq!(client.result().await.id, id);
    }
}

#[tokio::test]
async fn a_refusal_outlasts_the_dispatcher_and_the_suggested_exemption_ends_it() {
    let system = System::new().await;
    set(&system, "policies", json!({"message-ttl": 4000})).await;
    let mut first = Dispatcher::spawn(system.command(&["serve"]), POOL);
    let reason = unready_for(&first, "message-ttl").await;
    first.kill().await;
    let client = system.client("web").await;
    assert_refused(&client).await;

    let words: Vec<&str> = reason.split("set_policy").nth(1).unwrap().split('\'').collect();
    let definition: Value = serde_json::from_str(words[3]).unwrap();
    let exemption = json!({"pattern": words[1], "priority": 1000, "definition": definition});
    let path = ["policies", system.vhost.name(), "tds"];
    system.vhost.management().put(&path, exemption).await.unwrap();
    let _second = system.serve(POOL).await;
    client.submit(Task::new(KEY, "")).await;
}

#[tokio::test]
async fn a_harmless_policy_stops_nothing_and_misroutes_no_delayed_retried_or_expired_task() {
    let system = System::new().await;
    let harmless = json!({
        "dead-letter-exchange": "graveyard", "dead-letter-routing-key": "dead",
        "dead-letter-strategy": "at-most-once", "max-length": 8_000_000, "delivery-limit": -1,
        "overflow": "reject-publish", "expires": 28 * 86_400_000_i64, "consumer-timeout": 3_600_000,
    });
    set(&system, "policies", harmless).await;
    let mut dispatcher = system.serve(POOL).await;
    doctor_says(&system, "consumer-timeout").await;
    dispatcher.terminate().await.success();
    let mut client = system.client("web").await;
    let stale = Task::new(KEY, "").properties(|it| it.with_expiration("1".into()));
    client.submit(stale).await;
    eventually("it to expire", async || client.amqp.depth("tds.expired").await == Some(1)).await;
    dispatcher.restart().await;
    let expired = client.result().await;
    assert_eq!((&*expired.status, &*expired.domain, &*expired.pool), ("expired", "acme", "work"));

    let _worker = system.worker("work", 4).await.run(async |attempt| match attempt.number {
        1 => Outcome::retry("once more").header("tds-delay-ms", 600),
        _ => Outcome::completed(""),
    });
    let id = client.submit(Task::new(KEY, "").header("tds-delay-ms", text("600"))).await;
    assert_complete(&mut client, vec![id]).await;
    assert!(dispatcher.is_ready().await);
}

#[tokio::test]
async fn a_backlog_that_a_new_length_limit_cuts_off_is_put_back() {
    let system = System::new().await;
    let mut dispatcher = system.serve(POOL).await;
    let mut client = system.client("web").await;
    let ids = backlog(&client, &dispatcher).await;
    set(&system, "policies", json!({"max-length": 3, "overflow": "drop-head"})).await;
    unready_for(&dispatcher, "tds.rescue").await;
    clear(&system, "policies").await;
    dispatcher.ready().await;
    let _worker = system.worker("work", 16).await.echo();
    assert_complete(&mut client, ids).await;
}

/// No probe feels this policy, so only what it drops gives it away.
#[tokio::test]
async fn a_backlog_that_expires_under_a_policy_on_lanes_alone_runs_all_the_same() {
    let system = System::new().await;
    let dispatcher = serve_without_api(&system, POOL).await;
    let mut client = system.client("web").await;
    set_on(&system, "policies", r"^tds\.lane\.", json!({"message-ttl": 5000})).await;
    let ids = backlog(&client, &dispatcher).await;
    unready_for(&dispatcher, "message-ttl makes the broker drop messages from tds.lane").await;
    assert_refused(&client).await;
    let _worker = system.worker("work", 16).await.echo();
    assert_complete(&mut client, ids).await;
}

#[tokio::test]
async fn a_journal_and_outcomes_that_expire_between_owners_are_put_back() {
    let system = System::new().await;
    let mut dispatcher = system.serve(POOL).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 2).await);
    let ids = client.submit_many(["replied", "dropped"].map(|it| Task::new(KEY, it))).await;
    let (replied, dropped) = (worker.next().await, worker.next().await);
    set(&system, "policies", json!({"message-ttl": 1500})).await;
    unready_for(&dispatcher, "message-ttl").await;
    // A new owner writes its whole journal under the policy.
    dispatcher.terminate().await.success();
    let mut second = Dispatcher::spawn(system.command(&["serve"]), POOL);
    second.wait_for_log("took the pool").await;
    second.terminate().await.success();
    replied.complete("done").await;
    dropped.reject(false).await;
    eventually("the journal and the outcomes to expire", async || {
        client.amqp.depth("tds.outcomes.work").await == Some(0)
            && client.amqp.depth("tds.journal.work").await == Some(0)
    })
    .await;

    clear(&system, "policies").await;
    dispatcher.restart().await;
    let result = client.result().await;
    assert_eq!((&result.id, result.text(), result.attempt), (&ids[0], "done", 1));
    let again = worker.next().await;
    assert_eq!((&again.id, again.number), (&ids[1], 2));
}

#[tokio::test]
async fn queues_that_nobody_reads_outlast_a_policy_that_deletes_unused_ones() {
    let system = System::new().await;
    let dispatcher = system.serve(POOL).await;
    let mut client = system.client("web").await;
    let ids = backlog(&client, &dispatcher).await;
    set(&system, "policies", json!({"expires": 8000})).await;
    client.amqp.declare("witness", &[("x-queue-type", text("quorum"))]).await;
    eventually("an unused queue to go", async || client.amqp.depth("witness").await.is_none())
        .await;
    let _worker = system.worker("work", 16).await.echo();
    assert_complete(&mut client, ids).await;
}

#[tokio::test]
async fn no_pool_changes_hands_while_a_policy_would_drop_its_journal() {
    let system = System::new().await;
    let mut first = system.serve(POOL).await;
    first.wait_for_log("took the pool").await;
    set(&system, "policies", json!({"delivery-limit": 1})).await;
    unready_for(&first, "delivery-limit").await;
    first.terminate().await.success();
    let mut dispatcher = Dispatcher::spawn(system.command(&["serve"]), POOL);
    doctor_says(&system, "The pool work cannot run").await;
    assert!(!dispatcher.log().contains("took the pool"));
    clear(&system, "policies").await;
    dispatcher.ready().await;
    dispatcher.wait_for_log("took the pool").await;
}

async fn a_probe_finds(key: &str, definition: Value) {
    let system = System::new().await;
    let mut dispatcher = serve_without_api(&system, POOL).await;
    let client = system.client("web").await;
    set(&system, "policies", definition).await;
    let reason = unready_for(&dispatcher, "as a probe has shown").await;
    assert!(reason.contains(key) && reason.contains("rabbitmqctl clear_policy"), "{reason}");
    assert_refused(&client).await;
    clear(&system, "policies").await;
    dispatcher.ready().await;
    client.submit(Task::new(KEY, "")).await;

    dispatcher.terminate().await.success();
    let queues = system.vhost.queues().await.unwrap();
    assert!(!queues.iter().any(|queue| queue.name.starts_with("tds.probe.")), "{queues:?}");
}

#[tokio::test]
async fn without_the_management_api_a_probe_finds_a_time_to_live() {
    a_probe_finds("message-ttl", json!({"message-ttl": 1000})).await;
}

#[tokio::test]
async fn without_the_management_api_a_probe_finds_a_length_limit() {
    a_probe_finds("max-length", json!({"max-length": 500})).await;
    a_probe_finds("max-length", json!({"max-length-bytes": 9000, "overflow": "reject-publish"}))
        .await;
}

#[tokio::test]
async fn without_the_management_api_a_probe_finds_a_delivery_limit() {
    a_probe_finds("delivery-limit", json!({"delivery-limit": 10})).await;
}

#[tokio::test]
async fn without_the_management_api_a_probe_finds_that_unused_queues_are_deleted() {
    a_probe_finds("expires", json!({"expires": 4000})).await;
}

#[tokio::test]
async fn a_queue_that_is_full_and_stalls_its_pool_is_named() {
    let system = System::new().await;
    let dispatcher = serve_without_api(&system, POOL).await;
    let client = system.client("web").await;
    set_on(&system, "policies", r"^tds\.lane\.", json!({"max-length": 1})).await;
    for _ in 0..600 {
        // Those after the refusal has begun fail.
        let _ = client.try_submit(Task::new(KEY, "")).await;
    }
    let reason = unready_for(&dispatcher, "refuses messages").await;
    assert!(reason.contains("tds.lane.work.") && reason.contains("max-length"), "{reason}");
}

#[tokio::test]
async fn what_expires_after_its_policy_is_gone_runs_and_is_not_taken_for_a_new_policy() {
    let system = System::new().await;
    let mut dispatcher = serve_without_api(&system, POOL).await;
    let mut client = system.client("web").await;
    // The later tasks lie behind these, and so are dropped only when the lane is read.
    let mut ids = backlog(&client, &dispatcher).await;
    set(&system, "policies", json!({"message-ttl": 3000})).await;
    let later = futures::future::join_all((0..100).map(|_| client.try_submit(Task::new(KEY, ""))));
    ids.extend(later.await.into_iter().flatten());
    unready_for(&dispatcher, "as a probe has shown").await;
    clear(&system, "policies").await;
    dispatcher.ready().await;

    let _worker = system.worker("work", 16).await.echo();
    assert_complete(&mut client, ids).await;
    let log = dispatcher.log();
    assert!(!log.split_once("is mended: accepting").unwrap().1.contains("refusing"), "{log}");
}

#[tokio::test]
async fn a_dispatcher_that_starts_to_probe_keeps_a_refusal_until_it_knows_better() {
    let system = System::new().await;
    let mut first = system.serve(POOL).await;
    set(&system, "policies", json!({"message-ttl": 600_000})).await;
    unready_for(&first, "message-ttl").await;
    first.terminate().await.success();
    let mut serve = system.command(&["serve"]);
    serve.env("TDS_BROKER_MANAGEMENT", "none");
    let second = Dispatcher::spawn(serve, POOL);
    unready_for(&second, "a probe is finding out").await;
    assert_refused(&system.client("web").await).await;
}

#[tokio::test]
async fn a_domain_that_floods_leaves_the_second_intake_which_would_store_its_refused_tasks() {
    let system = System::new().await;
    let _dispatcher = system.serve(POOL).await;
    let client = system.client("web").await;
    let is_diverted = async || {
        let path = ["queues", system.vhost.name(), "tds.flood.work", "bindings"];
        let bindings: Vec<Value> = system.vhost.management().get(&path).await.unwrap_or_default();
        bindings.iter().any(|binding| binding["source"] == "tds.tasks")
    };
    // One large task counts as a flood.
    let flood = || [7 << 20, 0].map(|size| Task::new(KEY, vec![0; size]));
    eventually("a diversion", async || {
        client.submit_many(flood()).await;
        is_diverted().await
    })
    .await;
    set(&system, "policies", json!({"max-age": "1D"})).await;
    eventually("its end, although the flood goes on", async || {
        for task in flood() {
            let _ = client.try_submit(task).await;
        }
        !is_diverted().await
    })
    .await;
    assert_refused(&client).await;
}
