//! Where each task of one connection stands: waiting for a slot, running, or to be reported.
//! It does no I/O, and takes the time as an argument.

mod running;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use slab::Slab;
use tds_wire::record::{Assignment, Outcome, OutcomeKind, Ticket};
use tokio::time::Instant;

use self::running::Running;
pub(crate) use self::running::StopReason;
use crate::{Failure, attempt::AttemptState, handlers::Answer, submitted::Submitted};

/// A task that finds every slot busy for this long goes back, where the scheduler can reach it.
const PATIENCE: Duration = Duration::from_millis(50);
/// With a slot free it waits only for the processor, and a trip to the broker would add to that.
const PATIENCE_WITH_FREE_SLOT: Duration = Duration::from_millis(500);
/// A signal to stop can overtake its task, so this many are remembered, and up to twice as many.
const REMEMBERED_STOPS: usize = 8192;
/// A worker queue should never do that, but only the worker can see it if it does.
const DELIVERED_AGAIN: &str =
    "the broker delivered it again, so it may have started, and it is to run at most once";

/// An outcome to send. `P` is the delivery that a task came in.
pub(crate) struct Report<P> {
    /// `None` if the dispatcher wants none.
    pub(crate) outcome: Option<Outcome>,
    /// The task's pack, if this is the last that is heard of the task.
    pub(crate) settles: Option<Arc<P>>,
}

impl<P> Report<P> {
    fn heartbeat(outcome: Outcome) -> Self {
        Self { outcome: Some(outcome), settles: None }
    }
}

pub(crate) struct Start {
    pub(crate) pool: usize,
    pub(crate) assignment: Assignment,
    pub(crate) seat: Seat,
}

/// Names an attempt in its slot. Another attempt may have that slot by the time it is used.
pub(crate) struct Seat {
    slot: usize,
    pub(crate) attempt: Arc<AttemptState>,
}

struct Waiting<P> {
    assignment: Assignment,
    pack: Arc<P>,
    since: Instant,
}

struct Pool<P> {
    waiting: VecDeque<Waiting<P>>,
    running: usize,
    reports: Vec<Report<P>>,
}

impl<P> Pool<P> {
    fn hand_back(&mut self, Waiting { assignment, pack, .. }: Waiting<P>) {
        let outcome = Outcome::new(assignment.ticket, OutcomeKind::Unstarted);
        self.reports.push(Report { outcome: Some(outcome), settles: Some(pack) });
    }
}

pub(crate) struct TaskTable<P> {
    pools: Vec<Pool<P>>,
    slots: usize,
    running: Slab<Running<P>>,
    closed: bool,
    recent_stops: [HashSet<Ticket>; 2],
}

