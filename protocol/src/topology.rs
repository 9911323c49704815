//! Every exchange and queue that tds declares, with its arguments.

use std::time::Duration;

use crate::{Headers, Message, Name};

/// Clients publish here.
pub const TASKS: &str = "tds.tasks";
/// Kafka sources publish here, and it passes everything on to `tds.tasks`. A message keeps the name
/// of its first exchange, which so tells a source's task from a client's.
pub const SOURCES: &str = "tds.sources";
/// Takes what `tds.tasks` does not divert to a second intake, and feeds the first ones.
pub const POOLS: &str = "tds.pools";
/// Takes what that cannot route, and feeds the router.
pub const UNROUTED: &str = "tds.unrouted";
/// Takes what leaves a delay tier to the inbox that its routing key names, or else to the router.
/// A tier stops for all pools once it holds 32 messages that it cannot pass on.
pub const DUE: &str = "tds.due";
/// Operators to dispatchers.
pub const COMMANDS: &str = "tds.commands";
/// SDK workers to dispatchers.
pub const PRESENCE: &str = "tds.presence";
/// Dispatchers to SDK workers; the routing key is the pool.
pub const SIGNALS: &str = "tds.signals";
/// Dispatchers to each other.
pub const PEERS: &str = "tds.peers";
const EXPIRED: &str = "tds.expired";

/// The `type` of the empty message that an owner sends straight to an intake. It is no task.
pub const INTAKE_MARKER: &str = "tds-marker";

const INBOX_PREFIX: &str = "tds.inbox.";
const RESULTS_PREFIX: &str = "tds.results.";
const SOURCE_RESULTS_PREFIX: &str = "tds.results._kafka.";
const SERVER_NAMED_PREFIX: &str = "amq.gen-";

/// A delayed task passes the longest tier that does not overshoot, again and again.
pub const DELAY_TIERS_MS: [u64; 8] =
    [250, 1_000, 4_000, 16_000, 64_000, 256_000, 1_024_000, 3_600_000];

/// A quorum queue whose node dies in its first half second can come back empty, so no
/// acknowledgement relies on a queue that is younger than this.
pub const QUEUE_SETTLES: Duration = Duration::from_secs(1);

/// The consumer timeout has no value for "never"; this is some 30 years.
const NO_CONSUMER_TIMEOUT_MS: i64 = 1_000_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub name: String,
    pub topic: bool,
    pub arguments: Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// Empty for a name that the broker picks.
    pub name: String,
    /// Durable, or else exclusive to its connection.
    pub durable: bool,
    pub arguments: Headers,
}

impl Queue {
    /// A quorum queue whose consumer may hold a message for ever, and return it any number of times.
    pub fn quorum(name: impl Into<String>) -> Self {
        Self { name: name.into(), durable: true, arguments: Headers::default() }
            .with_text("x-queue-type", "quorum")
            .with_integer("x-delivery-limit", -1)
            .with_integer("x-consumer-timeout", NO_CONSUMER_TIMEOUT_MS)
    }

    /// A server-named queue that goes with its connection.
    pub fn exclusive() -> Self {
        Self { name: String::new(), durable: false, arguments: Headers::default() }
            .with_text("x-queue-type", "classic")
    }

    pub fn with_text(mut self, argument: &str, text: &str) -> Self {
        self.arguments.set_text(argument, text);
        self
    }

    pub fn with_integer(mut self, argument: &str, number: i64) -> Self {
        self.arguments.set_integer(argument, number);
        self
    }

    pub fn single_active_consumer(mut self) -> Self {
        self.arguments.set("x-single-active-consumer", crate::Value::Boolean(true));
        self
    }

    /// RabbitMQ dead-letters at least once only together with this kind of overflow.
    fn dead_letters_to(self, exchange: &str) -> Self {
        self.with_text("x-dead-letter-exchange", exchange)
            .with_text("x-dead-letter-strategy", "at-least-once")
            .with_text("x-overflow", "reject-publish")
    }
}

