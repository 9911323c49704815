//! The inbox of `_unrouted`: endings that are left for the router to finish.
//!
//! Ending a task takes several messages, and one small pack can hold thousands of tasks. So the
//! router stores what it refuses as it came, many messages to a pack, and ends the tasks later.

use std::sync::Arc;

use bytes::Bytes;
use rand::Rng;
use tds_config::{ArchiveFeed, PoolSettings};
use tds_scheduler::Micros;
use tds_wire::{
    MAX_BODY, Message, Name, Properties,
    pack::{self, Pack},
    record::{Finished, ParkedResult},
    topology,
};

use crate::{
    admission::{Admission, Origin},
    pack_writer::PackWriter,
};

/// A pack is acknowledged as a whole, so a crash repeats the results of up to this many tasks.
const TASKS_PER_PACK: usize = 1024;

/// The name of a feed that is no queue. It stands for the feeds that the dispatchers know.
pub(crate) const ARCHIVE_LATER: &str = "";

/// A record in the inbox of `_unrouted`. The delay tiers write `Inbound` records there, so the kinds
/// that both have share their tags.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Unrouted {
    #[prost(oneof = "UnroutedKind", tags = "3, 6, 100, 101")]
    pub kind: Option<UnroutedKind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum UnroutedKind {
    #[prost(message, boxed, tag = "3")]
    Rejected(Box<Finished>),
    #[prost(message, tag = "6")]
    ParkedResult(ParkedResult),
    #[prost(message, tag = "100")]
    Refused(Refused),
    /// A task that a drain has ended, and that lacks only its records for the archive.
    #[prost(message, boxed, tag = "101")]
    Unarchived(Box<Finished>),
}

/// A client's message that has no pool to go to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Refused {
    #[prost(string, tag = "1")]
    exchange: String,
    #[prost(string, tag = "2")]
    routing_key: String,
    #[prost(bytes = "bytes", tag = "3")]
    properties: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    body: Bytes,
    #[prost(string, tag = "5")]
    reason: String,
    #[prost(uint64, tag = "6")]
    at_us: u64,
}

impl Refused {
    /// `None` if the message is too large for a pack, or has properties that cannot be stored.
    pub fn new(message: &Message, reason: &str, now: Micros) -> Option<Self> {
        (message.body.len() <= pack::TARGET_BYTES).then_some(Self {
            exchange: message.exchange.clone(),
            routing_key: message.routing_key.clone(),
            properties: message.properties.encode().ok()?,
            body: message.body.clone(),
            reason: reason.to_owned(),
            at_us: now,
        })
    }

    /// One for each of its tasks.
    pub fn into_rejections(self, settings: &PoolSettings, random: &mut impl Rng) -> Vec<Finished> {
        let properties = Properties::decode(&self.properties).unwrap_or_default();
        let message = Message::new(self.exchange, self.routing_key, properties, self.body);
        reject_unrouted(&message, &self.reason, settings, self.at_us, random)
    }
}

/// A rejection for each task of a message that has no pool to go to.
pub fn reject_unrouted(
    message: &Message,
    reason: &str,
    settings: &PoolSettings,
    now: Micros,
    random: &mut impl Rng,
) -> Vec<Finished> {
    let (pool, origin) = (&Name::unrouted_pool(), Origin::Exchange);
    Admission { pool, settings, origin, now, random }.reject_each(message, reason)
}

/// For a drain that does not know the configuration: the router is to archive the tasks that it ends.
pub fn leave_archiving_to_router(settings: &mut PoolSettings) {
    let feed = ArchiveFeed { queue: ARCHIVE_LATER.into(), payloads: true };
    Arc::make_mut(&mut settings.each_domain).archive = vec![feed];
}

pub(crate) fn archive_later(finished: &Finished) -> Message {
    let mut finished = Box::new(finished.clone());
    // What no record for the archive has room for.
    if finished.task.body.len() + finished.output.len() > MAX_BODY {
        finished.output.clear();
    }
    if finished.task.body.len() > MAX_BODY {
        finished.task.body.clear();
    }
    let body = Pack::single(&Unrouted { kind: Some(UnroutedKind::Unarchived(finished)) });
    Message::to_queue(topology::unrouted_inbox().name, pack::properties(), body)
}

/// About how many tasks a client's message holds, found without unpacking them.
pub fn tasks_in(message: &Message) -> usize {
    let most = if pack::is_pack(&message.properties) { pack::MAX_RECORDS } else { 1 };
    pack::count(&message.body).clamp(1, most)
}

/// Packs of [`Unrouted`] records, none of which takes long to end.
#[derive(Debug, Default)]
pub struct UnroutedPacks(PackWriter);

impl UnroutedPacks {
    /// Adds a record that stands for this many tasks, and returns its size.
    pub fn push(&mut self, kind: UnroutedKind, tasks: usize) -> usize {
        let record = Unrouted { kind: Some(kind) };
        self.0.push(&record, tasks, TASKS_PER_PACK);
        pack::size_of(&record)
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        self.0.take_bodies()
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};
    use tds_wire::record::{Inbound, InboundKind};

    use super::*;

    fn pack_of_empty_tasks(count: usize) -> Message {
        let body = [vec![pack::VERSION], vec![0; count]].concat();
        Message::new("tds.tasks", "acme.typo.default", pack::properties(), body)
    }

    #[test]
    fn a_stored_pack_stands_for_a_bounded_number_of_tasks_and_loses_none() {
        let mut packs = UnroutedPacks::default();
        for message in [600, 400, 600, 4096, 1].map(pack_of_empty_tasks) {
            let refused = Refused::new(&message, "no such pool", 7).unwrap();
            packs.push(UnroutedKind::Refused(refused), tasks_in(&message));
        }
        let (settings, mut random) = (PoolSettings::default(), StdRng::seed_from_u64(1));
        let mut rejections_in = |record: Unrouted| match record.kind {
            Some(UnroutedKind::Refused(it)) => it.into_rejections(&settings, &mut random).len(),
            _ => 0,
        };
        let records = packs.finish().into_iter().map(|body| pack::unpack(&body).unwrap());
        let tasks = records.map(|it| it.into_iter().map(&mut rejections_in).sum::<usize>());
        assert_eq!(Vec::from_iter(tasks), [1000, 600, 4096, 1]);
    }

    #[test]
    fn a_result_that_comes_back_from_a_delay_tier_can_be_read() {
        let parked = ParkedResult { queue: "tds.results.web".into(), ..ParkedResult::default() };
        let body = Pack::single(&Inbound::from(InboundKind::ParkedResult(parked.clone())));
        let read = pack::unpack::<Unrouted>(&body).unwrap().remove(0);
        assert_eq!(read.kind, Some(UnroutedKind::ParkedResult(parked)));
    }
}
