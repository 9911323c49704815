//! A task in the owner's memory.

use tds_scheduler::Micros;
use tds_wire::record::{Task, Ticket};

use crate::{OutletId, holds::HoldId};

pub(crate) type TaskKey = usize;
pub(crate) type DomainKey = usize;

/// The reason in the result of a task that is overdue.
pub(crate) const EXPIRED: &str = "its deadline passed before it could start";

/// Memory is counted in tasks. A large one counts once for each of these, which bounds bytes too.
const BYTES_PER_LOAD: usize = 4096;

#[derive(Debug)]
pub(crate) struct Held {
    pub(crate) task: Task,
    pub(crate) domain: DomainKey,
    pub(crate) home: Home,
    pub(crate) state: State,
    /// Its next attempt was forwarded before, and came back.
    pub(crate) returned: bool,
    /// A rate limit's verdict on it has been counted.
    pub(crate) judged: bool,
}

/// Where the next owner would find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// In a message that is not yet acknowledged.
    Delivery(HoldId),
    /// In the journal, under this key.
    Journal(u64),
}

#[derive(Debug)]
pub(crate) enum State {
    /// In no list: it is being moved.
    Loose,
    /// In its backlog.
    Waiting,
    /// Due in less time than the shortest delay tier takes.
    Sleeping,
    /// Suspected of killing workers, and waiting for another suspect to be done.
    Sidelined,
    Forwarded(Run),
}

/// One forward of a task, until its outcome.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) ticket: Ticket,
    pub(crate) outlet: OutletId,
    /// Its message's number in the outlet's line.
    pub(crate) number: u64,
    pub(crate) forwarded: Micros,
    /// Tasks in flight at the outlet just after the forward.
    pub(crate) load: u32,
    /// Whether the broker has confirmed the forward. Only then may the journal call it running.
    pub(crate) confirmed: bool,
    pub(crate) start: Option<Start>,
    pub(crate) last_sign: Micros,
    /// The worker time that its domain has been charged for it.
    pub(crate) charged: Micros,
    /// Whether it holds a token of a rate limit.
    pub(crate) limited: bool,
    /// Whether the rate limits, and the observations, have had its start.
    pub(crate) start_counted: bool,
    pub(crate) start_reported: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    /// The best guess, for charges and figures.
    pub(crate) likely: Micros,
    /// When a worker was known to have it, so that a timeout is never early.
    pub(crate) certain: Micros,
}

impl Held {
    pub(crate) fn load(&self) -> usize {
        load(&self.task)
    }

    pub(crate) fn rank(&self) -> usize {
        self.task.priority().rank()
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.state {
            State::Forwarded(run) => Some(run),
            _ => None,
        }
    }

    pub(crate) fn run_mut(&mut self) -> Option<&mut Run> {
        match &mut self.state {
            State::Forwarded(run) => Some(run),
            _ => None,
        }
    }

    pub(crate) fn is_overdue(&self, now: Micros) -> bool {
        self.task.deadline_us.is_some_and(|deadline| now > deadline)
    }
}

pub(crate) fn load(task: &Task) -> usize {
    1 + (task.body.len() + task.properties.len()) / BYTES_PER_LOAD
}
