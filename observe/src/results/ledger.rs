//! Results sent, by every dispatcher, against results waiting.

use std::{collections::BTreeMap, mem, time::Duration};

use tds_wire::topology;

use super::{RETRY_UNREADABLE, Sent};
use crate::{meter::Roster, overview::ProcessAnswer, report::ClientReport};

/// A queue that no dispatcher mentions any more is kept for this long, and then until it is empty.
/// So is the total of a dispatcher that stopped answering, in case it comes back.
const REMEMBERED: Duration = Duration::from_secs(3600);

/// Times are counted from any fixed moment.
#[derive(Default)]
pub(crate) struct Ledger {
    accounts: BTreeMap<String, Account>,
    clients: Roster<Totals>,
}

#[derive(Default)]
struct Account {
    /// The last total of each dispatcher, and when it gave it.
    senders: BTreeMap<String, (Sent, Duration)>,
    /// Sent, and not yet known to have left the queue.
    outstanding: Sent,
    /// Messages in the queue at the last look that no dispatcher has owned up to.
    surplus: u64,
    unreadable_until: Duration,
}

#[derive(Default)]
struct Totals {
    waiting: u64,
    consumed: u64,
}

impl Ledger {
    pub(crate) fn note_sent(&mut self, answers: &[ProcessAnswer], now: Duration) {
        for answer in answers {
            for (queue, &total) in &answer.results_sent {
                let account = self.accounts.entry(queue.clone()).or_default();
                account.note_sent(&answer.process.dispatcher, total, now);
            }
        }
        self.accounts.retain(|_, account| {
            account.senders.retain(|_, (_, at)| now < *at + REMEMBERED);
            !account.senders.is_empty() || account.outstanding.messages > 0
        });
    }

    pub(crate) fn queues_to_look_at(&self, now: Duration) -> Vec<String> {
        let readable = self.accounts.iter().filter(|(_, account)| account.unreadable_until <= now);
        let named = readable.filter(|(queue, _)| topology::result_client(queue).is_some());
        named.map(|(queue, _)| queue.clone()).collect()
    }

    /// Whether some queue holds more than is known to have been sent to it.
    pub(crate) fn has_surplus(&self) -> bool {
        self.accounts.values().any(|account| account.surplus > 0)
    }

    /// Call it if the surplus is still there after a later [`Self::note_sent`]. Then no running
    /// dispatcher sent those results: they are from before a restart.
    pub(crate) fn inherit_surplus(&mut self) {
        for account in self.accounts.values_mut() {
            let surplus = mem::take(&mut account.surplus);
            account.outstanding.tasks += surplus;
            account.outstanding.messages += surplus;
        }
    }

    /// Takes depths that were read after the last [`Self::note_sent`]. A result that was sent in
    /// between then counts as taken later, never too soon.
    pub(crate) fn settle(
        &mut self,
        depths: &BTreeMap<String, Option<u32>>,
        now: Duration,
    ) -> Vec<ClientReport> {
        self.clients.values_mut().for_each(|totals| totals.waiting = 0);
        for (queue, account) in &mut self.accounts {
            let depth = depths.get(queue);
            if depth == Some(&None) {
                account.unreadable_until = now + RETRY_UNREADABLE;
            }
            let taken = account.take_down_to(depth.copied().flatten().unwrap_or(0).into());
            let waiting = account.outstanding.tasks + account.surplus;
            let totals = match topology::result_client(queue) {
                Some(client) => self.clients.entry(&client, taken + waiting, now),
                None => self.clients.other(),
            };
            totals.waiting += waiting;
            totals.consumed += taken;
        }
        let report = |(client, totals): (&str, &Totals)| ClientReport {
            client: client.into(),
            waiting: totals.waiting,
            consumed: totals.consumed,
        };
        self.clients.series().into_iter().map(report).collect()
    }
}

impl Account {
    fn note_sent(&mut self, dispatcher: &str, total: Sent, now: Duration) {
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
        let Sent { tasks, messages } = self.outstanding;
        let left = depth.min(messages);
        let tasks_left = (tasks as f64 * left as f64 / messages.max(1) as f64).round() as u64;
        self.outstanding = Sent { tasks: tasks_left, messages: left };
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
            results_sent: [(QUEUE.into(), Sent { tasks, messages })].into(),
        }
    }

    /// The client's results: waiting, and consumed.
    fn look(ledger: &mut Ledger, answers: &[ProcessAnswer], depth: Option<u32>) -> (u64, u64) {
        ledger.note_sent(answers, NOW);
        let clients = ledger.settle(&[(QUEUE.into(), depth)].into(), NOW);
        (clients[0].waiting, clients[0].consumed)
    }

    #[test]
    fn results_of_several_dispatchers_count_once_even_if_one_misses_a_round() {
        let mut ledger = Ledger::default();
        assert_eq!(
            look(&mut ledger, &[answer("a", 60, 60), answer("b", 40, 40)], Some(70)),
            (70, 30)
        );
        assert_eq!(look(&mut ledger, &[answer("a", 70, 70)], Some(20)), (20, 90));
        assert_eq!(
            look(&mut ledger, &[answer("a", 70, 70), answer("b", 45, 45)], Some(0)),
            (0, 115)
        );
    }

    #[test]
    fn packs_count_as_their_tasks() {
        assert_eq!(look(&mut Ledger::default(), &[answer("a", 1000, 10)], Some(4)), (400, 600));
    }

    #[test]
    fn a_result_sent_between_two_looks_never_lowers_the_counter() {
        let mut ledger = Ledger::default();
        assert_eq!(look(&mut ledger, &[answer("a", 10, 10)], Some(0)), (0, 10));
        assert_eq!(look(&mut ledger, &[answer("a", 10, 10)], Some(5)), (5, 10));
        assert_eq!(look(&mut ledger, &[answer("a", 15, 15)], Some(0)), (0, 15));
    }

    #[test]
    fn results_from_before_a_restart_count_when_they_are_taken() {
        let mut ledger = Ledger::default();
        assert_eq!(look(&mut ledger, &[answer("a", 1, 1)], Some(101)), (101, 0));
        assert!(ledger.has_surplus());
        ledger.inherit_surplus();
        assert_eq!(look(&mut ledger, &[answer("a", 1, 1)], Some(1)), (1, 100));
    }

    #[test]
    fn a_queue_that_cannot_be_read_is_left_alone_for_a_while() {
        let mut ledger = Ledger::default();
        assert_eq!(look(&mut ledger, &[answer("a", 5, 5)], None), (0, 5));
        assert!(ledger.queues_to_look_at(NOW).is_empty());
        assert_eq!(ledger.queues_to_look_at(RETRY_UNREADABLE), [QUEUE]);
    }
}
