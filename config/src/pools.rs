//! The tables that a pool's settings are made from: `[defaults]`, `[pools]` and `[domains]`.

use std::collections::BTreeMap;

use tds_wire::Name;

use crate::{
    Archive, Builtin, IsolationGroup, PoolSettings,
    domain_layer::DomainLayer,
    error::Result,
    keys,
    pool_layer::{PoolLayer, check_pool_name},
    reader::{Field, Table},
};

/// Resolves a pool only when asked, so that loading never costs pools times domains.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pools {
    defaults: PoolLayer,
    named: BTreeMap<Name, PoolLayer>,
    /// `[domains]` over `[defaults.domains]`.
    domains: BTreeMap<Name, DomainLayer>,
}

impl Pools {
    /// Adds the domains' own archive tables to `archive`.
    pub(crate) fn read(top: &Table, archive: &mut Archive) -> Result<Self> {
        let mut defaults =
            top.or_default("defaults", |field| PoolLayer::read(field, &PoolLayer::default()))?;
        let read_pool = |name: &Name, field: &Field| {
            check_pool_name(name, field)?;
            PoolLayer::read(field, &defaults)
        };
        let named = top.or_default("pools", |field| field.by_name(read_pool))?;

        let domain_keys = [keys::DOMAIN, &["archive"]].concat();
        let read_domain = |name: &Name, field: &Field| {
            let table = field.table(&domain_keys)?;
            table.get("archive", |field| archive.read_domain(name, field))?;
            DomainLayer::read(&table)
        };
        let mut domains = std::mem::take(&mut defaults.domains);
        for (name, layer) in top.or_default("domains", |field| field.by_name(read_domain))? {
            let base = domains.entry(name).or_default();
            *base = layer.over(base);
        }
        Ok(Self { defaults, named, domains })
    }

    fn layer(&self, pool: &Name) -> &PoolLayer {
        self.named.get(pool).unwrap_or(&self.defaults)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.named.keys()
    }

    pub(crate) fn resolve(&self, pool: &Name, archive: &Archive) -> PoolSettings {
        self.layer(pool).resolve(&self.domains, archive)
    }

    pub(crate) fn is_passthrough(&self, pool: &Name) -> bool {
        self.layer(pool).passthrough_queue.is_some()
    }

    pub(crate) fn passthrough_queues(&self) -> impl Iterator<Item = &str> {
        let layers = self.named.values().chain([&self.defaults]);
        layers.filter_map(|layer| layer.passthrough_queue.as_deref())
    }

    pub(crate) fn builtin(
        &self,
        pool: &Name,
        groups: &BTreeMap<Name, IsolationGroup>,
    ) -> Result<Option<Builtin>> {
        self.layer(pool).builtin.as_ref().map_or(Ok(None), |builtin| builtin.resolve(groups))
    }
}
