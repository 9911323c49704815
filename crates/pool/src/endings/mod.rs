//! The results, dead letters and archive records of tasks that are over. Each costs the broker
//! work, so this part paces them: a domain with too many unconfirmed starts no task, and tasks that
//! end with no worker wait in the pool's queue of endings once their domain has had its share.

mod queue;

use std::collections::BTreeMap;

use bytes::Bytes;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    Confirm, Delivery, DomainName, MAX_BODY, Message,
    record::{InboundKind, ParkedResult, Status},
    status::Observation,
};

use self::queue::EndingQueue;
use crate::{
    Fetch, Output, Receipt, Source,
    batch::Sender,
    context::{Context, Event, Phase},
    keys::DomainKey,
    lifecycle::Ended,
    outbox::{Outbox, Results},
};

/// A domain with this many results and dead letters on their way starts no task.
const MAX_UNCONFIRMED: usize = 256;
/// How many messages from the queue of endings may be unconfirmed. Every other message waits
/// behind them in the broker, so they are few while the pool has tasks to run.
const WINDOW_BESIDE_TASKS: usize = 16;
const WINDOW_ALONE: usize = 128;
const ALONE_AFTER: Micros = 5 * SECOND;
/// A large message counts once more for each of these.
const BYTES_PER_MESSAGE: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Endings {
    queue: EndingQueue,
    /// The messages of each sender that the broker has yet to confirm, if there are any.
    unconfirmed: BTreeMap<Sender, usize>,
}

impl Endings {
    pub(crate) fn new(pool: &str) -> Self {
        Self { queue: EndingQueue::new(pool), unconfirmed: BTreeMap::new() }
    }

    /// Ends a task that has run.
    pub(crate) fn send(&mut self, ended: Ended, domain: DomainKey, cx: &mut Context) {
        cx.index.note_over(&ended.finished, &ended.format, cx.clock, cx.now);
        self.count_sent(Sender::Domain(domain), messages(&ended), cx);
        cx.outbox.end(&cx.settings, ended);
    }

    /// Ends a task that no worker has ended. That is at once if its domain has had few such lately.
    pub(crate) fn send_paced(&mut self, ended: Ended, cx: &mut Context) {
        cx.index.note_over(&ended.finished, &ended.format, cx.clock, cx.now);
        let (name, dead_letter) = (&ended.finished.task.domain, ended.dead_letter);
        let status = Status::parse(&ended.finished.status).unwrap_or(Status::Rejected);
        let domain = DomainName::new(name).ok();
        cx.observations.push(Observation::Finished { domain, status, dead_letter });
        if self.queue.allows(cx.now, name, messages(&ended)) {
            return cx.outbox.end(&cx.settings, ended);
        }
        if dead_letter {
            return self.put_off(InboundKind::Rejected(ended.finished), cx);
        }
        let is_archived = cx.settings.archive_of(name).iter().any(|feed| feed.payloads);
        let mut finished = ended.finished;
        if !is_archived && !finished.task.wants_return {
            finished.task.body = Bytes::new();
        }
        self.put_off(InboundKind::Discarded(finished), cx);
    }

    /// Offers results again that their queue refused.
    pub(crate) fn offer_again(&mut self, parked: ParkedResult, cx: &mut Context) {
        if self.queue.allows(cx.now, &parked.queue, 1) {
            return cx.outbox.offer_again(parked);
        }
        self.put_off(InboundKind::ParkedResult(parked), cx);
    }

    fn put_off(&mut self, record: InboundKind, cx: &mut Context) {
        // Wrapped in a record, an oversize task might be more than the broker takes.
        if record.encoded_len() > MAX_BODY {
            send_record(record, cx);
        } else {
            self.queue.put(record);
        }
    }

    pub(crate) fn read(&mut self, delivery: Option<Delivery>, cx: &mut Context) {
        self.queue.fetched(delivery.map(|Delivery { tag, message, .. }| {
            cx.last_active = cx.now;
            let records = cx.read_records(&message, "the pool's queue of endings");
            (Receipt { source: Source::Fetches, tag }, records)
        }));
    }

    /// Sends some of the endings that were put off. An owner that is leaving sends all that it has read.
    pub(crate) fn send_from_queue(&mut self, cx: &mut Context) {
        let window = match cx.phase {
            Phase::Running if cx.now < cx.last_forward + ALONE_AFTER => WINDOW_BESIDE_TASKS,
            Phase::Running => WINDOW_ALONE,
            _ => usize::MAX,
        };
        // Half a window at a time lets the broker write several messages at once.
        let has_room = self.unconfirmed(Sender::EndingQueue) <= window / 2;
        while has_room
            && self.unconfirmed(Sender::EndingQueue) < window
            && let Some(record) = self.queue.take()
        {
            self.count_sent(Sender::EndingQueue, send_record(record, cx), cx);
            cx.last_active = cx.now;
        }
        cx.after_commit.acks.extend(self.queue.take_receipt());
        if cx.is_running() && self.queue.begin_fetch() {
            cx.outputs.push(Output::Fetch(Fetch::Endings, self.queue.name.clone()));
        }
    }

