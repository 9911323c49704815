//! `[[queue_sources]]` and `[[kafka_sources]]`.

use std::collections::{BTreeMap, BTreeSet};

use tds_wire::{Action, DomainName, Name, Priority, Route};

use crate::{
    Options, QueueSource, SecretsOf,
    error::Result,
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
    Constant(DomainName),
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
        let queue = table.require("queue", Field::foreign_queue)?;
        if passthrough_queues.contains(queue.as_str()) {
            let problem = "is also a passthrough_queue, so tds would read back what it forwards";
            return Err(table.error("queue", format!("{queue:?} {problem}")));
        }
        if !queues.insert(queue.clone()) {
            return Err(table.error("queue", format!("an earlier source reads {queue:?} already")));
        }
        let pool = table.require("pool", Field::pool_name)?;
        let domain = table.require("domain", |field| read_domain(field, &pool))?;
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
        let pool = table.require("pool", Field::pool_name)?;
        let source = Self {
            servers: table.require("servers", |field| field.list(Field::address))?,
            topic: table.require("topic", Field::topic)?,
            consumer_group: table
                .get("consumer_group", Field::short_text)?
                .unwrap_or_else(|| format!("tds.{pool}")),
            domain: DomainFrom::read(table, &pool)?,
            results_topic: table.get("results_topic", Field::topic)?,
            options: table
                .or_default("options", |it| Options::read(it, SecretsOf::KafkaSources))?,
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
    fn read(table: &Table, pool: &Name) -> Result<Self> {
        match (table.field("domain"), table.field("domain_from")) {
            (Some(name), None) => read_domain(name, pool).map(Self::Constant),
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

/// A source's tasks need a routing key too: on their way in, or when they are replayed.
fn read_domain(field: &Field, pool: &Name) -> Result<DomainName> {
    let action = Action::Submit(Priority::Default);
    let route = Route { domain: field.domain()?, pool: pool.clone(), action };
    route.to_key().map_err(|error| field.error(error))?;
    Ok(route.domain)
}
