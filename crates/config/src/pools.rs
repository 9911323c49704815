//! The tables that a pool's settings are made from: `[defaults]`, `[pools]`, `[plans]` and
//! `[domains]`.

use std::{collections::BTreeMap, sync::Arc};

use tds_wire::{DomainName, Name};

use crate::{
    Archive, Builtin, DomainSettings, IsolationGroup, PoolSettings,
    builtin::BuiltinLayer,
    error::Result,
    layer::{Layer, Settings},
    plans::{NO_PLAN, PlanNames, check_plan},
    reader::{Field, Table},
    settings::tables::{DomainLayer, DomainLayers, DomainTables, FileTables},
    stored::ScopeLayers,
};

/// Resolves a pool only when asked, so that loading never costs pools times domains.
#[derive(Clone, Default)]
pub(crate) struct Pools {
    defaults: PoolTable,
    named: BTreeMap<Name, PoolTable>,
    /// `[domains]` over `[defaults.domains]`.
    domains: Arc<DomainLayers>,
    /// `[plans]` over `[defaults.plans]`. It also has, empty, the plans that only pools have.
    plans: BTreeMap<Name, DomainLayer>,
    plan_names: PlanNames,
}

/// `[defaults]`, or `[pools.NAME]` over it.
#[derive(Clone, Default)]
struct PoolTable {
    own: Layer<PoolSettings>,
    passthrough_queue: Option<String>,
    builtin: Option<BuiltinLayer>,
    each_domain: Layer<DomainSettings>,
    /// These are not inherited, because `[domains]` ranks between those of `[defaults]` and a pool's.
    domains: Arc<DomainLayers>,
    /// Nor are these.
    plans: BTreeMap<Name, DomainLayer>,
}

pub(crate) fn pool_keys() -> Vec<&'static str> {
    [PoolSettings::key_names(), vec!["builtin", "each_domain", "domains", "plans"]].concat()
}

impl Pools {
    /// Adds the domains' own archive tables to `archive`.
    pub(crate) fn read(top: &Table, archive: &mut Archive) -> Result<Self> {
        let plan_names = PlanNames::find(top);
        let mut defaults = top.or_default("defaults", |field| {
            PoolTable::read(field, &PoolTable::default(), &plan_names)
        })?;
        let read_pool = |name: &Name, field: &Field| {
            field.check_pool_name(name)?;
            PoolTable::read(field, &defaults, &plan_names)
        };
        let named = top.or_default("pools", |field| field.by_name(read_pool))?;

        let domain_keys = [DomainSettings::key_names(), vec!["archive"]].concat();
        let read_domain = |name: &DomainName, field: &Field| {
            let table = field.table(&domain_keys)?;
            table.get("archive", |field| archive.read_domain(name, field))?;
            plan_names.check(&table)?;
            Layer::read(&table)
        };
        let everywhere = top.or_default("domains", |field| field.by_domain(read_domain))?;
        let domains =
            each_over(&everywhere, Arc::unwrap_or_clone(std::mem::take(&mut defaults.domains)));

        let mut plans = std::mem::take(&mut defaults.plans);
        plan_names.0.iter().for_each(|name| _ = plans.entry(name.clone()).or_default());
        let plans = each_over(&read_plans(top, false, &plan_names)?, plans);
        Ok(Self { defaults, named, domains: domains.into(), plans, plan_names })
    }

    pub(crate) fn plan_names(&self) -> impl Iterator<Item = &Name> {
        self.plans.keys()
    }

    /// Fails unless this could be a domain's table, in that pool or for every pool.
    pub(crate) fn check_domain(&self, field: &Field, pool: Option<&Name>) -> Result<()> {
        let is_passthrough = pool.is_some_and(|pool| self.is_passthrough(pool));
        read_domain(field, is_passthrough, &self.plan_names).map(drop)
    }

    fn table(&self, pool: &Name) -> &PoolTable {
        self.named.get(pool).unwrap_or(&self.defaults)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.named.keys()
    }

    pub(crate) fn resolve(&self, pool: &Name, archive: &Archive) -> PoolSettings {
        let (table, is_passthrough) = (self.table(pool), self.is_passthrough(pool));
        let mut settings = table.own_settings();
        settings.keys_by_host =
            !is_passthrough && table.builtin.as_ref().is_some_and(BuiltinLayer::is_http);
        settings.keys_by_host =
            !is_passthrough && table.builtin.as_ref().is_some_and(BuiltinLayer::is_http);
        let plans = each_over(&table.plans, self.plans.clone());
        let file = FileTables {
            base: DomainSettings::clone(&settings.each_domain),
            is_passthrough,
            each_domain: table.each_domain.clone(),
            plans_set_clients: plans.values().any(|plan| plan.sets("clients")),
            plans,
            domains: [table.domains.clone(), self.domains.clone()],
        };
        let domain = |name: Option<&DomainName>, stored: &ScopeLayers| {
            let settings = file.resolve(name.map_or("", DomainName::as_str), stored);
            Arc::new(DomainSettings { archive: archive.feeds(name), ..settings })
        };
        let nothing = ScopeLayers::default();
        settings.each_domain = domain(None, &nothing);
        let named = file.domains.iter().flat_map(|tables| tables.keys());
        settings.domains = named.map(|it| (it.clone(), domain(Some(it), &nothing))).collect();
        let no_plan = Name::new(NO_PLAN).ok().filter(|_| settings.each_domain.plan.is_some());
        let plans = file.plans.keys().cloned().chain(no_plan);
        settings.plans =
            plans.map(|it| (it.clone(), domain(None, &ScopeLayers::of_plan(&it)))).collect();
        settings.tables = DomainTables { file: file.into(), ..DomainTables::default() };
        settings
    }

