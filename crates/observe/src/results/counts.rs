//! Results sent, by every dispatcher, against results waiting.

use std::{borrow::Cow, collections::BTreeMap, mem, time::Duration};

use tds_wire::topology;

use super::RETRY_UNREADABLE;
use crate::{
    busiest::BusiestNames,
    report::{ClientReport, ProcessAnswer, ResultsSent},
};

/// A queue that no dispatcher mentions any more is kept for this long, and then until it is empty.
/// So is the total of a dispatcher that stopped answering, in case it comes back.
const REMEMBERED: Duration = Duration::from_secs(3600);

/// Times are counted from any fixed moment.
#[derive(Default)]
pub(crate) struct ResultCounts {
    by_queue: BTreeMap<String, QueueCounts>,
    clients: BusiestNames<Totals>,
}

#[derive(Default)]
struct QueueCounts {
    /// The last total of each dispatcher, and when it gave it.
    senders: BTreeMap<String, (ResultsSent, Duration)>,
    /// These were sent, and are not yet known to have left the queue.
    outstanding: ResultsSent,
    /// The messages in the queue at the last look that no dispatcher says it has sent.
    surplus: u64,
    unreadable_until: Duration,
}

#[derive(Default)]
struct Totals {
    waiting: u64,
    consumed: u64,
}

impl ResultCounts {
    pub(crate) fn note_sent(&mut self, answers: &[ProcessAnswer], now: Duration) {
        for answer in answers {
            for (queue, &total) in &answer.results_sent {
                let of_queue = self.by_queue.entry(queue.clone()).or_default();
                of_queue.note_sent(&answer.process.dispatcher, total, now);
            }
        }
        self.by_queue.retain(|_, of_queue| {
            of_queue.senders.retain(|_, (_, at)| now < *at + REMEMBERED);
            !of_queue.senders.is_empty() || of_queue.outstanding.messages > 0
        });
    }

    pub(crate) fn queues_to_look_at(&self, now: Duration) -> Vec<String> {
        let readable =
            self.by_queue.iter().filter(|(_, of_queue)| of_queue.unreadable_until <= now);
        let named = readable.filter(|(queue, _)| topology::result_client(queue).is_some());
        named.map(|(queue, _)| queue.clone()).collect()
    }

    /// Whether some queue holds more than is known to have been sent to it.
    pub(crate) fn has_surplus(&self) -> bool {
        self.by_queue.values().any(|of_queue| of_queue.surplus > 0)
    }

    /// Call it if the surplus is still there after a later [`Self::note_sent`]. Then no running
    /// dispatcher sent those results: they are from before a restart.
    pub(crate) fn inherit_surplus(&mut self) {
        for of_queue in self.by_queue.values_mut() {
            let surplus = mem::take(&mut of_queue.surplus);
            of_queue.outstanding.tasks += surplus;
            of_queue.outstanding.messages += surplus;
        }
    }

    /// Takes depths that were read after the last [`Self::note_sent`]. A result that was sent in
    /// between then counts as taken later, never too soon.
    pub(crate) fn count_taken(
        &mut self,
        depths: &BTreeMap<String, Option<u32>>,
        now: Duration,
    ) -> Vec<ClientReport> {
        self.clients.values_mut().for_each(|totals| totals.waiting = 0);
        for (queue, of_queue) in &mut self.by_queue {
            let depth = depths.get(queue);
            if depth == Some(&None) {
                of_queue.unreadable_until = now + RETRY_UNREADABLE;
            }
            let taken = of_queue.take_down_to(depth.copied().flatten().unwrap_or(0).into());
            let waiting = of_queue.outstanding.tasks + of_queue.surplus;
            let totals = match topology::result_client(queue) {
                Some(client) => self.clients.entry(&client, taken + waiting, now),
                None => self.clients.other(),
            };
            totals.waiting += waiting;
            totals.consumed += taken;
        }
        let report = |(client, totals): (Cow<'_, str>, &Totals)| ClientReport {
            client: client.into(),
            waiting: totals.waiting,
            consumed: totals.consumed,
        };
        self.clients.series().into_iter().map(report).collect()
    }
}

