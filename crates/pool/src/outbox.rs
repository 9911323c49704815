//! The messages that one batch has to store before its deliveries are acknowledged.

use std::{
    collections::BTreeMap,
    mem::{replace, take},
};

use tds_config::{ArchiveFeed, PoolSettings};
use tds_scheduler::{MILLISECOND, Micros, SECOND, micros};
use tds_wire::{
    DomainName, MAX_BODY, Message,
    pack::{self, Pack, Packs},
    record::{Finished, Inbound, InboundKind, ParkedResult, TaskResult},
    topology::{self, DELAY_TIERS_MS},
};

use crate::{lifecycle::Ended, unrouted};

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
    /// Delayed records are kept by tier.
    delays: BTreeMap<u64, Packs>,
    /// Feeds that get the same records share their packs.
    archives: BTreeMap<Vec<ArchiveFeed>, Packs>,
    /// Packed results are kept by queue.
    open_results: BTreeMap<String, Pack>,
    results: Vec<Results>,
}

impl Outbox {
    pub(crate) fn store(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.stored.extend(messages);
    }

    /// Adds the task's records for the archive, its result and, if it has one, its dead letter.
    pub(crate) fn end(&mut self, settings: &PoolSettings, ended: Ended) {
        let Ended { mut finished, format, dead_letter } = ended;
        self.store(dead_letter.then(|| finished.to_dead_letter(settings.retention)));
        self.archive_all(settings, &mut finished);
        let packed = finished.task.packed_result;
        if let Some((queue, result)) = finished.into_result() {
            self.result(queue, packed, result.with_format(format));
        }
    }

    /// It leaves `finished` as it was.
    pub(crate) fn archive_all(&mut self, settings: &PoolSettings, finished: &mut Finished) {
        let feeds = settings.archive_of(&finished.task.domain);
        if feeds.is_empty() || DomainName::new(&finished.task.domain).is_err() {
            return;
        }
        for alike in feeds.chunk_by(|one, next| one.payloads == next.payloads) {
            if alike[0].queue == unrouted::ARCHIVE_LATER {
                self.store([unrouted::archive_later(finished)]);
            } else {
                self.archive(alike, finished);
            }
        }
    }

    /// Sends results that their queue refused round the delay tiers, to be offered again. Returns
    /// false, and drops them, if it has been refusing them for as long as `retention`.
    pub(crate) fn park(&mut self, settings: &PoolSettings, refused: &Results, now: Micros) -> bool {
        let since_us = refused.refused_since.unwrap_or(now);
        let refused_for = now.saturating_sub(since_us);
        let is_kept = refused_for < micros(settings.retention);
        if is_kept {
            self.delay(parked(&refused.message, since_us), (refused_for / 4).max(SECOND));
        }
        is_kept
    }

    /// Sends a record to the pool's inbox by the longest tier that takes at most `wait`.
    pub(crate) fn delay(&mut self, record: InboundKind, wait: Micros) {
        self.delays.entry(tier_for(wait) / MILLISECOND).or_default().push(&Inbound::from(record));
    }

    /// What the record does without is taken out for a moment, because a copy would cost more than
    /// the encoding.
    fn archive(&mut self, feeds: &[ArchiveFeed], finished: &mut Finished) {
        let (input, output) = (take(&mut finished.task.body), take(&mut finished.output));
        let reply_to = take(&mut finished.task.reply_to);
        let times = (take(&mut finished.task.due_us), take(&mut finished.task.order));
        let had_payloads = replace(&mut finished.payloads, feeds[0].payloads);
        if finished.payloads && input.len() <= MAX_BODY {
            finished.task.body = input.clone();
        }
        if finished.payloads && input.len() + output.len() <= MAX_BODY {
            finished.output = output.clone();
        }
        match self.archives.get_mut(feeds) {
            Some(packs) => packs.push(finished),
            None => self.archives.entry(feeds.to_vec()).or_default().push(finished),
        }
        (finished.task.body, finished.output, finished.payloads) = (input, output, had_payloads);
        (finished.task.reply_to, (finished.task.due_us, finished.task.order)) = (reply_to, times);
    }

    fn result(&mut self, queue: String, packed: bool, result: TaskResult) {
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
    pub(crate) fn offer_again(&mut self, parked: ParkedResult) {
        let (mut again, refused_since) = (Self::default(), Some(parked.since_us));
        parked
            .results
            .into_iter()
            .for_each(|it| again.result(parked.queue.clone(), parked.packed, it));
        self.results.extend(
            again.take_results().into_iter().map(|results| Results { refused_since, ..results }),
        );
    }

    pub(crate) fn take_results(&mut self) -> Vec<Results> {
        for (queue, mut open) in take(&mut self.open_results) {
            self.results.push(packed_results(queue, &mut open));
        }
        take(&mut self.results)
    }

    /// Everything for tds's own queues.
    pub(crate) fn take_stored(&mut self, pool: &str) -> Vec<Message> {
        for (tier, packs) in take(&mut self.delays) {
            let (tier, inbox) = (topology::delay_tier(tier).name, topology::inbox(pool).name);
            let to_tier = |body| Message::new(&tier, &inbox, pack::properties(), body);
            self.stored.extend(packs.finish().into_iter().map(to_tier));
        }
        for (feeds, packs) in take(&mut self.archives) {
            for body in packs.finish() {
                let to = |feed: &ArchiveFeed| {
                    Message::to_queue(&feed.queue, pack::properties(), body.clone())
                };
                self.stored.extend(feeds.iter().map(to));
            }
        }
        take(&mut self.stored)
    }
}

/// How long the longest tier takes that does not overshoot `wait`, or else the shortest.
pub(crate) fn tier_for(wait: Micros) -> Micros {
    let fitting = DELAY_TIERS_MS.into_iter().rfind(|tier| tier * MILLISECOND <= wait);
    fitting.unwrap_or(DELAY_TIERS_MS[0]) * MILLISECOND
}

fn packed_results(queue: String, pack: &mut Pack) -> Results {
    let tasks = pack.len() as u64;
    Results {
        message: Message::to_queue(queue, pack::properties(), pack.finish()),
        tasks,
        refused_since: None,
    }
}

/// The record from which a message of results can be made again.
pub(crate) fn parked(message: &Message, since_us: Micros) -> InboundKind {
    InboundKind::ParkedResult(ParkedResult {
        queue: message.routing_key.clone(),
        results: TaskResult::read(message).unwrap_or_default(),
        packed: pack::is_pack(&message.properties),
        since_us,
    })
}
