//! Built-ins and sources.

use tds_config::{BuiltinKind, DomainFrom, KafkaSource, Options, QueueSource};

use crate::{EVERY_KEY, assert_refused, config, name};

const KAFKA_SOURCE: &str = "[[kafka_sources]]\npool = 'p'\nservers = ['k:1']\ntopic = 't'\n";

fn options<const N: usize>(pairs: [(&str, &str); N]) -> Options {
    Options(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
}

#[test]
fn a_pool_that_only_a_source_names_is_configured() {
    let config = config(EVERY_KEY);
    assert_eq!(
        config.pool_names(),
        ["clicks", "events", "hooks", "imports", "mail", "p"].map(name)
    );
    let expected = QueueSource { queue: "legacy".into(), domain: "automl".parse().unwrap() };
    assert_eq!(config.pool(&name("imports")).queue_sources, [expected]);
}

#[test]
fn built_ins_have_their_lists_and_slots() {
    let config = config(EVERY_KEY);
    let (hooks, events) = (&config.builtins["hooks"], &config.builtins["events"]);
    let (BuiltinKind::Http(http), BuiltinKind::Kafka(kafka)) = (&hooks.kind, &events.kind) else {
        panic!("{:?}", config.builtins);
    };
    assert!(http.allow.permits("api.example.com", 443) && http.allow.permits("10.0.0.7", 8080));
    assert_eq!(http.max_response_size, 2 << 20);
    assert!(kafka.allow.permits("kafka-1", 9092));
    assert_eq!(kafka.topics, ["audit"]);
    assert_eq!(
        kafka.options,
        options([("sasl.password", "hunter2"), ("linger.ms", "5"), ("enable.idempotence", "true")])
    );
    assert_eq!(config.isolation_groups[&hooks.isolation_group].slots, 3);
    assert_eq!(config.isolation_groups[&events.isolation_group].slots, 32);
}

#[test]
fn the_shared_slots_are_those_of_the_group_named_shared() {
    assert_eq!(config("isolation_groups.shared.slots = 4").isolation_groups["shared"].slots, 4);
}

#[test]
fn a_built_in_that_could_not_run_is_refused() {
    assert_refused(&[
        ("pools.p.builtin = { allow = ['h'] }", "pools.p.builtin.kind: is missing"),
        ("pools.p.builtin = { kind = 'http' }", "pools.p.builtin.allow: is missing"),
        ("pools.p.builtin = { kind = 'http', allow = ['https://h/'] }", "with no scheme"),
        ("pools.p.builtin = { kind = 'http', topics = ['t'] }", "builtin.topics: unknown key"),
        ("pools.p.builtin = { kind = 'http', allow = ['**'] }", "allow[1]: must be"),
        (
            "pools.p.builtin = { kind = 'http', allow = ['*'], proxy = 'http://p' }",
            "beside a proxy",
        ),
        ("pools.p.builtin = { kind = 'kafka', allow = ['*:9092'] }", "only for http"),
        ("pools.p.builtin = { kind = 'kafka', allow = ['h'] }", "builtin.topics: is missing"),
        ("pools.p.builtin.isolation_group = 'slow'", "the file has no [isolation_groups.slow]"),
        ("isolation_groups.slow.slots = 0", "from 1 to 50000"),
    ]);
}

#[test]
fn a_kafka_source_has_every_key() {
    let expected = KafkaSource {
        pool: name("clicks"),
        servers: vec!["kafka-1:9092".into(), "kafka-2:9092".into()],
        topic: "clicks.v1".into(),
        consumer_group: "readers".into(),
        domain: DomainFrom::Header("tenant".into()),
        results_topic: Some("clicks.done".into()),
        options: options([("sasl.password", "hunter2")]),
    };
    assert_eq!(config(EVERY_KEY).kafka_sources, [expected]);
}

#[test]
fn a_kafka_source_takes_its_domain_from_exactly_one_place() {
    let domain = |key| config(&format!("{KAFKA_SOURCE}{key}")).kafka_sources.remove(0).domain;
    assert_eq!(domain("domain_from = 'key'"), DomainFrom::Key);
    assert_eq!(domain("domain = 'key'"), DomainFrom::Constant("key".parse().unwrap()));
    assert_refused(&[
        (KAFKA_SOURCE, "kafka_sources[1].domain: set exactly one"),
        (&format!("{KAFKA_SOURCE}domain = 'a'\ndomain_from = 'key'"), "set exactly one"),
        (&format!("{KAFKA_SOURCE}domain_from = 'header:'"), "\"key\" or \"header:NAME\""),
    ]);
}

#[test]
fn a_source_that_would_loop_or_be_read_twice_is_refused() {
    let queue = |queue| format!("[[queue_sources]]\nqueue = '{queue}'\npool = 'p'\ndomain = 'a'\n");
    let kafka = format!("{KAFKA_SOURCE}domain = 'a'\n");
    let with_results = format!("{kafka}results_topic = 'r'\n");
    let passthrough = "[pools.p]\npassthrough_queue = 'q'\n";
    assert_refused(&[
        (&queue("tds.results.web"), "outside tds.*"),
        (&queue("q").repeat(2), "queue_sources[2].queue: an earlier source reads \"q\""),
        (&(queue("q") + passthrough), "is also a passthrough_queue"),
        (&queue("q").replace("'p'", "'_unrouted'"), "is reserved"),
        (&kafka.repeat(2), "kafka_sources[2].topic: an earlier source"),
        (&format!("{with_results}{}", with_results.replace("k:1", "k:2")), "results would mix"),
        (&format!("{kafka}results_topic = 't'"), "must differ from topic"),
        (&format!("{kafka}results_topic = 'r'\n{passthrough}"), "has no results"),
    ]);
}