impl QueueCounts {
    fn note_sent(&mut self, dispatcher: &str, total: ResultsSent, now: Duration) {
        let known = self.senders.insert(dispatcher.into(), (total, now)).map(|(known, _)| known);
        // A total that fell has started again from nothing.
        let known = known.filter(|known| known.tasks <= total.tasks).unwrap_or_default();
        let messages = total.messages.saturating_sub(known.messages);
        self.outstanding.tasks += total.tasks - known.tasks;
        self.outstanding.messages += messages;
        self.surplus = self.surplus.saturating_sub(messages);
    }

    /// How many results have been taken. The broker counts messages, so the packs that are left
    /// count at their mean size.
    fn take_down_to(&mut self, depth: u64) -> u64 {
        let ResultsSent { tasks, messages } = self.outstanding;
        let left = depth.min(messages);
        let tasks_left = (tasks as f64 * left as f64 / messages.max(1) as f64).round() as u64;
        self.outstanding = ResultsSent { tasks: tasks_left, messages: left };
        self.surplus = depth - left;
        tasks.saturating_sub(tasks_left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::ProcessReport;

    const QUEUE: &str = "tds.results.web";
    const NOW: Duration = Duration::ZERO;

    fn answer(dispatcher: &str, tasks: u64, messages: u64) -> ProcessAnswer {
        ProcessAnswer {
            process: ProcessReport { dispatcher: dispatcher.into(), ..ProcessReport::default() },
            results_sent: [(QUEUE.into(), ResultsSent { tasks, messages })].into(),
        }
    }

    /// The client's results: waiting, and consumed.
    fn look(
        counts: &mut ResultCounts,
        answers: &[ProcessAnswer],
        depth: Option<u32>,
    ) -> (u64, u64) {
        counts.note_sent(answers, NOW);
        let clients = counts.count_taken(&[(QUEUE.into(), depth)].into(), NOW);
        (clients[0].waiting, clients[0].consumed)
    }

    #[test]
    fn results_of_several_dispatchers_count_once_even_if_one_misses_a_round() {
        let mut counts = ResultCounts::default();
        assert_eq!(
            look(&mut counts, &[answer("a", 60, 60), answer("b", 40, 40)], Some(70)),
            (70, 30)
        );
        assert_eq!(look(&mut counts, &[answer("a", 70, 70)], Some(20)), (20, 90));
        assert_eq!(
            look(&mut counts, &[answer("a", 70, 70), answer("b", 45, 45)], Some(0)),
            (0, 115)
        );
    }

    #[test]
    fn packs_count_as_their_tasks() {
        assert_eq!(
            look(&mut ResultCounts::default(), &[answer("a", 1000, 10)], Some(4)),
            (400, 600)
        );
    }

    #[test]
    fn a_result_sent_between_two_looks_never_lowers_the_counter() {
        let mut counts = ResultCounts::default();
        assert_eq!(look(&mut counts, &[answer("a", 10, 10)], Some(0)), (0, 10));
        assert_eq!(look(&mut counts, &[answer("a", 10, 10)], Some(5)), (5, 10));
        assert_eq!(look(&mut counts, &[answer("a", 15, 15)], Some(0)), (0, 15));
    }

    #[test]
    fn results_from_before_a_restart_count_when_they_are_taken() {
        let mut counts = ResultCounts::default();
        assert_eq!(look(&mut counts, &[answer("a", 1, 1)], Some(101)), (101, 0));
        assert!(counts.has_surplus());
        counts.inherit_surplus();
        assert_eq!(look(&mut counts, &[answer("a", 1, 1)], Some(1)), (1, 100));
    }

    #[test]
    fn a_queue_that_cannot_be_read_is_left_alone_for_a_while() {
        let mut counts = ResultCounts::default();
        assert_eq!(look(&mut counts, &[answer("a", 5, 5)], None), (0, 5));
        assert!(counts.queues_to_look_at(NOW).is_empty());
        assert_eq!(counts.queues_to_look_at(RETRY_UNREADABLE), [QUEUE]);
    }
}
