//! Checks an operator's changes, and turns them into records.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use tds_wire::{
    DomainName, Name,
    stored::{Change, DomainChange, MAX_CHANGES, Refusal, ScheduleDefinition, ScheduleFilter},
};

use super::{
    MAX_BYTES, Stored,
    domains::EVERY_POOL,
    lists::Found,
    names::{domain_and_pool, refusal},
    record::{Json, Record},
    schedules::Definition,
};
use crate::{
    Config, DomainSettings, ScheduleName,
    error::{closest, quoted},
    layer::{Settings, flatten},
    reader::read_json,
    schedule::{TIMING_KEYS, read_schedule},
};

/// The most that all the stored settings of one domain may take, as JSON.
const MAX_DOMAIN_BYTES: usize = 16 << 10;
/// Each group is two queues in each pool.
const MAX_GROUPS: usize = 256;
const MAX_SCHEDULES_OF_DOMAIN: usize = 100_000;
/// A domain's schedules may take more than this only while half of all the room is free.
const SURE_SCHEDULE_BYTES: usize = 256 << 10;

/// What changes are checked against.
pub struct Rules<'a> {
    pub config: &'a Config,
    /// The pools that exist.
    pub pools: &'a BTreeSet<Name>,
    /// Microseconds since 1970.
    pub now: u64,
}

/// Changes that have passed every check.
#[derive(Debug, Default)]
pub struct Prepared {
    /// There is one for each change that makes a difference.
    pub(super) records: Vec<Record>,
    pub unknown_pools: BTreeSet<Name>,
}

impl Prepared {
    pub fn changed(&self) -> usize {
        self.records.len()
    }
}

/// The record of one change, unless it makes no difference.
type Outcome = Result<Option<Record>, Refusal>;

impl Stored {
    /// Each change is checked as if those before it had been made.
    pub fn prepare(&self, changes: &[Change], rules: &Rules) -> Result<Prepared, Refusal> {
        if changes.len() > MAX_CHANGES {
            return Err(refusal(format!("one message may have {MAX_CHANGES} changes")));
        }
        let mut draft = Draft { stored: self.clone(), rules, prepared: Prepared::default() };
        for (index, change) in changes.iter().enumerate() {
            draft.add(change).map_err(|refusal| Refusal { index, ..refusal })?;
        }
        Ok(draft.prepared)
    }
}

struct Draft<'a> {
    stored: Stored,
    rules: &'a Rules<'a>,
    prepared: Prepared,
}

