//! Settings in force, with the keys and spellings of the file.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    DomainSettings, PoolSettings,
    layer::{Layer, Settings},
    plans::{NO_PLAN, PLAN},
    reader::{Field, read_json},
};

/// Without `domain`, this is the pool's table with its `each_domain`, its `plans` and the `domains`
/// that the file names. With it, this is that domain's table, with the pool's own keys under `pool`.
pub fn describe(settings: &PoolSettings, domain: Option<&str>) -> Value {
    let is_passthrough = settings.passthrough_queue.is_some();
    let domain_table = |domain: &DomainSettings| {
        let mut table = domain.to_table(is_passthrough);
        if !domain.archive.is_empty() {
            table["archive"] = json!(domain.archive);
        }
        table
    };
    let mut pool = settings.to_table(is_passthrough);
    if !settings.queue_sources.is_empty() {
        pool["queue_sources"] = json!(settings.queue_sources);
    }
    if let Some(name) = domain {
        let mut table = domain_table(&settings.domain(name));
        table["pool"] = pool;
        return table;
    }
    pool["each_domain"] = domain_table(&settings.each_domain);
    let domains = settings.domains.keys();
    pool["domains"] = domains.map(|it| (it.as_str(), domain_table(&settings.domain(it)))).collect();
    for (name, plan) in settings.plans.iter().filter(|(name, _)| name.as_str() != NO_PLAN) {
        let mut table = plan.to_table(is_passthrough);
        table.as_object_mut().map(|table| table.remove(PLAN));
        pool["plans"][name.as_str()] = table;
    }
    pool
}

/// Reads back either form of [`describe`], less the archive and the sources. A domain that was
/// asked for becomes `each_domain`.
pub fn read_description(description: &Value) -> PoolSettings {
    read_json(description, |root| {
        let read_domain = |table: &Field| {
            Arc::new(Layer::read_valid(table).apply(DomainSettings::default(), false))
        };
        let own = Layer::read_valid(root.entry("pool").as_ref().unwrap_or(root));
        let domains = root.entry("domains").map(|it| it.by_domain(|_, it| Ok(read_domain(it))));
        let plans = root.entry("plans").map(|it| it.by_name(|_, it| Ok(read_domain(it))));
        PoolSettings {
            each_domain: read_domain(root.entry("each_domain").as_ref().unwrap_or(root)),
            domains: domains.and_then(Result::ok).unwrap_or_default().into_iter().collect(),
            plans: plans.and_then(Result::ok).unwrap_or_default().into_iter().collect(),
            ..own.apply(PoolSettings::default(), false)
        }
    })
}
