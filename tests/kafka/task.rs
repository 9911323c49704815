use serde_json::{Value, json};

use super::cluster::{Kafka, header};
use crate::{
    builtin::builtin_worker,
    support::{System, Task},
};

fn pool(kafka: &Kafka, more: &str) -> String {
    let allow = &kafka.server;
    format!(
        "[pools.events.builtin]\nkind = 'kafka'\nallow = ['{allow}']\ntopics = ['audit']\n{more}"
    )
}

fn publish(kafka: &Kafka, topic: &str, value: Value) -> Task {
    let request = json!({
        "bootStrapServers": kafka.server, "topic": topic, "key": "k", "value": value,
        "headers": {"number": 7}, "requestTimeoutMs": 1,
    });
    Task::new("acme.events.default", json!({"kafka_request": request}).to_string())
}

#[tokio::test]
async fn a_task_writes_its_record_to_an_allowed_server_and_topic_only() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("audit", 1), ("private", 1)]);
    let other = Kafka::with_topics(&[("audit", 1)]);
    let dispatcher = system.serve(&pool(&kafka, "options.message.max.bytes = 1000")).await;
    let _worker = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;

    for (task, reason) in [
        (publish(&other, "audit", json!(1)), "not in the pool's allow list"),
        (publish(&kafka, "private", json!(1)), "not in the pool's topics"),
        (publish(&kafka, "audit", json!("x".repeat(2000))), "too large"),
    ] {
        client.submit(task).await;
        let result = client.result().await;
        assert_eq!((result.status.as_str(), result.attempt), ("failed", 1));
        assert!(result.error.as_ref().unwrap().contains(reason), "{result:?}");
    }

    client.submit(publish(&kafka, "audit", json!("text"))).await;
    assert_eq!(client.result().await.status, "completed");
    let record = &kafka.records("audit", 1).await[0];
    assert_eq!([&record["key"], &record["payload"]], ["k", "\"text\""]);
    assert_eq!(header(record, "number"), Some("7"));
}

#[tokio::test]
async fn a_record_is_too_large_only_if_kafka_refuses_it_alone() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("audit", 1)]);
    let dispatcher = system.serve(&pool(&kafka, "")).await;
    let _worker = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;
    let value = "x".repeat(2 << 20);

    for (refusals, status) in [(2, "failed"), (1, "completed")] {
        kafka.refuse_as_too_large(refusals);
        client.submit(publish(&kafka, "audit", json!(value))).await;
        let result = client.result().await;
        assert_eq!((result.status.as_str(), result.attempt), (status, 1), "{result:?}");
    }
    assert!(kafka.records("audit", 1).await[0]["payload"] == format!("{value:?}"));
}

#[tokio::test]
async fn a_task_is_retried_until_kafka_acknowledges_it() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("audit", 1)]);
    kafka.mock.broker_down(1).unwrap();
    let retry = "[pools.events.retry]\ncount = 1000\nbackoff = 'fixed'\ndelay = '10ms'";
    let dispatcher = system.serve(&pool(&kafka, &format!("max_timeout = '1s'\n{retry}"))).await;
    let worker = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;

    client.submit(publish(&kafka, "audit", json!({"a": 1}))).await;
    worker.wait_for_log("the attempt failed").await;
    kafka.mock.broker_up(1).unwrap();

    let result = client.result().await;
    assert!(result.status == "completed" && result.attempt > 1, "{result:?}");
    assert_eq!(kafka.records("audit", 1).await[0]["payload"], r#"{"a":1}"#);
}

#[tokio::test]
async fn a_bad_option_is_refused_by_its_key_and_its_value_is_not_shown() {
    let system = System::new().await;
    let task = "[pools.p.builtin]\nkind = 'kafka'\nallow = ['k.test']\ntopics = ['t']";
    let source = "[[kafka_sources]]\npool = 'p'\nservers = ['k.test']\ntopic = 't'\ndomain = 'd'";
    for (table, key, problem) in [
        (task, "sasl.pasword", "is not a property"),
        (task, "acks", "is set by tds"),
        (source, "security.protocol", "has a value"),
        (source, "enable.auto.offset.store", "is set by tds"),
    ] {
        system.write("tds.toml", format!("{table}\noptions.'{key}' = 'hunter2'"));
        let checked = system.run(&["config", "check", "tds.toml"]).await;
        let error = checked.failure(1);
        assert!(error.contains(&format!("options.{key:?}: {problem}")), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn options_that_do_not_work_together_are_refused() {
    let system = System::new().await;
    let check = async |options: &str| {
        let source =
            "pool = 'p'\nservers = ['k.test']\ntopic = 't'\ndomain = 'd'\nresults_topic = 'r'";
        system.write("tds.toml", format!("[[kafka_sources]]\n{source}\noptions = {{ {options} }}"));
        system.run(&["config", "check", "tds.toml"]).await
    };
    for (options, named) in [
        ("group.protocol = 'consumer', session.timeout.ms = 9000", "session.timeout.ms"),
        ("max.poll.interval.ms = 1000", "max.poll.interval.ms"),
        ("enable.idempotence = true, retries = 0", "retries"),
        ("security.protocol = 'sasl_plaintext', sasl.mechanism = 'PLAIN'", "sasl.username"),
    ] {
        let checked = check(options).await;
        assert!(checked.failure(1).contains(named), "{checked:?}");
    }
    check("security.protocol = 'ssl', ssl.ca.location = 'on-another-machine.pem'").await.success();
}
