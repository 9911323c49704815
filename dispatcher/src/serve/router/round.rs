//! Where each of the router's messages goes.

use std::collections::BTreeMap;

use futures::FutureExt;
use tds_amqp::{self as amqp, registry::Entry};
use tds_pool::{
    admission::{Admission, Origin},
    unrouted::{Refused, UnroutedKind, UnroutedPacks, reject_unrouted, tasks_in},
};
use tds_wire::{
    Action, Delivery, MAX_BODY, Message, Name, Route, mixed,
    pack::{self, Packs},
    record::{Finished, Inbound, InboundKind},
    topology::{self, Queue},
};
use tokio::time::Instant;

use super::{PendingWrite, Router, endings::Batch};
use crate::serve::clock::utc_now;

/// A round ends once it has read or made this much.
const ROUND_BYTES: usize = 1 << 20;

/// What some deliveries turn into.
pub(super) struct Round {
    origin: Origin<'static>,
    inboxes: BTreeMap<Name, Packs>,
    put_off: UnroutedPacks,
    tags: Vec<u64>,
    settled: Instant,
    bytes_read: usize,
    bytes_made: usize,
    /// The tasks that end at once, and the deliveries that wait for that.
    ending: Batch,
    ending_tags: Vec<u64>,
}

impl Round {
    pub(super) fn new(origin: Origin<'static>) -> Self {
        Self {
            origin,
            inboxes: BTreeMap::new(),
            put_off: UnroutedPacks::default(),
            tags: Vec::new(),
            settled: Instant::now(),
            bytes_read: 0,
            bytes_made: 0,
            ending: Batch::default(),
            ending_tags: Vec::new(),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes_read.max(self.bytes_made) >= ROUND_BYTES
    }

    fn pass_on(&mut self, pool: &Name, record: &Inbound) {
        self.inboxes.entry(pool.clone()).or_default().push(record);
        self.bytes_made += pack::size_of(record);
    }
}

impl Router<'_> {
    pub(super) async fn route(
        &mut self,
        delivery: &Delivery,
        round: &mut Round,
    ) -> amqp::Result<()> {
        let (message, ending_before) = (&delivery.message, round.ending.tasks());
        round.bytes_read += message.size();
        // A mixed pack comes here only if it has expired in an intake.
        let mut parts = Vec::new();
        if message.exchange == topology::DUE {
            self.route_due(message, round).await?;
        } else if !mixed::is_mixed(message)
            || mixed::for_each_part(message, |part| parts.push(part.clone())).is_err()
        {
            self.route_submission(message, round).await?;
        }
        for part in &parts {
            self.route_submission(part, round).await?;
        }
        match round.ending.tasks() > ending_before {
            true => round.ending_tags.push(delivery.tag),
            false => round.tags.push(delivery.tag),
        }
        Ok(())
    }

    async fn route_submission(&mut self, message: &Message, round: &mut Round) -> amqp::Result<()> {
        // Only dispatchers may publish to this exchange directly.
        let is_marker = message.exchange == topology::UNROUTED;
        let words: Vec<&str> = message.routing_key.split('.').collect();
        let pool = match words[..] {
            [pool] if is_marker => Name::new(pool).ok(),
            [_, pool, _] => Name::new(pool).ok(),
            _ => None,
        };
        let pool =
            match (pool.filter(|pool| self.exists(pool)), message.routing_key.parse::<Route>()) {
                (Some(pool), _) => pool,
                (None, _) if is_marker => return Ok(()),
                (None, Err(error)) => return self.reject(message, &error.to_string(), round).await,
                // A pool that does not exist has nothing to cancel.
                (None, Ok(route)) if route.action == Action::Cancel => return Ok(()),
                (None, Ok(Route { pool, action: Action::Find | Action::Start, .. })) => {
                    self.answer_for_no_pool(message, &pool, round);
                    return Ok(());
                }
                (None, Ok(Route { pool, .. })) => match self.why_not_create(&pool) {
                    Some(reason) => return self.reject(message, &reason, round).await,
                    None => self.register(pool).await?,
                },
            };
        self.provide_inbox(&pool, round).await?;
        if is_marker {
            let marker =
                message.properties.correlation_id.as_deref().and_then(|text| text.parse().ok());
            round.pass_on(&pool, &InboundKind::RouterMarker(marker.unwrap_or(0)).into());
            return Ok(());
        }
        let settings = &self.settings(&pool);
        let (origin, now, random) = (round.origin, utc_now(), &mut self.random);
        for record in (Admission { pool: &pool, settings, origin, now, random }).read(message) {
            match record {
                // Wrapped in a record, it might be more than the broker takes.
                InboundKind::Rejected(rejection) if rejection.task.body.len() > MAX_BODY => {
                    self.end(rejection, &mut round.ending).await?
                }
                record => round.pass_on(&pool, &record.into()),
            }
        }
        Ok(())
    }

    /// A question creates no pool.
    fn answer_for_no_pool(&mut self, message: &Message, pool: &Name, round: &mut Round) {
        let settings = &self.settings(pool);
        let (origin, now, random) = (round.origin, utc_now(), &mut self.random);
        for record in (Admission { pool, settings, origin, now, random }).read(message) {
            if let InboundKind::Asked(asked) = record {
                let answer = asked.question().map_or_else(|it| it, |it| it.answer_of_no_pool());
                // Nothing waits for it: a question whose answer is lost is asked again.
                tokio::spawn(self.shared.results.confirm_each(vec![asked.reply(&answer)]));
            }
        }
    }

