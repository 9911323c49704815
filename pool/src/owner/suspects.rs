//! Telling a task that kills its workers from those that only shared one with it.

use std::collections::VecDeque;

use tds_scheduler::{Micros, SECOND};
use tds_wire::record::Ticket;

use super::Owner;
use crate::held::{Held, State, TaskKey};

/// A suspect that has run this long without killing its worker lets the next one start.
const PROBATION: Micros = SECOND;

/// Tasks that were interrupted more than once. They start one at a time.
#[derive(Debug, Default)]
pub(super) struct Suspects {
    pub(super) on_trial: Option<Ticket>,
    pub(super) sidelined: VecDeque<TaskKey>,
}

impl Owner {
    pub(super) fn is_suspect(&self, held: &Held) -> bool {
        let enough = self.settings.max_interruptions.saturating_sub(1).clamp(1, 2);
        held.task.interruptions >= enough
    }

    pub(super) fn admit_next_suspect(&mut self) {
        let key = self.suspects.on_trial.and_then(|ticket| self.tickets.get(&ticket));
        let on_trial = key.map(|&key| &self.tasks[key]).is_some_and(|held| {
            let is_last_chance =
                held.task.interruptions.saturating_add(1) >= self.settings.max_interruptions;
            let start = held.run().and_then(|run| run.start);
            is_last_chance || start.is_none_or(|start| self.now < start.certain + PROBATION)
        });
        if !on_trial {
            self.suspects.on_trial = None;
            if let Some(key) = self.suspects.sidelined.pop_front() {
                self.tasks[key].state = State::Loose;
                self.requeue(key);
            }
        }
    }
}
