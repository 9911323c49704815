//! Every exchange and queue that tds declares, with its arguments.

use std::time::Duration;

use crate::{ClientName, DomainName, Headers, Message, Name};

/// Clients publish here.
pub const TASKS: &str = "tds.tasks";
/// Kafka sources publish here, and it passes everything on to `tds.tasks`. A message keeps the name
/// of its first exchange, which so tells a source's task from a client's.
pub const SOURCES: &str = "tds.sources";
/// Takes what `tds.tasks` does not divert to a second intake, and feeds the first ones.
pub const POOLS: &str = "tds.pools";
/// Clients that may act for every domain publish [mixed packs](crate::mixed) here.
pub const MIXED: &str = "tds.mixed";
/// Takes what that does not refuse, and feeds the first intakes. The rest goes back to its sender.
pub const MIXED_POOLS: &str = "tds.mixed.pools";
/// Takes what `tds.pools` cannot route, and feeds the router.
pub const UNROUTED: &str = "tds.unrouted";
/// Takes what leaves a delay tier to the inbox that its routing key names, or else to the router.
/// A tier stops for all pools once it holds 32 messages that it cannot pass on.
pub const DUE: &str = "tds.due";
/// Carries operators' commands to the dispatchers.
pub const COMMANDS: &str = "tds.commands";
/// Carries SDK workers' presence to the dispatchers.
pub const PRESENCE: &str = "tds.presence";
/// Carries signals to SDK workers. The routing key is the pool.
pub const SIGNALS: &str = "tds.signals";
/// Carries the dispatchers' greetings to each other.
pub const PEERS: &str = "tds.peers";
/// Takes the tasks that expire before a dispatcher has read them.
pub const EXPIRED: &str = "tds.expired";
/// Takes what a policy makes the broker drop from a queue that dead-letters nowhere else.
pub const RESCUE: &str = "tds.rescue";
/// Feeds the stream of the same name. Workers can write to any queue but not here, so only what
/// came this way counts.
pub const SETTINGS: &str = "tds.settings";

/// A stream that says where each domain's records are. It exists once the archive has been enabled
/// or paused.
pub const ARCHIVE_LEDGER: &str = "tds.archive.ledger";
/// Takes the records that a dispatcher cannot read, so that they neither vanish nor hold others up.
pub const ARCHIVE_UNREADABLE: &str = "tds.archive.unreadable";

/// The `type` of the empty message that an owner sends straight to an intake. It is no task.
pub const INTAKE_MARKER: &str = "tds-marker";

/// As a `reply_to`, this has the answer sent straight to the channel that asked.
pub const DIRECT_REPLY: &str = "amq.rabbitmq.reply-to";

/// What a pool's index takes on the broker's disk, at most.
pub const INDEX_BYTES: u64 = 512 << 20;

const INBOX_PREFIX: &str = "tds.inbox.";
const RESULTS_PREFIX: &str = "tds.results.";
const COMPRESSED_INSTANCE: &str = "zstd-";
const SOURCE_RESULTS_PREFIX: &str = "tds.results._kafka.";
const SERVER_NAMED_PREFIX: &str = "amq.gen-";
const DIRECT_REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// A delayed task passes the longest tier that does not overshoot, again and again.
pub const DELAY_TIERS_MS: [u64; 8] =
    [250, 1_000, 4_000, 16_000, 64_000, 256_000, 1_024_000, 3_600_000];

pub const MAX_LANES: usize = 16;

/// A quorum queue whose node dies in its first half second can come back empty, so no
/// acknowledgement relies on a queue that is younger than this.
pub const QUEUE_SETTLES: Duration = Duration::from_secs(1);

/// The consumer timeout has no value for "never"; this is some 30 years.
const NO_CONSUMER_TIMEOUT_MS: i64 = 1_000_000_000_000;
/// With the limit -1, which also means none, a returned message goes to the back of its queue.
const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
/// How long RabbitMQ 4.3 waits for the consumers of a lost node. Its default is a minute.
pub const DISCONNECTED_TIMEOUT_MS: i64 = 1000;
/// RabbitMQ 4.3 does not count a nack as a delivery. Held back for this long, a forward has
/// expired, and so goes to its owner and not straight to the next worker.
const NACK_HELD_BACK_MS: i64 = 6000;

