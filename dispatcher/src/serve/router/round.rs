//! Where each of the router's messages goes.

use std::collections::BTreeMap;

use tds_config::PoolSettings;
use tds_pool::admission::Admission;
use tds_wire::{
    MAX_BODY, Message, Name, Route, amqp,
    pack::{self, Packs},
    record::{Finished, Inbound, InboundKind},
    registry::Entry,
    topology::{self, QUEUE_SETTLES},
};
use tokio::time::Instant;

use super::{Router, why_not_create};
use crate::serve::clock::utc_now;

/// What one round of deliveries turns into.
#[derive(Default)]
struct Round {
    inboxes: BTreeMap<Name, (PoolSettings, Packs)>,
    dead_letters: Vec<Message>,
    results: Vec<Message>,
}

impl Round {
    fn inbox(&mut self, pool: &Name, router: &Router<'_>) -> &mut (PoolSettings, Packs) {
        self.inboxes.entry(pool.clone()).or_insert_with(|| {
            let mut inbox = Packs::default();
            inbox.push(&Inbound::from(InboundKind::Rebind(true)));
            (router.process.config.borrow().pool(pool), inbox)
        })
    }
}

impl Router<'_> {
    pub(super) async fn make_round(&mut self, messages: Vec<Message>) -> amqp::Result<()> {
        let mut round = Round::default();
        for message in messages {
            self.route(&message, &mut round).await?;
        }
        self.publish(round).await
    }

    async fn route(&mut self, message: &Message, round: &mut Round) -> amqp::Result<()> {
        if message.exchange == topology::DUE {
            return self.route_due(message, round).await;
        }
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
                (None, Ok(route)) if route.action == tds_wire::Action::Cancel => return Ok(()),
                (None, Ok(Route { pool, .. })) => match self.why_not_create(&pool) {
                    Some(reason) => return self.reject(message, &reason, round).await,
                    None => self.register(pool).await?,
                },
            };
        self.prepare(&pool).await?;
        let (settings, inbox) = round.inbox(&pool, self);
        if is_marker {
            let marker =
                message.properties.correlation_id.as_deref().and_then(|text| text.parse().ok());
            inbox.push(&Inbound::from(InboundKind::RouterMarker(marker.unwrap_or(0))));
            return Ok(());
        }
        let (origin, now, random) = (self.origin, utc_now(), &mut self.random);
        let mut too_large = Vec::new();
        for record in (Admission { pool: &pool, settings, origin, now, random }).read(message) {
            match record {
                // Wrapped in a record, it might be more than the broker takes.
                InboundKind::Rejected(rejection) if rejection.task.body.len() > MAX_BODY => {
                    too_large.push(rejection)
                }
                record => inbox.push(&Inbound::from(record)),
            }
        }
        too_large.into_iter().for_each(|rejection| self.bury(rejection, round));
        Ok(())
    }

    async fn route_due(&mut self, message: &Message, round: &mut Round) -> amqp::Result<()> {
        let pool = topology::pool_of_inbox(&message.routing_key).filter(|pool| self.exists(pool));
        let (Some(pool), Ok(records)) = (pool, pack::unpack::<Inbound>(&message.body)) else {
            let reason = "it left a delay tier, and is damaged or for a pool that does not exist";
            // Its records are no client's submissions, so it is kept whole.
            let whole = Message { properties: Default::default(), ..message.clone() };
            return self.reject(&whole, reason, round).await;
        };
        self.prepare(&pool).await?;
        let (_, inbox) = round.inbox(&pool, self);
        records.iter().for_each(|record| inbox.push(record));
        Ok(())
    }

    fn exists(&self, pool: &Name) -> bool {
        self.registered.borrow().contains(pool) || self.just_prepared().any(|it| it == pool)
    }

    fn just_prepared(&self) -> impl Iterator<Item = &Name> {
        let recent = self.prepared.iter().filter(|(_, at)| at.elapsed() < amqp::DEADLINE);
        recent.map(|(pool, _)| pool).filter(|pool| !pool.is_unrouted_pool())
    }

    fn why_not_create(&self, pool: &Name) -> Option<String> {
        let registered = self.registered.borrow();
        let existing =
            registered.len() + self.just_prepared().filter(|it| !registered.contains(*it)).count();
        why_not_create(&self.process.config.borrow(), pool, existing)
    }

    async fn register(&mut self, pool: Name) -> amqp::Result<Name> {
        Entry::Created(pool.clone()).append(&self.registrar).await?;
        self.prepared.remove(&pool);
        Ok(pool)
    }

    /// The owner checks these queues' arguments, so that a wrong one stops only its own pool.
    async fn prepare(&mut self, pool: &Name) -> amqp::Result<()> {
        if self.prepared.get(pool).is_some_and(|at| at.elapsed() < amqp::DEADLINE) {
            return Ok(());
        }
        let inbox = (!pool.is_unrouted_pool()).then(|| topology::inbox(pool));
        for queue in inbox.into_iter().chain([topology::dead_letters(pool)]) {
            if self.link.declarations.probe(&queue.name).await?.is_none() {
                self.link.declarations.declare(&queue).await?;
            }
        }
        // Its owner may have declared them a moment ago.
        self.settled = Instant::now() + QUEUE_SETTLES;
        self.prepared.retain(|_, at| at.elapsed() < amqp::DEADLINE);
        self.prepared.insert(pool.clone(), Instant::now());
        Ok(())
    }

    async fn reject(
        &mut self,
        message: &Message,
        reason: &str,
        round: &mut Round,
    ) -> amqp::Result<()> {
        let (pool, settings) = (Name::unrouted_pool(), PoolSettings::default());
        self.prepare(&pool).await?;
        let (origin, now, random) = (self.origin, utc_now(), &mut self.random);
        for rejection in (Admission { pool: &pool, settings: &settings, origin, now, random })
            .reject_each(message, reason)
        {
            self.process.observer.count_unrouted(1);
            self.bury(rejection, round);
        }
        Ok(())
    }

    fn bury(&self, rejection: Finished, round: &mut Round) {
        let pool = Name::new(&rejection.pool).unwrap_or_else(|_| Name::unrouted_pool());
        round
            .dead_letters
            .push(rejection.to_dead_letter(self.process.config.borrow().pool(&pool).retention));
        round
            .results
            .extend(rejection.into_result().map(|(queue, result)| result.into_plain(queue)));
    }

    async fn publish(
        &mut self,
        Round { inboxes, dead_letters, results }: Round,
    ) -> amqp::Result<()> {
        let packs = inboxes.into_iter().flat_map(|(pool, (_, packs))| {
            let inbox = topology::inbox(&pool).name;
            packs
                .finish()
                .into_iter()
                .map(move |body| Message::to_queue(&inbox, pack::properties(), body))
        });
        let stored = self.own.store_all(packs.chain(dead_letters).collect());
        let answered = self.foreign.confirm_each(results);
        self.link.patiently(stored).await?;
        // The dead letters are safe, and a client's queue that does not answer must not stop the router.
        tokio::time::timeout(QUEUE_SETTLES, answered).await.ok().transpose()?;
        Ok(())
    }
}
