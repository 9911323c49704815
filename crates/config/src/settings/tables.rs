//! How a domain's settings in one pool follow from all the tables that may have a key for it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use tds_wire::{DomainName, Name};

use crate::{
    DomainSettings,
    layer::Layer,
    plans::{NO_PLAN, PLAN},
    stored::{ScopeLayers, StoredDomains},
};

pub(crate) type DomainLayer = Layer<DomainSettings>;
pub(crate) type DomainLayers = BTreeMap<DomainName, DomainLayer>;

/// What [`crate::PoolSettings::domain`] needs for a domain that has stored settings. Those may be
/// very many, so each is worked out only when it is asked for.
#[derive(Clone, Default)]
pub struct DomainTables {
    pub(crate) file: Arc<FileTables>,
    pub(crate) stored: StoredDomains,
    /// Without one, only what is stored for every pool applies.
    pub(crate) pool: Option<Name>,
}

#[derive(Default, PartialEq)]
pub(crate) struct FileTables {
    /// The defaults, with the pool's `groups`.
    pub(crate) base: DomainSettings,
    pub(crate) is_passthrough: bool,
    pub(crate) each_domain: DomainLayer,
    /// It has every plan of the file, even one that sets nothing in this pool.
    pub(crate) plans: BTreeMap<Name, DomainLayer>,
    pub(crate) plans_set_clients: bool,
    /// The pool's own tables, and then those for every pool.
    pub(crate) domains: [Arc<DomainLayers>; 2],
}

/// One table, in the words of `tds domain show`.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    StoredForPool,
    Stored,
    File,
    Plan(&'a Name),
    EachDomain,
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StoredForPool => f.write_str("stored for the pool"),
            Self::Stored => f.write_str("stored"),
            Self::File => f.write_str("file"),
            Self::Plan(plan) => write!(f, "plan {plan}"),
            Self::EachDomain => f.write_str("each_domain"),
        }
    }
}

impl FileTables {
    /// The domain's tables, the strongest first.
    pub(crate) fn ranked<'a>(
        &'a self,
        domain: &str,
        stored: &'a ScopeLayers,
    ) -> Vec<(Source<'a>, &'a DomainLayer)> {
        let mut tables =
            vec![(Source::StoredForPool, &stored.pool), (Source::Stored, &stored.every_pool)];
        let in_file = self.domains.iter().filter_map(|tables| tables.get(domain));
        tables.extend(in_file.map(|layer| (Source::File, layer)));
        tables.push((Source::EachDomain, &self.each_domain));
        if let Some((_, Some((name, layer)))) = self.choose_plan(&tables) {
            tables.insert(tables.len() - 1, (Source::Plan(name), layer));
        }
        tables
    }

    /// The table that decides the plan, and that plan. A stored plan that the file has lost is
    /// passed over, so that the domain gets the usual plan and not none at all.
    pub(crate) fn choose_plan<'a>(
        &self,
        tables: &[(Source<'a>, &DomainLayer)],
    ) -> Option<(Source<'a>, Option<(&Name, &DomainLayer)>)> {
        tables.iter().find_map(|(source, layer)| match layer.text(PLAN)? {
            NO_PLAN => Some((*source, None)),
            name => Some((*source, Some(self.plans.get_key_value(name)?))),
        })
    }

    /// All but `archive`, which no such table has.
    pub(crate) fn resolve(&self, domain: &str, stored: &ScopeLayers) -> DomainSettings {
        let tables = self.ranked(domain, stored);
        let plan = self.choose_plan(&tables).and_then(|(_, plan)| Some(plan?.0.clone()));
        let all = tables.iter().fold(Layer::default(), |above, (_, layer)| above.over(layer));
        DomainSettings { plan, ..all.apply(self.base.clone(), self.is_passthrough) }
    }
}

impl DomainTables {
    pub(crate) fn has_same_file(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) || self.file == other.file
    }
}

impl PartialEq for DomainTables {
    fn eq(&self, other: &Self) -> bool {
        self.has_same_file(other) && self.pool == other.pool && self.stored == other.stored
    }
}

impl fmt::Debug for DomainTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DomainTables").finish_non_exhaustive()
    }
}
