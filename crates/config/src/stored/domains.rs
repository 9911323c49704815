//! The stored settings of all domains.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tds_wire::{DomainName, Name, stored::DomainChange};

use super::record::Json;
use crate::{DomainSettings, layer::Layer, maps, plans::PLAN, reader::read_json};

/// Stands for a pool's name, over the settings that apply in every pool.
pub(super) const EVERY_POOL: &str = "*";

/// All that is stored for one domain, by pool.
pub(super) type Tables = BTreeMap<String, Map<String, Value>>;

/// The two stored tables of a domain that apply in one pool.
#[derive(Default)]
pub(crate) struct ScopeLayers {
    pub(crate) pool: Layer<DomainSettings>,
    pub(crate) every_pool: Layer<DomainSettings>,
}

impl ScopeLayers {
    /// Those of a domain for which only a plan is stored.
    pub(crate) fn of_plan(plan: &str) -> Self {
        Self { every_pool: read_json(&json!({PLAN: plan}), Layer::read_valid), ..Self::default() }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct StoredDomains {
    /// Each value is some [`Tables`].
    pub(super) entries: OrdMap<DomainName, Json>,
    /// How many tables name each plan.
    pub(super) plans: OrdMap<Name, usize>,
    /// How many tables name each group, by the group and then the pool.
    groups: OrdMap<(Name, String), usize>,
}

/// What a table names that has to exist.
#[derive(Default, Deserialize)]
#[serde(default)]
struct References {
    plan: Option<Name>,
    groups: Vec<Name>,
}

impl StoredDomains {
    /// Returns the value that it replaces.
    pub(super) fn put(&mut self, domain: &DomainName, value: Option<Json>) -> Option<Json> {
        value.iter().for_each(|value| self.count_references(value, 1));
        let earlier = maps::put(&mut self.entries, domain, value);
        earlier.inspect(|earlier| self.count_references(earlier, -1))
    }

    fn count_references(&mut self, tables: &Json, step: isize) {
        for (pool, References { plan, groups }) in tables.read::<BTreeMap<String, _>>() {
            plan.into_iter().for_each(|plan| maps::add(&mut self.plans, plan, step));
            groups.into_iter().for_each(|it| maps::add(&mut self.groups, (it, pool.clone()), step));
        }
    }

    /// The domain's tables as JSON, if it has any.
    pub(crate) fn text(&self, domain: &str) -> Option<&str> {
        self.entries.get(domain).map(Json::text)
    }

    pub(super) fn tables(&self, domain: &str) -> Tables {
        self.entries.get(domain).map(Json::read).unwrap_or_default()
    }

    /// `None` if nothing that is stored for the domain applies in the pool.
    pub(crate) fn layers(&self, domain: &str, pool: Option<&Name>) -> Option<ScopeLayers> {
        let mut tables: Tables = self.entries.get(domain)?.read();
        let (own, shared) = (pool.and_then(|it| tables.remove(&**it)), tables.remove(EVERY_POOL));
        let layer = |table: Option<Map<String, Value>>| {
            table.map(|it| read_json(&it.into(), Layer::read_valid)).unwrap_or_default()
        };
        (own.is_some() || shared.is_some())
            .then(|| ScopeLayers { pool: layer(own), every_pool: layer(shared) })
    }

    /// The changes that would store what the domain has.
    pub(crate) fn as_changes(&self, domain: &str) -> Vec<DomainChange> {
        let change = |(pool, settings): (String, _)| DomainChange {
            pool: (pool != EVERY_POOL).then_some(pool),
            settings,
            ..DomainChange::new(domain)
        };
        self.tables(domain).into_iter().map(change).collect()
    }

    pub(crate) fn groups_in(&self, pool: Option<&Name>) -> impl Iterator<Item = &Name> {
        let applies =
            move |scope: &str| scope == EVERY_POOL || pool.is_some_and(|it| **it == *scope);
        self.groups.keys().filter(move |(_, scope)| applies(scope)).map(|(group, _)| group)
    }

    /// A group counts once for each pool that it is stored for, and once for every pool.
    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn has_same_groups(&self, other: &Self) -> bool {
        self.groups.ptr_eq(&other.groups) || self.groups.keys().eq(other.groups.keys())
    }

    /// Each domain that differs, with its tables before and after.
    pub(crate) fn changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a DomainName, Option<&'a Json>, Option<&'a Json>)> {
        maps::differences(&earlier.entries, &self.entries)
    }
}
