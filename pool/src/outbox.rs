//! The messages that one batch has to store before its deliveries are acknowledged.

use std::collections::BTreeMap;

use bytes::Bytes;
use tds_config::ArchiveFeed;
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    MAX_BODY, Message,
    pack::{self, Pack, Packs},
    record::{Finished, Inbound, InboundKind, Task, TaskResult},
    topology::{self, DELAY_TIERS_MS},
};

pub(crate) const SHORTEST_TIER: Micros = DELAY_TIERS_MS[0] * MILLISECOND;

/// A message for a client's queue, which may well refuse it.
#[derive(Debug)]
pub(crate) struct Results {
    pub(crate) message: Message,
    pub(crate) tasks: u64,
    /// When the queue first refused it.
    pub(crate) refused_since: Option<Micros>,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    stored: Vec<Message>,
    /// By tier.
    delays: BTreeMap<u64, Packs>,
    /// These two by queue.
    archives: BTreeMap<String, Packs>,
    open_results: BTreeMap<String, Pack>,
    results: Vec<Results>,
}

impl Outbox {
    pub(crate) fn store(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.stored.extend(messages);
    }

    /// Sends a record to the pool's inbox by the longest tier that takes at most `wait`.
    pub(crate) fn delay(&mut self, record: InboundKind, wait: Micros) {
        let fitting = DELAY_TIERS_MS.into_iter().rfind(|tier| tier * MILLISECOND <= wait);
        let tier = fitting.unwrap_or(DELAY_TIERS_MS[0]);
        self.delays.entry(tier).or_default().push(&Inbound::from(record));
    }

    pub(crate) fn archive(&mut self, feed: &ArchiveFeed, finished: &Finished) {
        let keep = |bytes: &Bytes, fits: bool| {
            if feed.payloads && fits { bytes.clone() } else { Bytes::new() }
        };
        let (input, output) = (&finished.task.body, &finished.output);
        let record = Finished {
            task: Task { body: keep(input, input.len() <= MAX_BODY), ..finished.task.clone() },
            output: keep(output, input.len() + output.len() <= MAX_BODY),
            payloads: feed.payloads,
            pool: finished.pool.clone(),
            status: finished.status.clone(),
            error: finished.error.clone(),
            closed_us: finished.closed_us,
            routing_key: finished.routing_key.clone(),
            is_partial: finished.is_partial,
        };
        self.archives.entry(feed.queue.clone()).or_default().push(&record);
    }

    pub(crate) fn result(&mut self, queue: String, packed: bool, result: TaskResult) {
        if !packed {
            return self.results.push(Results {
                message: result.into_plain(queue),
                tasks: 1,
                refused_since: None,
            });
        }
        let Some(open) = self.open_results.get_mut(&queue) else {
            return self.open_results.entry(queue).or_default().push(&result);
        };
        if !open.has_room_for(prost::Message::encoded_len(&result)) {
            self.results.push(packed_results(queue, open));
        }
        open.push(&result);
    }

    /// Offers results again that their queue refused.
    pub(crate) fn result_again(
        &mut self,
        queue: &str,
        packed: bool,
        results: Vec<TaskResult>,
        since: Micros,
    ) {
        let mut again = Self::default();
        results.into_iter().for_each(|result| again.result(queue.to_owned(), packed, result));
        let refused_since = Some(since);
        self.results.extend(
            again.take_results().into_iter().map(|results| Results { refused_since, ..results }),
        );
    }

    pub(crate) fn take_results(&mut self) -> Vec<Results> {
        for (queue, mut open) in std::mem::take(&mut self.open_results) {
            self.results.push(packed_results(queue, &mut open));
        }
        std::mem::take(&mut self.results)
    }

    /// Everything for tds's own queues.
    pub(crate) fn take_stored(&mut self, pool: &str) -> Vec<Message> {
        for (tier, packs) in std::mem::take(&mut self.delays) {
            let (tier, inbox) = (topology::delay_tier(tier).name, topology::inbox(pool).name);
            let to_tier = |body| Message::new(&tier, &inbox, pack::properties(), body);
            self.stored.extend(packs.finish().into_iter().map(to_tier));
        }
        for (queue, packs) in std::mem::take(&mut self.archives) {
            let to_feed = |body| Message::to_queue(&queue, pack::properties(), body);
            self.stored.extend(packs.finish().into_iter().map(to_feed));
        }
        std::mem::take(&mut self.stored)
    }
}

fn packed_results(queue: String, pack: &mut Pack) -> Results {
    let tasks = pack.len() as u64;
    Results {
        message: Message::to_queue(queue, pack::properties(), pack.finish()),
        tasks,
        refused_since: None,
    }
}