#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub name: String,
    pub topic: bool,
    pub arguments: Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// It is empty if the broker is to pick the name.
    pub name: String,
    /// A queue that is not durable is exclusive to its connection.
    pub durable: bool,
    pub arguments: Headers,
}

impl Queue {
    /// A quorum queue whose consumer may hold a message for ever, and return it any number of times.
    pub fn quorum(name: impl Into<String>) -> Self {
        let queue = Self::durable(name, "quorum")
            .with_integer("x-delivery-limit", -1)
            .with_integer("x-consumer-timeout", NO_CONSUMER_TIMEOUT_MS);
        if !is_own(&queue.name) {
            return queue;
        }
        queue
            .with_integer("x-delivery-limit", NO_DELIVERY_LIMIT)
            .with_integer("x-consumer-disconnected-timeout", DISCONNECTED_TIMEOUT_MS)
            .with_text("x-overflow", "reject-publish")
            .with_text("x-dead-letter-exchange", RESCUE)
    }

    /// The same queue as tds 0.1 declared it, if that differs. A queue's arguments cannot be
    /// changed, so one that holds tasks from that version is used as it is.
    pub fn without_safeguards(&self) -> Option<Self> {
        let mut plain = self.clone();
        let arguments = &mut plain.arguments;
        arguments.0.remove("x-consumer-disconnected-timeout")?;
        arguments.0.retain(|name, _| !name.starts_with("x-delayed-retry-"));
        if !arguments.contains("x-dead-letter-strategy") {
            arguments.0.retain(|name, _| name != "x-overflow" && name != "x-dead-letter-exchange");
        }
        if arguments.integer("x-delivery-limit") == Some(NO_DELIVERY_LIMIT) {
            arguments.set_integer("x-delivery-limit", -1);
        }
        Some(plain)
    }

    /// `kind` is `classic`, `quorum` or `stream`.
    pub fn durable(name: impl Into<String>, kind: &str) -> Self {
        Self { name: name.into(), durable: true, arguments: Headers::default() }
            .with_text("x-queue-type", kind)
    }

