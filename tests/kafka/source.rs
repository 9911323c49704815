use std::{collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt};

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::Value;
use tds_dev_broker::{Permissions, User};

use super::cluster::{Kafka, header};
use crate::support::{
    Outcome, PlainClient, PlainWorker, System, Task, eventually, eventually_some, text,
};

const GROUP: &str = "tds.render";
const STUCK: &str = "cannot submit a Kafka record yet";
const NO_ARGUMENTS: &[&str] = &[];

/// The mock cluster takes a session timeout for each rebalance.
const QUICK_REBALANCES: &str = "domain_from = 'key'
    options.session.timeout.ms = 3000
    options.heartbeat.interval.ms = 300
    options.max.poll.interval.ms = 3000";

fn source(kafka: &Kafka, more: &str) -> String {
    let server = &kafka.server;
    format!("[[kafka_sources]]\npool = 'render'\nservers = ['{server}']\ntopic = 'jobs'\n{more}")
}

/// Records of the domain `acme`, but for that at offset 10, which is of `held`.
fn records_with_one_held(count: usize) -> String {
    (0..count).map(|offset| if offset == 10 { "held=x\n" } else { "acme=x\n" }).collect()
}

/// A user for whom RabbitMQ refuses the tasks of the domain `held`.
async fn user_who_cannot_submit_held(system: &System) -> User {
    let all = Permissions { configure: ".*", write: ".*", read: ".*" };
    let user = system.vhost.add_user(all).await.unwrap();
    permit(system, &user, r"^(?!held\.)").await;
    user
}

async fn permit(system: &System, user: &User, keys: &str) {
    system.vhost.set_topic_permissions(user, "tds.sources", keys, ".*").await.unwrap();
}

/// Completes tasks until there has been one for each of these records.
async fn expect_tasks(worker: &mut PlainWorker, partitions: i32, records: i64) {
    let ids = |partition| (0..records).map(move |offset| format!("jobs:{partition}:{offset}"));
    let mut missing: BTreeSet<_> = (0..partitions).flat_map(ids).collect();
    while !missing.is_empty() {
        let attempt = worker.next().await;
        missing.remove(&attempt.id);
        attempt.complete("").await;
    }
}

/// Waits until the pool has that many.
async fn dead_letters(system: &System, count: u32) -> Vec<Value> {
    let amqp = system.amqp().await;
    eventually("dead letters", async || amqp.depth("tds.dead.render").await == Some(count)).await;
    system.run(&["dead", "list", "render", "--json"]).await.json_lines()
}

async fn expect_committed(kafka: &Kafka, offsets: &[i64]) {
    eventually(&format!("the offsets {offsets:?} to be committed"), async || {
        kafka.committed(GROUP, "jobs", offsets.len() as i32).await == offsets
    })
    .await;
}

#[tokio::test]
async fn a_record_becomes_a_task_and_its_result_a_record_once_kafka_takes_it() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1), ("done", 1)]);
    let headers = ["tenant=acme", "tds-id=job-1", "tds-type=resize", "trace=t", "BCC=elsewhere"];
    kafka.produce("jobs", &headers.map(|header| format!("-H{header}")), "key=input").await;
    let config = source(&kafka, "domain_from = 'header:tenant'\nresults_topic = 'done'");
    let dispatcher = system.serve(&config).await;

    let mut worker = system.worker("render", 1).await;
    let attempt = worker.next().await;
    assert_eq!([&attempt.id, &attempt.domain, attempt.text()], ["job-1", "acme", "input"]);
    assert_eq!(attempt.properties.kind().as_ref().unwrap().as_str(), "resize");
    assert_eq!(["trace", "kafka-key"].map(|name| attempt.header(name).unwrap()), ["t", "key"]);

    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    kafka.mock.request_errors(RDKafkaApiKey::Produce, &[refusal]);
    attempt.complete("output").await;
    dispatcher.wait_for_log("Kafka has not taken a result yet").await;
    let result = &kafka.records("done", 1).await[0];
    assert_eq!([&result["key"], &result["payload"]], ["job-1", "output"]);
    let headers = ["tds-status", "tds-domain", "tds-error"].map(|name| header(result, name));
    assert_eq!(headers, [Some("completed"), Some("acme"), None]);
}

