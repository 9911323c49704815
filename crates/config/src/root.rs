//! The whole file.

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
};

use config::ValueKind;
use tds_wire::{BrokerUrls, Name, secret::Source};

use crate::{
    Archive, Builtin, DomainSettings, IsolationGroup, KafkaSource, PoolSettings, QueueSource,
    ScheduleId, Schedules, Stored,
    changes::WrittenKeys,
    error::{Error, Result},
    file,
    layer::Settings,
    plans::NO_PLAN,
    pools::{Pools, pool_keys},
    reader::Field,
    references::REFERENCE,
    schedule::{FileSchedule, read_schedules},
    secret_reader::{Readings, SecretReader, SecretsOf},
    sources::{read_kafka_sources, read_queue_sources},
};

pub(crate) const DEFAULT_MAX_POOLS: usize = 500;
pub(crate) const MOST_POOLS: usize = 600;
const TOP_KEYS: &[&str] = &[
    "broker",
    "listen",
    "auto_create_pools",
    "max_pools",
    "defaults",
    "pools",
    "domains",
    "plans",
    "schedules",
    "isolation_groups",
    "queue_sources",
    "kafka_sources",
    "archive",
];

/// A pool's settings, once someone has asked for them.
type Resolved = OnceLock<Arc<PoolSettings>>;

/// A configuration that has passed every check.
#[derive(Clone)]
pub struct Config {
    /// Where the AMQP URLs are. Empty if the file has none.
    pub broker: Vec<Source>,
    pub listen: Option<SocketAddr>,
    pub auto_create_pools: bool,
    pub max_pools: usize,
    /// The pools that have built-in tasks.
    pub builtins: BTreeMap<Name, Builtin>,
    /// It always has `shared`, the group of the built-in pools that name no other.
    pub isolation_groups: BTreeMap<Name, IsolationGroup>,
    pub kafka_sources: Vec<KafkaSource>,
    pub archive: Archive,
    pub(crate) schedules: BTreeMap<ScheduleId, FileSchedule>,
    pools: Pools,
    queue_sources: BTreeMap<Name, Vec<QueueSource>>,
    written: WrittenKeys,
    /// It has an entry for each pool that the file names.
    named_pools: BTreeMap<Name, Resolved>,
    other_pools: Resolved,
}

