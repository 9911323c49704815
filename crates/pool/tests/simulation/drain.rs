//! `tds pool drain`, after which the client submits again all that was moved.

use tds_config::PoolSettings;
use tds_pool::{Drain, Drained, Leftovers};
use tds_wire::{
    Message,
    topology::{self, DELAY_TIERS_MS},
};

use crate::{
    broker::{Broker, POOL},
    dispatcher::replay,
    log::Log,
};

type Reader = fn(&mut Drain, &Message) -> Leftovers;

/// The pool must have no owner.
pub(crate) fn drain(broker: &mut Broker, settings: &PoolSettings, lanes: usize, log: &mut Log) {
    let mut drain = Drain::new(replay(broker), settings, broker.now);
    for queue in drain.groups().iter().flat_map(|group| topology::worker_queues(POOL, group)) {
        for delivery in broker.take_all(&queue.name) {
            drain.read_forward(&delivery.message);
            broker.give_back(delivery.tag);
        }
    }
    let mut queues: Vec<(topology::Queue, Reader)> = Vec::new();
    queues.extend((0..lanes).map(|number| (topology::lane(POOL, number), Drain::read_lane as _)));
    let packs = DELAY_TIERS_MS
        .map(topology::delay_tier)
        .into_iter()
        .chain([topology::endings(POOL), topology::inbox(POOL)]);
    queues.extend(packs.map(|queue| (queue, Drain::read_inbox as _)));
    queues.extend(drain.intakes().map(|queue| (queue, Drain::read_intake as _)));
    queues.push((topology::outcomes(POOL), |drain, message| {
        drain.read_outcomes(message);
        Leftovers::default()
    }));

    let mut records = drain.take_journal().records;
    for (queue, read) in queues {
        for delivery in broker.take_all(&queue.name) {
            records.extend(read(&mut drain, &broker.ack(delivery.tag)).records);
        }
    }
    records.sort_by_key(|(place, _)| *place);
    for (_, record) in records {
        let messages = match drain.settle(record) {
            Drained::Move { message, .. } => vec![*message],
            Drained::End { stored, results } => [stored, results].concat(),
        };
        for message in messages {
            log.published(broker.now, &message);
            broker.publish(message);
        }
    }
    drain.seal().into_iter().for_each(|entry| broker.publish(entry));
}
