use tds_config::Config;

use crate::{EVERY_KEY, assert_refused, config};

#[test]
fn a_misspelt_misplaced_or_repeated_key_is_named() {
    assert_refused(&[
        ("pools.p.max_runing = 1", "pools.p.max_runing: unknown key; did you mean max_running?"),
        ("pools.p.retry.cuont = 1", "pools.p.retry.cuont: unknown key; did you mean count?"),
        ("Listen = '127.0.0.1:1'", "did you mean listen?"),
        ("[pool.p]", "did you mean pools?"),
        ("pools.p.retry.zzz = 1", "this table takes count, backoff"),
        ("pools.p.weight = 2", "pools.p.weight: is in the wrong table; it belongs in [domains."),
        ("domains.a.timeout = '1s'", "it belongs in [defaults] or [pools.NAME]"),
        (
            "[defaults]\nlisten = ''",
            "defaults.listen: is in the wrong table; it belongs at the top",
        ),
        ("[pools.p.domains.a.archive]", "it belongs in [archive] or [domains.NAME.archive]"),
        ("[pools]\ntimeout = '1s'", "pools.timeout: belongs in a table such as [pools.NAME]"),
        ("[pools.p]\nburst = 1\nburst = 2", "line 3, column 1: duplicate key \"burst\""),
        ("[pools.p]\n[pools.p]", "line 2, column 8: duplicate key \"p\""),
        ("\"a\\u001b\\n\" = 1", "\"a\\u{1b}\\n\": unknown key"),
    ]);
}

#[test]
fn no_value_is_converted_to_another_type() {
    assert_refused(&[
        ("pools.p.max_running = 0.4", "from 1 to 4294967295, not 0.4"),
        ("pools.p.max_running = 2.0", "not 2.0"),
        ("pools.p.max_running = true", "not true"),
        ("pools.p.max_running = '8'", "not \"8\""),
        ("auto_create_pools = 'no'", "must be true or false"),
        ("pools.p.groups = 'g'", "pools.p.groups: must be a list"),
        ("pools.p.retry = 3", "pools.p.retry: must be a table"),
        ("[queue_sources]", "must be written as [[queue_sources]]"),
    ]);
}

#[test]
fn a_duration_needs_a_plain_unit() {
    let expected = "pools.p.timeout: must be a duration with a unit";
    for value in ["30", "'30'", "'5M'", "'-1s'", "'0s'", "'2y'", "'18446744073709551615s 1000ms'"] {
        assert_refused(&[(&format!("pools.p.timeout = {value}"), expected)]);
    }
    assert_refused(&[("[pools.p]\ntimeout = 20m", "line 2, column 11: timeout: ")]);
}

#[test]
fn a_value_out_of_range_is_refused_with_the_range() {
    assert_refused(&[
        ("domains.a.weight = 0", "domains.a.weight: must be a number from 0.001 to 1000000, not 0"),
        ("domains.a.weight = nan", "domains.a.weight"),
        ("domains.a.priority_weights.low = -1", "domains.a.priority_weights.low"),
        ("domains.a.rate_limit = '0/s'", "count from 1 to 1000000000"),
        ("domains.a.rate_limit = '5/0s'", "period from 1ms to 366d"),
        ("domains.a.rate_limit = '0.5/s'", "a whole count"),
        ("domains.a.burst = 0", "from 1 to"),
        ("domains.a.max_backlog = 0", "from 1 to"),
        ("domains.a.groups = []", "at least one"),
        ("domains.a.groups = ['g', 'g']", "has the group g twice"),
        ("defaults.prefetch_count = 65536", "from 1 to 65535, not 65536 (or write \"auto\")"),
        ("defaults.max_task_size = '16MiB'", "to \"15MiB\""),
        ("defaults.retention = '3651d'", "to \"3650d\""),
        ("defaults.retry.count = -1", "from 0 to"),
        ("defaults.retry.backoff = 'cubic'", "one of \"exponential\", \"linear\", \"fixed\""),
        ("defaults.spill_at = 10001", "must be from 1 to max_in_memory (10000)"),
        ("defaults.spill_at = 90\npools.p.max_in_memory = 9", "(9), not 90 as in [defaults]"),
        ("max_pools = 601", "from 1 to 600"),
        ("max_pools = 1\npools = { a = {}, b = {} }", "the file names 2 pools"),
        ("broker = ['amqp://a', 'amqp://b:port']", "broker[2]: the broker URL is not valid"),
        ("broker = 'amqp://a/x,amqp://b/x'", "as a list"),
        ("listen = '7420'", "an IP address and a port"),
    ]);
}

