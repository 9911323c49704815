use std::time::Duration;

use serde_json::json;
use tds_config::{
    Backoff, Config, DomainSettings, PoolSettings, RateLimit, Retry, describe, read_description,
};

use crate::{EVERY_KEY, config, name, pool, seconds};

#[test]
fn an_empty_file_gives_the_defaults() {
    let config = Config::default();
    assert_eq!(config.pool(&name("any")), PoolSettings::default());
    assert!(config.broker.is_empty() && config.pool_names().is_empty());
    assert_eq!((config.listen, config.auto_create_pools, config.max_pools), (None, true, 500));
}

#[test]
fn every_key_of_a_pool_takes_effect() {
    let pool = pool(EVERY_KEY);
    let expected = PoolSettings {
        throttle_ahead: Some(Duration::from_millis(1500)),
        prefetch_count: Some(400),
        max_in_memory: 2000,
        spill_at: 1500,
        max_task_size: 65_536,
        retry: Retry {
            count: 5,
            backoff: Backoff::Linear,
            delay: seconds(2),
            max_delay: seconds(3600),
            jitter: Duration::from_millis(250),
            on_timeout: false,
        },
        timeout: Some(seconds(1200)),
        heartbeat_timeout: seconds(90),
        max_interruptions: 2,
        reserve: Some(3),
        retention: seconds(30 * 86_400),
        remember: Some(seconds(7200)),
        rate_limit: Some(RateLimit { count: 100, per: seconds(60), burst: 7, shadow: true }),
        max_running: Some(40),
        ..pool.clone()
    };
    assert_eq!(pool, expected);

    let expected = DomainSettings {
        plan: None,
        cost_limit: None,
        max_running_per_key: None,
        rate_limit_per_key: None,
        clients: tds_config::Clients::Any,
        weight: 2.5,
        priority_weights: [9.0, 20.0, 0.5],
        rate_limit: Some(RateLimit { count: 50, per: seconds(1), burst: 5, shadow: false }),
        max_running: Some(8),
        max_backlog: Some(5000),
        groups: vec![name("own")],
        archive: pool.each_domain.archive.clone(),
    };
    assert_eq!(*pool.domain("eu:Acme@2"), expected);
    assert_eq!(pool.domain("eu:acme@2"), pool.each_domain, "names keep their case");
    assert_eq!(pool.each_domain.groups, [name("spot"), name("shared")]);
}

#[test]
fn the_most_specific_table_that_has_a_key_wins() {
    let ranks = [
        "defaults.each_domain",
        "pools.p.each_domain",
        "defaults.domains.a",
        "domains.a",
        "pools.p.domains.a",
    ];
    let mut text = String::new();
    for (table, weight) in ranks.into_iter().zip(2..) {
        text += &format!("[{table}]\nweight = {weight}\n");
        if weight == 2 {
            text += "max_backlog = 77\n";
        }
        let pool = pool(&text);
        assert_eq!(pool.domain("a").weight, f64::from(weight), "{table}");
        assert_eq!(pool.domain("a").max_backlog, Some(77), "{table}");
    }
    assert_eq!(pool(&text).domain("b").weight, 3.0);
    assert_eq!(config(&text).pool(&name("unnamed")).domain("a").weight, 5.0);
}

#[test]
fn none_and_auto_undo_what_is_inherited() {
    let pool = pool(
        r#"
        defaults = { timeout = "1m", prefetch_count = 9, max_running = 3 }
        [pools.p]
        timeout = "none"
        prefetch_count = "auto"
        max_running = "none"
        each_domain = { rate_limit = "1/s", burst = 4, max_backlog = 5 }
        domains.vip = { rate_limit = "none", max_backlog = "none" }
        "#,
    );
    assert_eq!((pool.timeout, pool.prefetch_count, pool.max_running), (None, None, None));
    assert_eq!(*pool.domain("vip"), DomainSettings::default());
}

#[test]
fn a_rate_may_have_any_period_and_bursts_by_a_tenth_of_a_second() {
    for (rate, count, per, burst) in [
        ("5000/s", 5000, 1, 500),
        ("100/60s", 100, 60, 1),
        ("6000 / min", 6000, 60, 10),
        ("1/day", 1, 86_400, 1),
    ] {
        let expected = RateLimit { count, per: seconds(per), burst, shadow: false };
        assert_eq!(pool(&format!("pools.p.rate_limit = {rate:?}")).rate_limit, Some(expected));
    }
}

#[test]
fn defaults_follow_the_keys_that_they_depend_on() {
    assert_eq!(pool("pools.p.max_in_memory = 200").spill_at, 180);
    assert_eq!(pool("pools.p.max_in_memory = 1").spill_at, 1);
    assert_eq!(pool("pools.p.retry.delay = '1h'").retry.delay_after(0), seconds(3600));
}

#[test]
fn a_passthrough_pool_does_not_inherit_what_it_cannot_obey() {
    let text = r#"
        [defaults]
        retry.count = 9
        timeout = "1s"
        max_running = 2
        groups = ["g"]
        builtin = { kind = "http", allow = ["example.com"] }
        [domains.a]
        max_running = 1
        groups = ["h"]
        weight = 4
        [pools.p]
        passthrough_queue = "celery"
    "#;
    let pool = pool(text);
    assert_eq!((pool.timeout, pool.max_running, pool.retry), (None, None, Retry::default()));
    assert_eq!(*pool.domain("a"), DomainSettings { weight: 4.0, ..DomainSettings::default() });
    assert!(config(text).builtins.is_empty());
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    assert_eq!(config(&windows).changes(&config(EVERY_KEY)), [""; 0]);
    assert_eq!(pool(&windows), pool(EVERY_KEY));
}

#[test]
fn a_described_pool_reads_back_as_the_same_settings() {
    let (without_archive, _) = EVERY_KEY.split_once("[archive]").unwrap();
    for name in ["p", "mail", "unnamed"].map(name) {
        let settings = config(without_archive).pool(&name);
        let text = toml::to_string(&json!({"pools": {"p": describe(&settings, None)}})).unwrap();
        let settings = PoolSettings { tables: Default::default(), ..settings };
        assert_eq!(PoolSettings { tables: Default::default(), ..pool(&text) }, settings);
        let read_back = read_description(&describe(&settings, None));
        let shown = PoolSettings { keys_by_host: false, ..settings.clone() };
        assert_eq!(read_back, PoolSettings { queue_sources: Vec::new(), ..shown });
        let read_back = read_description(&describe(&settings, Some("eu:Acme@2")));
        assert_eq!(
            (&read_back.each_domain, read_back.retention),
            (&settings.domain("eu:Acme@2"), settings.retention)
        );
    }
}

#[test]
fn a_described_domain_keeps_its_limits_apart_from_the_pools() {
    let described = describe(&pool(EVERY_KEY), Some("eu:Acme@2"));
    assert_eq!(described["weight"], 2.5);
    assert_eq!(described["rate_limit"], "50/s");
    assert_eq!(described["pool"]["rate_limit"], "100/60s");
    assert_eq!(described["pool"]["timeout"], "20m");
}