impl<P> TaskTable<P> {
    pub(crate) fn new(pools: usize, slots: usize) -> Self {
        let pool = |_| Pool { waiting: VecDeque::new(), running: 0, reports: Vec::new() };
        Self {
            pools: (0..pools).map(pool).collect(),
            slots,
            running: Slab::new(),
            closed: false,
            recent_stops: Default::default(),
        }
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    pub(crate) fn free_slots(&self) -> usize {
        self.slots - self.running.len()
    }

    pub(crate) fn can_start(&self) -> bool {
        self.free_slots() > 0 && self.has_waiting()
    }

    pub(crate) fn has_waiting(&self) -> bool {
        self.pools.iter().any(|pool| !pool.waiting.is_empty())
    }

    pub(crate) fn has_reports(&self) -> bool {
        self.pools.iter().any(|pool| !pool.reports.is_empty())
    }

    pub(crate) fn take_reports(&mut self, pool: usize) -> Vec<Report<P>> {
        mem::take(&mut self.pools[pool].reports)
    }

    pub(crate) fn accept(
        &mut self,
        pool: usize,
        pack: P,
        tasks: Vec<Assignment>,
        redelivered: bool,
        now: Instant,
    ) {
        let (pool, pack) = (&mut self.pools[pool], Arc::new(pack));
        for assignment in tasks {
            let stopped = self.recent_stops.iter().any(|stops| stops.contains(&assignment.ticket));
            let task = Waiting { assignment, pack: pack.clone(), since: now };
            if stopped {
                pool.reports.push(Report { outcome: None, settles: Some(task.pack) });
            } else if redelivered
                && Submitted::decode(&task.assignment.properties).is_at_most_once()
            {
                let outcome = Outcome {
                    error: DELIVERED_AGAIN.into(),
                    ..Outcome::new(task.assignment.ticket, OutcomeKind::Failed)
                };
                pool.reports.push(Report { outcome: Some(outcome), settles: Some(task.pack) });
            } else if self.closed {
                pool.hand_back(task);
            } else {
                pool.waiting.push_back(task);
            }
        }
    }

    /// Gives a free slot the oldest task of the pool that has the fewest running.
    pub(crate) fn start(&mut self, now: Instant) -> Option<Start> {
        if self.free_slots() == 0 {
            return None;
        }
        let candidates = self.pools.iter().enumerate();
        let candidates = candidates
            .filter_map(|(index, pool)| Some((pool.running, pool.waiting.front()?.since, index)));
        let (.., pool) = candidates.min()?;
        let Waiting { assignment, pack, .. } = self.pools[pool].waiting.pop_front()?;
        let running = Running::new(pool, &assignment, pack, now);
        let attempt = running.attempt.clone();
        let slot = self.running.insert(running);
        self.pools[pool].running += 1;
        Some(Start { pool, assignment, seat: Seat { slot, attempt } })
    }

    /// Says whether its pool had nothing to report until now.
    pub(crate) fn finish(&mut self, seat: &Seat, answer: Answer, now: Instant) -> bool {
        self.running.get(seat.slot).is_some_and(|it| Arc::ptr_eq(&it.attempt, &seat.attempt))
            && self.vacate(seat.slot, answer, now)
    }

    /// Ends the attempts that were told to stop at least `grace` ago, whatever their handlers do.
    pub(crate) fn abandon(&mut self, grace: Duration, now: Instant) {
        let overdue = self.running.iter_mut().filter_map(|(slot, running)| {
            running.stopped_for(now).is_some_and(|time| time >= grace).then_some(slot)
        });
        for slot in overdue.collect::<Vec<_>>() {
            self.vacate(slot, Err(Failure::retry("the handler was stopped")), now);
        }
    }

    fn vacate(&mut self, slot: usize, answer: Answer, now: Instant) -> bool {
        let running = self.running.remove(slot);
        let pool = &mut self.pools[running.pool];
        let is_first_report = pool.reports.is_empty();
        pool.running -= 1;
        running.finish(answer, now, &mut pool.reports);
        is_first_report
    }

    /// Hands back what has waited too long, times attempts out, and makes heartbeats.
    pub(crate) fn tick(&mut self, now: Instant) {
        let patience = if self.free_slots() == 0 { PATIENCE } else { PATIENCE_WITH_FREE_SLOT };
        self.hand_back(|task| now.duration_since(task.since) >= patience);
        for (_, running) in &mut self.running {
            running.tick(now, &mut self.pools[running.pool].reports);
        }
    }

    /// Stops the attempts that the dispatcher has given up on, or keeps them from starting.
    pub(crate) fn stop(&mut self, tickets: &[Ticket]) {
        let tickets: HashSet<Ticket> = tickets.iter().copied().collect();
        for (_, running) in &mut self.running {
            if tickets.contains(&running.ticket) {
                running.stop(StopReason::GivenUp);
            }
        }
        for Pool { waiting, reports, .. } in &mut self.pools {
            waiting.retain(|task| {
                let stopped = tickets.contains(&task.assignment.ticket);
                if stopped {
                    reports.push(Report { outcome: None, settles: Some(task.pack.clone()) });
                }
                !stopped
            });
        }
        if self.recent_stops[0].len() >= REMEMBERED_STOPS {
            self.recent_stops[1] = mem::take(&mut self.recent_stops[0]);
        }
        self.recent_stops[0].extend(tickets);
    }

    /// Starts nothing more. What waits, and what still arrives, is handed back.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.hand_back(|_| true);
    }

    pub(crate) fn stop_all(&mut self, reason: StopReason) {
        self.running.iter_mut().for_each(|(_, running)| running.stop(reason));
    }

    fn hand_back(&mut self, is_due: impl Fn(&Waiting<P>) -> bool) {
        for pool in &mut self.pools {
            while let Some(task) = pool.waiting.pop_front_if(|task| is_due(task)) {
                pool.hand_back(task);
            }
        }
    }
}