    /// Only one connection at a time can declare it, and that one may read `queue`.
    pub fn lock(queue: &str) -> Self {
        Self { name: queue.replacen("tds.", "tds.lock.", 1), ..Self::exclusive() }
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

/// Whether only tds declares this queue. A result queue is declared by clients of any version.
pub fn is_own(queue: &str) -> bool {
    queue.starts_with("tds.") && !is_client_queue(queue)
}

fn fanout(name: impl Into<String>) -> Exchange {
    Exchange { name: name.into(), topic: false, arguments: Headers::default() }
}

/// Declare it after [`shared`], so that no task is confirmed before it has somewhere to go.
pub fn tasks() -> Exchange {
    topic_or_else(TASKS, POOLS)
}

/// Declare it only once every dispatcher can read mixed packs: clients use it as soon as it exists.
pub fn mixed() -> Exchange {
    topic_or_else(MIXED, MIXED_POOLS)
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
    all.extend([RESCUE, COMMANDS, PRESENCE, PEERS].map(|name| (fanout(name), None)));
    all.push((Exchange { topic: true, ..fanout(SIGNALS) }, None));
    all.push((topic_or_else(DUE, UNROUTED), None));
    all.push((topic_or_else(POOLS, UNROUTED), None));
    // As its own alternate, it cannot be given one by a policy, which would keep what must go back.
    all.push((topic_or_else(MIXED_POOLS, MIXED_POOLS), None));
    all.push((topic_or_else(SOURCES, TASKS), None));
    all
}

/// Names every pool, because AMQP cannot list queues.
pub fn registry() -> Queue {
    Queue::durable("tds.registry", "stream")
}

/// Holds the stored settings and schedules, as changes and snapshots. The last snapshot, the changes
/// since and the next snapshot fit with room to spare, so what it drops is never needed.
pub fn settings() -> (Exchange, Queue) {
    let stream = Queue::durable(SETTINGS, "stream")
        .with_integer("x-max-length-bytes", 256_000_000)
        .with_integer("x-stream-max-segment-size-bytes", 32_000_000);
    (fanout(SETTINGS), stream)
}

/// Keeps what comes to [`RESCUE`]. It is a stream, because RabbitMQ applies no policy to a stream
/// that has a key such as `message-ttl`, `max-length` or `delivery-limit`.
pub fn rescue() -> Queue {
    Queue::durable(RESCUE, "stream")
        .with_text("x-max-age", "30D")
        .with_integer("x-stream-max-segment-size-bytes", 20_000_000)
}

/// Answers every message with a nack. It is classic, because a quorum queue takes one message more
/// than its limit, and lets a policy replace its kind of overflow.
pub fn refusal() -> Queue {
    Queue::durable("tds.refusal", "classic")
        .with_integer("x-max-length", 0)
        .with_text("x-overflow", "reject-publish")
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
pub fn flood_binding(pool: &str, domain: &DomainName) -> String {
    format!("{}.{pool}.*", domain.key_word())
}

/// Holds packs of [`crate::record::Inbound`].
pub fn inbox(pool: &str) -> Queue {
    Queue::quorum(format!("{INBOX_PREFIX}{pool}"))
}

/// Rejections that the router has put off, and their parked results. One dispatcher reads it at a time.
pub fn unrouted_inbox() -> Queue {
    inbox(&Name::unrouted_pool()).single_active_consumer()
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

/// Carries nothing. It exists from before that lane is declared until it has settled.
pub fn lane_mark(pool: &str, number: usize) -> Exchange {
    fanout(format!("tds.declaring.{pool}.{number}"))
}

/// Results and dead letters that an owner has not yet sent.
pub fn endings(pool: &str) -> Queue {
    Queue::quorum(format!("tds.endings.{pool}"))
}

pub fn outcomes(pool: &str) -> Queue {
    Queue::quorum(outcomes_name(pool))
}

pub fn outcomes_name(pool: &str) -> String {
    format!("tds.outcomes.{pool}")
}

/// Its messages are meant to expire, so they are not rescued.
pub fn dead_letters(pool: &str) -> Queue {
    let mut queue = Queue::quorum(format!("tds.dead.{pool}"));
    queue.arguments.0.remove("x-dead-letter-exchange");
    queue
}

/// Where the tasks are that the owner does not have in memory. It holds no task that is nowhere else.
pub fn index(pool: &str) -> Queue {
    Queue::durable(format!("tds.index.{pool}"), "stream")
        .with_integer("x-max-length-bytes", INDEX_BYTES.cast_signed())
        .with_integer("x-stream-max-segment-size-bytes", 16 << 20)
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
        .with_text("x-delayed-retry-type", "returned")
        .with_integer("x-delayed-retry-min", NACK_HELD_BACK_MS)
        .dead_letters_to("")
        .with_text("x-dead-letter-routing-key", &outcomes_name(pool))
}

/// What one of a pool's queues is for. A task that leaves the pool is looked for in this order, which
/// ends with the outcomes so that running tasks have the most time to finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Lane(usize),
    Endings,
    Inbox,
    Intake,
    Outcomes,
    Workers,
    DeadLetters,
    Index,
    Journal,
}

/// The queues through which tasks come into a pool.
pub fn pool_inputs(pool: &str) -> [(Role, Queue); 3] {
    [(Role::Inbox, inbox(pool)), (Role::Intake, intake(pool)), (Role::Intake, flood(pool))]
}

/// Every queue that a pool with these groups may have, in an order in which they can be deleted.
///
/// The inputs come first, since only an input that was just seen empty is safe to delete. The journal
/// comes last, because a deletion that was interrupted can be run again while it is there.
pub fn pool_queues<'a>(
    pool: &str,
    groups: impl IntoIterator<Item = &'a Name>,
) -> Vec<(Role, Queue)> {
    let mut queues = Vec::from(pool_inputs(pool));
    let of_workers = groups.into_iter().flat_map(|group| worker_queues(pool, group));
    queues.extend(of_workers.map(|queue| (Role::Workers, queue)));
    queues.extend((0..MAX_LANES).rev().map(|number| (Role::Lane(number), lane(pool, number))));
    queues.extend([
        (Role::Endings, endings(pool)),
        (Role::DeadLetters, dead_letters(pool)),
        (Role::Index, index(pool)),
        (Role::Outcomes, outcomes(pool)),
        (Role::Journal, journal(pool)),
    ]);
    queues
}

pub fn archive_ledger() -> Queue {
    Queue::durable(ARCHIVE_LEDGER, "stream")
}

/// The name of the queue in which one kind of record waits for its store. Without `domain`, it is
/// the queue of all domains that have none of their own.
pub fn archive(kind: &str, domain: Option<&DomainName>) -> String {
    match domain {
        // Any domain fits a queue's name as plain text, but not every one as a word of a key.
        Some(domain) => format!("tds.archive.{kind}.{domain}"),
        None => format!("tds.archive.{kind}"),
    }
}

/// The name of a client's result queue. The client declares it.
pub fn results(client: &ClientName, instance: Option<&Name>) -> String {
    let client = client.key_word();
    match instance {
        Some(instance) => format!("{RESULTS_PREFIX}{client}.{instance}"),
        None => format!("{RESULTS_PREFIX}{client}"),
    }
}

/// The instance of an SDK client. Its name says that the client reads compressed packs.
pub fn new_instance() -> Name {
    let random = rand::random::<u128>();
    Name::new(&format!("{COMPRESSED_INSTANCE}{random:032x}")).expect("hex digits make a name")
}

pub fn takes_compressed_results(queue: &str) -> bool {
    let instance = queue.strip_prefix(RESULTS_PREFIX).and_then(|rest| rest.split_once('.'));
    instance.is_some_and(|(_, instance)| instance.starts_with(COMPRESSED_INSTANCE))
}

/// Holds a list of result queues, from which a dispatcher that starts learns of them.
pub fn clients() -> Queue {
    Queue::quorum("tds.clients")
}

/// The client that a result queue belongs to. A server-named queue has none.
pub fn result_client(queue: &str) -> Option<ClientName> {
    let rest = queue.strip_prefix(RESULTS_PREFIX)?;
    let client = match rest.split_once('.') {
        Some((client, instance)) => Name::new(instance).ok().and(Some(client))?,
        None => rest,
    };
    ClientName::from_key_word(client).ok()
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
        false => is_server_named(queue) || is_direct_reply(queue) || result_client(queue).is_some(),
    };
    is_allowed.then_some(queue)
}

/// False if a submission names a queue for its reply that only a framework's worker may answer to.
pub fn is_for_tds(submission: &Message) -> bool {
    submission.properties.reply_to.as_deref().is_none_or(is_source_results)
        || result_queue(submission).is_some()
}

pub fn is_server_named(queue: &str) -> bool {
    queue.strip_prefix(SERVER_NAMED_PREFIX).is_some_and(|random| Name::new(random).is_ok())
}

/// Whether the broker wrote this in place of `amq.rabbitmq.reply-to`. It leads to one channel.
pub fn is_direct_reply(queue: &str) -> bool {
    queue.starts_with(DIRECT_REPLY_PREFIX)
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
    fn without_its_safeguards_a_queue_has_the_arguments_that_the_first_release_gave_it() {
        let first = |queue: &Queue| Queue { name: queue.name.clone(), ..Queue::quorum("a") };
        for queue in [lane("a", 0), inbox("a"), outcomes("a"), dead_letters("a"), expired()] {
            assert_eq!(queue.without_safeguards(), Some(first(&queue)));
        }
        let (intake, journal, work) = (intake("a"), journal("a"), work("a", "b"));
        assert_eq!(intake.without_safeguards(), Some(first(&intake).dead_letters_to(EXPIRED)));
        assert_eq!(journal.without_safeguards(), Some(first(&journal).single_active_consumer()));
        let first_work = first(&work)
            .with_integer("x-delivery-limit", 0)
            .dead_letters_to("")
            .with_text("x-dead-letter-routing-key", "tds.outcomes.a");
        assert_eq!(work.without_safeguards(), Some(first_work));
        let results = Queue::quorum("tds.results.web");
        assert_eq!((results.without_safeguards(), first(&results)), (None, results));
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
