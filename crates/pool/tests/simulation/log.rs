//! What could be seen from outside the owner.

use tds_scheduler::Micros;
use tds_wire::{
    Message, mixed, pack,
    record::{Submission, TaskResult},
    topology,
};

use crate::{broker::RESULTS, index::Index, trace::Trace};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Log {
    pub(crate) tasks: Vec<TaskLog>,
    pub(crate) starts: Vec<Start>,
    pub(crate) purges: Vec<Purge>,
    /// The id of each scheduled task that was forwarded.
    pub(crate) ticks: Vec<String>,
    pub(crate) crashes: Vec<Micros>,
    pub(crate) hand_overs: usize,
    pub(crate) drains: usize,
    pub(crate) lanes: usize,
    pub(crate) refused_cancels: usize,
    /// The most calls that ever waited for the broker.
    pub(crate) largest_pile: usize,
    /// Without it, nothing is asked and the index's records go nowhere.
    pub(crate) index: Option<Index>,
    pub(crate) trace: Trace,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TaskLog {
    pub(crate) submitted: Option<Micros>,
    /// When an owner first had it.
    pub(crate) read: Option<Micros>,
    pub(crate) forwards: Vec<Micros>,
    /// Each status, with the moment at which the broker had it.
    pub(crate) results: Vec<(Micros, String)>,
    pub(crate) duplicate_of: Vec<usize>,
    pub(crate) dead_letters: usize,
    /// When the broker had the acknowledgement of its cancel.
    pub(crate) cancel_taken: Option<Micros>,
}

/// One run of a task.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) task: usize,
    pub(crate) attempt: u32,
    pub(crate) from: Micros,
    pub(crate) until: Micros,
}

/// Its number in the log, from 1, is the token of its command.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Purge {
    pub(crate) domain: usize,
    pub(crate) asked: Micros,
    pub(crate) answered: Option<Micros>,
}

impl Log {
    pub(crate) fn published(&mut self, now: Micros, message: &Message) {
        message.properties.encode().expect("a message that cannot be sent stops the pool");
        if message.routing_key == RESULTS {
            for result in TaskResult::read(message).unwrap() {
                self.task(&result.id)
                    .duplicate_of
                    .extend(result.duplicate_of.map(|it| it.id.parse::<usize>().unwrap()));
                self.task(&result.id).results.push((now, result.status));
            }
        } else if message.routing_key.starts_with("tds.dead.") {
            match number_of(message) {
                Some(task) => self.tasks[task].dead_letters += 1,
                None => self.refused_cancels += 1,
            }
        }
    }

    pub(crate) fn acknowledged(&mut self, now: Micros, message: &Message) {
        if let Some(task) = number_of(message).filter(|_| is_cancel(message)) {
            self.tasks[task].cancel_taken.get_or_insert(now);
        }
    }

    pub(crate) fn read(&mut self, now: Micros, message: &Message) {
        if mixed::is_mixed(message) {
            return mixed::for_each_part(message, |part| self.read(now, part)).unwrap();
        }
        if message.exchange != topology::TASKS || is_cancel(message) {
            return;
        }
        let ids = match pack::is_pack(&message.properties) {
            true => pack::unpack(&message.body)
                .unwrap()
                .into_iter()
                .map(|it: Submission| it.id)
                .collect(),
            false => Vec::from_iter(message.properties.correlation_id.clone()),
        };
        for id in ids {
            self.task(&id).read.get_or_insert(now);
        }
    }

    pub(crate) fn answered(&mut self, now: Micros, token: u64) {
        if let Some(purge) = (token as usize).checked_sub(1) {
            self.purges[purge].answered = Some(now);
        }
    }

    pub(crate) fn note_pile(&mut self, calls: usize) {
        self.largest_pile = self.largest_pile.max(calls);
    }

    pub(crate) fn starts_of(&self, task: usize) -> impl Iterator<Item = &Start> {
        self.starts.iter().filter(move |start| start.task == task)
    }

    fn task(&mut self, id: &str) -> &mut TaskLog {
        &mut self.tasks[id.parse::<usize>().unwrap()]
    }
}

impl TaskLog {
    pub(crate) fn statuses(&self) -> Vec<&str> {
        self.results.iter().map(|(_, status)| status.as_str()).collect()
    }
}

fn is_cancel(message: &Message) -> bool {
    message.exchange == topology::TASKS && message.routing_key.ends_with(".cancel")
}

fn number_of(message: &Message) -> Option<usize> {
    message.properties.correlation_id.as_ref()?.parse().ok()
}