impl Config {
    /// It follows no reference to a secret.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with_secrets(path, &[])
    }

    pub fn load_with_secrets(path: impl AsRef<Path>, wanted: &[SecretsOf]) -> Result<Self, Error> {
        let (path, secrets) = (path.as_ref(), SecretReader::new(wanted, Readings::new()));
        Self::parse_with(&file::read_text(path)?, &secrets).map_err(|error| error.in_file(path))
    }

    /// It follows no reference to a secret.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, &SecretReader::default())
    }

    pub(crate) fn parse_with(text: &str, secrets: &SecretReader) -> Result<Self> {
        let tree = file::parse_toml(text)?;
        let mut root = Field::root(&tree, home_of);
        root.secrets = Some(secrets);
        let mut config = Self::read(&root)?;
        config.written.add_secrets(secrets.by_key.take());
        Ok(config)
    }

    /// Reads the URLs that `broker` refers to. It is `None` if the file lacks that key.
    pub fn broker_urls(&self) -> Result<Option<BrokerUrls>, Error> {
        let urls = self.broker.split_first().map(|(it, more)| BrokerUrls::from_sources(it, more));
        urls.transpose().map_err(|cause| Error::at("broker", cause))
    }

    fn read(root: &Field) -> Result<Self> {
        let top = root.table(TOP_KEYS)?;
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
            schedules: top.or_default("schedules", read_schedules)?,
            archive,
            pools,
            written: WrittenKeys::of(root),
            named_pools: BTreeMap::new(),
            other_pools: Resolved::default(),
        };
        let of_kafka = config.kafka_sources.iter().map(|source| &source.pool);
        let named = config.pools.names().chain(config.queue_sources.keys()).chain(of_kafka);
        let named = named.chain(config.schedules.values().map(|it| &it.schedule.pool));
        config.named_pools = named.map(|pool| (pool.clone(), Resolved::default())).collect();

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
        let mut schedules = Schedules::default();
        let own = self.schedules.values().map(|it| &it.schedule).filter(|it| it.pool == *name);
        own.for_each(|schedule| schedules.insert(schedule.clone()));
        PoolSettings {
            schedules,
            queue_sources: self.queue_sources.get(name).cloned().unwrap_or_default(),
            ..self.pools.resolve(name, &self.archive)
        }
    }

    /// Works a pool's settings out only once. All the pools that the file does not name share
    /// theirs.
    pub fn shared_pool(&self, name: &Name) -> Arc<PoolSettings> {
        let resolved = self.named_pools.get(name).unwrap_or(&self.other_pools);
        resolved.get_or_init(|| Arc::new(self.pool(name))).clone()
    }

    /// A pool's settings, with what is stored laid over the file's.
    pub fn pool_in_force(&self, name: &Name, stored: &Stored) -> Arc<PoolSettings> {
        let in_file = self.shared_pool(name);
        if stored.is_empty() {
            return in_file;
        }
        let schedules = stored.schedules_over(name, &in_file.schedules);
        PoolSettings { schedules, ..(*in_file).clone() }.with_domains_of(stored, Some(name)).into()
    }

    /// The plans that have a table anywhere in the file; sorted.
    pub fn plan_names(&self) -> impl Iterator<Item = &Name> {
        self.pools.plan_names()
    }

    /// The stored plans that the file lacks, each with how many times it is stored.
    pub fn missing_plans<'a>(&self, stored: &'a Stored) -> BTreeMap<&'a Name, usize> {
        let is_known = |plan: &Name| **plan == *NO_PLAN || self.plan_names().any(|it| it == plan);
        stored.plans().filter(|(plan, _)| !is_known(plan)).collect()
    }

    /// Fails unless this could be a domain's table, in that pool or for every pool.
    pub(crate) fn check_domain(&self, table: &Field, pool: Option<&Name>) -> Result<()> {
        self.pools.check_domain(table, pool)
    }

    /// Why a pool that does not exist may not be created, if it may not.
    pub fn why_not_create(&self, pool: &Name, existing: usize) -> Option<String> {
        if pool.is_unrouted_pool() {
            Some("the pool name _unrouted is reserved".into())
        } else if self.names_pool(pool) {
            None
        } else if !self.auto_create_pools {
            Some(format!("the pool {pool} is not configured, and auto_create_pools is false"))
        } else {
            (existing >= self.max_pools).then(|| {
                format!("the pool {pool} cannot be created: max_pools is {}", self.max_pools)
            })
        }
    }

    /// The pools that the file names, in a table, a source or a schedule; sorted.
    pub fn pool_names(&self) -> Vec<Name> {
        self.named_pools.keys().cloned().collect()
    }

    /// Whether the pool is one of [`Self::pool_names`].
    pub fn names_pool(&self, name: &Name) -> bool {
        self.named_pools.contains_key(name)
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

/// Tells someone who has put a key into the wrong table where it belongs.
fn home_of(key: &str) -> Option<&'static str> {
    let homes = [
        (vec!["archive"], "in [archive] or [domains.NAME.archive]"),
        (TOP_KEYS.to_vec(), "at the top of the file, outside any table"),
        (pool_keys(), "in [defaults] or [pools.NAME]"),
        (
            DomainSettings::key_names(),
            "in [domains.NAME], [pools.NAME.domains.NAME] or [pools.NAME.each_domain]",
        ),
    ];
    homes.into_iter().find(|(keys, _)| keys.contains(&key)).map(|(_, home)| home)
}

fn read_listen(field: &Field) -> Result<SocketAddr> {
    field.parsed("an IP address and a port, such as \"127.0.0.1:7420\"", |text| text.parse().ok())
}

fn read_broker(field: &Field) -> Result<Vec<Source>> {
    match field.value {
        ValueKind::Array(_) => field.list(read_broker_url),
        _ => Ok(vec![read_broker_url(field)?]),
    }
}

fn read_broker_url(field: &Field) -> Result<Source> {
    if let Some(source) = field.reference()? {
        return Ok(source);
    }
    let wrong_type = || field.error(format!("must be a URL, or a list of them, or {REFERENCE}"));
    let url = field.as_str().ok_or_else(wrong_type)?;
    if url.matches("://").count() > 1 {
        return Err(field.error("write several URLs as a list: [\"amqp://…\", \"amqp://…\"]"));
    }
    BrokerUrls::from_list(&[url]).map_err(|error| field.error(error))?;
    Ok(Source::Text(url.to_owned()))
}
