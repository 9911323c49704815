//! Plans: named tables of a domain's keys.

use std::collections::BTreeSet;

use tds_wire::Name;

use crate::{
    error::{Result, closest},
    reader::{Field, Table},
};

pub(crate) const PLAN: &str = "plan";
/// The value of `plan` that undoes an inherited one.
pub(crate) const NO_PLAN: &str = "none";

/// The plans that have a table anywhere in the file.
#[derive(Clone, Default)]
pub(crate) struct PlanNames(pub(crate) BTreeSet<Name>);

impl PlanNames {
    /// It passes over what is malformed, which is refused when its table is read.
    pub(crate) fn find(top: &Table) -> Self {
        let pools = top.field("pools").and_then(Field::entries).unwrap_or_default();
        let inner = pools.values().chain(top.field("defaults")).filter_map(|it| it.entry("plans"));
        let tables = inner.chain(top.field("plans").cloned());
        let names = tables.flat_map(|plans| plans.entries().unwrap_or_default().into_keys());
        Self(names.filter(|&name| name != NO_PLAN).flat_map(Name::new).collect())
    }

    /// Fails if the table of a domain names any other plan.
    pub(crate) fn check(&self, domain: &Table) -> Result<()> {
        let Some(field) = domain.field(PLAN) else { return Ok(()) };
        let name = field.as_str().unwrap_or_default();
        if name == NO_PLAN || self.0.contains(name) {
            return Ok(());
        }
        if self.0.is_empty() {
            return Err(field.error(format!(
                "{} is no plan: the configuration file has no [plans.NAME] table",
                field.shown()
            )));
        }
        let names: Vec<&str> = self.0.iter().map(Name::as_str).collect();
        let hint = closest(name, names.iter().copied()).map(|it| format!("; did you mean {it}?"));
        Err(field.error(format!(
            "must be one of the plans {} or {NO_PLAN:?}, not {}{}",
            names.join(", "),
            field.shown(),
            hint.unwrap_or_default()
        )))
    }
}

/// Fails unless this can be the table of a plan.
pub(crate) fn check_plan(name: &Name, field: &Field) -> Result<()> {
    if name.as_str() == NO_PLAN {
        return Err(field.error(format!("needs another name: {NO_PLAN:?} stands for no plan")));
    }
    field.entry(PLAN).map_or(Ok(()), |inner| Err(inner.error("cannot be a key of a plan")))
}
