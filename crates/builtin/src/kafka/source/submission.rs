//! The message to RabbitMQ that a Kafka record becomes: a task, or the rejection of one.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::SystemTime,
};

use rdkafka::message::{
    Header, Headers as _, Message as Record, OwnedHeaders, OwnedMessage, Timestamp,
};
use tds_config::{DomainFrom, KafkaSource};
use tds_wire::{
    Action, DomainName, Headers, MAX_BODY, MAX_PROPERTIES, Message, Name, Priority, Properties,
    Route, Value, header,
    pack::{self, Pack},
    record::{Finished, Inbound, InboundKind, Status, Task, Uid},
    topology, truncate,
};
use tds_worker::Bytes;

use super::{CONTENT_TYPE, ID, TYPE, result_queue};

const PRIORITY: &str = "tds-priority";
const KEY: &str = "kafka-key";

pub(super) struct Submission {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) message: Message,
    /// What is known of the task is kept, in case it has to be rejected after all.
    identity: TaskIdentity,
}

struct TaskIdentity {
    pool: Name,
    /// `topic:partition:offset`
    place: String,
    id: String,
    domain: Option<DomainName>,
    reply_to: Option<String>,
}

impl Submission {
    pub(super) fn of(record: &impl Record, source: &KafkaSource) -> Self {
        let (partition, offset) = (record.partition(), record.offset());
        // With the longest numbers, this much of the topic still fits an id.
        let place = format!("{}:{partition}:{offset}", truncate(&source.topic, 220));
        let mut identity = TaskIdentity {
            pool: source.pool.clone(),
            id: place.clone(),
            place,
            domain: None,
            reply_to: result_queue(source).map(|queue| queue.name),
        };
        let body = Bytes::copy_from_slice(record.payload().unwrap_or_default());
        let message = match identity.task(record, &source.domain, body.clone()) {
            Ok(task) if body.len() <= MAX_BODY => task,
            Err(reason) if body.len() <= MAX_BODY => identity.rejection(&reason, body),
            _ => identity.rejection_for_size(),
        };
        Self { partition, offset, message, identity }
    }

    pub(super) fn place(&self) -> &str {
        &self.identity.place
    }

    /// What to send in its stead if it is larger than the broker takes.
    pub(super) fn rejection_for_size(&self) -> Message {
        self.identity.rejection_for_size()
    }
}

/// What `source` sends to RabbitMQ for a record with these parts.
pub fn submission_of(
    source: &KafkaSource,
    key: &[u8],
    headers: &[(&str, &[u8])],
    value: &[u8],
) -> Message {
    let add = |all: OwnedHeaders, &(key, value): &(&str, &[u8])| {
        all.insert(Header { key, value: Some(value) })
    };
    let headers = Some(headers.iter().fold(OwnedHeaders::new(), add));
    let (key, value, topic) = (Some(key.to_vec()), Some(value.to_vec()), source.topic.clone());
    let record = OwnedMessage::new(value, key, topic, Timestamp::NotAvailable, 0, 0, headers);
    Submission::of(&record, source).message
}

impl TaskIdentity {
    /// Notes the id and the domain as it learns them.
    fn task(
        &mut self,
        record: &impl Record,
        domain_from: &DomainFrom,
        body: Bytes,
    ) -> Result<Message, String> {
        let mut headers = read_headers(record)?;
        let domain = read_domain(record, &headers, domain_from);
        self.domain = domain.clone().ok();
        // The dispatcher would reject a task that kept a header such as `tds-domain`.
        if let DomainFrom::Header(name) = domain_from
            && name.starts_with(header::RESERVED_PREFIX)
        {
            headers.0.remove(name);
        }
        if let Some(id) = take_text(&mut headers, ID)? {
            self.id = id;
        }
        let priority = take_text(&mut headers, PRIORITY)?.map(|word| word.parse::<Priority>());
        let priority = priority.transpose().map_err(|error| error.to_string())?;
        let action = Action::Submit(priority.unwrap_or(Priority::Default));
        let route = Route { domain: domain?, pool: self.pool.clone(), action };
        let routing_key = route.to_key().map_err(|error| error.to_string())?;

        headers.0.retain(|name, _| !header::belongs_to_broker(name));
        if headers.contains(header::PACK) {
            return Err(format!("the header {:?} is reserved", header::PACK));
        }
        if let Some(key) = record.key() {
            headers.set(KEY, Value::LongString(key.into()));
        }
        let properties = Properties {
            correlation_id: Some(self.id.clone()),
            reply_to: self.reply_to.clone(),
            kind: take_text(&mut headers, TYPE)?,
            content_type: take_text(&mut headers, CONTENT_TYPE)?,
            headers,
            ..Properties::persistent()
        };
        if properties.encode().map_err(|error| error.to_string())?.len() > MAX_PROPERTIES {
            return Err(format!("its key and headers take more than {MAX_PROPERTIES} bytes"));
        }
        Ok(Message::new(topology::SOURCES, routing_key, properties, body))
    }

