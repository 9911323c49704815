//! One table of settings for a domain, before it is laid over the others.

use config::ValueKind;
use tds_wire::{Name, Priority};

use crate::{
    DomainSettings, RateLimit,
    error::Result,
    reader::{Field, Table},
    units::Rate,
};

const MAX_GROUPS: usize = 16;

/// The limits that pools and domains both have. `Some(None)` lifts an inherited one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LimitsLayer {
    rate: Option<Option<Rate>>,
    burst: Option<u64>,
    shadow: Option<bool>,
    max_running: Option<Option<u32>>,
}

impl LimitsLayer {
    pub(crate) fn read(table: &Table) -> Result<Self> {
        Ok(Self {
            rate: table.get("rate_limit", |field| field.word_or("none", Field::rate))?,
            burst: table.get("burst", Field::burst)?,
            shadow: table.get("shadow", Field::boolean)?,
            max_running: table.get("max_running", |field| {
                field.word_or("none", |field| field.integer(1..=u32::MAX))
            })?,
        })
    }

    pub(crate) fn over(self, base: Self) -> Self {
        Self {
            rate: self.rate.or(base.rate),
            burst: self.burst.or(base.burst),
            shadow: self.shadow.or(base.shadow),
            max_running: self.max_running.or(base.max_running),
        }
    }

    pub(crate) fn for_passthrough(self) -> Self {
        Self { max_running: None, ..self }
    }

    pub(crate) fn rate_limit(self) -> Option<RateLimit> {
        self.rate.flatten().map(|rate| RateLimit {
            count: rate.count,
            per: rate.per,
            burst: self.burst.unwrap_or_else(|| rate.default_burst()),
            shadow: self.shadow.unwrap_or(false),
        })
    }

    pub(crate) fn max_running(self) -> Option<u32> {
        self.max_running.flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct DomainLayer {
    weight: Option<f64>,
    priority_weights: [Option<f64>; 3],
    limits: LimitsLayer,
    max_backlog: Option<Option<u64>>,
    groups: Option<Vec<Name>>,
}

impl DomainLayer {
    pub(crate) fn read(table: &Table) -> Result<Self> {
        Ok(Self {
            weight: table.get("weight", read_weight)?,
            priority_weights: table.or_default("priority_weights", read_priority_weights)?,
            limits: LimitsLayer::read(table)?,
            max_backlog: table.get("max_backlog", |field| {
                field.word_or("none", |field| field.integer(1..=1_000_000_000_000))
            })?,
            groups: table.get("groups", read_groups)?,
        })
    }

    pub(crate) fn over(&self, base: &Self) -> Self {
        Self {
            weight: self.weight.or(base.weight),
            priority_weights: std::array::from_fn(|priority| {
                self.priority_weights[priority].or(base.priority_weights[priority])
            }),
            limits: self.limits.over(base.limits),
            max_backlog: self.max_backlog.or(base.max_backlog),
            groups: self.groups.as_ref().or(base.groups.as_ref()).cloned(),
        }
    }

    /// Leaves out what a passthrough pool cannot obey.
    pub(crate) fn for_passthrough(self) -> Self {
        Self { groups: None, limits: self.limits.for_passthrough(), ..self }
    }

    pub(crate) fn resolve(self, pool_groups: Option<&Vec<Name>>) -> DomainSettings {
        let default = DomainSettings::default();
        DomainSettings {
            weight: self.weight.unwrap_or(default.weight),
            priority_weights: std::array::from_fn(|priority| {
                self.priority_weights[priority].unwrap_or(default.priority_weights[priority])
            }),
            rate_limit: self.limits.rate_limit(),
            max_running: self.limits.max_running(),
            max_backlog: self.max_backlog.flatten(),
            groups: self.groups.or_else(|| pool_groups.cloned()).unwrap_or(default.groups),
            archive: default.archive,
        }
    }
}

fn read_weight(field: &Field) -> Result<f64> {
    let (least, most) = (0.001, 1_000_000.0);
    let weight = match field.value {
        ValueKind::I64(weight) => Some(*weight as f64),
        ValueKind::Float(weight) => Some(*weight),
        _ => None,
    };
    weight
        .filter(|weight| (least..=most).contains(weight))
        .ok_or_else(|| field.expected(format!("a number from {least} to {most}")))
}

fn read_priority_weights(field: &Field) -> Result<[Option<f64>; 3]> {
    let priorities = Priority::ALL.map(Priority::as_str);
    let table = field.table(&priorities)?;
    let [high, default, low] = priorities.map(|priority| table.get(priority, read_weight));
    Ok([high?, default?, low?])
}

pub(crate) fn read_groups(field: &Field) -> Result<Vec<Name>> {
    let groups = field.list(Field::name)?;
    if groups.len() > MAX_GROUPS {
        return Err(field.error(format!("must have from 1 to {MAX_GROUPS} groups")));
    }
    match groups.iter().enumerate().find(|(index, group)| groups[..*index].contains(group)) {
        Some((_, group)) => Err(field.error(format!("has the group {group} twice"))),
        None => Ok(groups),
    }
}
