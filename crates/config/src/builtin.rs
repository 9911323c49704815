//! A pool's `builtin` table, and `[isolation_groups]`.

use std::{collections::BTreeMap, fmt, time::Duration};

use tds_wire::Name;
use url::Url;

use crate::{
    AllowList, Options, SecretsOf, SigningSecrets,
    error::{Error, Result},
    reader::{Field, Table, child_path},
};

const HTTP_KEYS: &[&str] = &[
    "kind",
    "isolation_group",
    "allow",
    "max_timeout",
    "max_response_size",
    "proxy",
    "signing_secrets",
];
const KAFKA_KEYS: &[&str] =
    &["kind", "isolation_group", "allow", "max_timeout", "topics", "options"];
const DEFAULT_MAX_RESPONSE_SIZE: usize = 1 << 20;
const DEFAULT_MAX_TIMEOUT: Duration = Duration::from_mins(1);
const DEFAULT_SLOTS: u32 = 32;

/// What `tds worker builtin` does with the tasks of one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Builtin {
    pub kind: BuiltinKind,
    /// It is always a key of `Config::isolation_groups`, and `shared` unless the file names
    /// another.
    pub isolation_group: Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuiltinKind {
    Http(HttpBuiltin),
    Kafka(KafkaBuiltin),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpBuiltin {
    /// The hosts that tasks may reach.
    pub allow: AllowList,
    /// The longest that an attempt takes, whatever timeouts its task asks for.
    pub max_timeout: Duration,
    pub max_response_size: usize,
    pub proxy: Option<Proxy>,
    /// With these, every request is signed.
    pub signing_secrets: Option<SigningSecrets>,
}

/// The HTTP proxy through which every request of a pool goes. `Debug` leaves out its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Proxy(Url);

impl Proxy {
    fn read(field: &Field) -> Result<Self> {
        let url = field.as_str().and_then(|text| Url::parse(text).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/");
        url.map(Self).ok_or_else(|| field.error("must be a URL such as \"http://proxy:3128\""))
    }

    pub fn url(&self) -> &Url {
        &self.0
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaBuiltin {
    /// The servers that tasks may name.
    pub allow: AllowList,
    /// How long an attempt waits for Kafka's acknowledgement.
    pub max_timeout: Duration,
    /// The topics that tasks may name. Never empty.
    pub topics: Vec<String>,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IsolationGroup {
    /// Tasks that one worker process runs at once, over all pools of the group.
    pub slots: u32,
}

impl IsolationGroup {
    fn read(field: &Field) -> Result<Self> {
        let slots = field.table(&["slots"])?.get("slots", |field| field.integer(1..=50_000))?;
        Ok(Self { slots: slots.unwrap_or(DEFAULT_SLOTS) })
    }

    /// Adds the group `shared` to those of the file.
    pub(crate) fn read_all(top: &Table) -> Result<BTreeMap<Name, Self>> {
        let mut groups = top
            .or_default("isolation_groups", |field| field.by_name(|_, field| Self::read(field)))?;
        groups.entry(Name::shared_group()).or_insert(Self { slots: DEFAULT_SLOTS });
        Ok(groups)
    }
}

/// A `builtin` table as written. One with only an `isolation_group` turns nothing on: a Conductor
/// task definition has the group, but not the kind.
#[derive(Clone)]
pub(crate) struct BuiltinLayer {
    path: String,
    kind: Option<BuiltinKind>,
    isolation_group: Name,
}

impl BuiltinLayer {
    pub(crate) fn read(field: &Field) -> Result<Self> {
        type ReadKind = fn(&Field) -> Result<BuiltinKind>;
        let kinds: [(_, ReadKind); 2] = [("http", read_http), ("kafka", read_kafka)];

        let table = field.table(&[HTTP_KEYS, &["topics", "options"]].concat())?;
        let isolation_group = table.get("isolation_group", Field::name)?;
        let has_one_key = field.entries().is_some_and(|entries| entries.len() == 1);
        let kind = match table.get("kind", |field| field.one_of(&kinds))? {
            Some(read_kind) => Some(read_kind(field)?),
            None if has_one_key && isolation_group.is_some() => None,
            None => return Err(table.error("kind", "is missing; write \"http\" or \"kafka\"")),
        };
        let isolation_group = isolation_group.unwrap_or_else(Name::shared_group);
        Ok(Self { path: field.path.clone(), kind, isolation_group })
    }

    pub(crate) fn is_http(&self) -> bool {
        matches!(self.kind, Some(BuiltinKind::Http(_)))
    }

    pub(crate) fn resolve(
        &self,
        groups: &BTreeMap<Name, IsolationGroup>,
    ) -> Result<Option<Builtin>> {
        let group = &self.isolation_group;
        if !groups.contains_key(group) {
            let problem = format!("the file has no [{}]", child_path("isolation_groups", group));
            return Err(Error::at(child_path(&self.path, "isolation_group"), problem));
        }
        Ok(self.kind.clone().map(|kind| Builtin { kind, isolation_group: group.clone() }))
    }
}

fn read_http(field: &Field) -> Result<BuiltinKind> {
    let table = field.table(HTTP_KEYS)?;
    let allow = table.require("allow", AllowList::read)?;
    if allow.has_every_public_host() && table.field("proxy").is_some() {
        let problem = "cannot have \"*\" beside a proxy, behind which tds sees no addresses";
        return Err(table.error("allow", problem));
    }
    Ok(BuiltinKind::Http(HttpBuiltin {
        allow,
        max_timeout: read_max_timeout(&table)?,
        max_response_size: table
            .get("max_response_size", Field::size)?
            .unwrap_or(DEFAULT_MAX_RESPONSE_SIZE),
        proxy: table.or_default("proxy", |it| it.secret(SecretsOf::Builtins, Proxy::read))?,
        signing_secrets: table.get("signing_secrets", SigningSecrets::read)?,
    }))
}

fn read_kafka(field: &Field) -> Result<BuiltinKind> {
    let table = field.table(KAFKA_KEYS)?;
    let allow = table.require("allow", AllowList::read)?;
    if allow.has_every_public_host() {
        return Err(table.error("allow", "must name the servers: \"*\" is only for http"));
    }
    Ok(BuiltinKind::Kafka(KafkaBuiltin {
        allow,
        max_timeout: read_max_timeout(&table)?,
        topics: table.require("topics", |field| field.list(Field::topic))?,
        options: table.or_default("options", |it| Options::read(it, SecretsOf::Builtins))?,
    }))
}

fn read_max_timeout(table: &Table) -> Result<Duration> {
    let range = Duration::from_millis(100)..=Duration::from_hours(24);
    Ok(table.get("max_timeout", |field| field.duration(range))?.unwrap_or(DEFAULT_MAX_TIMEOUT))
}
