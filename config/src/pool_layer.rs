//! `[defaults]` and `[pools.NAME]`: reading one over the other, and resolving the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tds_wire::Name;

use crate::{
    Archive, DomainSettings, PoolSettings,
    builtin::BuiltinLayer,
    domain_layer::{DomainLayer, LimitsLayer, read_groups},
    error::Result,
    keys,
    reader::{Field, Table},
    retry_layer::RetryLayer,
    sources::read_foreign_queue,
    units::{MILLISECOND, YEAR},
};

const MAX_IN_MEMORY: usize = 100_000_000;
/// The longest time to live that RabbitMQ accepts.
const MAX_RETENTION: Duration = Duration::from_hours(3650 * 24);

/// A pool's keys, its own or those of `[defaults]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PoolLayer {
    throttle_ahead: Option<Option<Duration>>,
    prefetch_count: Option<Option<u16>>,
    max_in_memory: Option<usize>,
    spill_at: Option<usize>,
    max_task_size: Option<usize>,
    retry: RetryLayer,
    timeout: Option<Option<Duration>>,
    heartbeat_timeout: Option<Duration>,
    max_interruptions: Option<u32>,
    retention: Option<Duration>,
    limits: LimitsLayer,
    groups: Option<Vec<Name>>,
    pub(crate) passthrough_queue: Option<String>,
    pub(crate) builtin: Option<BuiltinLayer>,
    each_domain: DomainLayer,
    /// Not inherited: `[domains]` ranks between those of `[defaults]` and those of a pool.
    pub(crate) domains: BTreeMap<Name, DomainLayer>,
}

impl PoolLayer {
    /// Takes from `base` each key that the table does not have.
    pub(crate) fn read(field: &Field, base: &Self) -> Result<Self> {
        let table = field.table(keys::POOL)?;
        let passthrough_queue = table
            .get("passthrough_queue", read_foreign_queue)?
            .or_else(|| base.passthrough_queue.clone());
        let is_passthrough = passthrough_queue.is_some();
        refuse_in_passthrough(&table, is_passthrough)?;

        let read_domain = |field: &Field| {
            let table = field.table(keys::DOMAIN)?;
            refuse_in_passthrough(&table, is_passthrough)?;
            DomainLayer::read(&table)
        };
        let duration = |key, range| table.get(key, |field| field.duration(range));
        let tasks = |key| table.get(key, |field| field.integer(1..=MAX_IN_MEMORY));
        let layer = Self {
            throttle_ahead: table
                .get("throttle_ahead", read_throttle_ahead)?
                .or(base.throttle_ahead),
            prefetch_count: table
                .get("prefetch_count", read_prefetch_count)?
                .or(base.prefetch_count),
            max_in_memory: tasks("max_in_memory")?.or(base.max_in_memory),
            spill_at: tasks("spill_at")?.or(base.spill_at),
            max_task_size: table.get("max_task_size", Field::size)?.or(base.max_task_size),
            retry: table.or_default("retry", RetryLayer::read)?.over(base.retry),
            timeout: table.get("timeout", read_timeout)?.or(base.timeout),
            heartbeat_timeout: duration("heartbeat_timeout", 100 * MILLISECOND..=YEAR)?
                .or(base.heartbeat_timeout),
            max_interruptions: table
                .get("max_interruptions", |field| field.integer(1..=1_000_000))?
                .or(base.max_interruptions),
            retention: duration("retention", Duration::from_secs(1)..=MAX_RETENTION)?
                .or(base.retention),
            limits: LimitsLayer::read(&table)?.over(base.limits),
            groups: table.get("groups", read_groups)?.or_else(|| base.groups.clone()),
            passthrough_queue,
            builtin: table.get("builtin", BuiltinLayer::read)?.or_else(|| base.builtin.clone()),
            each_domain: table.or_default("each_domain", read_domain)?.over(&base.each_domain),
            domains: table
                .or_default("domains", |field| field.by_name(|_, field| read_domain(field)))?,
        };
        layer.check_spill_at(&table)?;
        Ok(if is_passthrough { layer.for_passthrough() } else { layer })
    }