    async fn route_due(&mut self, message: &Message, round: &mut Round) -> amqp::Result<()> {
        let pool = topology::pool_of_inbox(&message.routing_key)
            .filter(|pool| pool.is_unrouted_pool() || self.exists(pool));
        let (Some(pool), Ok(records)) = (pool, pack::unpack::<Inbound>(&message.body)) else {
            let reason = "it left a delay tier, and is damaged or for a pool that does not exist";
            // Its records are no client's submissions, so it is kept whole.
            let whole = Message { properties: Default::default(), ..message.clone() };
            return self.reject(&whole, reason, round).await;
        };
        self.provide_inbox(&pool, round).await?;
        records.iter().for_each(|record| round.pass_on(&pool, record));
        Ok(())
    }

    fn exists(&mut self, pool: &Name) -> bool {
        let registered = self.shared.registered.borrow();
        self.created.retain(|it, at| !registered.contains(it) && at.elapsed() < amqp::DEADLINE);
        registered.contains(pool) || self.created.contains_key(pool)
    }

    fn why_not_create(&self, pool: &Name) -> Option<String> {
        let registered = self.shared.registered.borrow();
        let unlisted = self.created.keys().filter(|it| !registered.contains(*it)).count();
        self.shared.process.config.borrow().why_not_create(pool, registered.len() + unlisted)
    }

    async fn register(&mut self, pool: Name) -> amqp::Result<Name> {
        Entry::Created(pool.clone()).append(&self.registrar).await?;
        // A pool of this name may just have been deleted.
        self.queues.forget(&topology::inbox(&pool));
        self.queues.forget(&topology::dead_letters(&pool));
        self.created.insert(pool.clone(), Instant::now());
        Ok(pool)
    }

    async fn provide_inbox(&mut self, pool: &Name, round: &mut Round) -> amqp::Result<()> {
        if !round.inboxes.contains_key(pool) {
            round.settled = round.settled.max(self.queues.provide(&inbox(pool)).await?);
            let packs = round.inboxes.entry(pool.clone()).or_default();
            if !pool.is_unrouted_pool() {
                packs.push(&Inbound::from(InboundKind::Rebind(true)));
            }
        }
        Ok(())
    }

    /// Ends the message's tasks at once if its sender has had few rejections, and otherwise later.
    async fn reject(
        &mut self,
        message: &Message,
        reason: &str,
        round: &mut Round,
    ) -> amqp::Result<()> {
        let (pool, tasks, now) = (Name::unrouted_pool(), tasks_in(message), utc_now());
        let may_wait = !self.quota.take(&message.routing_key, tasks, Instant::now());
        if may_wait {
            self.provide_inbox(&pool, round).await?;
            if let Some(refused) = Refused::new(message, reason, now) {
                round.bytes_made += round.put_off.push(UnroutedKind::Refused(refused), tasks);
                return Ok(());
            }
        }
        let settings = self.settings(&pool);
        for rejection in reject_unrouted(message, reason, &settings, now, &mut self.random) {
            if may_wait && fits_a_pack(&rejection) {
                round.bytes_made += round.put_off.push(UnroutedKind::Rejected(rejection.into()), 1);
            } else {
                self.end(rejection, &mut round.ending).await?;
            }
        }
        Ok(())
    }

    /// Sends the round's packs, and its endings if it has any.
    pub(super) fn publish(&mut self, round: Round) -> (PendingWrite, Option<PendingWrite>) {
        let Round { inboxes, put_off, tags, settled, bytes_made, ending, ending_tags, .. } = round;
        let bodies = inboxes.into_iter().map(|(pool, packs)| (pool, packs.finish()));
        let mut packs = Vec::new();
        for (pool, bodies) in bodies.chain([(Name::unrouted_pool(), put_off.finish())]) {
            let queue = inbox(&pool).name;
            let to_inbox = |body| Message::to_queue(&queue, pack::properties(), body);
            packs.extend(bodies.into_iter().map(to_inbox));
        }
        let stored = self.shared.broker.with_deadline(self.own.store_all(packs)).boxed().shared();
        let ended = (!ending_tags.is_empty()).then(|| {
            let PendingWrite { confirmed, bytes, settled: ending_settled, .. } = self.send(ending);
            // A delivery may have some of its tasks among the packs.
            let both = futures::future::try_join(confirmed, stored.clone());
            let confirmed = both.map(|outcome| outcome.map(drop)).boxed();
            PendingWrite {
                confirmed,
                bytes,
                tags: ending_tags,
                settled: settled.max(ending_settled),
            }
        });
        (PendingWrite { confirmed: stored.boxed(), bytes: bytes_made, tags, settled }, ended)
    }
}

fn inbox(pool: &Name) -> Queue {
    if pool.is_unrouted_pool() { topology::unrouted_inbox() } else { topology::inbox(pool) }
}

/// The cost of a larger one is in its bytes, and putting it off would only write them twice.
fn fits_a_pack(rejection: &Finished) -> bool {
    rejection.task.body.len() <= pack::TARGET_BYTES
}
