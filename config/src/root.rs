//! The whole file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::SocketAddr,
    path::Path,
};

use config::ValueKind;
use tds_wire::{Name, amqp::BrokerUrls};

use crate::{
    Archive, Builtin, IsolationGroup, KafkaSource, PoolSettings, QueueSource,
    changes::Written,
    error::{Error, Result},
    file, keys,
    pools::Pools,
    reader::Field,
    sources::{read_kafka_sources, read_queue_sources},
};

pub(crate) const DEFAULT_MAX_POOLS: usize = 500;
pub(crate) const MOST_POOLS: usize = 600;

/// A configuration that has passed every check.
#[derive(Clone, PartialEq)]
pub struct Config {
    /// AMQP URLs, passwords included. Empty if the file has none.
    pub broker: Vec<String>,
    pub listen: Option<SocketAddr>,
    pub auto_create_pools: bool,
    pub max_pools: usize,
    /// By pool.
    pub builtins: BTreeMap<Name, Builtin>,
    /// Always has `shared`, the group of the built-in pools that name no other.
    pub isolation_groups: BTreeMap<Name, IsolationGroup>,
    pub kafka_sources: Vec<KafkaSource>,
    pub archive: Archive,
    pools: Pools,
    queue_sources: BTreeMap<Name, Vec<QueueSource>>,
    written: Written,
}

impl Config {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(&file::read_text(path)?).map_err(|error| error.in_file(path))
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::read(&Field::root(&file::parse_toml(text)?))
    }

    fn read(root: &Field) -> Result<Self> {
        let top = root.table(keys::TOP)?;
        let mut archive = top.or_default("archive", Archive::read)?;
        let pools = Pools::read(&top, &mut archive)?;
        let mut config = Self {
            broker: top.or_default("broker", read_broker)?,
            listen: top.get("listen", read_listen)?,
            auto_create_pools: top.get("auto_create_pools", Field::boolean)?.unwrap_or(true),
            max_pools: top
                .get("max_pools", |field| field.integer(1..=MOST_POOLS))?
                .unwrap_or(DEFAULT_MAX_POOLS),
            builtins: BTreeMap::new(),
            isolation_groups: IsolationGroup::read_all(&top)?,
            kafka_sources: top
                .or_default("kafka_sources", |field| read_kafka_sources(field, &pools))?,
            queue_sources: top
                .or_default("queue_sources", |field| read_queue_sources(field, &pools))?,
            archive,
            pools,
            written: Written::of(root),
        };

        let names = config.pool_names();
        if names.len() > config.max_pools {
            let (allowed, named) = (config.max_pools, names.len());
            let problem =
                format!("is {allowed} (at most {MOST_POOLS}), but the file names {named} pools");
            return Err(top.error("max_pools", problem));
        }
        for pool in names {
            if let Some(builtin) = config.pools.builtin(&pool, &config.isolation_groups)? {
                config.builtins.insert(pool, builtin);
            }
        }
        Ok(config)
    }

    /// The settings of any pool, whether or not the file names it. They are worked out on each
    /// call, so keep them.
    pub fn pool(&self, name: &Name) -> PoolSettings {
        PoolSettings {
            queue_sources: self.queue_sources.get(name).cloned().unwrap_or_default(),
            ..self.pools.resolve(name, &self.archive)
        }
    }

    /// The pools that the file names, in a table or in a source; sorted.
    pub fn pool_names(&self) -> Vec<Name> {
        let of_kafka = self.kafka_sources.iter().map(|source| &source.pool);
        let names: BTreeSet<_> =
            self.pools.names().chain(self.queue_sources.keys()).chain(of_kafka).collect();
        names.into_iter().cloned().collect()
    }

    /// A phrase for each key that differs from `old`, such as `pools.a.max_running: 2 -> 8`.
    /// Secrets are left out, and a long list is cut short.
    pub fn changes(&self, old: &Self) -> Vec<String> {
        self.written.changes(&old.written)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::parse("").expect("every key is optional")
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Config").field(&self.written).finish()
    }
}

fn read_listen(field: &Field) -> Result<SocketAddr> {
    field.parsed("an IP address and a port, such as \"127.0.0.1:7420\"", |text| text.parse().ok())
}

fn read_broker(field: &Field) -> Result<Vec<String>> {
    match field.value {
        ValueKind::Array(_) => field.list(read_broker_url),
        _ => Ok(vec![read_broker_url(field)?]),
    }
}

fn read_broker_url(field: &Field) -> Result<String> {
    let url = field.as_str().ok_or_else(|| field.error("must be a URL, or a list of them"))?;
    if url.matches("://").count() > 1 {
        return Err(field.error("write several URLs as a list: [\"amqp://…\", \"amqp://…\"]"));
    }
    BrokerUrls::from_list(&[url]).map_err(|error| field.error(error))?;
    Ok(url.to_owned())
}