fn fanout(name: impl Into<String>) -> Exchange {
    Exchange { name: name.into(), topic: false, arguments: Headers::default() }
}

/// Declare it after [`shared`], so that no task is confirmed before it has somewhere to go.
pub fn tasks() -> Exchange {
    topic_or_else(TASKS, POOLS)
}

fn topic_or_else(name: &str, alternate: &str) -> Exchange {
    let mut exchange = Exchange { topic: true, ..fanout(name) };
    exchange.arguments.set_text("alternate-exchange", alternate);
    exchange
}

/// The other exchanges, each with the queue that it feeds if it has just one.
pub fn shared() -> Vec<(Exchange, Option<Queue>)> {
    let mut all = vec![(fanout(EXPIRED), Some(expired())), (fanout(UNROUTED), Some(router()))];
    all.extend(DELAY_TIERS_MS.map(delay_tier).map(|tier| (fanout(&tier.name), Some(tier))));
    all.extend([COMMANDS, PRESENCE, PEERS].map(|name| (fanout(name), None)));
    all.push((Exchange { topic: true, ..fanout(SIGNALS) }, None));
    all.push((topic_or_else(DUE, UNROUTED), None));
    all.push((topic_or_else(POOLS, UNROUTED), None));
    all.push((topic_or_else(SOURCES, TASKS), None));
    all
}

/// Names every pool, because AMQP cannot list queues.
pub fn registry() -> Queue {
    Queue { name: "tds.registry".into(), durable: true, arguments: Headers::default() }
        .with_text("x-queue-type", "stream")
}

/// Tasks for pools that have no intake yet, and those with a malformed routing key.
pub fn router() -> Queue {
    Queue::quorum("tds.router").single_active_consumer().dead_letters_to(EXPIRED)
}

/// Tasks whose `expiration` ran out before a dispatcher read them.
pub fn expired() -> Queue {
    Queue::quorum(EXPIRED)
}

/// Publish to the exchange of the same name, with an inbox's name as the routing key.
pub fn delay_tier(millis: u64) -> Queue {
    Queue::quorum(format!("tds.delay.{millis}"))
        .with_integer("x-message-ttl", millis.cast_signed())
        .dead_letters_to(DUE)
}

pub fn intake(pool: &str) -> Queue {
    Queue::quorum(format!("tds.intake.{pool}")).dead_letters_to(EXPIRED)
}

/// Binds the intake to [`POOLS`].
pub fn intake_binding(pool: &str) -> String {
    format!("*.{pool}.*")
}

/// Clients publish to an exchange, and an owner sends its marker straight to the queue.
pub fn is_intake_marker(message: &Message) -> bool {
    message.exchange.is_empty() && message.properties.kind.as_deref() == Some(INTAKE_MARKER)
}

/// The second intake, for domains that would saturate the first.
pub fn flood(pool: &str) -> Queue {
    Queue::quorum(format!("tds.flood.{pool}")).dead_letters_to(EXPIRED)
}

/// Binds the second intake to [`TASKS`].
pub fn flood_binding(pool: &str, domain: &str) -> String {
    format!("{domain}.{pool}.*")
}

/// Holds packs of [`crate::record::Inbound`].
pub fn inbox(pool: &str) -> Queue {
    Queue::quorum(format!("{INBOX_PREFIX}{pool}"))
}

pub fn pool_of_inbox(queue: &str) -> Option<Name> {
    Name::new(queue.strip_prefix(INBOX_PREFIX)?).ok()
}

/// Whoever receives from this queue owns the pool.
pub fn journal(pool: &str) -> Queue {
    Queue::quorum(format!("tds.journal.{pool}")).single_active_consumer()
}

/// Lanes are numbered from 0 with no gaps.
pub fn lane(pool: &str, number: usize) -> Queue {
    Queue::quorum(format!("tds.lane.{pool}.{number}"))
}

pub fn outcomes(pool: &str) -> Queue {
    Queue::quorum(outcomes_name(pool))
}

pub fn outcomes_name(pool: &str) -> String {
    format!("tds.outcomes.{pool}")
}