#[tokio::test]
async fn any_text_is_a_domain_and_other_bytes_are_none() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1), ("done", 1)]);
    let domain = "shop.example/é%41";
    for tenant in [b"caf\xe9", "é".repeat(64).as_bytes(), domain.as_bytes()] {
        let header = [b"-Htenant=", tenant].concat();
        kafka.produce("jobs", &[OsStr::from_bytes(&header)], "input").await;
    }
    let config = source(&kafka, "domain_from = 'header:tenant'\nresults_topic = 'done'");
    let _dispatcher = system.serve(&config).await;
    let letters = dead_letters(&system, 2).await;
    let errors: String = letters.iter().map(|letter| letter["error"].to_string()).collect();
    assert!(errors.contains("not UTF-8") && errors.contains("255"), "{errors}");

    let mut worker = system.worker("render", 1).await;
    let attempt = worker.next().await;
    assert_eq!(attempt.domain, domain);
    attempt.finish(Outcome::completed("").header("trace", text("t"))).await;
    let results = kafka.records("done", 3).await;
    let result = results.iter().find(|result| header(result, "tds-domain") == Some(domain));
    assert_eq!(header(result.unwrap(), "trace"), Some("t"));
}

#[tokio::test]
async fn no_client_can_have_a_result_written_to_a_sources_topic() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1), ("done", 1)]);
    let config = source(&kafka, "domain = 'acme'\nresults_topic = 'done'");
    let dispatcher = system.serve(&config).await;
    let line = dispatcher.wait_for_log("passing results on").await;
    let queue = line.split('"').find(|part| part.starts_with("tds.results.")).unwrap();
    let _worker = system.worker("render", 1).await.echo();

    let client = PlainClient::with_queue(system.url(), queue).await;
    client.submit(Task::new("other.render.default", "from a client")).await;
    let letter = &dead_letters(&system, 1).await[0];
    assert!(letter["error"].as_str().unwrap().contains("reply_to"), "{letter}");
    system.run(&["dead", "replay", "render"]).await.success();
    dead_letters(&system, 1).await;

    kafka.produce("jobs", NO_ARGUMENTS, "from Kafka").await;
    assert_eq!(kafka.records("done", 1).await[0]["payload"], "from Kafka");
}

#[tokio::test]
async fn a_record_that_the_pool_refused_gets_its_result_after_a_replay() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1), ("done", 1)]);
    kafka.produce("jobs", NO_ARGUMENTS, "input").await;
    let config = source(&kafka, "domain = 'acme'\nresults_topic = 'done'");
    let mut dispatcher = system.serve(&format!("defaults.max_task_size = 1\n{config}")).await;
    dead_letters(&system, 1).await;
    dispatcher.terminate().await.success();
    dispatcher.rewrite_config(&config);
    dispatcher.restart().await;

    let _worker = system.worker("render", 1).await.echo();
    system.run(&["dead", "replay", "render"]).await.success();
    let results = kafka.records("done", 2).await;
    let statuses: BTreeSet<_> = results.iter().filter_map(|it| header(it, "tds-status")).collect();
    assert_eq!(statuses, ["completed", "rejected"].into());
}

#[tokio::test]
async fn records_are_read_however_they_are_compressed() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    // A record that would not shrink is sent as it is.
    let value = |codec: &str| codec.repeat(1000);
    for codec in codecs {
        kafka.produce("jobs", &["-z", codec], &value(codec)).await;
    }
    let _dispatcher = system.serve(&source(&kafka, "domain = 'acme'")).await;

    let mut worker = system.worker("render", 4).await;
    for codec in codecs {
        assert!(worker.next().await.text() == value(codec), "{codec}");
    }
}