impl Draft<'_> {
    fn add(&mut self, change: &Change) -> Result<(), Refusal> {
        let record = match change {
            Change::Domain(change) => self.change_domain(change)?,
            Change::SetSchedule(definition) => self.set_schedule(definition)?,
            Change::DeleteSchedule(filter) => self.delete_schedule(filter)?,
        };
        let Some(record) = record else { return Ok(()) };
        let (bytes, groups) = (self.stored.bytes, self.stored.domains.group_count());
        self.stored.put(&record);
        // Whatever takes no more room is allowed, so that a full store can be emptied.
        if self.stored.domains.group_count() > groups.max(MAX_GROUPS) {
            return Err(refusal(format!(
                "groups: the stored settings may name {MAX_GROUPS} groups in all; put more in plans"
            )));
        }
        if self.stored.bytes > bytes {
            self.check_room(&record)?;
        }
        self.prepared.records.push(record);
        Ok(())
    }

    fn check_room(&self, record: &Record) -> Result<(), Refusal> {
        let (Stored { schedules, bytes, .. }, domain) = (&self.stored, &record.domain);
        let has_more = |totals: &imbl::OrdMap<DomainName, usize>, most| {
            record.schedule.is_some() && totals.get(domain).is_some_and(|&total| total > most)
        };
        Err(refusal(if *bytes > MAX_BYTES {
            format!(
                "the stored settings and schedules may take {} MB in all",
                MAX_BYTES / 1_000_000
            )
        } else if has_more(&schedules.counts, MAX_SCHEDULES_OF_DOMAIN) {
            format!("a domain may have {MAX_SCHEDULES_OF_DOMAIN} schedules")
        } else if has_more(&schedules.sizes, SURE_SCHEDULE_BYTES) && *bytes > MAX_BYTES / 2 {
            format!(
                "the store is half full, so a domain's schedules may take only {} KiB",
                SURE_SCHEDULE_BYTES >> 10
            )
        } else {
            return Ok(());
        }))
    }

    fn change_domain(&mut self, change: &DomainChange) -> Outcome {
        let (domain, pool) = domain_and_pool(&change.domain, change.pool.as_deref())?;
        let scope = pool.as_deref().unwrap_or(EVERY_POOL);
        if !change.clear && change.settings.is_empty() {
            return Err(refusal(format!("the change names no key: {}", keys_of_a_domain())));
        }
        let earlier = self.stored.domains.tables(&domain);
        let (mut tables, mut set) = (earlier.clone(), Map::new());
        check_keys(&change.settings, earlier.get(scope))?;
        merge(&mut set, &change.settings);
        if !set.is_empty() {
            let check =
                read_json(&set.into(), |it| self.rules.config.check_domain(it, pool.as_ref()));
            check.map_err(refusal)?;
            pool.iter().for_each(|pool| self.note_pool(pool));
        }
        if change.clear {
            tables.retain(|other, _| pool.is_some() && other != scope);
        }
        merge(tables.entry(scope.into()).or_default(), &change.settings);
        tables.retain(|_, table| !table.is_empty());
        let value = (!tables.is_empty()).then(|| Json::of(&tables));
        if value.as_ref().is_some_and(|value| value.text().len() > MAX_DOMAIN_BYTES) {
            let most = MAX_DOMAIN_BYTES >> 10;
            return Err(refusal(format!("a domain's stored settings may take {most} KiB as JSON")));
        }
        Ok((tables != earlier).then_some(Record { domain, schedule: None, value }))
    }

    fn set_schedule(&mut self, definition: &ScheduleDefinition) -> Outcome {
        let ScheduleDefinition { name, pool, domain, keys: given } = definition;
        let name = ScheduleName::new(name).map_err(|it| refusal(format!("the schedule {it}")))?;
        let mut keys = Map::new();
        merge(&mut keys, given);
        if let Some(body) = given.get("body").filter(|it| !it.is_string() && !it.is_null()) {
            keys.insert("body".into(), body.to_string().into());
        }
        keys.extend(
            [("pool", pool), ("domain", domain)].map(|(key, it)| (key.into(), (&**it).into())),
        );
        let crons = &mut self.stored.schedules.crons;
        let schedule = read_json(&keys.clone().into(), |it| read_schedule(&name, it, crons));
        let schedule = schedule.map_err(refusal)?;
        schedule.check_ticks("").map_err(refusal)?;
        self.check_creatable(&schedule.pool)?;
        self.note_pool(&schedule.pool);

        let earlier = self.stored.schedules.entries.get(&schedule.id);
        let earlier: Definition = earlier.map(|it| it.value.read()).unwrap_or_default();
        if earlier.keys == keys {
            return Ok(None);
        }
        let has_same_ticks = TIMING_KEYS.iter().all(|&key| earlier.keys.get(key) == keys.get(key));
        let since = if has_same_ticks { earlier.since } else { self.rules.now };
        let value = Some(Json::of(&Definition { keys, since }));
        Ok(Some(Record { domain: schedule.id.domain, schedule: Some(name), value }))
    }

    fn delete_schedule(&self, filter: &ScheduleFilter) -> Outcome {
        let Found { id, stored, .. } = self.stored.only_match(filter, self.rules.config)?;
        if stored.is_none() {
            return Err(refusal(format!(
                "the schedule {} is in the configuration file: remove it there",
                quoted(&id.name)
            )));
        }
        Ok(Some(Record { domain: id.domain.clone(), schedule: Some(id.name.clone()), value: None }))
    }

    fn check_creatable(&self, pool: &Name) -> Result<(), Refusal> {
        let Rules { config, pools, .. } = self.rules;
        let cause = config.why_not_create(pool, pools.len()).filter(|_| !pools.contains(pool));
        cause.map_or(Ok(()), |cause| Err(refusal(cause)))
    }

    fn note_pool(&mut self, pool: &Name) {
        if !self.rules.pools.contains(pool) && !self.rules.config.names_pool(pool) {
            self.prepared.unknown_pools.insert(pool.clone());
        }
    }
}

fn keys_of_a_domain() -> String {
    format!("a domain takes {}", DomainSettings::key_paths().join(", "))
}

/// A key that a later version has stored can still be removed.
fn check_keys(
    patch: &Map<String, Value>,
    stored: Option<&Map<String, Value>>,
) -> Result<(), Refusal> {
    let (names, paths) = (DomainSettings::key_names(), DomainSettings::key_paths());
    for (path, value) in flatten(&patch.clone().into()) {
        let outer = path.split('.').next().unwrap_or_default();
        let is_known = if value.is_null() {
            paths.contains(&path)
                || names.contains(&&*path)
                || stored.is_some_and(|it| it.contains_key(&path))
        } else {
            names.contains(&outer)
        };
        if !is_known {
            let meant = closest(&path, paths.iter().map(String::as_str));
            let hint = meant.map(|it| format!(" (did you mean {it}?)")).unwrap_or_default();
            return Err(refusal(format!(
                "unknown key {}{hint}: {}",
                quoted(&path),
                keys_of_a_domain()
            )));
        }
    }
    Ok(())
}

/// As a JSON Merge Patch: a null removes its key, and tables are merged.
fn merge(table: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        let merged = match (table.remove(key), value) {
            (_, Value::Null) => continue,
            (earlier, Value::Object(inner_patch)) => {
                let mut inner = earlier.and_then(|it| it.as_object().cloned()).unwrap_or_default();
                merge(&mut inner, inner_patch);
                if inner.is_empty() {
                    continue;
                }
                inner.into()
            }
            (_, value) => without_point(value),
        };
        table.insert(key.clone(), merged);
    }
}

/// JSON has one kind of number, and pandas and spreadsheets write 16 as `16.0`.
fn without_point(value: &Value) -> Value {
    const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    match value.as_f64() {
        Some(number) if number.fract() == 0.0 && number.abs() < EXACT_BELOW => {
            (number as i64).into()
        }
        _ => value.clone(),
    }
}