pub fn dead_letters(pool: &str) -> Queue {
    Queue::quorum(format!("tds.dead.{pool}"))
}

/// Leads to the queue that a pool is being drained to.
pub fn drain(pool: &str) -> Exchange {
    fanout(format!("tds.drain.{pool}"))
}

/// Plain workers consume this.
pub fn work(pool: &str, group: &str) -> Queue {
    worker_queue(format!("tds.work.{pool}.{group}"), pool)
}

/// SDK workers consume this; it holds packs of [`crate::record::Assignment`].
pub fn packs(pool: &str, group: &str) -> Queue {
    worker_queue(format!("tds.packs.{pool}.{group}"), pool)
}

/// Both of a group's queues.
pub fn worker_queues(pool: &str, group: &str) -> [Queue; 2] {
    [work(pool, group), packs(pool, group)]
}

/// Never delivers a message twice: one that a worker drops goes to the owner as an outcome.
fn worker_queue(name: String, pool: &str) -> Queue {
    Queue::quorum(name)
        .with_integer("x-delivery-limit", 0)
        .dead_letters_to("")
        .with_text("x-dead-letter-routing-key", &outcomes_name(pool))
}

/// The name of a client's result queue. The client declares it.
pub fn results(client: &Name, instance: Option<&Name>) -> String {
    match instance {
        Some(instance) => format!("{RESULTS_PREFIX}{client}.{instance}"),
        None => format!("{RESULTS_PREFIX}{client}"),
    }
}

/// The client that a result queue belongs to. A server-named queue has none.
pub fn result_client(queue: &str) -> Option<Name> {
    let rest = queue.strip_prefix(RESULTS_PREFIX)?;
    match rest.split_once('.') {
        Some((client, instance)) => Name::new(instance).and(Name::new(client)).ok(),
        None => Name::new(rest).ok(),
    }
}

/// Where the results of a Kafka source wait for its topic.
pub fn source_results(source: u64) -> Queue {
    Queue::quorum(format!("{SOURCE_RESULTS_PREFIX}{source:016x}"))
}

pub fn is_source_results(queue: &str) -> bool {
    queue.starts_with(SOURCE_RESULTS_PREFIX)
}

/// The `reply_to` of a submission, if its sender may have results sent there.
pub fn result_queue(submission: &Message) -> Option<&str> {
    let queue = submission.properties.reply_to.as_deref()?;
    let is_allowed = match is_source_results(queue) {
        true => submission.exchange == SOURCES,
        false => is_server_named(queue) || result_client(queue).is_some(),
    };
    is_allowed.then_some(queue)
}

pub fn is_server_named(queue: &str) -> bool {
    queue.strip_prefix(SERVER_NAMED_PREFIX).is_some_and(|random| Name::new(random).is_ok())
}

/// Whether a client may have declared this queue, under a valid name or not.
pub fn is_client_queue(queue: &str) -> bool {
    queue.starts_with(RESULTS_PREFIX) || queue.starts_with(SERVER_NAMED_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Properties;

    fn may_name(exchange: &str, queue: &str) -> bool {
        let properties = Properties { reply_to: Some(queue.into()), ..Properties::default() };
        result_queue(&Message::new(exchange, "acme.render.default", properties, "")).is_some()
    }

    #[test]
    fn only_a_source_may_name_the_result_queue_of_one() {
        let queue = source_results(7).name;
        assert!(may_name(SOURCES, &queue) && !may_name(TASKS, &queue) && !may_name("", &queue));
    }

    #[test]
    fn results_go_only_to_queues_that_clients_own() {
        for queue in ["tds.results.web", "tds.results.web.1", "amq.gen-Jz_Y-20BRg"] {
            assert!(may_name(TASKS, queue), "{queue}");
        }
        for queue in ["tds.journal.a", "tds.results.", "tds.results.a.b.c", "amq.gen-", "celery"] {
            assert!(!may_name(TASKS, queue), "{queue}");
        }
    }
}
