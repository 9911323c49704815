//! As much of RabbitMQ as a pool uses: quorum queues, acknowledgements, TTLs and dead-lettering.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Delivery, Message, Properties, header,
    mixed::Shard,
    pack::Pack,
    record::{Inbound, InboundKind},
    topology,
};

pub(crate) const POOL: &str = "pool";
pub(crate) const RESULTS: &str = "tds.results.client";
/// The queue of a passthrough pool's framework.
pub(crate) const FRAMEWORK: &str = "framework";

#[derive(Clone)]
struct Stored {
    message: Message,
    expires: Option<Micros>,
    redelivered: bool,
}

#[derive(Default)]
pub(crate) struct Broker {
    pub(crate) now: Micros,
    pub(crate) intake_is_bound: bool,
    /// The domains that are bound to the second intake.
    pub(crate) diverted: Vec<String>,
    pub(crate) mixed_bindings: BTreeSet<String>,
    /// Whether the client's result queue is full.
    pub(crate) refuses_results: bool,
    /// As in RabbitMQ 4.3, a nack does not count as a delivery, and its message waits to expire.
    pub(crate) holds_nacks: bool,
    nacked: Vec<(String, Stored)>,
    queues: BTreeMap<String, VecDeque<Stored>>,
    /// Messages that were given back. They go before the others.
    returns: BTreeMap<String, VecDeque<Stored>>,
    unacked: BTreeMap<u64, (String, Stored)>,
    last_tag: u64,
}

impl Broker {
    pub(crate) fn publish(&mut self, message: Message) {
        let lives = |millis: &str| Some(self.now + millis.parse::<u64>().ok()? * MILLISECOND);
        let mut expires = message.properties.expiration.as_deref().and_then(lives);
        let queue = match message.exchange.as_str() {
            "" => message.routing_key.clone(),
            topology::TASKS
                if self
                    .diverted
                    .iter()
                    .any(|it| message.routing_key.starts_with(&format!("{it}."))) =>
            {
                topology::flood(POOL).name
            }
            topology::TASKS | topology::MIXED => topology::intake(POOL).name,
            topology::SIGNALS => return,
            topology::UNROUTED => {
                let marker = message.properties.correlation_id.unwrap().parse().unwrap();
                let body = Pack::single(&Inbound::from(InboundKind::RouterMarker(marker)));
                return self.publish(Message::to_queue(
                    topology::inbox(POOL).name,
                    Properties::default(),
                    body,
                ));
            }
            tier => {
                expires = lives(tier.strip_prefix("tds.delay.").unwrap());
                tier.to_owned()
            }
        };
        // As in RabbitMQ 4.3, a message passes all that have a lower priority.
        let priority = |message: &Message| message.properties.priority.unwrap_or(4);
        let queue = self.queues.entry(queue).or_default();
        let passed = queue.iter().rev().take_while(|it| priority(&it.message) < priority(&message));
        queue.insert(queue.len() - passed.count(), Stored { message, expires, redelivered: false });
    }

    /// Whether it would store a mixed pack of this shard, and not return it.
    pub(crate) fn takes(&self, shard: Shard) -> bool {
        [format!("*.{POOL}.*"), format!("{shard}.{POOL}.*")]
            .iter()
            .any(|key| self.mixed_bindings.contains(key))
    }

    pub(crate) fn depth(&self, queue: &str) -> usize {
        [&self.queues, &self.returns]
            .iter()
            .filter_map(|all| all.get(queue))
            .map(VecDeque::len)
            .sum()
    }

    pub(crate) fn take(&mut self, queue: &str) -> Option<Delivery> {
        let mut from = [&mut self.returns, &mut self.queues].into_iter();
        let stored = from.find_map(|all| all.get_mut(queue)?.pop_front())?;
        self.last_tag += 1;
        let (tag, redelivered, message) =
            (self.last_tag, stored.redelivered, stored.message.clone());
        self.unacked.insert(tag, (queue.to_owned(), stored));
        Some(Delivery { tag, redelivered, message })
    }

    pub(crate) fn take_all(&mut self, queue: &str) -> Vec<Delivery> {
        std::iter::from_fn(|| self.take(queue)).collect()
    }

    pub(crate) fn ack(&mut self, tag: u64) -> Message {
        self.unacked.remove(&tag).expect("a tag is acknowledged once").1.message
    }

    /// What a candidate would read if the owner died now.
    pub(crate) fn journal(&self) -> Vec<Message> {
        let name = topology::journal(POOL).name;
        let held = self.unacked.values().filter(|(queue, _)| *queue == name).map(|(_, it)| it);
        let ready = [&self.returns, &self.queues].into_iter().filter_map(|all| all.get(&name));
        held.chain(ready.flatten()).map(|stored| stored.message.clone()).collect()
    }

    /// Whoever held the delivery is gone.
    pub(crate) fn give_back(&mut self, tag: u64) {
        let Some((queue, mut stored)) = self.unacked.remove(&tag) else { return };
        let headers = &mut stored.message.properties.headers;
        headers
            .set_integer("x-delivery-count", headers.integer("x-delivery-count").unwrap_or(0) + 1);
        if is_worker_queue(&queue) {
            return self.dead_letter(&queue, stored.message, "delivery_limit");
        }
        self.returns.entry(queue).or_default().push_back(Stored { redelivered: true, ..stored });
    }

    pub(crate) fn nack(&mut self, tag: u64) {
        match self.holds_nacks {
            true => self.nacked.extend(self.unacked.remove(&tag)),
            false => self.give_back(tag),
        }
    }

    pub(crate) fn expire(&mut self) {
        let nacked = self.nacked.extract_if(.., |(_, it)| it.expires <= Some(self.now));
        let mut expired: Vec<_> = nacked.map(|(queue, it)| (queue, it.message)).collect();
        for (name, queue) in self.queues.iter_mut().filter(|(name, _)| !is_store(name)) {
            while let Some(stored) =
                queue.pop_front_if(|it| it.expires.is_some_and(|at| at <= self.now))
            {
                expired.push((name.clone(), stored.message));
            }
        }
        expired
            .into_iter()
            .for_each(|(queue, message)| self.dead_letter(&queue, message, "expired"));
    }

    fn dead_letter(&mut self, queue: &str, mut message: Message, reason: &str) {
        let properties = &mut message.properties;
        properties.expiration = None;
        properties
            .headers
            .set_text(header::LAST_DEATH_QUEUE, queue)
            .set_text(header::LAST_DEATH_REASON, reason);
        if is_worker_queue(queue) {
            message.routing_key = topology::outcomes_name(POOL);
        }
        self.publish(Message { exchange: String::new(), ..message });
    }

    /// The queues, other than the journal and the dead letters, in which anything is left.
    pub(crate) fn leftovers(&self) -> Vec<&str> {
        let ready = self.queues.iter().chain(&self.returns).filter(|(_, queue)| !queue.is_empty());
        let names = ready.map(|(name, _)| name).chain(self.unacked.values().map(|(name, _)| name));
        names.map(String::as_str).filter(|name| !is_store(name)).collect()
    }
}

pub(crate) fn is_worker_queue(queue: &str) -> bool {
    queue.starts_with("tds.work.") || queue.starts_with("tds.packs.")
}

fn is_store(queue: &str) -> bool {
    queue.starts_with("tds.journal.") || queue.starts_with("tds.dead.")
}