    fn max_in_memory(&self) -> usize {
        self.max_in_memory.unwrap_or_else(|| PoolSettings::default().max_in_memory)
    }

    fn check_spill_at(&self, table: &Table) -> Result<()> {
        let most = self.max_in_memory();
        let Some(spill_at) = self.spill_at.filter(|spill_at| *spill_at > most) else {
            return Ok(());
        };
        let origin = if table.field("spill_at").is_some() { "" } else { " as in [defaults]" };
        let problem = format!("must be from 1 to max_in_memory ({most}), not {spill_at}{origin}");
        Err(table.error("spill_at", problem))
    }

    /// Drops what was inherited and cannot work, so that one file can hold both kinds of pool.
    fn for_passthrough(self) -> Self {
        Self {
            retry: RetryLayer::default(),
            timeout: None,
            heartbeat_timeout: None,
            max_interruptions: None,
            limits: self.limits.for_passthrough(),
            groups: None,
            builtin: None,
            ..self
        }
    }

    /// `everywhere` has the domains' settings that apply in every pool.
    pub(crate) fn resolve(
        &self,
        everywhere: &BTreeMap<Name, DomainLayer>,
        archive: &Archive,
    ) -> PoolSettings {
        let domain = |name: Option<&Name>| {
            let layers = [everywhere, &self.domains];
            let named = layers.into_iter().filter_map(|layers| layers.get(name?));
            let mut layer = named.fold(self.each_domain.clone(), |base, layer| layer.over(&base));
            if self.passthrough_queue.is_some() {
                layer = layer.for_passthrough();
            }
            let settings = layer.resolve(self.groups.as_ref());
            Arc::new(DomainSettings { archive: archive.feeds(name), ..settings })
        };
        let names: BTreeSet<&Name> = everywhere.keys().chain(self.domains.keys()).collect();
        let default = PoolSettings::default();
        let max_in_memory = self.max_in_memory();
        PoolSettings {
            throttle_ahead: self.throttle_ahead.flatten(),
            prefetch_count: self.prefetch_count.flatten(),
            max_in_memory,
            spill_at: self.spill_at.unwrap_or((max_in_memory * 9 / 10).max(1)),
            max_task_size: self.max_task_size.unwrap_or(default.max_task_size),
            retry: self.retry.resolve(),
            timeout: self.timeout.flatten(),
            heartbeat_timeout: self.heartbeat_timeout.unwrap_or(default.heartbeat_timeout),
            max_interruptions: self.max_interruptions.unwrap_or(default.max_interruptions),
            retention: self.retention.unwrap_or(default.retention),
            rate_limit: self.limits.rate_limit(),
            max_running: self.limits.max_running(),
            passthrough_queue: self.passthrough_queue.clone(),
            each_domain: domain(None),
            domains: names.into_iter().map(|name| (name.clone(), domain(Some(name)))).collect(),
            ..default
        }
    }
}

fn refuse_in_passthrough(table: &Table, is_passthrough: bool) -> Result<()> {
    match keys::NOT_FOR_PASSTHROUGH.iter().find_map(|key| table.field(key)) {
        Some(field) if is_passthrough => Err(field.error(
            "cannot work with passthrough_queue, where tds sees neither workers nor outcomes; \
             remove one of the two",
        )),
        _ => Ok(()),
    }
}

fn read_throttle_ahead(field: &Field) -> Result<Option<Duration>> {
    field.word_or("auto", |field| field.duration(MILLISECOND..=Duration::from_hours(1)))
}

fn read_prefetch_count(field: &Field) -> Result<Option<u16>> {
    field.word_or("auto", |field| field.integer(1..=u16::MAX))
}

fn read_timeout(field: &Field) -> Result<Option<Duration>> {
    field.word_or("none", |field| field.duration(MILLISECOND..=YEAR))
}

pub(crate) fn check_pool_name(name: &Name, field: &Field) -> Result<()> {
    if name.is_unrouted_pool() {
        return Err(field.error(format!("{name} is reserved for dead letters that have no pool")));
    }
    Ok(())
}
