//! What a change has done, in words for the log.

use std::collections::BTreeSet;

use serde_json::Value;
use tds_wire::DomainName;

use super::{
    Stored,
    domains::{EVERY_POOL, Tables},
    record::Json,
    schedules::{Definition, StoredSchedule},
};
use crate::{ScheduleName, layer::flatten, maps};

/// A schedule's other keys are a task's content, which may be secret.
const SHOWN_KEYS: [&str; 7] = ["pool", "cron", "every", "timezone", "type", "priority", "overlap"];

#[derive(Debug, PartialEq, Eq)]
pub struct Alteration<'a> {
    pub domain: &'a DomainName,
    pub pool: Option<String>,
    pub schedule: Option<&'a ScheduleName>,
    /// As in `plan: free -> pro; weight: 2 -> unset`.
    pub changes: String,
    /// Why this dispatcher cannot follow the schedule.
    pub problem: Option<String>,
}

impl Stored {
    /// One for each table of a domain, and each schedule, that differs.
    pub fn alterations_since<'a>(&'a self, earlier: &'a Self) -> Vec<Alteration<'a>> {
        let mut all = Vec::new();
        for (domain, before, after) in self.domains.changed_since(&earlier.domains) {
            let [before, after]: [Tables; 2] =
                [before, after].map(|it| it.map(Json::read).unwrap_or_default());
            for pool in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let tables = [&before, &after].map(|it| it.get(pool).cloned().unwrap_or_default());
                let changes = describe(tables.map(Value::from), |_| true);
                let pool = (pool != EVERY_POOL).then(|| pool.clone());
                let alteration =
                    Alteration { domain, pool, schedule: None, changes, problem: None };
                all.extend(Some(alteration).filter(|it| !it.changes.is_empty()));
            }
        }
        for (id, before, after) in
            maps::differences(&earlier.schedules.entries, &self.schedules.entries)
        {
            let keys = |it: Option<&StoredSchedule>| {
                it.map(|it| it.value.read::<Definition>()).unwrap_or_default().keys.into()
            };
            all.push(Alteration {
                domain: &id.domain,
                pool: None,
                schedule: Some(&id.name),
                changes: describe([keys(before), keys(after)], |key| SHOWN_KEYS.contains(&key)),
                problem: after.and_then(|it| Some(it.read.as_ref().err()?.to_string())),
            });
        }
        all
    }
}

fn describe(tables: [Value; 2], is_shown: fn(&str) -> bool) -> String {
    let [before, after] = tables.each_ref().map(flatten);
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = paths.into_iter().filter(|&it| it != "domain" && before.get(it) != after.get(it));
    let phrase = |path: &String| {
        let [from, to] = [&before, &after].map(|table| match table.get(path) {
            None => "unset".into(),
            Some(_) if !is_shown(path) => "(hidden)".into(),
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        });
        format!("{path}: {from} -> {to}")
    };
    changed.map(phrase).collect::<Vec<_>>().join("; ")
}