#[test]
fn a_name_that_cannot_be_routed_is_refused() {
    assert_refused(&[
        ("[pools.'a.b']", "pools.\"a.b\": must be a name"),
        ("[pools._unrouted]", "is reserved"),
        ("[domains.eu:acme]", "a name with : or @ needs quotes"),
        ("http =\u{a0}'127.0.0.1:1'", "no-break space"),
        ("\u{a0}max_pools = 1", "no-break space"),
        ("http = “127.0.0.1:1”", "curly quote"),
        ("```toml\nmax_pools = 1\n```", "Markdown"),
        ("pools.p.groups = ['ok', '#']", "pools.p.groups[2]"),
    ]);
}

#[test]
fn a_passthrough_pool_refuses_what_needs_outcomes() {
    for setting in [
        "retry = {}",
        "timeout = '1s'",
        "heartbeat_timeout = '1s'",
        "max_running = 1",
        "max_interruptions = 1",
        "groups = ['g']",
        "builtin = { kind = 'http', allow = ['h'] }",
        "each_domain.max_running = 1",
        "domains.a.groups = ['g']",
    ] {
        let (key, _) = setting.split_once(" = ").unwrap();
        assert_refused(&[(
            &format!("[pools.p]\npassthrough_queue = 'q'\n{setting}"),
            &format!("pools.p.{key}: cannot work with passthrough_queue"),
        )]);
    }
    assert_refused(&[("pools.p.passthrough_queue = 'tds.work.a.shared'", "outside tds.*")]);
}

#[test]
fn no_error_shows_a_password() {
    for text in [
        "broker = \"amqp://u:hunter2@h",
        "broker = amqp://u:hunter2@h",
        "amqp://u:hunter2=@h",
        "broker = 'amqp://u:hunter2@h'\nbroker = 'amqp://u:hunter2@h'",
        "broker = 'u:hunter2@h'",
        "broker = ['http://u:hunter2@h']",
        "listen = 'amqp://u:hunter2@h'",
        "archive.uri = 's3://u:hunter2@bucket'",
        "archive.options = 'hunter2'",
        "archive.options.key = ['hunter2']",
        "pools.p.builtin = { kind = 'kafka', allow = ['u:hunter2@h'] }",
    ] {
        let error = Config::parse(text).expect_err(text);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn no_debug_output_shows_a_password() {
    let config = config(EVERY_KEY);
    let shown =
        format!("{config:?} {:?} {:?} {:?}", config.archive, config.builtins, config.kafka_sources);
    assert!(shown.contains("sasl.password") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_file_that_cannot_be_used_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tds.toml");
    let refusal = |expected: &str| {
        let error = Config::load(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: {expected}", path.display())), "{error}");
    };
    refusal("cannot be read");
    for (content, expected) in [
        (b"max_pools = 0".to_vec(), "max_pools: must be"),
        (b"\xff\xfe#\0".to_vec(), "is not UTF-8"),
        (vec![b'#'; (8 << 20) + 1], "is larger than"),
        ([b"a = ".as_slice(), &[b'['; 100_000]].concat(), "line 1"),
    ] {
        std::fs::write(&path, content).unwrap();
        refusal(expected);
    }
}

#[test]
fn a_domain_is_any_quoted_text_and_an_error_says_how_to_write_one() {
    let pool = config("domains.'shop.example/É'.weight = 3").pool(&"p".parse().unwrap());
    let weights = ["shop.example/É", "shop.example/é", "shop"].map(|name| pool.domain(name).weight);
    assert_eq!(weights, [3.0, 1.0, 1.0]);
    let source =
        format!("[[queue_sources]]\nqueue = 'q'\npool = 'p'\ndomain = '{}'", "/".repeat(90));
    assert_refused(&[
        ("[domains.shop.example]", "needs quotes, as in [domains.\"shop.example\"]"),
        ("[pools.p.domains.eu/shop]", "needs quotes"),
        ("[domains.\"a\\tb\"]", "without control characters"),
        ("domains.'https://id.example'.weight = 0", "domains.\"https://id.example\".weight: must"),
        ("domains.'amqp://me:secret@host'.weight = 0", "domains.a URL.weight: must"),
        (&source, "queue_sources[1].domain: the routing key for the domain"),
    ]);
}