    fn rejection_for_size(&self) -> Message {
        self.rejection(
            "its value is too large for RabbitMQ, and stays in Kafka alone",
            Bytes::new(),
        )
    }

    /// Goes to the pool's owner, who counts it, keeps the dead letter and sends the result.
    fn rejection(&self, reason: &str, body: Bytes) -> Message {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now_us = since_epoch.as_micros().try_into().unwrap_or(u64::MAX);
        let rejected = Finished {
            task: Task {
                uid: Uid::random(),
                given_id: self.id.clone(),
                domain: self.domain.as_deref().unwrap_or_default().to_owned(),
                body,
                reply_to: self.reply_to.clone().unwrap_or_default(),
                arrived_us: now_us,
                due_us: now_us,
                ..Task::default()
            },
            pool: self.pool.to_string(),
            status: Status::Rejected.to_string(),
            error: format!("the Kafka record {} cannot become a task: {reason}", self.place),
            closed_us: now_us,
            // The record's key and headers stay in Kafka.
            is_partial: true,
            ..Finished::default()
        };
        let body = Pack::single(&Inbound::from(InboundKind::Rejected(rejected)));
        Message::to_queue(topology::inbox(&self.pool).name, pack::properties(), body)
    }
}

/// If several have one name, the last counts, as is usual in Kafka. A null counts as none.
fn read_headers(record: &impl Record) -> Result<Headers, String> {
    let read = || {
        let all = record.headers().into_iter().flat_map(|headers| headers.iter());
        let entries = all.filter_map(|header| {
            Some((header.key.to_owned(), Value::LongString(header.value?.into())))
        });
        Headers(entries.collect())
    };
    // rdkafka has no other way to say so than a panic.
    catch_unwind(AssertUnwindSafe(read)).map_err(|_| "the name of a header is not UTF-8".into())
}

fn read_domain(
    record: &impl Record,
    headers: &Headers,
    from: &DomainFrom,
) -> Result<DomainName, String> {
    let (bytes, place) = match from {
        DomainFrom::Constant(domain) => return Ok(domain.clone()),
        DomainFrom::Key => (record.key(), "key".to_owned()),
        DomainFrom::Header(name) => (headers.bytes(name), format!("header {name:?}")),
    };
    let bytes = bytes.ok_or_else(|| format!("it has no {place} to give the domain"))?;
    let text = str::from_utf8(bytes);
    DomainName::new(text.map_err(|_| format!("its {place} gives the domain, and is not UTF-8"))?)
        .map_err(|cause| format!("its {place} gives the domain, and {cause}"))
}

/// Removes a header that stands for one of AMQP's short properties.
fn take_text(headers: &mut Headers, name: &str) -> Result<Option<String>, String> {
    let text = headers.bytes(name).map(|bytes| String::from_utf8(bytes.to_vec()));
    headers.0.remove(name);
    match text {
        None => Ok(None),
        Some(Ok(text)) if text.len() <= 255 && !text.contains('\0') => {
            Ok(Some(text).filter(|text| !text.is_empty()))
        }
        Some(_) => Err(format!("the header {name} must be text of at most 255 bytes")),
    }
}