#[tokio::test]
async fn a_large_output_is_left_out_of_its_result_only_if_kafka_refuses_it() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1), ("done", 1)]);
    kafka.produce("jobs", NO_ARGUMENTS, "input").await;
    let config = source(&kafka, "domain = 'acme'\nresults_topic = 'done'");
    let _dispatcher = system.serve(&config).await;
    kafka.refuse_as_too_large(2);
    let _worker =
        system.worker("render", 1).await.run(async |_| Outcome::completed(vec![b'x'; 2 << 20]));

    let result = &kafka.records("done", 1).await[0];
    assert_eq!(header(result, "tds-status"), Some("completed"));
    assert!(header(result, "tds-output-dropped").unwrap().contains("too large"));

    kafka.produce("jobs", NO_ARGUMENTS, "input").await;
    let result = &kafka.records("done", 2).await[1];
    assert_eq!(result["payload"].as_str().map(str::len), Some(2 << 20));
}

#[tokio::test]
async fn a_source_reads_under_the_new_group_protocol() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    kafka.produce("jobs", NO_ARGUMENTS, "input").await;
    let config = source(&kafka, "domain = 'acme'\noptions.group.protocol = 'consumer'");
    let _dispatcher = system.serve(&config).await;
    expect_tasks(&mut system.worker("render", 1).await, 1, 1).await;
}

#[tokio::test]
async fn a_record_that_cannot_become_a_task_is_a_dead_letter_and_the_next_goes_on() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    let large = [b"-Hlarge=", &[b'x'; 70_000][..]].concat();
    let bad: [(&[u8], &str, &str); 6] = [
        (b"-Ha=b", "no key", "it has no key"),
        (b"-Ha=b", "a\tb=control character", "not a valid name"),
        (b"-H\xff=b", "acme=header name", "not UTF-8"),
        (b"-Htds-priority=now", "acme=priority", "not a priority"),
        (b"-Htds-delay-ms=soon", "acme=delay", "tds-delay-ms must be"),
        (&large, "acme=large header", "take more than"),
    ];
    for (argument, line, _) in bad {
        kafka.produce("jobs", &[OsStr::from_bytes(argument)], line).await;
    }
    kafka.produce("jobs", NO_ARGUMENTS, "acme=good").await;
    let _dispatcher = system.serve(&source(&kafka, "domain_from = 'key'")).await;

    assert_eq!(system.worker("render", 1).await.next().await.text(), "good");
    expect_committed(&kafka, &[7]).await;
    let amqp = system.amqp().await;
    let mut letters = Vec::new();
    for _ in bad {
        letters.push(
            eventually_some("a dead letter", async || amqp.get("tds.dead.render").await).await,
        );
    }
    for (_, line, reason) in bad {
        let letter = letters.iter().find(|letter| line.rsplit('=').next() == Some(letter.text()));
        let record = letter.unwrap().properties.headers().as_ref().unwrap().inner();
        let record = record["tds-record"].as_byte_array().unwrap().as_slice();
        assert!(String::from_utf8_lossy(record).contains(reason), "{line}");
    }
}

#[tokio::test]
async fn a_dead_letter_that_lacks_a_part_of_its_record_is_not_replayed() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    let roomy = ["-z", "gzip", "-X", "message.max.bytes=20000000"];
    kafka.produce("jobs", &roomy, &"x".repeat(tds_wire::MAX_BODY + 1)).await;
    kafka.produce("jobs", &["-Htds-type=resize", "-Htds-priority=now"], "typed").await;
    let _dispatcher = system.serve(&source(&kafka, "domain = 'acme'")).await;
    let letters = dead_letters(&system, 2).await;
    assert!(letters[0]["error"].as_str().unwrap().contains("too large"), "{}", letters[0]);

    let replay = system.run(&["dead", "replay", "render"]).await;
    assert!(replay.failure(1).contains("left 2 dead letters with only a part"), "{replay:?}");
    assert_eq!(dead_letters(&system, 2).await, letters);
}