    pub(crate) fn is_passthrough(&self, pool: &Name) -> bool {
        self.table(pool).passthrough_queue.is_some()
    }

    pub(crate) fn passthrough_queues(&self) -> impl Iterator<Item = &str> {
        let tables = self.named.values().chain([&self.defaults]);
        tables.filter_map(|table| table.passthrough_queue.as_deref())
    }

    pub(crate) fn builtin(
        &self,
        pool: &Name,
        groups: &BTreeMap<Name, IsolationGroup>,
    ) -> Result<Option<Builtin>> {
        let builtin = self.table(pool).builtin.as_ref().filter(|_| !self.is_passthrough(pool));
        builtin.map_or(Ok(None), |builtin| builtin.resolve(groups))
    }
}

/// Lays each layer over the one of the same name in `bases`.
fn each_over<K: Ord + Clone>(
    layers: &BTreeMap<K, DomainLayer>,
    mut bases: BTreeMap<K, DomainLayer>,
) -> BTreeMap<K, DomainLayer> {
    for (name, layer) in layers {
        let base = bases.entry(name.clone()).or_default();
        *base = layer.over(base);
    }
    bases
}

fn read_domain(field: &Field, is_passthrough: bool, plans: &PlanNames) -> Result<DomainLayer> {
    let table = field.table(&DomainSettings::key_names())?;
    if is_passthrough {
        refuse_in_passthrough(&table, DomainSettings::names_not_for_passthrough())?;
    }
    plans.check(&table)?;
    Layer::read(&table)
}

fn read_plans(
    table: &Table,
    is_passthrough: bool,
    names: &PlanNames,
) -> Result<BTreeMap<Name, DomainLayer>> {
    let read_plan = |name: &Name, field: &Field| {
        check_plan(name, field)?;
        read_domain(field, is_passthrough, names)
    };
    table.or_default("plans", |field| field.by_name(read_plan))
}

impl PoolTable {
    /// Takes from `base` each key that the table does not have.
    fn read(field: &Field, base: &Self, plans: &PlanNames) -> Result<Self> {
        let table = field.table(&pool_keys())?;
        let passthrough_queue = table.get("passthrough_queue", Field::foreign_queue)?;
        let passthrough_queue = passthrough_queue.or_else(|| base.passthrough_queue.clone());
        let is_passthrough = passthrough_queue.is_some();
        if is_passthrough {
            refuse_in_passthrough(
                &table,
                PoolSettings::names_not_for_passthrough().chain(["builtin"]),
            )?;
        }
        let read_domain = |field: &Field| read_domain(field, is_passthrough, plans);
        let pool = Self {
            own: Layer::read(&table)?.over(&base.own),
            passthrough_queue,
            builtin: table.get("builtin", BuiltinLayer::read)?.or_else(|| base.builtin.clone()),
            each_domain: table.or_default("each_domain", read_domain)?.over(&base.each_domain),
            domains: table
                .or_default("domains", |field| field.by_domain(|_, field| read_domain(field)))?
                .into(),
            plans: read_plans(&table, is_passthrough, plans)?,
        };
        let PoolSettings { spill_at, max_in_memory: most, .. } = pool.own_settings();
        if spill_at > most {
            let origin = if table.field("spill_at").is_some() { "" } else { " as in [defaults]" };
            let problem =
                format!("must be from 1 to max_in_memory ({most}), not {spill_at}{origin}");
            return Err(table.error("spill_at", problem));
        }
        Ok(pool)
    }

    /// The pool's settings without its domains. Two defaults follow other keys.
    fn own_settings(&self) -> PoolSettings {
        let mut pool = self.own.apply(PoolSettings::default(), self.passthrough_queue.is_some());
        if !self.own.sets("spill_at") {
            pool.spill_at = (pool.max_in_memory * 9 / 10).max(1);
        }
        // A cap that nobody wrote must not shorten a delay that somebody did.
        if !self.own.sets("max_delay") {
            pool.retry.max_delay = pool.retry.max_delay.max(pool.retry.delay);
        }
        pool
    }
}

fn refuse_in_passthrough(
    table: &Table,
    mut keys: impl Iterator<Item = &'static str>,
) -> Result<()> {
    keys.find_map(|key| table.field(key)).map_or(Ok(()), |field| {
        Err(field.error(
            "cannot work with passthrough_queue, where tds sees neither workers nor outcomes; \
             remove one of the two",
        ))
    })
}