    /// Adds the endings that were put off to the present batch.
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        let messages = self.queue.take_written();
        cx.after_commit.has_endings = !messages.is_empty();
        cx.outbox.store(messages);
    }

    /// The broker has confirmed a write to the queue of endings, or may have been given messages back.
    pub(crate) fn expect_more(&mut self) {
        self.queue.may_hold_more = true;
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.queue.is_fetching()
    }

    /// How many endings this owner has put off, and how many of them it has sent since.
    pub(crate) fn put_off_and_sent(&self) -> (u64, u64) {
        (self.queue.put, self.queue.taken)
    }

    pub(crate) fn unconfirmed(&self, sender: Sender) -> usize {
        self.unconfirmed.get(&sender).copied().unwrap_or(0)
    }

    pub(crate) fn has_too_many_unconfirmed(&self, domain: DomainKey) -> bool {
        self.unconfirmed(Sender::Domain(domain)) >= MAX_UNCONFIRMED
    }

    fn count_sent(&mut self, sender: Sender, messages: usize, cx: &mut Context) {
        if messages > 0 {
            cx.after_commit.note_sent(sender, messages);
            self.set_unconfirmed(sender, self.unconfirmed(sender) + messages, cx);
        }
    }

    pub(crate) fn count_confirmed(&mut self, sender: Sender, messages: usize, cx: &mut Context) {
        self.set_unconfirmed(sender, self.unconfirmed(sender) - messages, cx);
    }

    fn set_unconfirmed(&mut self, sender: Sender, count: usize, cx: &mut Context) {
        let before = match count {
            0 => self.unconfirmed.remove(&sender),
            _ => self.unconfirmed.insert(sender, count),
        };
        if let Sender::Domain(domain) = sender
            && before.unwrap_or(0).max(count) >= MAX_UNCONFIRMED
        {
            cx.emit(Event::DomainChanged(domain));
        }
    }
}

/// Observes what clients' queues did with results. Returns the messages that bring the refused ones
/// back later, since one client's full or leaderless queue must hold up nobody else.
pub(crate) fn park_refused(
    sent: Vec<Results>,
    confirms: &[Confirm],
    cx: &mut Context,
) -> Vec<Message> {
    let mut parked = Outbox::default();
    for (results, confirm) in sent.into_iter().zip(confirms) {
        if *confirm == Confirm::Refused && parked.park(&cx.settings, &results, cx.clock.utc(cx.now))
        {
            continue;
        }
        let (to, count) = (results.message.routing_key, results.tasks);
        match (confirm, cx.observations.last_mut()) {
            (Confirm::Stored, Some(Observation::ResultsSent { queue, tasks, messages }))
                if *queue == to =>
            {
                (*tasks, *messages) = (*tasks + count, *messages + 1);
            }
            (Confirm::Stored, _) => {
                cx.observations.push(Observation::ResultsSent {
                    queue: to,
                    tasks: count,
                    messages: 1,
                });
            }
            _ => cx.observations.push(Observation::ResultsDropped { queue: to, tasks: count }),
        }
    }
    parked.take_stored(&cx.pool)
}

/// Returns how many messages that takes.
fn send_record(record: InboundKind, cx: &mut Context) -> usize {
    let ended = match record {
        InboundKind::Rejected(finished) => Ended::unrun(finished, true),
        InboundKind::Discarded(finished) => Ended::unrun(finished, false),
        InboundKind::ParkedResult(parked) => {
            cx.outbox.offer_again(parked);
            return 1;
        }
        _ => return 0,
    };
    let messages = messages(&ended);
    cx.outbox.end(&cx.settings, ended);
    messages
}

/// What ending the task costs the broker. Packed results and records for the archive share messages.
fn messages(ended: &Ended) -> usize {
    let task = &ended.finished.task;
    let dead_letter = if ended.dead_letter { 1 + task.body.len() / BYTES_PER_MESSAGE } else { 0 };
    dead_letter + usize::from(!task.reply_to.is_empty() && !task.packed_result)
}

#[cfg(test)]
mod tests {
    use tds_config::PoolSettings;
    use tds_wire::record::Task;

    use super::*;
    use crate::lifecycle::Ending;

    fn ended(status: Status, domain: &str) -> Ended {
        let task = Task { domain: domain.into(), ..Task::default() };
        Ending::new(status, "a reason", true).close(task, "pool", 1)
    }

    #[test]
    fn a_domain_whose_dead_letters_pile_up_is_held_until_the_broker_confirms_some() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let mut endings = Endings::new("pool");
        (0..MAX_UNCONFIRMED).for_each(|_| endings.send(ended(Status::Failed, "acme"), 3, cx));
        assert!(endings.has_too_many_unconfirmed(3) && !endings.has_too_many_unconfirmed(4));
        assert_eq!(std::mem::take(&mut cx.events), [Event::DomainChanged(3)]);

        endings.count_confirmed(Sender::Domain(3), 1, cx);
        assert!(!endings.has_too_many_unconfirmed(3));
        assert_eq!(cx.events, [Event::DomainChanged(3)]);
    }

    #[test]
    fn a_flood_of_rejections_goes_to_the_queue_of_endings_and_comes_out_a_window_at_a_time() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let mut endings = Endings::new("pool");
        (0..500).for_each(|_| endings.send_paced(ended(Status::Rejected, "flood"), cx));
        endings.flush(cx);
        let mut stored = cx.outbox.take_stored("pool");
        let pack = stored.pop().unwrap();
        assert_eq!((stored.len(), pack.routing_key.as_str()), (100, "tds.endings.pool"));

        endings.read(Some(Delivery { tag: 1, redelivered: false, message: pack }), cx);
        (0..3).for_each(|_| endings.send_from_queue(cx));
        assert_eq!(cx.outbox.take_stored("pool").len(), WINDOW_ALONE);
        assert!(cx.after_commit.acks.is_empty());
    }
}