#[tokio::test]
async fn the_committed_offset_stays_before_a_record_that_cannot_be_submitted() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    kafka.produce("jobs", NO_ARGUMENTS, &records_with_one_held(100)).await;
    let user = user_who_cannot_submit_held(&system).await;
    let config = source(&kafka, QUICK_REBALANCES);
    let mut dispatcher = system.serve_with(&config, &["--broker", user.url()]).await;

    dispatcher.wait_for_log_times(STUCK, 5).await;
    dispatcher.kill().await;
    assert!(kafka.committed(GROUP, "jobs", 1).await[0] <= 10);

    permit(&system, &user, ".*").await;
    dispatcher.restart().await;
    expect_tasks(&mut system.worker("render", 10).await, 1, 100).await;
    expect_committed(&kafka, &[100]).await;
}

#[tokio::test]
async fn a_rebalance_commits_nothing_unconfirmed_and_loses_no_record() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 2)]);
    let produce = async |lines: &str| {
        kafka.produce("jobs", &["-p0"], lines).await;
        kafka.produce("jobs", &["-p1"], lines).await;
    };
    produce(&records_with_one_held(20)).await;
    let user = user_who_cannot_submit_held(&system).await;
    let config = source(&kafka, QUICK_REBALANCES);

    let mut first = system.serve_with(&config, &["--broker", user.url()]).await;
    first.wait_for_log(STUCK).await;
    let second = system.serve_with(&config, &["--broker", user.url()]).await;
    second.wait_for_log(STUCK).await;
    assert!(kafka.committed(GROUP, "jobs", 2).await.iter().all(|&offset| offset <= 10));

    permit(&system, &user, ".*").await;
    produce(&"acme=x\n".repeat(20)).await;
    first.terminate().await.success();
    expect_tasks(&mut system.worker("render", 10).await, 2, 40).await;
    expect_committed(&kafka, &[40, 40]).await;
}

#[tokio::test]
async fn sources_follow_the_file_and_one_that_is_removed_commits_first() {
    let system = System::new().await;
    let kafka = Kafka::with_topics(&[("jobs", 1)]);
    kafka.produce("jobs", NO_ARGUMENTS, "one\ntwo").await;
    let dispatcher = system.serve("[pools.render]").await;

    dispatcher.rewrite_config(&source(&kafka, "domain = 'acme'\noptions.acks = 0"));
    dispatcher.wait_for_log("is set by tds itself").await;
    let rarely = "domain = 'acme'\noptions.auto.commit.interval.ms = 3600000";
    dispatcher.rewrite_config(&source(&kafka, rarely));
    expect_tasks(&mut system.worker("render", 1).await, 1, 2).await;

    dispatcher.rewrite_config("[pools.render]");
    dispatcher.wait_for_log("stopped the source").await;
    expect_committed(&kafka, &[2]).await;
}

/// The mock cluster has no logins, so the rotated option is one whose effect shows.
#[tokio::test]
async fn a_source_reads_on_with_the_rotated_value_of_an_option() {
    let (system, kafka) = (System::new().await, Kafka::with_topics(&[("jobs", 1)]));
    kafka.produce("jobs", NO_ARGUMENTS, &"acme=x\n".repeat(5)).await;
    let mount = crate::secrets::Mount::new(&system, "reset", "latest\n");
    let more = format!("{QUICK_REBALANCES}\noptions.auto.offset.reset = {}", mount.reference());
    let dispatcher = system.serve(&source(&kafka, &more)).await;
    dispatcher.wait_for_log("reading a Kafka topic").await;

    mount.rotate("hunter2");
    dispatcher.wait_for_log("librdkafka does not take").await;
    mount.rotate("earliest\n");
    expect_tasks(&mut system.worker("render", 5).await, 1, 5).await;
    assert!(!dispatcher.log().contains("hunter2"));
}
