//! As much of RabbitMQ as a pool uses: quorum queues, acknowledgements, TTLs and dead-lettering.

use std::collections::{BTreeMap, VecDeque};

use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Delivery, Message, Name, Properties, header,
    pack::Pack,
    record::{Inbound, InboundKind},
    topology,
};

pub(crate) const POOL: &str = "pool";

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
    pub(crate) diverted: Vec<Name>,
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
            topology::TASKS => topology::intake(POOL).name,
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
        self.queues.entry(queue).or_default().push_back(Stored {
            message,
            expires,
            redelivered: false,
        });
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

    pub(crate) fn ack(&mut self, tag: u64) {
        assert!(self.unacked.remove(&tag).is_some(), "tag {tag} was acknowledged twice");
    }

    /// Whoever held the delivery is gone.
    pub(crate) fn give_back(&mut self, tag: u64) {
        let Some((queue, stored)) = self.unacked.remove(&tag) else { return };
        if is_worker_queue(&queue) {
            return self.dead_letter(&queue, stored.message, "delivery_limit");
        }
        self.returns.entry(queue).or_default().push_back(Stored { redelivered: true, ..stored });
    }

    pub(crate) fn expire(&mut self) {
        let mut expired = Vec::new();
        for (name, queue) in &mut self.queues {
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
        let is_store =
            |name: &&str| name.starts_with("tds.journal.") || name.starts_with("tds.dead.");
        names.map(String::as_str).filter(|name| !is_store(name)).collect()
    }
}

fn is_worker_queue(queue: &str) -> bool {
    queue.starts_with("tds.work.") || queue.starts_with("tds.packs.")
}
