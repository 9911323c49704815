//! Settings in force, with the keys and spellings of the file.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tds_wire::Priority;

use crate::{
    DomainSettings, PoolSettings, RateLimit, Retry, keys,
    units::{Rate, spell_duration, spell_size},
};

type Object = Map<String, Value>;

/// Without `domain`: the pool's table, with `each_domain` and `domains`. With it: that domain's
/// table, and the pool's own keys under `pool`.
pub fn describe(settings: &PoolSettings, domain: Option<&str>) -> Value {
    let usable = |mut table: Object| {
        if settings.passthrough_queue.is_some() {
            table.retain(|key, _| !keys::NOT_FOR_PASSTHROUGH.contains(&key.as_str()));
        }
        Value::Object(table)
    };
    let mut pool = usable(pool_table(settings));
    if let Some(name) = domain {
        let mut domain = usable(domain_table(settings.domain(name)));
        domain["pool"] = pool;
        return domain;
    }
    pool["each_domain"] = usable(domain_table(&settings.each_domain));
    pool["domains"] = settings
        .domains
        .iter()
        .map(|(name, domain)| (name.as_str(), usable(domain_table(domain))))
        .collect();
    pool
}

fn pool_table(pool: &PoolSettings) -> Object {
    let mut table = limits(pool.rate_limit, pool.max_running);
    let mut set = |key: &str, value: Value| table.insert(key.to_owned(), value);
    set("throttle_ahead", or_word(pool.throttle_ahead.map(duration), "auto"));
    set("prefetch_count", or_word(pool.prefetch_count, "auto"));
    set("max_in_memory", pool.max_in_memory.into());
    set("spill_at", pool.spill_at.into());
    set("max_task_size", spell_size(pool.max_task_size).into());
    set("retry", retry(&pool.retry));
    set("timeout", or_word(pool.timeout.map(duration), "none"));
    set("heartbeat_timeout", duration(pool.heartbeat_timeout));
    set("max_interruptions", pool.max_interruptions.into());
    set("retention", duration(pool.retention));
    set("groups", json!(pool.each_domain.groups));
    if let Some(queue) = &pool.passthrough_queue {
        set("passthrough_queue", json!(queue));
    }
    if !pool.queue_sources.is_empty() {
        let sources = pool.queue_sources.iter();
        set(
            "queue_sources",
            sources.map(|source| json!({"queue": source.queue, "domain": source.domain})).collect(),
        );
    }
    table
}

fn domain_table(domain: &DomainSettings) -> Object {
    let mut table = limits(domain.rate_limit, domain.max_running);
    let mut set = |key: &str, value: Value| table.insert(key.to_owned(), value);
    set("weight", weight(domain.weight));
    set(
        "priority_weights",
        Priority::ALL
            .map(Priority::as_str)
            .into_iter()
            .zip(domain.priority_weights.map(weight))
            .collect(),
    );
    set("max_backlog", or_word(domain.max_backlog, "none"));
    set("groups", json!(domain.groups));
    if !domain.archive.is_empty() {
        let feeds = domain.archive.iter();
        set(
            "archive",
            feeds.map(|feed| json!({"queue": feed.queue, "payloads": feed.payloads})).collect(),
        );
    }
    table
}

fn limits(rate_limit: Option<RateLimit>, max_running: Option<u32>) -> Object {
    let rate = rate_limit.map(|RateLimit { count, per, .. }| Rate { count, per }.to_string());
    let mut table = Object::new();
    table.insert("rate_limit".to_owned(), or_word(rate, "none"));
    table.insert("max_running".to_owned(), or_word(max_running, "none"));
    if let Some(limit) = rate_limit {
        table.insert("burst".to_owned(), limit.burst.into());
        table.insert("shadow".to_owned(), limit.shadow.into());
    }
    table
}

fn retry(retry: &Retry) -> Value {
    json!({
        "count": retry.count,
        "backoff": retry.backoff.as_str(),
        "delay": duration(retry.delay),
        "max_delay": duration(retry.max_delay),
        "jitter": duration(retry.jitter),
        "on_timeout": retry.on_timeout,
    })
}

fn or_word(value: Option<impl Into<Value>>, word: &str) -> Value {
    value.map_or_else(|| word.into(), Into::into)
}

fn duration(duration: Duration) -> Value {
    spell_duration(duration).into()
}

fn weight(weight: f64) -> Value {
    if weight.fract() == 0.0 { (weight as u64).into() } else { weight.into() }
}
