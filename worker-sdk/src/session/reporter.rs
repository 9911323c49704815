//! Sending outcomes, in packs of whatever is waiting.

use std::time::Duration;

use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use tds_amqp as amqp;
use tds_amqp::{Backoff, Distance, Publisher};
use tds_wire::{
    Confirm, Message, Properties,
    pack::{self, Packs, compressed},
    record::OutcomeKind,
    topology,
};
use tokio::time::Instant;

use super::{Session, deliveries::Delivered};
use crate::{lock, prefetch::Confirmed, task_table::Report};

/// The most unconfirmed sends for one pool, with a broker that is near. While it is full, outcomes
/// pile up and are packed.
const WINDOW: usize = 3;

/// Runs until the session has ended its last attempt and the broker has every outcome.
pub(crate) async fn run(session: &Session) -> amqp::Result<()> {
    let publisher = session.publishing.publisher().await?;
    let mut unconfirmed = vec![0; session.setup.pools.len()];
    let mut sends = FuturesUnordered::new();
    let mut distance = Distance::default();
    loop {
        let is_last_round = session.attempts_ended.is_cancelled();
        for (pool, unconfirmed) in unconfirmed.iter_mut().enumerate() {
            if *unconfirmed < WINDOW + distance.messages_in_transit()
                && let reports = session.table().take_reports(pool)
                && !reports.is_empty()
            {
                *unconfirmed += 1;
                sends.push(send(session, &publisher, pool, reports));
            }
        }
        if is_last_round && sends.is_empty() {
            return Ok(());
        }
        tokio::select! {
            Some(sent) = sends.next() => {
                let (pool, took) = sent?;
                unconfirmed[pool] -= 1;
                took.into_iter().for_each(|took| distance.note_confirm(took));
            }
            () = session.reports_due.notified() => {}
            () = session.attempts_ended.cancelled(), if !is_last_round => {}
        }
    }
}

/// Gives the pool back, and how long the confirm took if there was anything to send.
async fn send(
    session: &Session,
    publisher: &Publisher,
    pool: usize,
    reports: Vec<Report<Delivered>>,
) -> amqp::Result<(usize, Option<Duration>)> {
    let mut packs = Packs::default();
    let mut settled = Vec::with_capacity(reports.len());
    for Report { outcome, settles } in reports {
        let unstarted = outcome.as_ref().is_some_and(|sent| sent.kind() == OutcomeKind::Unstarted);
        outcome.iter().for_each(|outcome| packs.push(outcome));
        settled.extend(settles.map(|pack| (pack, unstarted)));
    }
    let queue = topology::outcomes(&session.setup.pools[pool].pool).name;
    let properties = Properties { app_id: Some(session.setup.id.clone()), ..pack::properties() };
    let to_message = |body| Message::to_queue(&queue, properties.clone(), body);
    let mut messages: Vec<_> = packs.finish().into_iter().map(to_message).collect();
    if settled.last().is_some_and(|(pack, _)| pack.allows_compression(Instant::now())) {
        messages.iter_mut().for_each(compressed::compress);
    }
    let sent = Instant::now();
    let stored = try_join_all(messages.into_iter().map(|it| store(publisher, it))).await?;
    let took = sent.elapsed();
    let mut confirmed = Confirmed { took, packs: 0, handed_back: false };
    for (pack, unstarted) in settled {
        confirmed.packs += usize::from(pack.settle_one(unstarted, session));
        confirmed.handed_back |= unstarted;
    }
    lock(&session.prefetches[pool]).note(confirmed, Instant::now());
    Ok((pool, (!stored.is_empty()).then_some(took)))
}

/// Has no deadline: giving up during an alarm would throw away finished work, and the heartbeats of
/// the connection already notice a dead broker.
async fn store(publisher: &Publisher, message: Message) -> amqp::Result<()> {
    let mut backoff = Backoff::default();
    while publisher.publish(message.clone()).await? != Confirm::Stored {
        tracing::warn!(queue = message.routing_key, "the broker did not take outcomes; retrying");
        backoff.pause().await;
    }
    Ok(())
}
