//! `[[queue_sources]]` and `[[kafka_sources]]`.

use std::collections::{BTreeMap, BTreeSet};

use tds_wire::Name;

use crate::{
    Options, QueueSource,
    error::Result,
    pool_layer::check_pool_name,
    pools::Pools,
    reader::{Field, Table},
};

const KAFKA_KEYS: &[&str] = &[
    "pool",
    "servers",
    "topic",
    "consumer_group",
    "domain",
    "domain_from",
    "results_topic",
    "options",
];

/// A Kafka topic whose records become tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaSource {
    pub pool: Name,
    /// Bootstrap servers. Never empty.
    pub servers: Vec<String>,
    pub topic: String,
    pub consumer_group: String,
    pub domain: DomainFrom,
    pub results_topic: Option<String>,
    pub options: Options,
}

/// Where the domain of a Kafka record comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DomainFrom {
    Key,
    Header(String),
    Constant(Name),
}

/// The sources of each pool that has any.
pub(crate) fn read_queue_sources(
    field: &Field,
    pools: &Pools,
) -> Result<BTreeMap<Name, Vec<QueueSource>>> {
    let passthrough_queues: BTreeSet<&str> = pools.passthrough_queues().collect();
    let mut queues = BTreeSet::new();
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for item in tables(field)? {
        let table = item.table(&["queue", "pool", "domain"])?;
        let queue = table.require("queue", read_foreign_queue)?;
        if passthrough_queues.contains(queue.as_str()) {
            let problem = "is also a passthrough_queue, so tds would read back what it forwards";
            return Err(table.error("queue", format!("{queue:?} {problem}")));
        }
        if !queues.insert(queue.clone()) {
            return Err(table.error("queue", format!("an earlier source reads {queue:?} already")));
        }
        let pool = table.require("pool", read_pool)?;
        let domain = table.require("domain", Field::name)?;
        sources.entry(pool).or_default().push(QueueSource { queue, domain });
    }
    Ok(sources)
}

pub(crate) fn read_kafka_sources(field: &Field, pools: &Pools) -> Result<Vec<KafkaSource>> {
    let mut readers = BTreeSet::new();
    let mut result_queues = BTreeSet::new();
    let mut sources = Vec::new();
    for item in tables(field)? {
        let table = item.table(KAFKA_KEYS)?;
        let source = KafkaSource::read(&table)?;
        if source.results_topic.is_some() && pools.is_passthrough(&source.pool) {
            return Err(table.error("results_topic", "a passthrough pool has no results"));
        }
        let servers: BTreeSet<String> = source.servers.iter().cloned().collect();
        if !readers.insert((servers, source.topic.clone(), source.consumer_group.clone())) {
            let problem = "an earlier source reads this topic with the same consumer_group";
            return Err(table.error("topic", problem));
        }
        let results = (source.pool.clone(), source.topic.clone(), source.consumer_group.clone());
        if source.results_topic.is_some() && !result_queues.insert(results) {
            let problem = "must differ from that of the earlier source with this pool and topic, \
                           or their results would mix";
            return Err(table.error("consumer_group", problem));
        }
        sources.push(source);
    }
    Ok(sources)
}

impl KafkaSource {
    fn read(table: &Table) -> Result<Self> {
        let pool = table.require("pool", read_pool)?;
        let source = Self {
            servers: table.require("servers", |field| field.list(read_address))?,
            topic: table.require("topic", read_topic)?,
            consumer_group: table
                .get("consumer_group", read_short_text)?
                .unwrap_or_else(|| format!("tds.{pool}")),
            domain: DomainFrom::read(table)?,
            results_topic: table.get("results_topic", read_topic)?,
            options: table.or_default("options", Options::read)?,
            pool,
        };
        if source.results_topic.as_ref() == Some(&source.topic) {
            let problem = "must differ from topic, or each result would become a task";
            return Err(table.error("results_topic", problem));
        }
        Ok(source)
    }
}

impl DomainFrom {
    fn read(table: &Table) -> Result<Self> {
        match (table.field("domain"), table.field("domain_from")) {
            (Some(name), None) => name.name().map(Self::Constant),
            (None, Some(from)) => from.parsed("\"key\" or \"header:NAME\"", |text| {
                match text.strip_prefix("header:") {
                    Some(header) => (!header.is_empty()).then(|| Self::Header(header.to_owned())),
                    None => (text == "key").then_some(Self::Key),
                }
            }),
            _ => Err(table.error(
                "domain",
                "set exactly one of domain = \"NAME\", domain_from = \"key\" and \
                 domain_from = \"header:NAME\"",
            )),
        }
    }
}

fn tables<'a>(field: &Field<'a>) -> Result<Vec<Field<'a>>> {
    field.items().ok_or_else(|| field.expected(format!("written as [[{}]]", field.path)))
}

fn read_pool(field: &Field) -> Result<Name> {
    let name = field.name()?;
    check_pool_name(&name, field)?;
    Ok(name)
}

fn read_short_text(field: &Field) -> Result<String> {
    field.parsed("text of 1 to 255 bytes with no control character", |text| {
        ((1..=255).contains(&text.len()) && !text.contains(char::is_control))
            .then(|| text.to_owned())
    })
}

/// A queue that belongs to someone other than tds.
pub(crate) fn read_foreign_queue(field: &Field) -> Result<String> {
    let queue = read_short_text(field)?;
    if queue.starts_with("tds.") {
        return Err(field.expected("a queue outside tds.*, which are tds's own"));
    }
    Ok(queue)
}

pub(crate) fn read_topic(field: &Field) -> Result<String> {
    field.parsed("a topic of 1 to 249 of the characters A-Z a-z 0-9 . _ -", |text| {
        is_made_of(text, 249, b"._-").then(|| text.to_owned())
    })
}

/// Its error quotes nothing: what is written here by mistake is often `user:password@host`.
pub(crate) fn read_address(field: &Field) -> Result<String> {
    match field.as_str() {
        Some(text) if is_made_of(text, 300, b"._-:[]*") => Ok(text.to_owned()),
        _ => {
            Err(field.error("must be one \"host\" or \"host:port\", with no scheme, user or path"))
        }
    }
}

fn is_made_of(text: &str, max_len: usize, punctuation: &[u8]) -> bool {
    (1..=max_len).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
